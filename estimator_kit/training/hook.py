"""The hook in Estimator's loop that saves checkpoints, has them evaluated, and applies what follows.

It runs on every worker, but only the chief touches the run directory. After each step, all workers agree on whether
to save, to stop or to change the learning rate.
"""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from signal import SIGTERM
from typing import Any

from estimator_kit import files
from estimator_kit.compat import tf1
from estimator_kit.errors import Interrupted, KitError, UserError, listing
from estimator_kit.estimator.graph import TrainingGraph
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.lock import LockLost
from estimator_kit.run_dir.records import CheckpointInfo
from estimator_kit.runtime.signals import Signals
from estimator_kit.training.decisions import Decisions
from estimator_kit.training.intervals import Intervals, is_due
from estimator_kit.training.progress import Progress

log = logging.getLogger(__name__)
_POLL_SECONDS = {True: 0.2, False: 10.0}
"""How often to check the lock and an evaluator job's records, by whether the directory is local."""


@dataclass(frozen=True)
class Callbacks:
    """What the hook calls. The first three run on every worker, and the rest on the chief."""

    make_graph: Callable[[], TrainingGraph]
    begin: Callable[[], None]
    """Called once the graph is built, before anything is written."""
    input_error: Callable[[int], KitError | None]
    """Returns the error, if any, of the batch that follows a step."""
    start_progress: Callable[[int], Progress]
    evaluate: Callable[[], None]
    """Scores the checkpoints that are due, unless an evaluator job does."""
    decide: Callable[[], Decisions]
    prune: Callable[[], None]


