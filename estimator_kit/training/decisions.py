"""Decides when to lower the learning rate, when to stop early, and which checkpoints to keep.

All are pure functions of the evaluation records, so they survive a restart and hold wherever the evaluator runs.
The training hook applies the result: see `TrainingHook._apply_decisions_and_signals`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from estimator_kit.evaluation.monitors import Monitors
from estimator_kit.evaluation.options import EarlyStop
from estimator_kit.optimization.learning_rate import Plateau
from estimator_kit.run_dir.records import CheckpointInfo, Decision, EvalRecord, Monitor
from estimator_kit.training.options import Checkpointing


@dataclass(frozen=True)
class Decisions:
    """What the evaluations so far ask of the trainer."""

    decays: Sequence[Decision] = ()
    stop: Decision | None = None

    @property
    def rate_multiplier(self) -> float:
        return self.decays[-1].multiplier if self.decays else 1.0


@dataclass(frozen=True)
class Rules:
    """A config's monitors, plateau decay and early stop."""

    monitors: Monitors
    plateau: Plateau | None
    early_stop: EarlyStop | None
    peak_rate: float

    def decide(self, records: Sequence[EvalRecord]) -> Decisions:
        decays = plateau_decays(records, self.monitors.plateau, self.plateau, self.peak_rate) if self.plateau else []
        stop = early_stop(records, self.monitors.early_stop, self.early_stop) if self.early_stop else None
        return Decisions(decays, stop)


def plateau_decays(records: Sequence[EvalRecord], monitor: Monitor, rule: Plateau, peak_rate: float) -> list[Decision]:
    """Returns every decay of the learning rate so far. The last one's multiplier is in force.

    A checkpoint that was trained before the latest decay took effect says nothing about the new rate, so it does not
    count towards the patience. That keeps a lagging evaluator from causing one decay after another.
    """
    decays: list[Decision] = []
    lowest = rule.floor / peak_rate if peak_rate else 0.0
    best, multiplier, misses, cooldown = None, 1.0, 0, 0
    for record in records:
        if _is_below(record.multiplier, multiplier):  # it decayed under settings that were edited since
            multiplier, misses = record.multiplier, 0
            decays.append(Decision(record.step, "the run had decayed under earlier settings", multiplier))
        improved = monitor.improves(record, best, rule.threshold)
        if improved:
            best, misses = record, 0
        if _is_below(multiplier, record.multiplier):
            continue
        if cooldown:
            cooldown -= 1
        elif not improved:
            misses += 1
        if misses >= rule.patience and _is_below(lowest, multiplier):
            multiplier = max(lowest, multiplier * rule.factor)
            decays.append(Decision(record.step, _stalled(monitor, best, misses), multiplier))
            misses, cooldown = 0, rule.cooldown
    return decays


def early_stop(records: Sequence[EvalRecord], monitor: Monitor, rule: EarlyStop) -> Decision | None:
    """Returns the first evaluation at which the patience ran out, if any."""
    best, misses = None, 0
    for record in records:
        best, misses = (record, 0) if monitor.improves(record, best, rule.threshold) else (best, misses + 1)
        if misses >= rule.patience:
            return Decision(record.step, _stalled(monitor, best, misses))
    return None


def _is_below(low: float, high: float) -> bool:
    return low < high * (1 - 1e-6)


def _stalled(monitor: Monitor, best: EvalRecord | None, misses: int) -> str:
    assert best
    evaluations = "1 evaluation" if misses == 1 else f"{misses} evaluations"
    return f"{monitor.name} has not improved on {best.metrics[monitor.name]:.4g} (step {best.step}) for {evaluations}"


def retained(
    checkpoints: Sequence[CheckpointInfo], rule: Checkpointing, best_step: int | None, unscored: Collection[int]
) -> set[int]:
    """Returns the steps to keep, of checkpoints that are given oldest first."""
    steps = [checkpoint.step for checkpoint in checkpoints]
    kept = {*steps[-rule.keep :], *sorted(unscored)[-rule.max_unscored :]} | (set(steps) & {best_step})
    if hours := rule.keep_every_hours:
        kept |= {*{each.saved_at // (3600 * hours): each.step for each in reversed(checkpoints)}.values()}
    return kept
