"""A copy of the kit's messages in the run directory."""

import contextlib
import logging
import time
from collections.abc import Iterator

from estimator_kit import files
from estimator_kit.errors import KitError
from estimator_kit.report.terminal import log

_WRITE_SECONDS = 5.0


class LogFile(logging.Handler):
    """Collects messages at once, but writes none before `open`: a failed start leaves a run untouched.

    A bucket cannot append, so the whole file is written each time.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._path: str | None = None
        self._text = bytearray()
        self._written = 0.0

    def open(self, path: str) -> None:
        if self._path is None:
            self._text[:0] = files.read_bytes(path) if files.gfile.exists(path) else b""
            self._path = path
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._text += f"{self.format(record)}\n".encode(errors="replace")
        if time.monotonic() - self._written > _WRITE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._path:
            self._written = time.monotonic()
            # On a full disk, the checkpoint's failure is the one to report.
            with contextlib.suppress(files.StorageError, KitError):
                files.write(self._path, bytes(self._text))

    @contextlib.contextmanager
    def collecting(self) -> Iterator["LogFile"]:
        log.addHandler(self)
        try:
            yield self
        except KitError as error:
            self._text += f"{error}\n".encode(errors="replace")
            raise
        finally:
            log.removeHandler(self)
            self.flush()
            self._path = None
