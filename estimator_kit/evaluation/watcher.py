"""The evaluator job: scores every scheduled checkpoint of a run once, oldest first."""

import logging
import math
import time
from typing import Any

from estimator_kit import files
from estimator_kit.config.reading import Overrides, read_layers
from estimator_kit.errors import KitError, UserError
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.inputs import repair
from estimator_kit.report.log_file import LogFile
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.lock import has_trainer
from estimator_kit.run_dir.tensors import DamagedCheckpoint
from estimator_kit.runtime import hardware
from estimator_kit.runtime.cluster import START_SECONDS
from estimator_kit.runtime.signals import Signals
from estimator_kit.training.manager import Result, Steward

log = logging.getLogger(__name__)


class Watcher:
    def __init__(
        self, run: RunDir, overrides: Overrides, timeout: float | None, expected: dict[str, Any] | None = None
    ) -> None:
        """`expected` holds top-level settings of the trainer to wait for, if any are known."""
        self._expected = expected or {}
        self._run, self._overrides, self._timeout = run, overrides, math.inf if timeout is None else timeout
        self._described: Any = None
        self._steward: Steward | None = None
        self._damaged: set[tuple[int, float]] = set()
        self._waiting: tuple[str, float] | None = None

    def follow(self) -> Result:
        run = self._run
        hardware.reuse_freed_memory()
        with Signals("Run the same command again to carry on.").handled(), LogFile().collecting() as log_file:
            while not run.exists():
                self._wait(f"a trainer to start in {run.path}")
            while not self._expected.items() <= read_layers(run.config_file)[0].items():
                self._wait(f"a trainer with {self._expected} to start in {run.path}", at_most=START_SECONDS)
            while True:
                steward = self._current_steward()
                log_file.open(run / "evaluate.log")
                # Read before the backlog, which is then complete. A starting trainer may be about to extend the run.
                done = run.is_done() and not has_trainer(run.path) and run.is_done()
                backlog = [step for step in run.unscored() if self._identity(step) not in self._damaged]
                if run.manifest().get("evaluation") == "inline" and has_trainer(run.path):
                    step = max(run.checkpoints.steps(), default=0)
                    self._wait(
                        f"the trainer, which scores its own checkpoints (evaluation.mode: inline), at step {step}"
                    )
                elif backlog:
                    self._score(steward, backlog[0], caught_up=not (backlog[1:] or done))
                elif done:
                    return self._finish(steward)
                else:
                    self._wait(
                        f"a checkpoint after step {max(run.steps_in('evals'), default=0)}, or the end of training"
                    )

    def _score(self, steward: Steward, step: int, caught_up: bool) -> None:
        self._waiting = None
        try:
            with repair.noting_bad_examples(self._run, steward.splits):
                steward.score(step)
            steward.verdict()
            if caught_up and not self._run.unscored():
                steward.export_while_training(step)
        except DamagedCheckpoint as error:
            if step in self._run.checkpoints.steps():
                self._damaged.add(self._identity(step))
                log.warning("%s It is skipped.", error)
            else:
                log.warning("The trainer removed the checkpoint of step %d before it could be used.", step)

    def _finish(self, steward: Steward) -> Result:
        steward.unreadable = {step for step, _ in self._damaged}
        steward.prune()
        result = steward.result()
        steward.write_report()
        steward.close()
        log.info("Training is done and no checkpoint waits. Result: step %d.", result.step)
        return result

    def _identity(self, step: int) -> tuple[int, float]:
        """A resumed trainer may save a damaged step anew."""
        return step, self._run.checkpoints.note(step).saved_at

    def _current_steward(self) -> Steward:
        """Follows the trainer's config, which a resume may have edited."""
        run = self._run
        while not run.exists():
            self._wait(f"a trainer to start again in {run.path}")
        described = [files.retried(files.read_bytes)(path) for path in (run.config_file, run.manifest_file)]
        if self._steward is None or described != self._described:
            experiment = Experiment.reopen(run, self._overrides)
            _require_same_evaluation(experiment, Experiment.reopen(run))
            self._run = experiment.run = RunDir(run.path)  # it may be another run now, with other records
            self._steward, self._described = Steward(experiment), described
        return self._steward

    def _wait(self, what: str, at_most: float = math.inf) -> None:
        if not self._waiting or self._waiting[0] != what:
            log.info("Waiting for %s.", what)
            self._waiting = what, time.monotonic()
        if time.monotonic() - self._waiting[1] >= (limit := min(self._timeout, at_most)):
            raise KitError(f"Gave up after {limit:g} s of waiting for {what}.")
        time.sleep(0.2 if files.is_local(self._run.path) else min(10, self._timeout))


def _require_same_evaluation(experiment: Experiment, trainers: Experiment) -> None:
    """These records steer the trainer, so they must come from its model and its data."""
    split = trainers.config.evaluation.split
    if trainers.evaluation_mode == "none":
        raise UserError(
            f"{trainers.run.path} schedules no evaluations. Train with evaluation.mode: external and validation data."
        )
    seen = [
        (
            each.model.plain(),
            each.chain,
            each.evaluation_limit,
            each.config.evaluation.split,
            each.monitors,
            each.config.checkpoint,
        )
        for each in (experiment, trainers)
    ]
    if seen[0] != seen[1] or not experiment.has_same_data(split):
        raise UserError(
            "--watch must score what the trainer was configured with, but the model, the transforms "
            f"or the files of '{split}' differ. To score other data, run evaluate without --watch."
        )
