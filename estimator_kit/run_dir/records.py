"""The plain records that a run directory holds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class CheckpointInfo:
    """What the `.json` note beside a checkpoint holds."""

    step: int
    scheduled: bool = False
    """Whether it is due to be scored. A timer's or a signal's checkpoint is not."""
    saved_at: float = 0.0
    learning_rate: float | None = None
    multiplier: float = 1.0


@dataclass(frozen=True)
class EvalRecord:
    """One evaluation of one checkpoint."""

    step: int
    metrics: dict[str, float]
    examples: int | None
    learning_rate: float | None = None
    """The rate of the checkpoint's last update."""
    multiplier: float = 1.0
    """The plateau multiplier that the checkpoint was trained with."""
    split: str = "validation"
    capped: bool = False
    """Whether `evaluation.max_batches` left part of the split unscored."""


@dataclass(frozen=True)
class Monitor:
    """A metric and its direction."""

    name: str
    higher_is_better: bool

    def signed_value(self, record: EvalRecord) -> float:
        """Returns the metric, signed so that more is better. NaN is the worst."""
        value = record.metrics[self.name]
        return -math.inf if math.isnan(value) else value if self.higher_is_better else -value

    def best(self, records: Iterable[EvalRecord]) -> EvalRecord | None:
        """Returns the earliest of the best records."""
        return max(records, key=self.signed_value, default=None)

    def improves(self, record: EvalRecord, best: EvalRecord | None, threshold: float = 0.0) -> bool:
        return best is None or self.signed_value(record) > self.signed_value(best) + threshold


@dataclass(frozen=True)
class Decision:
    """A decay of the learning rate, or an early stop."""

    step: int
    """The evaluation that caused it."""
    reason: str
    multiplier: float = 1.0
