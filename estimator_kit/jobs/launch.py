"""`launch`."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from typing import IO, Any

from estimator_kit.config.reading import Overrides, as_overrides, read_layers
from estimator_kit.engine.signals import Signals
from estimator_kit.errors import KitError, UserError
from estimator_kit.report.terminal import console

_GRACE_SECONDS = 30


def launch(
    config: str | os.PathLike[str],
    model_dir: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
    *,
    workers: int = 2,
    evaluator: bool = False,
    fresh: bool = False,
) -> dict[str, Any]:
    """Trains on a cluster of local processes: `workers` trainers, the first of them the chief.

    There is an evaluator task if asked for, or if the config's evaluation is external.
    """
    if workers < 2:
        raise UserError(f"--workers {workers}: a cluster needs at least 2. For one, use train.")
    evaluation = read_layers(config, overrides)[0].get("evaluation")
    evaluator = evaluator or (isinstance(evaluation, dict) and evaluation.get("mode") == "external")
    addresses = _free_addresses(workers + 1)
    jobs = {"chief": addresses[:1], "worker": addresses[1:-1], **({"evaluator": addresses[-1:]} if evaluator else {})}
    command = [sys.executable, "-m", "estimator_kit", "train", "--json", "--config", os.fspath(config)]
    command += [f"--set={override}" for override in as_overrides(overrides)]
    command += ["--model_dir", os.fspath(model_dir)] if model_dir else []
    command += ["--fresh"] * fresh

    tasks: dict[str, subprocess.Popen[str]] = {}
    with Signals("Run the same command again to resume.").handled(), contextlib.ExitStack() as cleanup:
        cleanup.callback(_stop, tasks)
        for role, index in [(role, index) for role, members in jobs.items() for index in range(len(members))]:
            tasks[f"{role} {index}"] = _start(command, jobs, role, index)
        while any(task.poll() is None for task in tasks.values()) and not any(task.poll() for task in tasks.values()):
            time.sleep(0.1)
        if failed := [(name, task.returncode) for name, task in tasks.items() if task.poll()]:
            name, status = failed[0]
            raise (UserError if status == 2 else KitError)(
                f"The task '{name}' ended with status {status}, so the cluster stops."
            )
    return json.load(tasks["evaluator 0" if evaluator else "chief 0"].stdout)  # type: ignore[arg-type]


def _free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{each.getsockname()[1]}" for each in sockets]


def _start(command: list[str], jobs: dict[str, list[str]], role: str, index: int) -> "subprocess.Popen[str]":
    environment = os.environ | {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": role, "index": index}})}
    # In a session of its own, a task gets Ctrl-C once, from here, and not also from the terminal.
    task = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    console.print(f"[{role} {index}] process {task.pid}")
    threading.Thread(target=_relay, args=(task.stderr, f"[{role} {index}] ")).start()
    return task


def _relay(lines: IO[str], prefix: str) -> None:
    for line in lines:
        console.print(prefix + line.rstrip(), soft_wrap=True)


def _stop(tasks: dict[str, "subprocess.Popen[str]"]) -> None:
    for task in tasks.values():
        task.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for task in tasks.values():
        try:
            task.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            task.kill()
