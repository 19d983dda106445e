"""Scores, prunes and exports a run's checkpoints. The trainer and the evaluator job use the same code."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from estimator_kit import files
from estimator_kit.errors import listing
from estimator_kit.metrics.base import Section
from estimator_kit.report import evaluations, page
from estimator_kit.report.events import Events
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import Checkpoint, RunDir
from estimator_kit.run_dir.records import Decision, EvalRecord
from estimator_kit.training.decisions import Decisions, Rules, retained
from estimator_kit.training.options import Checkpointing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """What `train`, `evaluate`, `export` and `average` return, and print with `--json`."""

    step: int
    """The checkpoint that `metrics` and `export` belong to."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Its scores by name."""
    export: str | None = None
    """The folder of its module, if there is one."""
    last_step: int | None = None
    """The step at which training ended."""
    examples: int | None = None
    """How many examples were scored."""
    capped: bool = False
    """Whether `evaluation.max_batches` left part of the split out."""
    model_dir: str | None = None
    """The run directory."""
    unscored: int = 0
    """How many checkpoints still wait for the evaluator job. While any do, no best one is named."""
    same_data: bool = True
    """Whether the scored split is the one that the run was trained with."""


class CheckpointManager:
    """Scores, prunes and exports. What it does depends only on the run directory, so a restart loses nothing.

    `policy` is `export.checkpoint`. `evaluate` scores a checkpoint, and `write_module` exports one.
    """

    def __init__(
        self,
        run: RunDir,
        rules: Rules,
        checkpointing: Checkpointing,
        policy: str,
        evaluate: Callable[[Checkpoint], tuple[EvalRecord, list[Section]]],
        write_module: Callable[..., str],
    ) -> None:
        self._run, self._rules, self._checkpointing, self._monitor = run, rules, checkpointing, rules.monitors.best
        self._policy, self._evaluate, self._write_module = policy, evaluate, write_module
        self._events: Events | None = None
        self._announced_step = max(run.steps_in("evals"), default=-1)
        self._announced_stop: Decision | None = None

    def score(self, step: int) -> None:
        """Scores a checkpoint. Its record is written last, so that a kill leaves nothing half done."""
        run, checkpoint, note = self._run, self._run.checkpoint(step), self._run.checkpoints.note(step)
        record, details = self._evaluate(checkpoint)
        self._rules.monitors.require_in(record.metrics)
        if run.checkpoints.note(step) != note:  # the trainer removed it, or began another run, meanwhile
            return
        if self._policy == "every":
            self._export(step, metrics=record.metrics)
        run.require_lock()
        self._events = self._events or Events(run / "eval")
        self._events.scalars(step, record.metrics)
        self._events.galleries(step, details)
        self._events.flush()
        best = run.best(self._monitor)
        if self._policy == "latest" or self._monitor.improves(record, best):
            page.save_details(run, step, details)
        run.write_record(record)
        log.info("%s", evaluations.describe(record, best, self._monitor))

    def decide(self) -> Decisions:
        """Computes plateau decays and the early stop from the records, and logs new ones. The hook applies them."""
        records = self._run.eval_records() if self._rules.plateau or self._rules.early_stop else []
        decisions = self._rules.decide(records)
        for decay in decisions.decays:
            if decay.step > self._announced_step:
                message = "Plateau at step %d: %s. The rate is now %.4g times the schedule."
                log.info(message, decay.step, decay.reason, decay.multiplier)
                self._announced_step = decay.step
        if decisions.stop and decisions.stop != self._announced_stop:
            log.info("Early stop at step %d: %s.", decisions.stop.step, decisions.stop.reason)
        self._announced_stop = decisions.stop
        return decisions

    def prune(self) -> None:
        """Deletes the checkpoints that are not `retained`."""
        run, rule = self._run, self._checkpointing
        # Read in this order, a checkpoint that the evaluator scores meanwhile is unscored or a candidate for best.
        steps, unscored, best = run.checkpoints.steps(), run.unscored(), run.best(self._monitor)
        kept = retained(list(map(run.checkpoints.note, steps)), rule, best.step if best else None, unscored)
        if dropped := [step for step in unscored if step not in kept]:
            reason = f"more than {rule.max_unscored} (checkpoint.max_unscored) wait for an evaluator"
            log.warning("Dropped the checkpoint of step %s unscored: %s.", listing(dropped), reason)
        run.require_lock()
        for step in set(steps) - kept:
            run.checkpoints.remove(step)
            files.retried(files.remove)(run / f"details/{step}.json")
        run.checkpoints.write_index()

    def export_while_training(self, step: int) -> None:
        """Exports the best checkpoint so far, or the latest, which is `step`. Deletes older such exports."""
        run, best = self._run, self._run.best(self._monitor)
        if self._policy in ("best", "latest"):
            self._export(best.step if best and self._policy == "best" else step, prunable=True)
            folders = map(run.export_folder, run.exported_steps())
            prunable = [folder for folder in folders if modules.description(folder).get("prunable")]
            for folder in prunable[: -self._checkpointing.keep]:
                modules.remove(folder)

    def export_result(self, unscored: int = 0) -> Result:
        """Exports the best or latest checkpoint, and returns it. With `unscored` ones, the best is not known yet."""
        run, last = self._run, self._run.checkpoints.steps()[-1]
        if unscored:
            export = self._export(last) if self._policy == "latest" else None
            return Result(last, {}, export, last, model_dir=run.path, unscored=unscored)
        best = None if self._policy == "latest" else run.best(self._monitor)
        record = best or run.record(last) or EvalRecord(last, {}, None)
        export = None if self._policy == "none" else self._export(record.step)
        return Result(record.step, record.metrics, export, last, record.examples, record.capped, run.path)

    def write_report(self, result: Result) -> None:
        best = None if result.unscored else self._run.best(self._monitor)
        page.write_page(self._run, best, self._monitor, self._rules.decide(self._run.eval_records()).decays)

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def _export(self, step: int, **options: Any) -> str:
        if not self._run.is_exported(step):
            self._run.require_lock()
            files.retried(self._write_module)(self._run.checkpoint(step), **options)
        return self._run.export_folder(step)
