"""Transforms of an image's values. They leave masks alone."""

from estimator_kit.compat import tf
from estimator_kit.options import Share
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors, Transform, uniform


def _signed(seed: tf.Tensor, amount: float) -> tf.Tensor:
    return (2 * uniform(seed, 1)[0] - 1) * amount


def _with_image(example: Tensors, image: tf.Tensor) -> Tensors:
    return example | {"image": tf.clip_by_value(image, 0, 255)}


@register
class RandomBrightness(Transform):
    """Adds up to the share `amount` of full scale, either way."""

    amount: Share = 0.1

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _with_image(example, example["image"] + 255 * _signed(seed, self.amount))


@register
class RandomContrast(Transform):
    """Scales the distance from the image's mean by up to the share `amount`, either way."""

    amount: Share = 0.2

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        image = example["image"]
        return _with_image(example, image + (image - tf.reduce_mean(image)) * _signed(seed, self.amount))


@register
class RandomSaturation(Transform):
    """Scales the saturation by up to the share `amount`, either way."""

    amount: Share = 0.5

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _with_image(example, tf.image.adjust_saturation(example["image"], 1 + _signed(seed, self.amount)))
