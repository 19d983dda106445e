"""Puts a run directory in order after a kill, a full disk or damage, before Estimator reads it."""

import contextlib
import logging
import os
import time

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import RunDir, unused_path

log = logging.getLogger(__name__)
_ABANDONED_SECONDS = 600
"""A younger unfinished file may belong to a live evaluator job."""


def find_resume_step(run: RunDir) -> tuple[int | None, dict[int, str]]:
    """The newest whole checkpoint, or None for a new run; and what is wrong with the newer ones."""
    damaged = {}
    for step, paths in sorted(run.checkpoints.files().items(), reverse=True):
        if not paths[0].endswith(".index"):
            if step in run.steps_in("evals") or f'-{step}"' in _index_text(run):  # else a save that was cut short
                damaged[step] = "its .index file is missing"
        elif problem := tensors.damage(run.checkpoints.prefix(step)):
            damaged[step] = problem
        else:
            return step, damaged
    if damaged or run.steps_in("evals") or run.is_done() or _index_text(run):
        reasons = "".join(f"\n  {run.checkpoints.prefix(step)}: {problem}" for step, problem in damaged.items())
        raise UserError(
            f"{run.path} has been trained in, but holds no readable checkpoint.{reasons}\n"
            "Restore one from a backup, or start again with --fresh, which moves the old run aside."
        )
    return None, {}


def recover(run: RunDir, step: int | None, damaged: dict[int, str]) -> None:
    """Sets aside whatever is newer than the checkpoint to resume from, and removes unfinished files."""
    newer = [
        path
        for folder in ("evals", "details", "analysis", "export/hub")
        for later, path in run.steps_in(folder).items()
        if step is not None and later > step
    ]
    if damaged or newer:
        aside = unused_path(run / "set_aside/attempt")
        run.mark_done(False)
        for path in newer + [path for bad in damaged for path in run.checkpoints.files()[bad]]:
            files.move(path, aside + path.removeprefix(run.path))
        for bad, problem in damaged.items():
            log.warning("The checkpoint of step %d is damaged (%s).", bad, problem)
        log.warning("Going back to step %s. What is newer was set aside in %s.", step, aside)
    for unfinished in run.checkpoints.files().keys() - set(run.checkpoints.steps()):
        run.checkpoints.remove(unfinished)
    for folder in (run.path, run / "evals", run / "details", run / "export/hub"):
        for path in (os.path.join(folder, name) for name in files.names_in(folder) if name.startswith(files.PARTIAL)):
            with contextlib.suppress(files.StorageError):
                if time.time() - files.gfile.stat(path).mtime_nsec / 1e9 > _ABANDONED_SECONDS:
                    files.remove(path)
    run.checkpoints.write_index()


def _index_text(run: RunDir) -> str:
    path = os.path.join(run.path, "checkpoint")
    return files.read_bytes(path).decode(errors="replace") if files.gfile.exists(path) else ""
