"""The `evaluation` section of a config."""

from typing import Annotated, Literal

from pydantic import Field

from estimator_kit.config.options import NonNegative, Options, Positive, PositiveInt, as_list
from estimator_kit.inputs.base import VALIDATION

Direction = Literal["higher", "lower"]


class EarlyStop(Options):
    monitor: str | None = None
    """By default `evaluation.monitor`."""
    patience: PositiveInt = 5
    """The run stops after this many evaluations in a row without improvement."""
    threshold: NonNegative = 0.0
    """An improvement must be larger than this."""


class Evaluation(Options):
    mode: Literal["inline", "external", "none"] = "inline"
    """`external` leaves the scoring to `evaluate --watch`."""
    every_steps: PositiveInt | None = None
    """By default `checkpoint.save_steps`, or a tenth of the run. The last step is always scored."""
    every_epochs: Positive | None = None
    at_start: bool = False
    """Also scores step 0."""
    split: str | Annotated[list[str], Field(min_length=1)] = VALIDATION
    """The split to score, or several. Monitors follow the first; the others' metrics are named `SPLIT/METRIC`."""
    batch_size: PositiveInt | None = None
    """By default the training's. It does not change the result."""
    max_batches: PositiveInt | None = None
    """Scores only this many batches, spread over the split. The output says so."""
    monitor: str = "loss"
    """The metric that picks the best checkpoint."""
    directions: dict[str, Direction] = {}
    """Whether more or less is better, for metrics of your own `model_fn`."""
    early_stop: EarlyStop | None = None

    @property
    def splits(self) -> list[str]:
        """The splits to score, the monitored one first."""
        return list(dict.fromkeys(as_list(self.split)))
