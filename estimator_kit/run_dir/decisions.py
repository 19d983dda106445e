"""Best checkpoint, plateau decay, early stop and retention, as pure functions of the records.

Because nothing else is remembered, they survive a restart and hold wherever the evaluator runs.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from estimator_kit.run_dir.records import CheckpointInfo, EvalRecord, Monitor


@dataclass(frozen=True)
class Decision:
    step: int
    """The evaluation that caused it."""
    reason: str
    multiplier: float = 1.0


def best(records: Sequence[EvalRecord], monitor: Monitor) -> EvalRecord | None:
    """The earliest of the best."""
    return max(records, key=monitor.signed_value, default=None)


def plateau_decays(
    records: Sequence[EvalRecord],
    monitor: Monitor,
    *,
    patience: int,
    factor: float,
    threshold: float = 0.0,
    cooldown: int = 0,
    lowest: float = 0.0,
) -> list[Decision]:
    """Every decay so far; the last one's multiplier is in force.

    A checkpoint trained before the latest decay took effect says nothing about the new rate, so it
    cannot count as a miss. That keeps a lagging evaluator from causing one decay after another.
    """
    decays: list[Decision] = []
    top, multiplier, misses, resting = None, 1.0, 0, 0
    for record in records:
        if _is_below(record.multiplier, multiplier):  # it decayed under settings that were edited since
            multiplier, misses = record.multiplier, 0
            decays.append(Decision(record.step, "the run had decayed under earlier settings", multiplier))
        improved = monitor.improves(record, top, threshold)
        if improved:
            top, misses = record, 0
        if _is_below(multiplier, record.multiplier):
            continue
        if resting:
            resting -= 1
        elif not improved:
            misses += 1
        if misses >= patience and _is_below(lowest, multiplier):
            multiplier = max(lowest, multiplier * factor)
            decays.append(Decision(record.step, _stalled(monitor, top, misses), multiplier))
            misses, resting = 0, cooldown
    return decays


def early_stop(
    records: Sequence[EvalRecord], monitor: Monitor, *, patience: int, threshold: float = 0.0
) -> Decision | None:
    top, misses = None, 0
    for record in records:
        top, misses = (record, 0) if monitor.improves(record, top, threshold) else (top, misses + 1)
        if misses >= patience:
            return Decision(record.step, _stalled(monitor, top, misses))
    return None


def retained(
    checkpoints: Sequence[CheckpointInfo],
    *,
    keep: int,
    best_step: int | None,
    unscored: Collection[int],
    max_unscored: int,
    every_hours: float | None,
) -> set[int]:
    """The steps of the checkpoints to keep, given oldest first."""
    steps = [checkpoint.step for checkpoint in checkpoints]
    kept = {*steps[-keep:], *sorted(unscored)[-max_unscored:], *(step for step in steps if step == best_step)}
    if every_hours:
        kept |= {*{each.saved_at // (3600 * every_hours): each.step for each in reversed(checkpoints)}.values()}
    return kept


def _is_below(low: float, high: float) -> bool:
    return low < high * (1 - 1e-6)


def _stalled(monitor: Monitor, top: EvalRecord | None, misses: int) -> str:
    assert top
    evaluations = "1 evaluation" if misses == 1 else f"{misses} evaluations"
    return f"{monitor.name} has not improved on {top.metrics[monitor.name]:.4g} (step {top.step}) for {evaluations}"
