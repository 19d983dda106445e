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
    """After a decay, this many evaluations do not count towards `patience`."""
    floor: NonNegative = 0.0
    """The base rate is never decayed below this."""


class LearningRate(Options):
    base: NonNegative = 1e-3
    reference_batch_size: PositiveInt | None = None
    """If set, the rate is `base * examples per step / reference_batch_size`."""
    warmup_steps: NonNegativeInt | None = None
    """A linear warm-up from `warmup_from`. Its last step reaches the schedule's first value."""
    warmup_epochs: NonNegative | None = None
    warmup_from: NonNegative = 0.0
    schedule: Schedule = Constant()
    multipliers: dict[patterns.Pattern, NonNegative] = {}
    """Factors for the rate, by variable pattern. The first match applies."""
    plateau: Plateau | None = None

    def peak(self, timeline: Timeline) -> float:
        """The base rate, scaled by the batch size if a reference size is given."""
        return self.base * timeline.examples_per_step / (self.reference_batch_size or timeline.examples_per_step)

    def at(self, step: tf.Tensor, timeline: Timeline) -> tf.Tensor:
        """Returns the rate for the update after `step` finished ones, without plateau decay.

        During the warm-up it is interpolated by `(step + 1) / warmup`, so the first step's rate is not 0.
        """
        step = tf.cast(step, tf.float64)
        warmup = timeline.steps(self.warmup_steps, self.warmup_epochs) or 0
        rate = self.peak(timeline) * self.schedule.fraction(tf.maximum(step, warmup), warmup, timeline)
        if warmup:
            rate = self.warmup_from + (rate - self.warmup_from) * tf.minimum((step + 1) / warmup, 1)
        return tf.cast(rate, tf.float32)

    def variable_factor(self, name: str) -> float:
        """The factor of the first pattern in `multipliers` that matches a variable's name."""
        return next((factor for pattern, factor in self.multipliers.items() if patterns.match(pattern, name)), 1.0)
