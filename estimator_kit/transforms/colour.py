"""Transforms of an image's values. They leave masks alone."""

from collections.abc import Sequence

from estimator_kit.compat import tf
from estimator_kit.config.options import Fraction
from estimator_kit.errors import UserError
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors, Transform, uniform


def require_rgb(transform: Transform, example: Tensors) -> None:
    """Refuses an image that has other than three channels."""
    if (channels := example["image"].shape[-1]) not in (3, None):
        raise UserError(
            f"data.transforms: {transform.name} needs RGB images, and these have {channels} channels. "
            "Remove it, or choose three with data.pixels.bands."
        )


def _signed(seed: tf.Tensor, amount: float) -> tf.Tensor:
    return (2 * uniform(seed, 1)[0] - 1) * amount


def _with_image(example: Tensors, image: tf.Tensor) -> Tensors:
    return example | {"image": tf.clip_by_value(image, 0, 255)}


@register
class RandomBrightness(Transform):
    """Adds a random value of up to `amount * 255`, positive or negative."""

    reads_pixels = True

    amount: Fraction = 0.1

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _with_image(example, example["image"] + 255 * _signed(seed, self.amount))


@register
class RandomContrast(Transform):
    """Scales the contrast by a random factor between `1 - amount` and `1 + amount`."""

    reads_pixels = True

    amount: Fraction = 0.2

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        image = example["image"]
        return _with_image(example, image + (image - tf.reduce_mean(image)) * _signed(seed, self.amount))


@register
class RandomSaturation(Transform):
    """Scales the saturation by a random factor between `1 - amount` and `1 + amount`."""

    reads_pixels = True

    amount: Fraction = 0.5

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        require_rgb(self, example)
        return _with_image(example, tf.image.adjust_saturation(example["image"], 1 + _signed(seed, self.amount)))


@register
class RandomGrey(Transform):
    """Copies the mean of the channels to each. Evaluation does so only if `probability` is 1."""

    probability: Fraction = 1.0

    def apply(self, example: Tensors) -> Tensors:
        return self._grey(example, self.probability == 1)

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return self._grey(example, uniform(seed, 1)[0] < self.probability)

    def changes(self, size: Sequence[int] | None) -> bool:
        return self.probability == 1

    def _grey(self, example: Tensors, wanted: tf.Tensor | bool) -> Tensors:
        grey = tf.reduce_mean(example["image"], -1, keepdims=True)
        return example | {"image": tf.where(wanted, grey, example["image"])}


@register
class DepthChannels(Transform):
    """Replaces the channels with (grey, 255 x depth, grey x depth), where depth grows down the rows to 1."""

    reads_pixels = True

    def apply(self, example: Tensors) -> Tensors:
        require_rgb(self, example)
        grey = tf.reduce_mean(example["image"], -1)
        rows = tf.cast(tf.shape(grey)[0], tf.float32)
        depth = (tf.range(rows)[:, None] + 1) / rows * tf.ones_like(grey)
        channels = tf.stack([grey, 255 * depth, grey * depth], -1)
        return example | {"image": tf.ensure_shape(channels, example["image"].shape)}


@register
class Rescale(Transform):
    """Maps 0 to 255 onto `low` to `high`."""

    reads_pixels = normalizes = True

    low: float = 0.0
    high: float = 1.0

    def apply(self, example: Tensors) -> Tensors:
        return example | {"image": example["image"] * ((self.high - self.low) / 255) + self.low}


@register
class Standardize(Transform):
    """Gives each picture mean 0 and deviation 1."""

    normalizes = True

    def apply(self, example: Tensors) -> Tensors:
        return example | {"image": tf.image.per_image_standardization(example["image"])}
