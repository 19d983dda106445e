"""Random flips, rotations and warps that keep an image's size. Evaluation skips them."""

import math

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, Fraction, Positive
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors, Transform, on_pictures, pick, uniform
from estimator_kit.transforms.framing import size_of


def _reverse(example: Tensors, axis: int, wanted: tf.Tensor) -> Tensors:
    axes = tf.fill([tf.cast(wanted, tf.int32)], axis)
    return on_pictures(example, lambda picture: tf.reverse(picture, axes))


@register
class FlipLeftRight(Transform):
    """Mirrors left to right."""

    probability: Fraction = 0.5

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _reverse(example, 1, uniform(seed, 1)[0] < self.probability)


@register
class FlipUpDown(Transform):
    """Mirrors top to bottom."""

    probability: Fraction = 0.5

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _reverse(example, 0, uniform(seed, 1)[0] < self.probability)


@register
class QuarterTurns(Transform):
    """Rotates by a random multiple of 90 degrees; of 180 degrees if the image is not square."""

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        height, width = tf.unstack(size_of(example["image"]))
        turns = pick(uniform(seed, 1)[0], 4)
        turns = tf.where(tf.equal(height, width), turns, turns // 2 * 2)
        return on_pictures(example, lambda picture: tf.ensure_shape(tf.image.rot90(picture, turns), picture.shape))


def _warp(example: Tensors, matrix: list[list[tf.Tensor]], fill: str = "REFLECT") -> Tensors:
    """Output pixel (x, y) reads the input at `matrix @ (x, y, 1)`."""
    coefficients = tf.stack([*matrix[0], *matrix[1], 0.0, 0.0])[None]

    def sample(picture: tf.Tensor, interpolation: str) -> tf.Tensor:
        warped = tf.raw_ops.ImageProjectiveTransformV3(
            images=picture[None],
            transforms=coefficients,
            output_shape=size_of(picture),
            fill_value=0.0,
            interpolation=interpolation,
            fill_mode=fill,
        )
        return tf.ensure_shape(warped[0], picture.shape)

    return on_pictures(example, lambda image: sample(image, "BILINEAR"), lambda mask: sample(mask, "NEAREST"))


@register
class RandomRotation(Transform):
    """Rotates by up to `degrees` either way. The corners are filled by reflection, or with 0 if `zero_fill`."""

    degrees: Positive = 2.0
    zero_fill: bool = False

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        angle = (2 * uniform(seed, 1)[0] - 1) * math.radians(self.degrees)
        cos, sin = tf.cos(angle), tf.sin(angle)
        y, x = tf.unstack((tf.cast(size_of(example["image"]), tf.float32) - 1) / 2)
        matrix = [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]]
        return _warp(example, matrix, "CONSTANT" if self.zero_fill else "REFLECT")


@register
class RandomShear(Transform):
    """Shears along both axes, each by a random fraction of up to `amount`."""

    amount: BelowOne = 0.1

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        x, y = (self.amount * fraction for fraction in uniform(seed, 2))
        return _warp(example, [[1 - x, x, 0.0], [y, 1 - y, 0.0]])


@register
class RandomZoom(Transform):
    """Crops a random fraction of up to `amount` off the height and width, and resizes back."""

    amount: BelowOne = 0.25

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        cut, top, left = uniform(seed, 3)
        cut *= self.amount
        height, width = tf.unstack(tf.cast(size_of(example["image"]), tf.float32) - 1)
        return _warp(example, [[1 - cut, 0.0, cut * left * width], [0.0, 1 - cut, cut * top * height]])
