"""Whole-file reads and writes through `tf.io.gfile`, so that any path may be a `gs://` URL."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.errors import KitError, UserError

gfile = tf.io.gfile
StorageError = tf.errors.OpError
PARTIAL = ".partial-"
"""Starts the name of whatever is still being written."""


def is_local(path: str) -> bool:
    return "://" not in path


def user_cache() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "estimator_kit")


def open_binary(path: str) -> Any:
    """Python's own files are many times quicker to open and to seek in."""
    return open(path, "rb") if is_local(path) else gfile.GFile(path, "rb")


def read_bytes(path: str, most: int = -1) -> bytes:
    try:
        with open_binary(path) as file:
            return file.read(min(most, size(path)) if most > 0 else most)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except tf.errors.OpError as error:
        raise UserError(f"Cannot read {path}: {error.message}") from None


def size(path: str) -> int:
    try:
        return os.path.getsize(path) if is_local(path) else gfile.stat(path).length
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except StorageError as error:
        raise UserError(f"Cannot read {path}: {error.message}") from None


def read_text(path: str) -> str:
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


def partial_name(path: str) -> str:
    """A unique name beside `path`, under which to write it before it is whole."""
    return os.path.join(os.path.dirname(path), f"{PARTIAL}{uuid.uuid4().hex[:8]}-{os.path.basename(path)}")


@contextlib.contextmanager
def replacing(path: str, mode: str = "wb") -> Iterator[Any]:
    """A file that takes the place of `path` once it is whole: a reader or a kill never finds half of it."""
    partial = partial_name(path)
    with writing(path):
        gfile.makedirs(os.path.dirname(path))
        try:
            with gfile.GFile(partial, mode) as file:
                file.write(b"")  # GFile makes no file before the first write
                yield file
            gfile.rename(partial, path, overwrite=True)
        finally:
            remove(partial)


def write(path: str, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    """Explains a full disk, and a place that cannot be written to."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise KitError(f"Cannot write {path}: {reason(error)}.") from None
    except (tf.errors.PermissionDeniedError, tf.errors.FailedPreconditionError, tf.errors.AlreadyExistsError) as error:
        raise UserError(f"Cannot write to {path}: {reason(error)}. Choose another place.") from None


def reason(error: Exception) -> str:
    """The line of a TensorFlow error that says what went wrong."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith((" ", "\t"))]
    wrappers = ("Graph execution error", "Detected at node", "Node: ", "Original stack trace")
    return next((line for line in lines if not line.startswith(wrappers)), str(error)).rstrip(".")[:300]


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=2) + "\n")


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder; none if it does not exist."""
    try:
        return sorted(os.listdir(folder) if is_local(folder) else {name.rstrip("/") for name in gfile.listdir(folder)})
    except (FileNotFoundError, NotADirectoryError, tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
        return []
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None


def files_under(folder: str) -> list[str]:
    """The paths of all files below a folder, relative to it."""
    found = []
    for name in names_in(folder):
        path = os.path.join(folder, name)
        if gfile.isdir(path):
            found += [os.path.join(name, rest) for rest in files_under(path)]
        elif gfile.exists(path):  # ram:// lists `a.b` as `.b` inside `a`
            found.append(name)
    return found


def move(source: str, target: str, last: str = "") -> None:
    """Moves a file, or a folder file by file with `last` at the end: a bucket has no folder rename."""
    if not gfile.isdir(source) or os.path.islink(source):
        gfile.makedirs(os.path.dirname(target))
        gfile.rename(source, target, overwrite=True)
        return
    for name in sorted(files_under(source), key=lambda name: name == last):
        move(os.path.join(source, name), os.path.join(target, name))
    remove(source)


def remove(path: str) -> None:
    """Removes a file or a folder, if it is still there."""
    try:
        gfile.rmtree(path) if gfile.isdir(path) else gfile.remove(path)
    except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
        return
