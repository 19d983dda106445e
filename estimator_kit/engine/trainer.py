"""One trainer's hold on a run directory, from the checks before it to the marker after it."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

from estimator_kit.compat import tf, tf1
from estimator_kit.engine import hardware
from estimator_kit.engine.estimators import Built, build_estimator
from estimator_kit.engine.experiment import Experiment
from estimator_kit.engine.resuming import check_resume
from estimator_kit.engine.signals import Signals
from estimator_kit.engine.steward import Result, Steward
from estimator_kit.engine.supervisor import Supervisor
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs.base import TRAIN
from estimator_kit.report.log_file import LogFile
from estimator_kit.run_dir import recovery
from estimator_kit.run_dir.lock import trainer_lock

log = logging.getLogger(__name__)


class Trainer:
    """Nothing in the directory changes until the config, the data and the graph have proved sound."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.run = experiment, experiment.run
        self.signals = Signals("Run the same command again to resume.")
        self.steward = Steward(experiment)
        self.cleanup = contextlib.ExitStack()
        self.result: Result | None = None
        self._log_file: LogFile | None = None
        self._step: int | None = None
        self._edited = False

    def hold(self) -> None:
        """Takes the lock and the signals until `cleanup` closes."""
        if self._log_file is None:
            self.cleanup.enter_context(trainer_lock(self.run.path))
            self.cleanup.enter_context(self.signals.handled())
            self._log_file = self.cleanup.enter_context(LogFile().collecting())
            self.cleanup.callback(setattr, self, "_log_file", None)

    def start_afresh(self) -> None:
        """Moves an old run aside, once the new one has shown that it can start."""
        if self.run.checkpoints.steps():
            self._rehearse()
        if moved := self.run.move_aside():
            log.info("Moved the old run to %s.", moved)
        self.steward = Steward(self.experiment)

    def resume(self) -> None:
        """Checks the config against what the directory holds, and repairs what a kill has left."""
        self.experiment.monitors  # noqa: B018  (checks their names)
        self._step, damaged = recovery.find_resume_step(self.run)
        if self._step is not None and not self.run.exists():
            raise UserError(
                f"{self.run.path} holds checkpoints that the kit did not describe (there is no run.json). Choose another "
                f"--model_dir, with --set checkpoint.warm_start.checkpoint_path={self.run.path} to start from them."
            )
        if self._step is not None:
            self._edited = check_resume(self.experiment, self._step)
        recovery.recover(self.run, self._step, damaged)

    @property
    def steps_left(self) -> int | None:
        """None if there is no need for a training session."""
        left = self.experiment.timeline.total_steps - (self._step or 0)
        finished = self.run.is_done() and (not self._edited or self.steward.verdict().stop)
        return None if self._step is not None and (finished or left <= 0) else left

    def build(self, hooks: Sequence[Any] = (), release_at_end: bool = False) -> Built:
        """Reads the data, so that a bad file is found now, and makes the Estimator."""
        experiment = self.experiment
        hardware.reuse_freed_memory()
        built = build_estimator(experiment, [*hooks, Supervisor(self, release_at_end)])
        experiment.loader(TRAIN, training=True)
        if experiment.evaluation_mode == "inline":
            experiment.loader(experiment.config.evaluation.split)
        return built

    def train(self, hooks: Sequence[Any] = ()) -> None:
        estimator, train_spec, _ = self.build(hooks)
        try:
            estimator.train(train_spec.input_fn, list(train_spec.hooks), max_steps=train_spec.max_steps)
        except tf.errors.OpError as error:
            raise self.experiment.data_failure() or error from None

    def take_directory(self) -> None:
        """The first writes: called once the graph is built."""
        self.hold()
        experiment = self.experiment
        self.run.mark_done(False)
        experiment.describe()
        counts = listing(f"{count:,} in '{split}'" for split, count in experiment.facts.counts.items())
        log.info(
            "Training %s in %s for %d steps. Examples: %s.",
            experiment.model.name,
            experiment.precision,
            experiment.timeline.total_steps,
            counts,
        )
        log.info(
            "Run directory: %s%s", self.run.path, "" if self._step is None else f" (resuming at step {self._step})"
        )
        if experiment.evaluation_mode == "none":
            idle = ", so learning_rate.plateau never acts" if experiment.config.learning_rate.plateau else ""
            log.warning("This run evaluates nothing%s. Its result is the last checkpoint.", idle)
        assert self._log_file
        self._log_file.open(self.run / "train.log")

    def finish(self) -> Result:
        """Scores and exports whatever is still owed, and marks the run done."""
        if self._edited:
            self.experiment.describe()
        if self.experiment.evaluation_mode != "none":
            self.run.checkpoints.schedule(self.run.checkpoints.steps()[-1])
        if self.experiment.evaluation_mode == "inline":
            self.steward.score_backlog()
        self.steward.prune()
        self.result = self.steward.result()
        if not self.run.is_done():
            self.run.mark_done()
        return self.result

    def _rehearse(self) -> None:
        estimator, train_spec, _ = self.build()
        with tf.Graph().as_default():
            tf1.train.create_global_step()
            features = tf1.data.make_initializable_iterator(train_spec.input_fn()).get_next()
            estimator.model_fn(features, None, tf.estimator.ModeKeys.TRAIN, estimator.config)