class TrainingHook(tf1.train.CheckpointSaverHook):
    """Saves and steers a run. As a `CheckpointSaverHook`, it replaces Estimator's, and gets the `saving_listeners`."""

    def __init__(self, run: RunDir, is_chief: bool, when: Intervals, signals: Signals, callbacks: Callbacks) -> None:
        super().__init__(run.path, save_steps=1)
        self._run, self._is_chief, self._when, self._signals, self._callbacks = run, is_chief, when, signals, callbacks
        self._coordinator: Any = None
        self._step, self.ended, self._in_step, self._stopping = 0, False, False, False

    def lost_session(self) -> bool:
        """Whether Estimator has given the session up, to make a new one."""
        return bool(self._coordinator and self._coordinator.should_stop() and not self._stopping)

    def begin(self) -> None:
        self._graph = self._callbacks.make_graph()
        self._coordinator, self._stopping = None, False
        self._progress: Progress | None = None
        self._scalars: dict[str, float] = {}
        self._decisions, self._multiplier = Decisions(), 1.0
        self._callbacks.begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._coordinator:  # the input pipeline would start again from an older step
            raise KitError(f"The training session was lost at step {self._step}. {self._signals.advice}")
        self._coordinator = coord
        self._step, _ = self._graph.read(session, {})
        steps, workers = self._graph.sum_over_workers(session, [self._step, 1])
        if round(steps) != self._step * round(workers):
            raise UserError(f"The workers restored different steps. All must see the same {self._run.path}.")
        self._saved_step = self._step if self._step in self._run.checkpoints.steps() and self._step else None
        self._saved_at = self._polled_at = time.monotonic()
        if self._is_chief:
            self._progress = self._callbacks.start_progress(self._step)
        if self._step == 0 and self._when.save_step_0:
            self._save(session, scheduled=self._when.score_step_0)
        self._evaluate_and_decide(session)
        self._signals.deferring = True
        if self._apply_decisions_and_signals(session):
            coord.request_stop()

    def before_run(self, run_context: Any) -> Any:
        self._in_step = True
        return tf1.train.SessionRunArgs(self._graph.fetches) if self._graph.fetches else None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._in_step = False
        session, previous, when = run_context.session, self._step, self._when
        self._step, self._scalars = self._graph.read(session, run_values.results)
        if not math.isfinite(self._scalars["loss"]):
            raise self._diverged(f"The loss is {self._scalars['loss']}")
        if self._progress:
            self._progress.update(self._step, self._scalars)
        scheduled = is_due(when.evaluate_steps, previous, self._step) or self._step >= when.total_steps
        if scheduled or is_due(when.save_steps, previous, self._step):
            self._save(session, scheduled)
            if self._evaluate_and_decide(session):
                run_context.request_stop()
        elif self._is_chief:
            self._poll()
        if self._apply_decisions_and_signals(session):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self._stopping = True
        if self._in_step:  # Estimator takes the end of the input for the end of training
            if self._step:
                self._save(session, scheduled=False)
            raise UserError(
                f"The training input ended at step {self._step} of {self._when.total_steps}. Make it endless, as with "
                "dataset.repeat(), or set train_steps to what it holds."
            )
        self._save(session, scheduled=True)
        self._graph.sum_over_workers(session, [0])
        self.ended = True
        if self._progress:
            self._progress.flush()
        for listener in self._listeners:
            listener.end(session, self._step)
        self._signals.stop_deferring()

    def _apply_decisions_and_signals(self, session: Any) -> bool:
        """Applies the chief's decisions and timer, and any worker's signal or bad file. Returns whether to stop.

        This is where SIGTERM leads to a save, and where a plateau lowers the learning rate.
        """
        is_late = time.monotonic() - self._saved_at >= (self._when.save_seconds or math.inf)
        decisions = self._decisions
        from_chief = [decisions.rate_multiplier, bool(decisions.stop), is_late] if self._is_chief else [0, 0, 0]
        signal = self._signals.pending or 0
        error = self._callbacks.input_error(self._step) if self._step < self._when.total_steps else None
        votes = [*from_chief, signal, bool(error)]
        multiplier, stop, save, signalled, failed = self._graph.sum_over_workers(session, votes)
        if signalled or (failed and not stop):
            self._save(session, scheduled=False)
            self._graph.sum_over_workers(session, [0])  # no worker leaves before the chief has saved
            if signalled:
                raise Interrupted(signal or SIGTERM, f"Step {self._step} is saved. {self._signals.advice}")
            log.info("Step %d is saved.", self._step)
            raise error or UserError("Another worker cannot read its next batch; its log names the file.")
        if save:
            self._save(session, scheduled=False)
            if self._is_chief:
                self._callbacks.prune()
        self._graph.set_rate_multiplier(session, multiplier)
        self._multiplier, self._stopping = multiplier, bool(stop) or self._step >= self._when.total_steps
        return self._stopping

    def _save(self, session: Any, scheduled: bool) -> None:
        """Saves the current step, to be scored if `scheduled`. A checkpoint that exists is never written again."""
        checkpoints, step = self._run.checkpoints, self._step
        if step == self._saved_step:
            return
        self._saved_step = step
        if not self._is_chief:
            self._graph.join_save(session)
            return
        if step in checkpoints.steps():
            return
        if broken := self._graph.non_finite(session):
            raise self._diverged(f"The weights {listing(broken, 3)} are not finite")
        for listener in self._listeners:
            listener.before_save(session, step)
        scheduled = scheduled and self._when.evaluate_steps is not None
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

    def _evaluate_and_decide(self, session: Any) -> bool:
        """Evaluates, decides and prunes, and returns whether a listener asks to stop.

        Skipped if a stop signal is pending; the resumed run evaluates the checkpoint.
        """
        if self._progress and not self._signals.pending:
            self._progress.flush()
            with self._signals.nothing_unsaved():
                self._callbacks.evaluate()
                self._decisions = self._callbacks.decide()
                self._callbacks.prune()
        answers = [listener.after_save(session, self._step) for listener in self._listeners]
        return any(answers)

    def _poll(self) -> None:
        if time.monotonic() - self._polled_at > _POLL_SECONDS[files.is_local(self._run.path)]:
            self._run.require_lock()
            if self._when.has_evaluator_job:
                self._decisions = self._callbacks.decide()
            self._polled_at = time.monotonic()

    def _diverged(self, what: str) -> KitError:
        steps = self._run.checkpoints.steps()
        kept = f"The last good checkpoint is step {steps[-1]}." if steps else "No checkpoint was saved."
        return KitError(
            f"{what} at step {self._step}, so training stopped. {kept} Lower the learning rate, or check the data."
        )
