"""`train.log`: a copy of the kit's messages in the run directory."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from estimator_kit import files
from estimator_kit.errors import KitError
from estimator_kit.report.terminal import log

_WRITE_SECONDS = 5.0


class LogFile(logging.Handler):
    """A logging handler that buffers messages until `open`, so that a failed start leaves the run untouched."""

    def __init__(self, require_lock: Callable[[], None] = lambda: None) -> None:
        super().__init__(logging.INFO)
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._require_lock = require_lock
        self._path: str | None = None
        self._unwritten: list[str] = []
        self._written_at = 0.0

    def open(self, path: str) -> None:
        self._path = path
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self._unwritten.append(f"{self.format(record)}\n")
        if time.monotonic() - self._written_at > _WRITE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not (self._path and self._unwritten):
            return
        self._written_at = time.monotonic()
        # On a full disk, the checkpoint's failure is the one to report. The lines wait for the next attempt.
        with contextlib.suppress(KitError), files.writing(self._path):
            self._require_lock()
            count = len(self._unwritten)
            with files.gfile.GFile(self._path, "ab") as file:
                file.write(files.printable("".join(self._unwritten[:count])))
            del self._unwritten[:count]

    @contextlib.contextmanager
    def collecting(self) -> Iterator["LogFile"]:
        """Attaches the handler inside the block, and also logs a `KitError` that ends it."""
        log.addHandler(self)
        try:
            yield self
        except KitError as error:
            self._unwritten.append(f"{error}\n")
            raise
        finally:
            log.removeHandler(self)
            self.flush()
            self._path = None
