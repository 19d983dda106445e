"""The steps of a training job, which `jobs/train.py` takes in order."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.errors import UserError, listing
from estimator_kit.estimator.probe import Probe
from estimator_kit.estimator.warm_starter import WarmStarter
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.experiment.resuming import check_resume, has_scores, refresh_scores
from estimator_kit.inputs.layout.unused import log_unused
from estimator_kit.report import warm_starts
from estimator_kit.report.log_file import LogFile
from estimator_kit.run_dir import recovery
from estimator_kit.run_dir.lock import trainer_lock
from estimator_kit.runtime import hardware
from estimator_kit.runtime.signals import Signals
from estimator_kit.runtime.strategy import Placement, choose_strategy
from estimator_kit.training.hook import Callbacks, TrainingHook
from estimator_kit.training.manager import CheckpointManager
from estimator_kit.training.progress import Progress

log = logging.getLogger(__name__)


class Built(NamedTuple):
    """The arguments of `tf.estimator.train_and_evaluate`."""

    estimator: Any
    train_spec: Any
    eval_spec: Any


class Trainer:
    """Changes nothing in the run directory until the config, the data and the graph have proved sound.

    In a cluster, every worker has one, and only the chief's writes.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.run, self.is_chief = experiment, experiment.run, experiment.cluster.is_chief
        self.is_edited = False
        """Whether the config, the code or the data differ from what the run has saved."""
        self._strategy = choose_strategy(experiment.config.runtime, experiment.cluster)
        self._signals = Signals("Run the same command again to resume.")
        self.held = contextlib.ExitStack()
        """What `running` has acquired. Closing it releases all of that."""
        self._log_file: LogFile | None = None
        self._warm_starter: WarmStarter | None = None
        self._probe: Probe | None = None
        self._step: int | None = None
        if experiment.evaluation_mode == "none" and experiment.rules.early_stop:
            raise UserError(
                "evaluation.early_stop needs evaluations, and this run has none. Set evaluation.early_stop=null."
            )

    @cached_property
    def checkpoints(self) -> CheckpointManager:
        return self.experiment.checkpoint_manager()

    def running(self) -> contextlib.ExitStack:
        """Acquires the run's lock, handles signals and collects the log, until the returned stack is closed."""
        if self._log_file is None:
            if self.is_chief:
                self.run.require_own()
                self.run.require_lock = self.held.enter_context(trainer_lock(self.run.path))
                self.held.callback(setattr, self.run, "require_lock", lambda: None)
            self.held.enter_context(self._signals.handled())
            self._log_file = self.held.enter_context(LogFile(self.run.require_lock).collecting())
            self.held.callback(setattr, self, "_log_file", None)
        return self.held

    def move_old_run_aside(self) -> None:
        """Does what `--fresh` asks, once the new run has shown that its data loads and its graph builds."""
        if not self.is_chief:
            self.experiment.cluster.wait_for_chief()
            return
        warm_start = self.experiment.config.checkpoint.warm_start
        if warm_start and any(f"{each.checkpoint_path}/".startswith(f"{self.run.path}/") for each in warm_start.all()):
            raise UserError(
                f"--fresh would move the warm start's source out of {self.run.path}. Choose another --model_dir."
            )
        if self.run.checkpoints.steps():
            self.build()  # only to check the data, and to make the warm starter
            backend = self.experiment.backend
            backend.build_training_graph(replace(backend.recipe, warm_starter=self._warm_starter))
        if moved := self.run.move_aside():
            log.info("Moved the old run to %s.", moved)

    def recover(self) -> int | None:
        """Refuses changes that the run cannot go on with, and repairs what a kill has left.

        Returns the number of steps left, or None if nothing is. A new run of 0 steps returns 0: it still has to save.
        """
        experiment, run, monitors = self.experiment, self.run, self.experiment.rules.monitors
        if self.is_chief:
            log_unused(experiment.config.data, experiment.datasets.prepare())
        self._step, damaged = recovery.find_resume_step(run)
        self._probe = experiment.backend.probe()
        left: int | None = experiment.timeline.total_steps
        if self._step is not None:
            is_new_code = run.manifest().get("code") != experiment.code_digest()
            self.is_edited = check_resume(experiment, self._probe, self._step) or is_new_code
            is_scored = has_scores(run, monitors.names)
            stop = is_scored and experiment.rules.decide(run.eval_records()).stop
            is_done = run.is_done() and not damaged and (stop or not self.is_edited)
            total = experiment.timeline.total_steps
            left = None if is_done or self._step == total else total - self._step
            if self.is_chief and experiment.evaluation_mode != "none" and (is_new_code or not is_scored):
                refresh_scores(experiment)
        if self.is_chief:
            recovery.recover(run, self._step, damaged)
        return left

    def build(self, hooks: Sequence[Any] = ()) -> Built:
        """Makes the Estimator and its specs, and loads the data so that a bad file is found now."""
        experiment, config, backend = self.experiment, self.experiment.config, self.experiment.backend
        split, intervals, runtime = config.evaluation.splits[0], experiment.intervals, config.runtime
        hardware.reuse_freed_memory()
        is_warm = config.checkpoint.warm_start and self._step is None
        self._warm_starter = WarmStarter(experiment.warm_start_plan) if is_warm else None
        recipe = replace(
            backend.recipe,
            warm_starter=self._warm_starter,
            new_scorer=lambda: backend.evaluator.new_scorer(split, self.run.checkpoints.prefix),
        )
        tpu_name = runtime.tpu.name if runtime.use_tpu else None
        pauses = (intervals.save_steps, intervals.evaluate_steps)
        placement = Placement(self._strategy, tpu_name, pauses, config.checkpoint.keep)
        self._hook = self._training_hook()
        hooks = [*(each.build() for each in config.hooks), self._hook, *hooks]
        steps = max(1, experiment.timeline.total_steps)  # Estimator refuses 0; the hook stops such a run
        built = Built(
            backend.estimator(self.run.path, placement, recipe),
            tf.estimator.TrainSpec(backend.train_input(), steps, hooks),
            tf.estimator.EvalSpec(*backend.eval_input(split, placement), start_delay_secs=0, throttle_secs=0),
        )
        backend.preload(config.evaluation.splits if experiment.evaluation_mode == "inline" and self.is_chief else [])
        return built

    def train(self, built: Built) -> None:
        """Runs Estimator's training loop, alone or as one worker of a cluster."""
        cluster, spec = self.experiment.cluster, built.train_spec
        timeout = self.experiment.config.runtime.peer_timeout_seconds
        with self.experiment.datasets.explaining_failures():
            if self._strategy != "multi_worker":
                built.estimator.train(spec.input_fn, list(spec.hooks), max_steps=spec.max_steps)
                return
            if not self.is_chief:
                cluster.wait_for_chief()
            with cluster.watched(timeout, lambda: self._hook.ended, self._hook.lost_session), tf.Graph().as_default():
                tf.estimator.train_and_evaluate(*built)

    def score_pending(self) -> None:
        """Scores the checkpoints that are due, unless an evaluator job does that."""
        if self.experiment.evaluation_mode == "inline":
            for step in self.run.unscored():
                self.checkpoints.score(step)

    def save_config(self) -> None:
        """Writes the config and the manifest into the run directory."""
        self.experiment.save(self._probe)

    def _training_hook(self) -> TrainingHook:
        experiment, when = self.experiment, self.experiment.intervals
        progress = partial(Progress, self.run.path, experiment.timeline, experiment.config.plain(True), when.log_steps)
        callbacks = Callbacks(
            make_graph=lambda: experiment.backend.graph_class(several_workers=self._strategy == "multi_worker"),
            begin=self._begin,
            input_error=experiment.datasets.read_ahead.error_after,
            start_progress=lambda step: progress(step, self.held),
            evaluate=self.score_pending,
            decide=lambda: self.checkpoints.decide(),
            prune=lambda: self.checkpoints.prune(),
        )
        return TrainingHook(self.run, self.is_chief, when, self._signals, callbacks)

    def _begin(self) -> None:
        """Makes the first writes to the run directory, and logs what is about to be trained."""
        self.running()  # under a caller's own loop, nothing has taken the lock yet
        if not self.is_chief:
            return
        experiment, facts = self.experiment, self.experiment.model.facts
        self.held.callback(self.checkpoints.close)
        self.run.mark_done(False)
        self.save_config()
        self.held.enter_context(experiment.cluster.announced())
        where = "" if self._strategy == "single" else f" ({self._strategy})"
        parts = [f"Training {experiment.backend.describe()}{where} for {experiment.timeline.total_steps:,} steps."]
        if counts := [f"{count:,} in '{split}'" for split, count in facts.counts.items() if count]:
            parts.append(f"Examples: {listing(counts)}.")
        if facts.labels:
            parts.append(f"Classes: {listing(facts.labels, 10)}.")
        log.info("%s", " ".join(parts))
        resuming = "" if self._step is None else f" (resuming at step {self._step})"
        log.info("Run directory: %s%s", self.run.path, resuming)
        if self._warm_starter and self._warm_starter.plan:
            files.write_json(self.run / "warm_start.json", report := self._warm_starter.plan.report())
            log.info("%s", warm_starts.describe(report))
        if experiment.evaluation_mode == "none":
            idle = ", so learning_rate.plateau never acts" if experiment.rules.plateau else ""
            log.warning("This run evaluates nothing%s. Its result is the last checkpoint.", idle)
        assert self._log_file
        self._log_file.open(self.run / "train.log")
