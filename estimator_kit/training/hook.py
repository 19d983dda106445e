"""The one hook that saves, evaluates, decides and prunes.

It runs on every worker. The chief alone touches the run directory; after each step, all agree on
whether to save, stop or change the rate.
"""

import contextlib
import logging
import math
import time
from signal import SIGTERM
from typing import TYPE_CHECKING, Any

from estimator_kit import files
from estimator_kit.compat import tf1
from estimator_kit.errors import Interrupted, KitError, UserError, listing
from estimator_kit.estimator.graph import TrainingGraph
from estimator_kit.run_dir.lock import LockLost
from estimator_kit.run_dir.records import CheckpointInfo
from estimator_kit.training.intervals import Intervals, is_due
from estimator_kit.training.manager import Verdict
from estimator_kit.training.progress import Progress

if TYPE_CHECKING:
    from estimator_kit.experiment.trainer import Trainer

log = logging.getLogger(__name__)
_POLL_SECONDS = {True: 0.2, False: 10.0}
"""How often to check the lock and an evaluator job's records, by whether the directory is local."""


class Supervisor(tf1.train.CheckpointSaverHook):
    """Being a `CheckpointSaverHook` keeps Estimator from adding its own, and gives it `saving_listeners`."""

    def __init__(self, trainer: "Trainer", release_at_end: bool) -> None:
        super().__init__(trainer.run.path, save_steps=1)
        self._trainer, self._run, self._steward = trainer, trainer.run, trainer.steward
        self._experiment, self._signals, self._release_at_end = trainer.experiment, trainer.signals, release_at_end
        self._cadence, self._total = Intervals.of(trainer.experiment), trainer.experiment.timeline.total_steps
        self._is_chief = trainer.experiment.cluster.is_chief
        self._coordinator: Any = None
        self._step, self.ended, self._in_step = 0, False, False

    def lost_session(self) -> bool:
        """Whether Estimator has given the session up, to make a new one."""
        return bool(self._coordinator and self._coordinator.should_stop() and not self._stopping)

    def begin(self) -> None:
        self._graph = TrainingGraph(several_workers=self._experiment.strategy == "multi_worker")
        if self._experiment.config.learning_rate.plateau and not self._graph.controls:
            raise UserError("learning_rate.plateau cannot take effect: this model's own model_fn sets the rate.")
        self._coordinator, self._stopping = None, False
        self._progress: Progress | None = None
        self._scalars: dict[str, float] = {}
        self._verdict, self._multiplier = Verdict(), 1.0
        self._trainer.take_directory()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._coordinator:  # the input pipeline would start again from an older step
            raise KitError(f"The training session was lost at step {self._step}. {self._signals.advice}")
        self._coordinator = coord
        self._step, _ = self._graph.read(session)
        steps, workers = self._graph.sum_over_workers(session, [self._step, 1])
        if round(steps) != self._step * round(workers):
            raise UserError(f"The workers restored different steps. All must see the same {self._run.path}.")
        self._saved_step = self._step if self._step in self._run.checkpoints.steps() and self._step else None
        self._saved_at = self._polled_at = time.monotonic()
        if self._is_chief:
            self._progress = Progress(self._experiment, self._cadence.log_steps, self._step, self._trainer.cleanup)
        config = self._experiment.config
        if self._step == 0 and (config.evaluation.at_start or config.checkpoint.warm_start):
            self._save(session, scheduled=config.evaluation.at_start)
        self._tend(session)
        self._tell_listeners(session)
        self._signals.deferring = True
        if self._agree(session):
            coord.request_stop()

    def before_run(self, run_context: Any) -> Any:
        self._in_step = True
        return None if self._graph.loss is None else tf1.train.SessionRunArgs(self._graph.loss)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._in_step = False
        session, previous, cadence = run_context.session, self._step, self._cadence
        self._step, self._scalars = self._graph.read(session)
        self._scalars = self._scalars or {"loss": float(run_values.results)}
        if not math.isfinite(self._scalars["loss"]):
            raise self._diverged(f"The loss is {self._scalars['loss']}")
        if self._progress:
            self._progress.update(self._step, self._scalars)

        scheduled = is_due(cadence.evaluate_steps, previous, self._step) or self._step >= self._total
        if scheduled or is_due(cadence.save_steps, previous, self._step):
            self._save(session, scheduled)
            self._tend(session)
            if self._tell_listeners(session):
                run_context.request_stop()
        elif self._is_chief:
            self._poll()
        if self._agree(session):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self._stopping = True
        if self._in_step:  # Estimator takes the end of the input for the end of training
            if self._step:
                self._save(session, scheduled=False)
            raise UserError(
                f"The training input ended at step {self._step} of {self._total}. Make it endless, as with "
                f"dataset.repeat(), or set train_steps to what it holds."
            )
        self._save(session, scheduled=True)
        self._graph.sum_over_workers(session, [0])
        self.ended = True
        if self._progress:
            self._progress.flush()
            with self._signals.nothing_unsaved():
                self._trainer.finish()
        for listener in self._listeners:
            listener.end(session, self._step)
        self._signals.deferring = False
        if self._release_at_end:
            self._trainer.cleanup.close()

    def _agree(self, session: Any) -> bool:
        """Acts on the chief's verdict and clock, and on any worker's signal. True if training is over."""
        timed_out = time.monotonic() - self._saved_at >= (self._cadence.save_seconds or math.inf)
        chiefs = [self._verdict.multiplier, bool(self._verdict.stop), timed_out] if self._is_chief else [0, 0, 0]
        signal = self._signals.pending or 0
        error = self._experiment.loaders.ahead.error_after(self._step) if self._step < self._total else None
        multiplier, stop, save, signalled, failed = self._graph.sum_over_workers(
            session, [*chiefs, signal, bool(error)]
        )
        if save or signalled or (failed and not stop):
            self._save(session, scheduled=False)
        if signalled:
            self._graph.sum_over_workers(session, [0])  # no worker leaves before the chief has saved
            raise Interrupted(signal or SIGTERM, f"Step {self._step} is saved. {self._signals.advice}")
        if failed and not stop:
            self._graph.sum_over_workers(session, [0])
            log.info("Step %d is saved.", self._step)
            raise error or UserError("Another worker cannot read its next batch; its log names the file.")
        if save and self._is_chief:
            self._steward.prune()
        self._graph.set_multiplier(session, multiplier)
        self._multiplier = multiplier
        self._stopping = bool(stop) or self._step >= self._total
        return self._stopping

    def _save(self, session: Any, scheduled: bool) -> None:
        """A checkpoint that exists is never written again, so no kill can damage it."""
        checkpoints, step = self._run.checkpoints, self._step
        if step == self._saved_step:
            return
        self._saved_step = step
        if not self._is_chief:
            self._graph.accompany_save(session)
            return
        if step in checkpoints.steps():
            return
        if broken := self._graph.non_finite(session):
            raise self._diverged(f"The weights {listing(broken, 3)} are not finite")
        for listener in self._listeners:
            listener.before_save(session, step)
        scheduled = scheduled and self._cadence.evaluate_steps is not None
        note = CheckpointInfo(step, scheduled, time.time(), self._scalars.get("learning_rate"), self._multiplier)

        @files.retried
        def write() -> None:
            self._run.require_lock()
            checkpoints.write_note(note)
            with files.writing(checkpoints.prefix(step)):
                self._graph.save(session, checkpoints.prefix(step))

        with self._signals.saving():
            try:
                write()
            except LockLost:
                raise
            except KitError as error:
                with contextlib.suppress(KitError):  # the next start removes what is left
                    checkpoints.remove(step)
                raise KitError(f"Could not save step {step}. {error} Earlier checkpoints are whole.") from None
            checkpoints.write_index()
        self._saved_at = time.monotonic()

    def _tend(self, session: Any) -> None:
        """Scores what is due. A signal that is already waiting goes first, and a resume scores it."""
        if not self._progress or self._signals.pending:
            return
        self._progress.flush()
        with self._signals.nothing_unsaved():
            if self._experiment.evaluation_mode == "inline":
                self._steward.score_backlog()
            self._verdict = self._steward.verdict()
            self._steward.prune()

    def _poll(self) -> None:
        if time.monotonic() - self._polled_at > _POLL_SECONDS[files.is_local(self._run.path)]:
            self._run.require_lock()
            if self._experiment.evaluation_mode == "external":
                self._verdict = self._steward.verdict()
            self._polled_at = time.monotonic()

    def _tell_listeners(self, session: Any) -> bool:
        """Whether any of them asks to stop."""
        answers = [listener.after_save(session, self._step) for listener in self._listeners]
        return any(answers)

    def _diverged(self, what: str) -> KitError:
        steps = self._run.checkpoints.steps()
        kept = f"The last good checkpoint is step {steps[-1]}." if steps else "No checkpoint was saved."
        return KitError(
            f"{what} at step {self._step}, so training stopped. {kept} Lower the learning rate, or check the data."
        )
