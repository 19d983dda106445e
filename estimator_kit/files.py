"""Reads and writes whole files, on a local disk or through `tf.io.gfile`, so that any path may be a `gs://` URL.

A file that is missing is never confused with one that cannot be reached: the second is a `StorageFailure`.
"""

import contextlib
import errno
import functools
import hashlib
import json
import logging
import os
import re
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from estimator_kit.compat import tf
from estimator_kit.errors import KitError, UserError, listing

log = logging.getLogger(__name__)
gfile = tf.io.gfile
P = ParamSpec("P")
T = TypeVar("T")

PARTIAL = re.compile(r"\.partial-[0-9a-f]{8}-.*")
"""The name of a file or folder that is still being written."""
RETRY_SECONDS = (0.5, 1.5, 4.0)
"""The pauses between the attempts of `retried`."""
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)


class Missing(UserError):
    """There is no such file."""


class StorageFailure(UserError):
    """A read or write failed for a reason that may be temporary, such as a timeout or a permission."""

    may_pass = True


class StorageDown(KitError):
    """A `StorageFailure` persisted through all retries."""


def retried(function: Callable[P, T]) -> Callable[P, T]:
    """Decorator: retries the function after a `StorageFailure`, and raises `StorageDown` after the last attempt."""

    @functools.wraps(function)
    def attempts(*arguments: P.args, **options: P.kwargs) -> T:
        pauses = list(RETRY_SECONDS)
        while True:
            try:
                return function(*arguments, **options)
            except StorageFailure as error:
                if not pauses:
                    raise StorageDown(f"{error} Run the same command again once the storage works.") from None
                log.warning("%s Trying again in %g s.", error, pauses[0])
                time.sleep(pauses.pop(0))

    return attempts


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns the errors of reading `path` into `Missing` or `StorageFailure`."""
    try:
        yield
    except OSError as error:
        kind = Missing if error.errno in _ABSENT else StorageFailure
        raise kind(f"Cannot read {path}: {error.strerror or error}.") from None
    except tf.errors.OpError as error:
        require_known_scheme(path)
        is_absent = isinstance(error, tf.errors.NotFoundError | tf.errors.FailedPreconditionError)
        raise (Missing if is_absent else StorageFailure)(f"Cannot read {path}: {reason(error)}.") from None


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    """Turns the errors of writing `path` into `StorageFailure`, or into `KitError` for a full disk."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise KitError(f"Cannot write {path}: {reason(error)}.") from None
    except tf.errors.OpError as error:
        require_known_scheme(path)
        raise StorageFailure(f"Cannot write to {path}: {reason(error)}.") from None
    except UnicodeDecodeError as error:  # TensorFlow cannot word its error about a name that is not UTF-8
        if printable(path) == path:
            raise
        raise StorageFailure(f"Cannot write to {os.fsdecode(error.object)}.") from None


def require_known_scheme(path: str) -> None:
    """Refuses a URL for which TensorFlow has no file system."""
    scheme, known = path.partition("://")[0], sorted(filter(None, gfile.get_registered_schemes()))
    if not is_local(path) and scheme not in known:
        raise UserError(
            f"{path}: TensorFlow has no file system for {scheme}://, only for {listing(known, 10)}. "
            "Copy or mount it, and give the local path."
        ) from None


def reason(error: Exception) -> str:
    """Returns the line of a TensorFlow error that says what went wrong."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith((" ", "\t"))]
    wrappers = ("Graph execution error", "Detected at node", "Node: ", "Original stack trace")
    return next((line for line in lines if not line.startswith(wrappers)), str(error)).rstrip(".")[:300]


def is_local(path: str) -> bool:
    return "://" not in path


def printable(name: str) -> str:
    r"""Returns a name as valid text. Bytes of another encoding than UTF-8 become escapes, as in `caf\xe9`."""
    return re.sub("[\ud800-\udfff]", lambda found: f"\\x{ord(found[0]) & 255:02x}", name)


def user_cache() -> str:
    """Returns the kit's folder in the user's cache directory."""
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "estimator_kit")


def exists(path: str) -> bool:
    with contextlib.suppress(Missing), reading(path):
        return bool(os.stat(path)) if is_local(path) else gfile.exists(path)
    return False


def is_folder(path: str) -> bool:
    with contextlib.suppress(Missing), reading(path):
        return stat.S_ISDIR(os.stat(path).st_mode) if is_local(path) else gfile.isdir(path) or not gfile.stat(path)
    return False


def size(path: str) -> int:
    """Returns a file's size in bytes."""
    with reading(path):
        return os.path.getsize(path) if is_local(path) else gfile.stat(path).length


