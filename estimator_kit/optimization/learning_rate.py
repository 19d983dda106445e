"""The `learning_rate` section: base rate, warm-up, schedule and what modifies them."""

from typing import Annotated

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config import patterns
from estimator_kit.config.options import NonNegative, NonNegativeInt, Options, PositiveInt
from estimator_kit.optimization.schedules import Constant, Schedule
from estimator_kit.optimization.timeline import Timeline


class Plateau(Options):
    """Multiplies the rate by `factor` after `patience` evaluations in a row without improvement."""

    monitor: str | None = None
    """By default `evaluation.monitor`."""
    patience: PositiveInt = 2
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.8
    threshold: NonNegative = 0.0
    """An improvement must be larger than this."""
    cooldown: NonNegativeInt = 0
    """Evaluations after a decay that count as no miss."""
    floor: NonNegative = 0.0
    """The base rate is never decayed below this."""


class LearningRate(Options):
    base: NonNegative = 1e-3
    reference_batch_size: PositiveInt | None = None
    """Scales `base` by the examples in a step over this."""
    warmup_steps: NonNegativeInt | None = None
    """A straight line from `warmup_from`, whose last step reaches the schedule."""
    warmup_epochs: NonNegative | None = None
    warmup_from: NonNegative = 0.0
    schedule: Schedule = Constant()
    multipliers: dict[patterns.Pattern, NonNegative] = {}
    """A factor by pattern; the first that matches applies."""
    plateau: Plateau | None = None

    def peak(self, timeline: Timeline) -> float:
        """The base rate, scaled by the batch size if a reference size is given."""
        return self.base * timeline.examples_per_step / (self.reference_batch_size or timeline.examples_per_step)

    def at(self, step: tf.Tensor, timeline: Timeline) -> tf.Tensor:
        """The rate of the update that follows `step` finished ones, before any plateau decay.

        The warm-up's last step reaches the schedule's first value, and no step is wasted at rate 0.
        """
        step = tf.cast(step, tf.float64)
        warmup = timeline.steps(self.warmup_steps, self.warmup_epochs) or 0
        rate = self.peak(timeline) * self.schedule.share(tf.maximum(step, warmup), warmup, timeline)
        if warmup:
            rate = self.warmup_from + (rate - self.warmup_from) * tf.minimum((step + 1) / warmup, 1)
        return tf.cast(rate, tf.float32)

    def multiplier(self, name: str) -> float:
        """The factor of the first pattern in `multipliers` that matches a variable's name."""
        return next((factor for pattern, factor in self.multipliers.items() if patterns.match(pattern, name)), 1.0)
