"""The `update` section: what happens between the gradients and the optimiser."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from estimator_kit.compat import tf
from estimator_kit.config import patterns
from estimator_kit.config.options import BelowOne, NonNegative, Options, Positive, PositiveInt


def _by_pattern(value: Any) -> Any:
    return value if isinstance(value, dict) else {".*": value}


class Update(Options):
    accumulate: PositiveInt = 1
    """Gradient accumulation: the number of batches of `batch_size` in one step."""
    l2: Annotated[dict[patterns.Pattern, NonNegative], BeforeValidator(_by_pattern)] = {}
    """Adds `l2 * sum(w²) / 2` in training: one number, or one by pattern."""
    decay_norms_and_biases: bool = False
    no_decay: patterns.Patterns = []
    """Patterns that L2 and decoupled decay leave out."""
    clip_tensor_norm: Positive | None = None
    """Applied before `clip_global_norm`."""
    clip_global_norm: Positive | None = None
    freeze: patterns.Patterns = []
    """Patterns of variables that are not trained. A frozen batch norm uses and keeps its moving statistics."""
    moving_average: BelowOne | None = None
    """The decay of a moving average of the weights and statistics, used by evaluation, export and predict."""

    def is_frozen(self, name: str) -> bool:
        return patterns.matches(self.freeze, name)

    def decays(self, name: str, variable: tf.Variable) -> bool:
        """Whether L2 and decoupled decay apply. Norms and biases are the variables of one axis or none."""
        vector = variable.shape.rank < 2 or name.endswith("/bias")
        return (self.decay_norms_and_biases or not vector) and not patterns.matches(self.no_decay, name)

    def l2_penalty(self, variables: dict[str, tf.Variable]) -> tf.Tensor | None:
        """Returns the sum of `scale * sum(w ** 2) / 2`, with each variable's first matching scale; None if empty."""
        terms = []
        for name, variable in variables.items():
            scale = next((scale for pattern, scale in self.l2.items() if patterns.match(pattern, name)), 0)
            if scale and self.decays(name, variable):
                terms.append(scale * tf.nn.l2_loss(variable))
        return tf.add_n(terms) if terms else None

    def clip(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the gradients clipped by each tensor's norm, and then by their global norm."""
        if self.clip_tensor_norm:
            gradients = [tf.clip_by_norm(gradient, self.clip_tensor_norm) for gradient in gradients]
        if self.clip_global_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self.clip_global_norm)
        return gradients


def averaging_rate(momentum: float, updates: tf.Tensor) -> tf.Tensor:
    """Returns `1 - decay` for a moving average that has had `updates` updates.

    The decay is `min(momentum, updates / (updates + 10))`, so early averages are not dominated by the initial value.
    """
    return tf.maximum(1 - momentum, 10 / (10 + tf.cast(updates, tf.float32)))
