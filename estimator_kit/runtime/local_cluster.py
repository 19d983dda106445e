"""Runs the tasks of a cluster on this machine, under a supervising parent process.

The parent owns the private network, and stops the tasks when its stdin closes, which happens however the caller ends.
This module must not load TensorFlow: a process with threads cannot enter a user namespace.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from typing import IO

from estimator_kit.errors import KitError, UserError
from estimator_kit.runtime.private_network import enter_private_network
from estimator_kit.runtime.signals import Signals

OPEN_PORTS_ADVICE = (
    "To use the machine's own network, pass --open_ports: anyone who can reach the tasks' ports can then run code."
)
_GRACE_SECONDS = 30
_LOOPBACK = "127.0.0.1"
_PR_SET_PDEATHSIG = 1

Task = subprocess.Popen[bytes]


def run_cluster(command: list[str], roles: list[str], open_ports: bool, show: Callable[[str], None]) -> str:
    """Runs `command` once for each role, with that task's `TF_CONFIG`, and passes each line of stderr to `show`.

    Returns the stdout of the evaluator, or else of the chief. If a task fails, stops the others and raises.
    """
    with tempfile.TemporaryFile() as outcome:
        # In a session of their own, the tasks get one signal from their parent, and no second one from the terminal.
        parent = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps([command, roles, open_ports])],
            stdin=subprocess.PIPE,
            stdout=outcome,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert parent.stdin and parent.stderr
        relay = _relay(parent.stderr, show)
        try:
            parent.wait()
        finally:
            parent.stdin.close()
            parent.wait()
            relay.join()
        outcome.seek(0)
        text = outcome.read().decode()
    if parent.returncode:
        error = UserError if parent.returncode == UserError.exit_status else KitError
        raise error(text or f"The tasks' parent process ended with status {parent.returncode}.")
    return text


def free_addresses(count: int) -> list[str]:
    """Returns `count` loopback addresses whose ports are free."""
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)]
        return [f"{_LOOPBACK}:{each.getsockname()[1]}" for each in sockets]


def _supervise(command: list[str], roles: list[str], open_ports: bool) -> bytes:
    """The parent process's side of `run_cluster`."""
    if not open_ports:
        _isolate()
    jobs: dict[str, list[str]] = {}
    for role, address in zip(roles, free_addresses(len(roles)), strict=True):
        jobs.setdefault(role, []).append(address)
    reporter = "evaluator" if "evaluator" in jobs else "chief"

    tasks: dict[str, Task] = {}
    relays: list[threading.Thread] = []
    with tempfile.TemporaryFile() as output:
        try:
            for role, addresses in jobs.items():
                for index in range(len(addresses)):
                    tasks[f"{role} {index}"] = _start(command, jobs, role, index, output if role == reporter else None)
            relays = [_relay_task(name, task) for name, task in tasks.items()]  # no thread may run during a fork
            _wait(tasks)
        finally:
            _stop(tasks.values())
            for relay in relays:
                relay.join(1)  # a task's own child may still hold the pipe
        output.seek(0)
        return output.read()


def _isolate() -> None:
    try:
        enter_private_network()
    except OSError as error:
        raise UserError(
            f"This system does not allow a private network for the tasks ({error}). {OPEN_PORTS_ADVICE}"
        ) from None
    os.environ["HF_HUB_OFFLINE"] = "1"


def _start(command: list[str], jobs: dict[str, list[str]], role: str, index: int, output: IO[bytes] | None) -> Task:
    tf_config = json.dumps({"cluster": jobs, "task": {"type": role, "index": index}})
    return subprocess.Popen(
        command,
        env=os.environ | {"TF_CONFIG": tf_config, "no_grpc_proxy": _LOOPBACK},
        stdin=subprocess.DEVNULL,
        stdout=output or subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=_end_with_parent,
    )


def _end_with_parent() -> None:
    """Has Linux send this process SIGTERM if its parent is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


def _wait(tasks: dict[str, Task]) -> None:
    """Returns when all tasks have succeeded. Raises when one fails, or stdin closes."""
    while True:
        statuses = {name: task.poll() for name, task in tasks.items()}
        for name, status in statuses.items():
            if status:
                error = UserError if status == UserError.exit_status else KitError
                raise error(f"The task '{name}' ended with status {status}, so the cluster stops.")
        if None not in statuses.values():
            return
        if select.select([sys.stdin], [], [], 0.1)[0]:
            raise KitError("The cluster was stopped.")


def _stop(tasks: Collection[Task]) -> None:
    """Asks the tasks to save and stop, and kills those that are still there after the grace period."""
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for task in tasks:
            task.terminate()
        for task in tasks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                task.wait(max(0, deadline - time.monotonic()))
    finally:
        for task in tasks:
            task.kill()
            task.wait()


def _relay_task(name: str, task: Task) -> threading.Thread:
    def show(line: str) -> None:
        with contextlib.suppress(OSError):  # the caller is gone, and the task must still be able to save
            os.write(2, f"[{name}] {line}\n".encode())

    assert task.stderr
    show(f"process {task.pid}")
    return _relay(task.stderr, show)


def _relay(pipe: IO[bytes], show: Callable[[str], None]) -> threading.Thread:
    def copy() -> None:
        with pipe:
            for line in pipe:
                show(line.decode(errors="replace").rstrip())

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    try:
        with Signals("Run the same command again to resume.").handled():
            sys.stdout.buffer.write(_supervise(*json.loads(sys.argv[1])))
    except KitError as failure:
        print(failure, end="")
        sys.exit(failure.exit_status)
