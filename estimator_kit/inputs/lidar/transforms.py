"""Random changes to `points` [points, 3 + features], and to the `boxes` [boxes, 7] that move with them."""

import math

from estimator_kit.compat import tf
from estimator_kit.config.options import Fraction, Positive
from estimator_kit.inputs.lidar.boxes import turned
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors, Transform, uniform


def _flip_and_rotate(example: Tensors, mirror: tf.Tensor | float, angle: tf.Tensor | float) -> Tensors:
    """Multiplies y by `mirror`, then rotates about z."""

    def move(rows: tf.Tensor) -> tf.Tensor:
        return tf.concat([*turned(rows[:, :1], rows[:, 1:2] * mirror, angle), rows[:, 2:]], 1)

    moved = {"points": move(example["points"])}
    if "boxes" in example:
        heading = (example["boxes"][:, 6:] * mirror + angle + math.pi) % (2 * math.pi) - math.pi
        moved["boxes"] = tf.concat([move(example["boxes"][:, :6]), heading], 1)
    return example | moved


@register
class FlipScene(Transform):
    """Mirrors points and boxes left to right."""

    needs = "points"

    probability: Fraction = 0.5

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _flip_and_rotate(example, tf.where(uniform(seed, 1)[0] < self.probability, -1.0, 1.0), 0.0)


@register
class RotateScene(Transform):
    """Rotates points and boxes about the sensor by up to `degrees` either way."""

    needs = "points"

    degrees: Positive = 45.0

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _flip_and_rotate(example, 1.0, (2 * uniform(seed, 1)[0] - 1) * math.radians(self.degrees))


@register
class JitterPoints(Transform):
    """Adds normal noise with a standard deviation of `metres` to each coordinate of each point."""

    needs = "points"

    metres: Positive = 0.02

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        points = example["points"]
        noise = tf.random.stateless_normal([tf.shape(points)[0], 3], seed, stddev=self.metres)
        return example | {"points": tf.concat([points[:, :3] + noise, points[:, 3:]], 1)}
