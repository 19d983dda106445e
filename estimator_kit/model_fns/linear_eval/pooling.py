"""Pools a feature map to about a given number of values. It is deterministic, and uses every position."""

import itertools
import math
from typing import Literal

from estimator_kit.compat import tf

PoolMode = Literal["adaptive_max", "adaptive_avg", "max", "avg"]


def pool_to(x: tf.Tensor, budget: float, mode: PoolMode) -> tf.Tensor:
    """Pools a feature map that has more than `budget` values, and flattens it.

    Args:
        x: [batch, height, width, channels], or [batch, channels], which is not pooled. Only `batch` may be dynamic.
        budget: The number of values to aim for.
        mode: `adaptive_max` and `adaptive_avg` pool to the square grid that comes nearest to `budget`. `max` and `avg`
            use square windows that do not overlap.

    Returns:
        [batch, features].
    """
    size = x.shape[1:].num_elements()
    if x.shape.rank == 4 and size > budget:
        if mode.startswith("adaptive"):
            exact = math.sqrt(budget / x.shape[-1])
            candidates = max(1, math.floor(exact)), math.ceil(exact)
            side = min(candidates, key=lambda side: abs(side**2 * x.shape[-1] - budget))
            reduce = tf.reduce_max if mode == "adaptive_max" else tf.reduce_mean
            for axis in (1, 2):
                x = _pool_axis(x, axis, min(side, x.shape[axis]), reduce)
        else:
            window = min(math.ceil(math.sqrt(size / budget)), max(x.shape[1:3]))
            x = (tf.nn.max_pool2d if mode == "max" else tf.nn.avg_pool2d)(x, window, window, "SAME")
    return tf.reshape(x, [-1, x.shape[1:].num_elements()])


def _pool_axis(x: tf.Tensor, axis: int, count: int, reduce: tf.Tensor) -> tf.Tensor:
    """Splits `axis` into `count` nearly equal bins, and reduces each."""
    edges = [index * x.shape[axis] // count for index in range(count + 1)]
    parts = tf.split(x, [high - low for low, high in itertools.pairwise(edges)], axis)
    return tf.stack([reduce(part, axis) for part in parts], axis)
