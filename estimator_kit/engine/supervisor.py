"""The one hook that saves, evaluates, decides and prunes."""

import logging
import math
import time
from typing import TYPE_CHECKING, Any

from estimator_kit import files
from estimator_kit.compat import tf1
from estimator_kit.engine.cadence import Cadence, is_due
from estimator_kit.engine.progress import Progress
from estimator_kit.engine.steward import Verdict
from estimator_kit.engine.training_graph import TrainingGraph
from estimator_kit.errors import KitError, listing
from estimator_kit.run_dir.records import Checkpoint

if TYPE_CHECKING:
    from estimator_kit.engine.trainer import Trainer

log = logging.getLogger(__name__)
_POLL_SECONDS = {True: 0.2, False: 10.0}
"""How often to look for an evaluator job's records, by whether the directory is local."""


class Supervisor(tf1.train.CheckpointSaverHook):
    """Being a `CheckpointSaverHook` keeps Estimator from adding its own, and gives it `saving_listeners`."""

    def __init__(self, trainer: "Trainer", release_at_end: bool) -> None:
        super().__init__(trainer.run.path, save_steps=1)
        self._release_at_end = release_at_end
        self._trainer, self._run, self._steward = trainer, trainer.run, trainer.steward
        self._experiment, self._signals = trainer.experiment, trainer.signals
        self._cadence = Cadence.of(trainer.experiment)
        self._total = trainer.experiment.timeline.total_steps

    def begin(self) -> None:
        self._graph = TrainingGraph()
        self._progress: Progress | None = None
        self._scalars: dict[str, float] = {}
        self._verdict = Verdict()
        self._trainer.take_directory()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._progress:  # the input pipeline would start again from an older step
            raise KitError(f"The training session was lost at step {self._step}. {self._signals.advice}")
        self._step, _ = self._graph.read(session)
        self._saved_at = self._polled_at = time.monotonic()
        self._progress = Progress(
            self._run.path, self._experiment.timeline, self._cadence.log_steps, self._step, self._trainer.cleanup
        )
        config = self._experiment.config
        if self._step == 0 and (config.evaluation.at_start or config.checkpoint.warm_start):
            self._save(session, scheduled=config.evaluation.at_start)
        self._tend(session)
        self._tell_listeners(session)
        self._signals.deferring = True
        if self._verdict.stop or self._step >= self._total:
            coord.request_stop()

    def before_run(self, run_context: Any) -> Any:
        return None if self._graph.loss is None else tf1.train.SessionRunArgs(self._graph.loss)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        session, previous, cadence = run_context.session, self._step, self._cadence
        self._step, self._scalars = self._graph.read(session)
        self._scalars = self._scalars or {"loss": float(run_values.results)}
        if not math.isfinite(self._scalars["loss"]):
            raise self._diverged(f"The loss is {self._scalars['loss']}")
        assert self._progress
        self._progress.update(self._step, self._scalars)

        now = time.monotonic()
        scheduled = is_due(cadence.evaluate_steps, previous, self._step) or self._step >= self._total
        timed_out = now - self._saved_at >= (cadence.save_seconds or math.inf)
        if scheduled or timed_out or self._signals.pending or is_due(cadence.save_steps, previous, self._step):
            self._save(session, scheduled)
            self._tend(session)
            if self._tell_listeners(session):
                run_context.request_stop()
        elif (
            self._experiment.evaluation_mode == "external"
            and now - self._polled_at > _POLL_SECONDS[files.is_local(self._run.path)]
        ):
            self._steer(session)
        if self._verdict.stop or self._step >= self._total:
            run_context.request_stop()

    def end(self, session: Any) -> None:
        self._save(session, scheduled=True)
        with self._signals.nothing_unsaved():
            self._trainer.finish()
        for listener in self._listeners:
            listener.end(session, self._step)
        self._signals.deferring = False
        if self._release_at_end:
            self._trainer.cleanup.close()

    def _save(self, session: Any, scheduled: bool) -> None:
        """A checkpoint that exists is never written again, so no kill can damage it."""
        checkpoints, step = self._run.checkpoints, self._step
        scheduled = scheduled and self._cadence.evaluate_steps is not None
        if step in checkpoints.steps():
            return
        if broken := self._graph.non_finite(session):
            raise self._diverged(f"The weights {listing(broken, 3)} are not finite")
        for listener in self._listeners:
            listener.before_save(session, step)
        try:
            checkpoints.write_note(
                Checkpoint(step, scheduled, time.time(), self._scalars.get("learning_rate"), self._verdict.multiplier)
            )
            self._graph.save(session, checkpoints.prefix(step))
            checkpoints.write_index()
        except files.StorageError as error:
            checkpoints.remove(step)
            raise KitError(
                f"Could not save step {step}: {files.reason(error)}. Earlier checkpoints are whole. {self._signals.advice}"
            ) from None
        self._saved_at = time.monotonic()
        if self._signals.pending:
            log.info("Saved step %d.", step)

    def _tend(self, session: Any) -> None:
        assert self._progress
        self._progress.flush()
        with self._signals.nothing_unsaved():
            if self._experiment.evaluation_mode == "inline":
                self._steward.score_backlog()
            self._steer(session)
            self._steward.prune()

    def _steer(self, session: Any) -> None:
        self._verdict, self._polled_at = self._steward.verdict(), time.monotonic()
        self._graph.set_multiplier(session, self._verdict.multiplier)

    def _tell_listeners(self, session: Any) -> bool:
        """Whether any of them asks to stop."""
        return any([listener.after_save(session, self._step) for listener in self._listeners])

    def _diverged(self, what: str) -> KitError:
        steps = self._run.checkpoints.steps()
        kept = f"The last good checkpoint is step {steps[-1]}." if steps else "No checkpoint was saved."
        return KitError(
            f"{what} at step {self._step}, so training stopped. {kept} Lower learning_rate.base, or check the data."
        )
