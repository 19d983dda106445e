"""Keeps a second trainer out of a run directory, without letting a killed one block its successor."""

import contextlib
import fcntl
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from estimator_kit import files
from estimator_kit.errors import KitError, UserError

LOCK_FILE = ".lock"
LEASE_SECONDS = 30.0
log = logging.getLogger(__name__)


class LockLost(KitError):
    """Another trainer took over the run directory while this one was stalled."""


def trainer_lock(folder: str) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Holds the run directory. Yields a function that raises `LockLost` if it is no longer held."""
    return _system_lock(folder) if files.is_local(folder) else _lease(folder)


@files.retried
def has_trainer(folder: str) -> bool:
    """Whether a live trainer holds the directory."""
    path = os.path.join(folder, LOCK_FILE)
    try:
        age = files.age(path)
    except files.Missing:
        return False
    if not files.is_local(folder):
        return age < LEASE_SECONDS
    with files.reading(path), open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _taken(folder: str) -> UserError:
    return UserError(f"Another trainer is running in {folder}. Stop it, or choose another --model_dir.")


@contextlib.contextmanager
def _system_lock(folder: str) -> Iterator[Callable[[], None]]:
    """Holds a `flock`, which the operating system releases when the process ends, however it ends."""
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(os.path.join(folder, LOCK_FILE), os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise UserError(f"Cannot write to the run directory {folder}: {error.strerror}.") from None
    try:
        for _ in range(10):  # `has_trainer` holds it for an instant
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        else:
            raise _taken(folder)
        yield lambda: None
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _lease(folder: str) -> Iterator[Callable[[], None]]:
    """Holds a lease: a file that its owner keeps rewriting. One that stops changing has expired, by any clock."""
    path, owner = os.path.join(folder, LOCK_FILE), f"{socket.gethostname()} {uuid.uuid4().hex}"

    @files.retried
    def holder() -> str:
        return files.read_text(path) if files.exists(path) else ""

    if seen := holder():
        log.info("Waiting up to %d s to see whether the trainer that held %s is alive.", LEASE_SECONDS, folder)
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and holder() == seen:
            time.sleep(LEASE_SECONDS / 30)
        if holder() not in (seen, ""):
            raise _taken(folder)
    files.write(path, owner)
    time.sleep(LEASE_SECONDS / 30)  # of two that start together, the later writer wins
    if holder() != owner:
        raise _taken(folder)

    released = threading.Event()

    def require_held() -> None:
        if not holder().startswith(owner):
            raise LockLost(f"Another trainer took over {folder} while this one was stalled, so this one stops.")

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(KitError):  # after a storage error, the next attempt is still in time
                require_held()
                files.write(path, f"{owner} {time.time()}")

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield require_held
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(KitError):
            require_held()
            files.remove(path)
