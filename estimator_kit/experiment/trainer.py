"""One trainer's hold on a run directory, from the checks before it to the marker after it."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.errors import UserError, listing
from estimator_kit.estimator import probe
from estimator_kit.estimator.estimators import Built, build_estimator, make_estimator, rehearse
from estimator_kit.estimator.warm_starter import WarmStarter
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.report import warm_starts
from estimator_kit.report.log_file import LogFile
from estimator_kit.run_dir import recovery, tensors
from estimator_kit.run_dir.lock import trainer_lock
from estimator_kit.runtime import hardware
from estimator_kit.runtime.signals import Signals
from estimator_kit.runtime.strategy import Placement
from estimator_kit.training.hook import Supervisor
from estimator_kit.training.manager import Result, Steward
from estimator_kit.training.resume import check_resume

log = logging.getLogger(__name__)


class Trainer:
    """Nothing in the directory changes until the config, the data and the graph have proved sound.

    In a cluster, only the chief's trainer ever writes.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.run = experiment, experiment.run
        self.signals = Signals("Run the same command again to resume.")
        self.steward = Steward(experiment)
        self.cleanup = contextlib.ExitStack()
        self.result: Result | None = None
        self.steps_left: int | None = experiment.timeline.total_steps
        """None if there is no need for a training session."""
        self._is_chief = experiment.cluster.is_chief
        self._log_file: LogFile | None = None
        self._starter: WarmStarter | None = None
        self._step: int | None = None
        self._edited = False
        self._probe: dict[str, Any] | None = None
        _ = experiment.monitors, experiment.strategy  # both check the config

    def hold(self) -> None:
        """Takes the lock and the signals until `cleanup` closes."""
        if self._log_file is None:
            if self._is_chief:
                self.run.require_own()
                self.run.require_lock = self.cleanup.enter_context(trainer_lock(self.run.path))
                self.cleanup.callback(setattr, self.run, "require_lock", lambda: None)
                self.cleanup.callback(lambda: self.steward.close())
            self.cleanup.enter_context(self.signals.handled())
            self._log_file = self.cleanup.enter_context(LogFile(self.run.require_lock).collecting())
            self.cleanup.callback(setattr, self, "_log_file", None)

    def start_afresh(self) -> None:
        """Moves an old run aside, once the new one has shown that it can start."""
        if not self._is_chief:
            self.experiment.cluster.wait_for_chief()
            return
        warm_start = self.experiment.config.checkpoint.warm_start
        if warm_start and any(f"{each.checkpoint_path}/".startswith(f"{self.run.path}/") for each in warm_start.all()):
            raise UserError(
                f"--fresh would move the warm start's source out of {self.run.path}. Choose another --model_dir."
            )
        if self.run.checkpoints.steps():
            self._rehearse()
        if moved := self.run.move_aside():
            log.info("Moved the old run to %s.", moved)
        self.steward = Steward(self.experiment)

    def resume(self) -> None:
        """Checks the config against what the directory holds, and repairs what a kill has left."""
        run = self.run
        self._step, damaged = recovery.find_resume_step(run)
        self._probe = self.experiment.probe()
        if self._step is not None:
            self._edited = check_resume(self.experiment, self.steward, self._probe, self._step)
            if self._is_chief:
                self._edited |= self._check_scores()
            left = self.experiment.timeline.total_steps - self._step
            finished = run.is_done() and not damaged and (not self._edited or self.steward.verdict().stop)
            self.steps_left = None if finished or left <= 0 else left
        if self._is_chief:
            recovery.recover(run, self._step, damaged)

    def _check_scores(self) -> bool:
        """Scores the best checkpoint again if the code has changed. Old scores that no longer hold are set aside."""
        run, experiment = self.run, self.experiment
        names = {monitor.name for monitor in vars(experiment.monitors).values()}
        are_complete = all(names <= record.metrics.keys() for record in run.eval_records())
        if are_complete and run.manifest().get("code") == probe.code_digest(experiment.config):
            return False
        if (
            experiment.evaluation_mode == "none"
            or not (old := run.best())
            or tensors.damage(run.checkpoints.prefix(old.step))
        ):
            return True
        new, _ = self.steward.evaluator.score(run.checkpoint(old.step))
        self.steward.require_monitored(new)
        if are_complete and all(math.isclose(old.metrics[name], new.metrics[name], rel_tol=1e-3) for name in names):
            run.write_record(
                dataclasses.replace(old, metrics=new.metrics | {name: old.metrics[name] for name in names})
            )
            return True
        aside = recovery.set_aside(run, [*run.steps_in("evals").values(), *run.steps_in("details").values()])
        log.warning(
            "The code now measures %s differently, so the kept checkpoints are scored again. Old records: %s.",
            listing(sorted(names)),
            aside,
        )
        run.mark_done(False)
        self.steward = Steward(experiment)
        return True

    def build(self, hooks: Sequence[Any] = (), release_at_end: bool = False) -> Built:
        """Makes the Estimator, and reads the data so that a bad file is found now."""
        experiment, warm_start = self.experiment, self.experiment.config.checkpoint.warm_start
        hardware.reuse_freed_memory()
        self._starter = WarmStarter(experiment.warm_start_plan) if warm_start and self._step is None else None
        built = build_estimator(experiment, [*hooks, Supervisor(self, release_at_end)], self._starter)
        if experiment.data.splits:
            experiment.loaders.training()
            if experiment.evaluation_mode == "inline" and self._is_chief:
                experiment.loaders.scored(experiment.config.evaluation.split)
        return built

    def train(self, hooks: Sequence[Any] = ()) -> None:
        built = estimator, train_spec, _ = self.build(hooks)
        cluster, supervisor = self.experiment.cluster, train_spec.hooks[-1]
        try:
            if self.experiment.strategy != "multi_worker":
                estimator.train(train_spec.input_fn, list(train_spec.hooks), max_steps=train_spec.max_steps)
                return
            if not self._is_chief:
                cluster.wait_for_chief()
            timeout = self.experiment.config.runtime.peer_timeout_seconds
            with cluster.watched(timeout, lambda: supervisor.ended, supervisor.lost_session), tf.Graph().as_default():
                tf.estimator.train_and_evaluate(*built)
        except tf.errors.OpError as error:
            raise self.experiment.loaders.failure() or error from None

    def take_directory(self) -> None:
        """The first writes: called once the graph is built."""
        self.hold()
        if not self._is_chief:
            return
        experiment = self.experiment
        self.run.mark_done(False)
        experiment.describe(self._probe)
        self.cleanup.enter_context(experiment.cluster.announced())
        log.info("%s", experiment.headline())
        log.info(
            "Run directory: %s%s", self.run.path, "" if self._step is None else f" (resuming at step {self._step})"
        )
        if self._starter and self._starter.plan:
            files.write_json(self.run / "warm_start.json", self._starter.plan.report())
            log.info("%s", warm_starts.describe(self._starter.plan.report()))
        if experiment.evaluation_mode == "none":
            idle = ", so learning_rate.plateau never acts" if experiment.config.learning_rate.plateau else ""
            log.warning("This run evaluates nothing%s. Its result is the last checkpoint.", idle)
        assert self._log_file
        self._log_file.open(self.run / "train.log")

    def finish(self) -> Result:
        """Scores and exports whatever is still owed, and marks the run done."""
        run, mode = self.run, self.experiment.evaluation_mode
        if not self._is_chief:
            return Result(run.checkpoints.steps()[-1], last_step=run.checkpoints.steps()[-1])
        if self._edited:
            self.experiment.describe(self._probe)
        if mode != "none":
            run.checkpoints.schedule(run.checkpoints.steps()[-1])
        if mode == "inline":
            self.steward.score_backlog()
        self.steward.prune()
        self.result = self.steward.result()
        if self._edited or not run.is_done():
            self.steward.write_report()
            run.mark_done()
        return self.result

    def _rehearse(self) -> None:
        train_spec = self.build().train_spec
        estimator = make_estimator(self.experiment, self.run.path, Placement(), self.experiment.recipe(), self._starter)
        rehearse(estimator, train_spec.input_fn)
