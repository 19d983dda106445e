"""Looks after a run's checkpoints: scores them, decides, prunes and exports.

The trainer and the evaluator job each have one. It remembers nothing that the directory does not.
"""

import logging
from dataclasses import dataclass, field
from typing import Any

from estimator_kit import files
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.estimator.stock import tools_for
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.inputs.source import Source
from estimator_kit.report import evaluations, page
from estimator_kit.report.events import Events
from estimator_kit.run_dir import decisions, modules
from estimator_kit.run_dir.decisions import Decision
from estimator_kit.run_dir.directory import Checkpoint
from estimator_kit.run_dir.records import EvalRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """What the records so far ask of the trainer."""

    multiplier: float = 1.0
    stop: Decision | None = None


@dataclass(frozen=True)
class Result:
    """`step`, `metrics` and `export` belong to one checkpoint."""

    step: int
    metrics: dict[str, float] = field(default_factory=dict)
    export: str | None = None
    last_step: int | None = None
    examples: int | None = None
    capped: bool = False
    model_dir: str | None = None
    unscored: int = 0
    """How many checkpoints still wait for the evaluator job. While any do, no best one is named."""
    same_data: bool = True
    """Whether the scored split is the one that the run was trained with."""


class Steward:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._run, self._config = experiment, experiment.run, experiment.config
        self.evaluator, self.exporter = tools_for(experiment)
        self._exports = self._config.export.checkpoint if experiment.model.can_export else "none"
        self._events: Events | None = None
        self.unreadable: set[int] = set()
        self._stop: Decision | None = None
        self._announced = max(self._run.steps_in("evals"), default=-1)

    @property
    def splits(self) -> dict[str, Source]:
        return self._experiment.data.splits

    def score_backlog(self) -> None:
        for step in self._run.unscored():
            self.score(step)

    def score(self, step: int) -> None:
        """Scores a scheduled checkpoint. Its record is written last, so that a kill leaves nothing half done."""
        checkpoint = self._run.checkpoint(step)
        note = self._run.checkpoints.note(step)
        record, details = self.evaluator.score(checkpoint)
        self.require_monitored(record)
        if self._run.checkpoints.note(step) != note:  # the trainer removed it, or began another run, meanwhile
            return
        if self._exports == "every":
            self._export(checkpoint, metrics=record.metrics)
        self._run.require_lock()
        self._events = self._events or Events(self._run / "eval")
        self._events.scalars(step, record.metrics)
        self._events.galleries(step, details)
        self._events.flush()
        monitor = self._experiment.monitors.best
        best = self._run.best(monitor)
        if self._exports == "latest" or monitor.improves(record, best):
            page.save_details(self._run, step, details)
        self._run.write_record(record)
        log.info("%s", evaluations.describe(record, best, monitor))

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def verdict(self) -> Verdict:
        """Also says each new decision, with its reason."""
        if not (self._config.evaluation.early_stop or self._config.learning_rate.plateau):
            return Verdict()
        records, monitors = self._run.eval_records(), self._experiment.monitors
        decays, stop = self.decays(records), None
        if rule := self._config.evaluation.early_stop:
            stop = decisions.early_stop(records, monitors.early_stop, patience=rule.patience, threshold=rule.threshold)
        for decay in decays:
            if decay.step > self._announced:
                log.info(
                    "Plateau at step %d: %s. The rate is now %.4g times the schedule.",
                    decay.step,
                    decay.reason,
                    decay.multiplier,
                )
        if stop and stop != self._stop:
            log.info("Early stop at step %d: %s.", stop.step, stop.reason)
        self._stop = stop
        self._announced = max([self._announced, *(record.step for record in records)])
        return Verdict(decays[-1].multiplier if decays else 1.0, stop)

    def decays(self, records: list[EvalRecord]) -> list[Decision]:
        if not (plateau := self._config.learning_rate.plateau):
            return []
        peak = self._config.learning_rate.peak(self._experiment.timeline)
        return decisions.plateau_decays(
            records,
            self._experiment.monitors.plateau,
            patience=plateau.patience,
            factor=plateau.factor,
            threshold=plateau.threshold,
            cooldown=plateau.cooldown,
            lowest=plateau.floor / peak if peak else 0.0,
        )

    def prune(self) -> None:
        run, settings = self._run, self._config.checkpoint
        # Read in this order, a checkpoint that the evaluator scores meanwhile is unscored or a candidate for best.
        steps, unscored = run.checkpoints.steps(), run.unscored()
        best = run.best(self._experiment.monitors.best)
        kept = decisions.retained(
            [run.checkpoints.note(step) for step in steps],
            keep=settings.keep,
            best_step=best.step if best else None,
            unscored=unscored,
            max_unscored=settings.max_unscored,
            every_hours=settings.keep_every_hours,
        )
        if dropped := [step for step in unscored if step not in kept]:
            log.warning(
                "Dropped the checkpoint of step %s unscored: "
                "more than %d (checkpoint.max_unscored) wait for an evaluator.",
                listing(dropped),
                settings.max_unscored,
            )
        run.require_lock()
        for step in set(steps) - kept:
            run.checkpoints.remove(step)
            files.retried(files.remove)(run / f"details/{step}.json")
        run.checkpoints.write_index()

    def write_report(self) -> None:
        records, monitor = self._run.eval_records(), self._experiment.monitors.best
        page.write_page(self._run, None if self._waiting() else self._run.best(monitor), monitor, self.decays(records))

    def result(self) -> Result:
        """The run's checkpoint of choice, exported unless it already is."""
        run, wanted = self._run, self._exports
        last = run.checkpoints.steps()[-1]
        if waiting := self._waiting():
            export = self._export(run.checkpoint(last)) if wanted == "latest" else None
            return Result(last, {}, export, last, model_dir=run.path, unscored=waiting)
        best = None if wanted == "latest" else run.best(self._experiment.monitors.best)
        step = best.step if best else last
        record = run.record(step) or EvalRecord(step, {}, None)
        export = None if wanted == "none" else self._export(run.checkpoint(step))
        return Result(step, record.metrics, export, last, record.examples, record.capped, run.path)

    def _waiting(self) -> int:
        return len(set(self._run.unscored()) - self.unreadable) if self._experiment.evaluation_mode == "external" else 0

    def export_while_training(self, step: int) -> None:
        """Exports a checkpoint that was just scored if it is the one of choice, and drops older such exports."""
        run, wanted, best = self._run, self._exports, self._run.best(self._experiment.monitors.best)
        if wanted == "latest" or (wanted == "best" and best and best.step == step):
            self._export(run.checkpoint(step), prunable=True)
            folders = map(run.export_folder, run.exported_steps())
            prunable = [folder for folder in folders if modules.description(folder).get("prunable")]
            for folder in prunable[: -self._config.checkpoint.keep]:
                modules.remove(folder)

    def _export(self, checkpoint: Checkpoint, **options: Any) -> str:
        if not self._run.is_exported(checkpoint.name):
            self._run.require_lock()
            folder = files.retried(self.exporter.export)(checkpoint, **options)
            log.info("Exported step %d to %s", checkpoint.step, folder)
        return self._run.export_folder(checkpoint.name)

    def require_monitored(self, record: EvalRecord) -> None:
        for monitor in vars(self._experiment.monitors).values():
            if monitor.name not in record.metrics:
                raise UserError(
                    f"monitor: the evaluation has no metric '{monitor.name}'. {suggest(monitor.name, record.metrics)}"
                )
