"""Transforms that set a picture's size: resizing, padding and cropping."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from estimator_kit.compat import tf
from estimator_kit.config.options import NonNegativeInt, PositiveInt
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors, Transform, on_pictures, pick, uniform


def _pair(value: Any) -> Any:
    return value if isinstance(value, list) else [value, value]


Size = Annotated[list[PositiveInt], BeforeValidator(_pair), Field(min_length=2, max_length=2)]
"""One number for a square, or [height, width]."""
Method = Literal["bilinear", "nearest", "bicubic", "area"]


def size_of(picture: tf.Tensor) -> tf.Tensor:
    """Returns the (height, width) of an image or a stack of images, as a tensor."""
    return tf.shape(picture)[-3:-1]


def resize_image(image: tf.Tensor, size: Any, method: Method = "bilinear") -> tf.Tensor:
    resized = tf.image.resize(image, size, method)
    return tf.clip_by_value(resized, 0, 255) if method == "bicubic" else resized


def resize(example: Tensors, size: Any, method: Method = "bilinear") -> Tensors:
    """Resizes the example's image by `method`, and its mask by nearest neighbour."""
    return on_pictures(example, lambda x: resize_image(x, size, method), lambda x: tf.image.resize(x, size, "nearest"))


def window(picture: tf.Tensor, corner: Any, size: Any) -> tf.Tensor:
    """Crops `size` (height, width) at `corner` (top, left). Parts outside the picture are filled by reflection."""

    def mirrored() -> tf.Tensor:
        part = picture
        for axis in (0, 1):
            period = tf.maximum(2 * (tf.shape(picture)[axis] - 1), 1)
            indices = (corner[axis] + tf.range(size[axis])) % period
            part = tf.gather(part, tf.minimum(indices, period - indices), axis=axis)
        return part

    def inside() -> tf.Tensor:
        return tf.slice(picture, [corner[0], corner[1], 0], [size[0], size[1], -1])

    fits = tf.reduce_all((corner >= 0) & (corner + size <= size_of(picture)))
    known = size if isinstance(size, Sequence) else [None, None]
    return tf.ensure_shape(tf.cond(fits, inside, mirrored), [*known, picture.shape[-1]])


def _centred(inner: Any, outer: Any) -> tf.Tensor:
    """Returns the corner that centres a window of size `inner` in one of size `outer`, rounded towards 0."""
    slack = tf.convert_to_tensor(outer) - inner
    return tf.sign(slack) * (tf.abs(slack) // 2)


def _random_window(example: Tensors, size: list[int], seed: tf.Tensor, margin: int = 0) -> Tensors:
    """Crops or pads to `size` at a random offset, with at least `margin` of padding on each side if that fits."""
    slack = size_of(example["image"]) - size
    kept = tf.minimum(margin, tf.maximum(-slack, 0) // 2)
    corner = tf.sign(slack) * (kept + pick(tf.stack(uniform(seed, 2)), tf.abs(slack) - 2 * kept + 1))
    return on_pictures(example, lambda picture: window(picture, corner, size))


class _Resizing(Transform):
    def undo(self, picture: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(picture, size)


@register
class Resize(_Resizing):
    """Stretches to `size`. Masks take the nearest pixel."""

    size: Size
    method: Method = "bilinear"

    def apply(self, example: Tensors) -> Tensors:
        return resize(example, self.size, self.method)

    def changes(self, size: Sequence[int] | None) -> bool:
        return size is None or list(size) != self.size


@register
class ResizeRandomMethod(_Resizing):
    """Stretches to `size` by one of the four methods at random; bilinear in evaluation."""

    size: Size

    def apply(self, example: Tensors) -> Tensors:
        return resize(example, self.size)

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        methods: tuple[Method, ...] = ("bilinear", "nearest", "bicubic", "area")
        branches = [lambda method=method: resize(example, self.size, method) for method in methods]
        return tf.switch_case(pick(uniform(seed, 1)[0], len(branches)), branches)


@register
class ResizeShorterSide(_Resizing):
    """Resizes so that the shorter side is `size`, keeping the aspect ratio."""

    size: PositiveInt
    method: Method = "area"

    def apply(self, example: Tensors) -> Tensors:
        sides = tf.cast(size_of(example["image"]), tf.float32)
        return resize(example, tf.cast(tf.round(sides * self.size / tf.reduce_min(sides)), tf.int32), self.method)


@register
class CentralCrop(Transform):
    """Takes the middle `size`. A prediction is 0 on what was cut away."""

    size: Size

    def apply(self, example: Tensors) -> Tensors:
        corner = _centred(self.size, size_of(example["image"]))
        return on_pictures(example, lambda picture: window(picture, corner, self.size))

    def undo(self, picture: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        return tf.image.resize_with_crop_or_pad(picture, size[0], size[1])


@register
class Crop(CentralCrop):
    """A random window of `size` in training, the middle one in evaluation."""

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _random_window(example, self.size, seed)


@register
class RandomCrop(Transform):
    """A random window of `size` in training; evaluation sees the whole picture. Small pictures are mirrored."""

    size: Size

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _random_window(example, self.size, seed)


@register
class Pad(CentralCrop):
    """Mirrors the picture outwards to `size`. A larger one is cropped in training, and stays whole in evaluation.

    With `min_padding`, training places it at random, at least that far from each edge.
    """

    min_padding: NonNegativeInt | None = None

    def apply(self, example: Tensors) -> Tensors:
        image = example["image"]
        known = None not in image.shape[:2]
        size = list(map(max, self.size, image.shape[:2])) if known else tf.maximum(self.size, size_of(image))
        return on_pictures(example, lambda picture: window(picture, _centred(size, size_of(image)), size))

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return _random_window(
            example, self.size, seed, max(self.size) if self.min_padding is None else self.min_padding
        )


@register
class RandomShift(Transform):
    """Moves the picture by up to `pixels` along each axis, mirroring it into the gap."""

    pixels: PositiveInt = 4

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        corner = pick(tf.stack(uniform(seed, 2)), 2 * self.pixels + 1) - self.pixels
        return on_pictures(example, lambda x: tf.ensure_shape(window(x, corner, size_of(x)), x.shape))
