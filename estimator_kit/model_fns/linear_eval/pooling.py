"""Shrinks a feature map to about a given number of values, using every pixel and nothing random."""

import itertools
import math
from typing import Literal

from estimator_kit.compat import tf

PoolMode = Literal["adaptive_max", "adaptive_avg", "max", "avg"]


def pool_to(x: tf.Tensor, budget: float, mode: PoolMode) -> tf.Tensor:
    """[batch, height, width, channels] or [batch, channels], of known size -> [batch, about `budget` at most]."""
    size = x.shape[1:].num_elements()
    if x.shape.rank == 4 and size > budget:
        if mode.startswith("adaptive"):
            exact = math.sqrt(budget / x.shape[-1])
            side = min(
                max(1, math.floor(exact)), math.ceil(exact), key=lambda side: abs(side**2 * x.shape[-1] - budget)
            )
            for axis in (1, 2):
                x = _bins(
                    x, axis, min(side, x.shape[axis]), tf.reduce_max if mode == "adaptive_max" else tf.reduce_mean
                )
        else:
            window = min(math.ceil(math.sqrt(size / budget)), max(x.shape[1:3]))
            x = (tf.nn.max_pool2d if mode == "max" else tf.nn.avg_pool2d)(x, window, window, "SAME")
    return tf.reshape(x, [-1, x.shape[1:].num_elements()])


def _bins(x: tf.Tensor, axis: int, count: int, reduce: tf.Tensor) -> tf.Tensor:
    edges = [place * x.shape[axis] // count for place in range(count + 1)]
    parts = tf.split(x, [high - low for low, high in itertools.pairwise(edges)], axis)
    return tf.stack([reduce(part, axis) for part in parts], axis)
