"""The crops and colour changes with which Inception was trained."""

from estimator_kit.compat import tf
from estimator_kit.config.options import Fraction
from estimator_kit.registry import register
from estimator_kit.transforms.base import Chain, Tensors, Transform, fold_in, on_pictures, uniform
from estimator_kit.transforms.colour import RandomBrightness, RandomSaturation, require_rgb
from estimator_kit.transforms.framing import Size, resize, size_of
from estimator_kit.transforms.geometry import FlipLeftRight


@register
class InceptionCrop(Transform):
    """A random box of at least `min_area` of the image, between 3:4 and 4:3, not resized. Evaluation skips it."""

    min_area: Fraction = 0.1

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        corner, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.shape(example["image"]),
            tf.zeros([1, 0, 4]),
            seed,
            min_object_covered=self.min_area,
            area_range=[max(self.min_area, 0.01), 1.0],
            use_image_if_no_bounding_boxes=True,
        )
        return on_pictures(example, lambda x: tf.ensure_shape(tf.slice(x, corner, size), [None, None, x.shape[-1]]))


@register
class InceptionPreprocess(Transform):
    """`InceptionCrop`, resize, flip, brightness and saturation. Evaluation takes the middle 87.5%."""

    reads_pixels = True

    size: Size
    min_area: Fraction = 0.1

    def apply(self, example: Tensors) -> Tensors:
        top, left = tf.unstack(size_of(example["image"]) // 16)
        height, width = tf.unstack(size_of(example["image"]))
        return resize(on_pictures(example, lambda x: x[top : height - top, left : width - left]), self.size)

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        require_rgb(self, example)
        example = Chain([InceptionCrop(min_area=self.min_area), FlipLeftRight()]).augment(example, fold_in(seed, 0))
        example, colour = resize(example, self.size), [RandomBrightness(amount=32 / 255), RandomSaturation()]
        return tf.cond(
            uniform(seed, 1)[0] < 0.5,
            lambda: Chain(colour).augment(example, fold_in(seed, 1)),
            lambda: Chain(colour[::-1]).augment(example, fold_in(seed, 1)),
        )

    def undo(self, picture: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        return tf.image.resize_with_crop_or_pad(tf.image.resize(picture, size - size // 16 * 2), size[0], size[1])