def age(path: str) -> float:
    """Returns the seconds since a file was last written."""
    with reading(path):
        return time.time() - gfile.stat(path).mtime_nsec / 1e9


def open_binary(path: str) -> Any:
    """Opens a file for reading. Python's own files are many times quicker to open and to seek in than `GFile`."""
    return open(path, "rb") if is_local(path) else gfile.GFile(path, "rb")


def read_bytes(path: str, limit: int = -1) -> bytes:
    """Returns a file's content, or only its first `limit` bytes."""
    with reading(path), open_binary(path) as file:
        return file.read(min(limit, size(path)) if limit > 0 else limit)


def digest(path: str) -> str:
    """Returns the SHA-256 of a file's content, in hexadecimal."""
    sha256 = hashlib.sha256()
    with reading(path), open_binary(path) as file:
        while chunk := file.read(2**24):
            sha256.update(chunk)
    return sha256.hexdigest()


def read_text(path: str) -> str:
    """Returns the text of a UTF-8 file, without a byte-order mark."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_json(path: str) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None


def read_mapping(path: str) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if the file is missing or holds anything else."""
    try:
        value = json.loads(read_bytes(path))
    except (Missing, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def names_in(folder: str) -> list[str]:
    """Returns the sorted names in a folder; none if it does not exist."""
    with contextlib.suppress(Missing), reading(folder):
        return sorted(os.listdir(folder) if is_local(folder) else {name.rstrip("/") for name in gfile.listdir(folder)})
    return []


def files_under(folder: str) -> list[str]:
    """Returns the paths of all files below a folder, relative to it."""
    paths = []
    for name in names_in(folder):
        path = os.path.join(folder, name)
        if is_folder(path):
            paths += [os.path.join(name, rest) for rest in files_under(path)]
        elif exists(path):  # ram:// lists `a.b` as `.b` inside `a`
            paths.append(name)
    return paths


@contextlib.contextmanager
def scratch_beside(path: str) -> Iterator[str]:
    """Yields a temporary path next to `path`, and removes whatever is there afterwards."""
    partial = os.path.join(os.path.dirname(path), f".partial-{uuid.uuid4().hex[:8]}-{os.path.basename(path)}")
    try:
        yield partial
    finally:
        with contextlib.suppress(KitError):  # an earlier error is the one to report
            remove(partial)


@contextlib.contextmanager
def replacing(path: str, mode: str = "wb") -> Iterator[Any]:
    """Opens a file for an atomic write: it is written under a temporary name, and renamed to `path` at the end."""
    with scratch_beside(path) as partial, writing(path):
        gfile.makedirs(os.fsencode(os.path.dirname(path)))
        with gfile.GFile(os.fsencode(partial), mode) as file:
            file.write(b"")  # GFile makes no file before the first write
            yield file
        gfile.rename(os.fsencode(partial), os.fsencode(path), overwrite=True)


def write(path: str, content: bytes | str) -> None:
    """Writes a file atomically, and creates its folder if needed."""
    with replacing(path) as file:
        file.write(content)


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=2) + "\n")


def make_folder(path: str) -> None:
    with writing(path):
        gfile.makedirs(os.fsencode(path))


def move(source: str, target: str, last: str = "") -> None:
    """Moves a file or a folder. A folder moves file by file, as buckets require, with the file named `last` last."""
    if not is_folder(source) or os.path.islink(source):
        make_folder(os.path.dirname(target))
        with writing(target):
            gfile.rename(os.fsencode(source), os.fsencode(target), overwrite=True)
        return
    for name in sorted(files_under(source), key=lambda name: name == last):
        move(os.path.join(source, name), os.path.join(target, name))
    remove(source)


def remove(path: str) -> None:
    """Removes a file or a folder, if it is still there."""
    with writing(path), contextlib.suppress(tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
        if not is_local(path) or os.path.lexists(path):
            (gfile.rmtree if gfile.isdir(os.fsencode(path)) else gfile.remove)(os.fsencode(path))


def remove_empty_folders(path: str) -> None:
    """Removes every folder at or below `path` that contains no files."""
    if is_folder(path) and not os.path.islink(path):
        for name in names_in(path):
            remove_empty_folders(os.path.join(path, name))
        if not names_in(path):
            remove(path)
