"""Keeps a second trainer out of a run directory, without letting a killed one block its successor."""

import contextlib
import fcntl
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator

from estimator_kit import files
from estimator_kit.errors import KitError, UserError

LOCK_FILE = ".lock"
LEASE_SECONDS = 30.0
log = logging.getLogger(__name__)


def trainer_lock(folder: str) -> contextlib.AbstractContextManager[None]:
    return _system_lock(folder) if files.is_local(folder) else _lease(folder)


def has_trainer(folder: str) -> bool:
    """Whether a live trainer holds the directory."""
    path = os.path.join(folder, LOCK_FILE)
    try:
        age = time.time() - files.gfile.stat(path).mtime_nsec / 1e9
    except files.StorageError:
        return False
    if not files.is_local(folder):
        return age < LEASE_SECONDS
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _taken(folder: str) -> UserError:
    return UserError(f"Another trainer is running in {folder}. Stop it, or choose another --model_dir.")


@contextlib.contextmanager
def _system_lock(folder: str) -> Iterator[None]:
    """The operating system releases it when the process ends, however it ends."""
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
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _lease(folder: str) -> Iterator[None]:
    """A file that its holder keeps rewriting. It has expired if it stays the same, so clocks need not agree."""
    path, owner = os.path.join(folder, LOCK_FILE), f"{socket.gethostname()} {uuid.uuid4().hex}"

    def holder() -> str:
        return files.read_text(path) if files.gfile.exists(path) else ""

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

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(files.StorageError, KitError):  # the next attempt is still in time
                files.write(path, f"{owner} {time.time()}")

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        files.remove(path)
