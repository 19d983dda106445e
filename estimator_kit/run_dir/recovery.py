"""Puts a run directory in order after a kill, a full disk or damage, before Estimator reads it."""

import contextlib
import logging
import os

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import RunDir, unused_path

log = logging.getLogger(__name__)
_ABANDONED_SECONDS = 600
"""A younger unfinished file may belong to a live evaluator job."""


def find_resume_step(run: RunDir) -> tuple[int | None, dict[int, str]]:
    """Returns the newest intact checkpoint's step, or None for a new run, and what is wrong with newer ones."""
    damaged = {}
    for step, paths in sorted(run.checkpoints.paths().items(), reverse=True):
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
    results = [run.steps_in(folder) for folder in ("evals", "details", "analysis")] + [run.steps_in("export/hub", "")]
    newer = [path for paths in results for later, path in paths.items() if step is not None and later > step]
    if damaged or newer:
        run.mark_done(False)
        aside = set_aside(run, newer + [path for bad in damaged for path in run.checkpoints.paths()[bad]])
        for bad, problem in damaged.items():
            log.warning("The checkpoint of step %d is damaged (%s).", bad, problem)
        log.warning("Going back to step %s. What is newer was set aside in %s.", step, aside)
    for unfinished in run.checkpoints.paths().keys() - set(run.checkpoints.steps()):
        run.checkpoints.remove(unfinished)
    in_the_way = [path for later, paths in run.checkpoints.paths().items() if later > (step or 0) for path in paths]
    if in_the_way:
        log.warning("Moved %s, which the kit did not write, to %s.", listing(in_the_way), set_aside(run, in_the_way))
    for folder in (run.path, run / "evals", run / "details", run / "export/hub"):
        for path in (os.path.join(folder, name) for name in files.names_in(folder) if files.PARTIAL.fullmatch(name)):
            with contextlib.suppress(UserError):
                if files.age(path) > _ABANDONED_SECONDS:
                    files.remove(path)
    run.checkpoints.write_index()


def set_aside(run: RunDir, paths: list[str]) -> str:
    """Moves files of the run into a new folder below `set_aside/`, and returns it."""
    folder = unused_path(run / "set_aside/attempt")
    for path in paths:
        files.retried(files.move)(path, folder + path.removeprefix(run.path))
    return folder


@files.retried
def _index_text(run: RunDir) -> str:
    path = os.path.join(run.path, "checkpoint")
    return files.read_bytes(path).decode(errors="replace") if files.exists(path) else ""
