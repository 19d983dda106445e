"""Converts epochs to steps."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Timeline:
    """The length of a run. A step is one optimiser update."""

    total_steps: int
    steps_per_epoch: float
    examples_per_step: int

    def steps(self, steps: int | None, epochs: float | None) -> int | None:
        """Returns a duration in steps, given in either `steps` or `epochs`; None if neither is given."""
        return steps if epochs is None else epochs_to_steps(epochs, self.steps_per_epoch)


def epochs_to_steps(epochs: float, steps_per_epoch: float) -> int:
    """Converts epochs to steps, rounding up so that one epoch covers every example."""
    return math.ceil(round(epochs * steps_per_epoch, 6))
