"""Dynamic loss scaling, which keeps float16 gradients from rounding to zero."""

from collections.abc import Callable

from estimator_kit.compat import tf
from estimator_kit.optimization.optimizers import assign

_GROWTH_INTERVAL = 2000


class LossScale:
    """Halves the scale and skips the update when gradients overflow. Doubles it after 2,000 steps without overflow."""

    def __init__(self, new_state: Callable[[str, float], tf.Variable]) -> None:
        self._scale, self._good_steps = new_state("loss_scale", 2.0**15), new_state("calm_steps", 0.0)
        self.value = tf.identity(self._scale)

    def unless_overflow(self, gradient_norm: tf.Tensor, update: Callable[[], tf.Operation]) -> tf.Operation:
        """Returns an op that adjusts the scale, and runs `update` if `gradient_norm` is finite."""
        # At a scale of 1 the overflow is the model's own: let it through, so that the run stops.
        usable = tf.math.is_finite(gradient_norm) | (self.value <= 1)
        good_steps = tf.where(usable, self._good_steps + 1, 0.0)
        grows = good_steps >= _GROWTH_INTERVAL
        scale = self.value * tf.where(usable, tf.where(grows, 2.0, 1.0), 0.5)
        return tf.group(
            tf.cond(usable, update, tf.no_op),
            assign(self._scale, scale),
            assign(self._good_steps, tf.where(grows, 0.0, good_steps)),
        )
