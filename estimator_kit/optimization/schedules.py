"""Learning-rate schedules: the fraction of the base rate at each step after the warm-up."""

import math
from typing import ClassVar

from estimator_kit.compat import tf
from estimator_kit.config.options import Fraction, Positive, PositiveInt
from estimator_kit.optimization.timeline import Timeline, epochs_to_steps
from estimator_kit.registry import Component, register


class Schedule(Component):
    kind: ClassVar[str] = "schedule"

    def fraction(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        """Returns the fraction of the base rate at `step`, a float64 scalar. The warm-up ends at step `start`."""
        raise NotImplementedError


@register
class Constant(Schedule):
    """The base rate throughout."""

    def fraction(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        return tf.ones_like(step)


@register
class Step(Schedule):
    """Multiplies the rate by `factor` at each listed time, counted from the start of the run."""

    at_steps: list[PositiveInt] | None = None
    at_epochs: list[Positive] | None = None
    factor: Positive = 0.1

    def conflicts(self) -> dict[str, str]:
        return {} if self.at_steps or self.at_epochs else {"at_steps": "give at_steps or at_epochs."}

    def fraction(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        times = self.at_steps or [epochs_to_steps(epoch, timeline.steps_per_epoch) for epoch in self.at_epochs or ()]
        return self.factor ** tf.reduce_sum(tf.cast(step >= tf.constant(times, step.dtype), step.dtype))


class _Timed(Schedule):
    """A schedule with a time scale, which by default is the rest of the run."""

    decay_steps: PositiveInt | None = None
    """The period, from the end of the warm-up; by default the rest of the run."""
    decay_epochs: Positive | None = None

    def periods(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        """Returns how many decay periods have passed at `step`, as a float."""
        length = timeline.steps(self.decay_steps, self.decay_epochs) or max(1, timeline.total_steps - start)
        return (step - start) / length


@register
class Exponential(_Timed):
    """Multiplies the rate by `factor` every `decay_steps`: at once, or smoothly without `staircase`."""

    factor: Positive = 0.1
    staircase: bool = True

    def conflicts(self) -> dict[str, str]:
        timed = self.decay_steps or self.decay_epochs or not self.staircase
        return {} if timed else {"decay_steps": "a staircase needs decay_steps or decay_epochs."}

    def fraction(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        periods = self.periods(step, start, timeline)
        return self.factor ** (tf.floor(periods) if self.staircase else periods)


@register
class Cosine(_Timed):
    """Cosine decay to `floor` times the base rate. With `restarts` it repeats, scaled by `restart_factor` each time."""

    floor: Fraction = 0.0
    restarts: bool = False
    restart_factor: Positive = 1.0

    def conflicts(self) -> dict[str, str]:
        timed = self.decay_steps or self.decay_epochs or not self.restarts
        return {} if timed else {"restarts": "needs decay_steps or decay_epochs, the length of one cycle."}

    def fraction(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        periods = self.periods(step, start, timeline)
        cycle = tf.floor(periods) if self.restarts else tf.zeros_like(periods)
        wave = (1 + tf.cos(math.pi * tf.minimum(periods - cycle, 1))) / 2
        return self.floor + (1 - self.floor) * self.restart_factor**cycle * wave


@register
class Polynomial(_Timed):
    """Polynomial decay to `floor` times the base rate; linear at the default `power`."""

    power: Positive = 1.0
    floor: Fraction = 0.0

    def fraction(self, step: tf.Tensor, start: int, timeline: Timeline) -> tf.Tensor:
        left = 1 - tf.minimum(self.periods(step, start, timeline), 1)
        return self.floor + (1 - self.floor) * left**self.power
