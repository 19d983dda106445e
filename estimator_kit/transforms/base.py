"""A transform, and the chain of them that training, evaluation and export share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from estimator_kit.compat import tf
from estimator_kit.registry import Component

Tensors = dict[str, tf.Tensor]
INPUT_SIZES = "frames"
"""The field in which a chain notes the image's size before each transform: [transforms, 2]."""


class Transform(Component):
    """Fields are known by name.

    image: [height, width, channels] of float32, 0 to 255. mask: [height, width, 1] of int32, -1 where void.
    After a transform that `stacks`, the chain applies the others to each picture of the stack.
    """

    kind: ClassVar[str] = "transform"
    needs: ClassVar[str] = "image"
    stacks: ClassVar[bool] = False
    """Whether it turns the image into a stack: [pictures, height, width, channels]."""
    reads_pixels: ClassVar[bool] = False
    """Whether it relies on values from 0 to 255."""
    normalizes: ClassVar[bool] = False
    """Whether its values leave that range."""

    @property
    def is_random(self) -> bool:
        return type(self).augment is not Transform.augment

    def apply(self, example: Tensors) -> Tensors:
        """What evaluation, prediction and export do."""
        return example

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        """What training does. `seed` is for TensorFlow's stateless random functions."""
        return self.apply(example)

    def undo(self, picture: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Maps a prediction on the output of `apply` back onto its input, whose (height, width) was `size`."""
        return picture

    def changes(self, size: Sequence[int] | None) -> bool:
        """Whether `apply` does anything to an image of this (height, width), or of an unknown one."""
        return type(self).apply is not Transform.apply

    def unstacked(self, earlier: list["Transform"]) -> list["Transform"]:
        """The chain up to and including this transform, for an export that takes single pictures."""
        return earlier if self.stacks else [*earlier, self]


@dataclass(frozen=True)
class Chain:
    transforms: Sequence[Transform]

    def split(self) -> tuple["Chain", "Chain"]:
        """The deterministic prefix, which is worth caching, and the rest."""
        stops = (place for place, each in enumerate(self.transforms) if each.is_random or each.stacks)
        first = next(stops, len(self.transforms))
        return Chain(self.transforms[:first]), Chain(self.transforms[first:])

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        for place, transform in enumerate(self.transforms):
            own, parts = fold_in(seed, place), _pictures(example)
            if parts:
                example = _stacked([transform.augment(part, fold_in(own, number)) for number, part in enumerate(parts)])
            else:
                example = transform.augment(example, own)
        return example

    def apply(self, example: Tensors) -> Tensors:
        frames = []
        for transform in self.transforms:
            frames.append(tf.shape(example["image"])[-3:-1] if "image" in example else tf.zeros(2, tf.int32))
            if transform.needs in example and transform.changes(None):
                parts = _pictures(example)
                example = _stacked([transform.apply(part) for part in parts]) if parts else transform.apply(example)
        return {**example, INPUT_SIZES: tf.stack(frames) if frames else tf.zeros([0, 2], tf.int32)}

    def undo(self, picture: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
        for place, transform in reversed(list(enumerate(self.transforms))):
            picture = transform.undo(picture, frames[place])
        return picture

    def changes(self, size: Sequence[int] | None = None) -> bool:
        return any(transform.changes(size) for transform in self.transforms)

    @property
    def normalizes(self) -> bool:
        return any(transform.normalizes for transform in self.transforms)

    def unstacked(self) -> "Chain":
        kept: list[Transform] = []
        for transform in self.transforms:
            kept = transform.unstacked(kept)
        return Chain(kept)


def _pictures(example: Tensors) -> list[Tensors]:
    """One example for each picture of a stack; none if the image is no stack."""
    is_stack = "image" in example and example["image"].shape.rank == 4
    return [example | {"image": picture} for picture in tf.unstack(example["image"])] if is_stack else []


def _stacked(parts: list[Tensors]) -> Tensors:
    return parts[0] | {"image": tf.stack([part["image"] for part in parts])}


def fold_in(seed: tf.Tensor, salt: int) -> tf.Tensor:
    """Another seed for each salt. A seed is (key, position): only the key changes, by one cheap step."""
    return seed * tf.constant([1_000_003, 1], tf.int64) + tf.constant([salt + 1, 0], tf.int64)


def uniform(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    """Independent scalars in [0, 1)."""
    return tf.unstack(tf.random.stateless_uniform([count], seed))


def pick(share: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Turns a number in [0, 1) into a whole number below `count`."""
    return tf.minimum(tf.cast(share * tf.cast(count, tf.float32), tf.int32), count - 1)


def on_pictures(
    example: Tensors,
    function: Callable[[tf.Tensor], tf.Tensor],
    for_mask: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> Tensors:
    """Moves the image and the mask together."""
    moved = {"image": function(example["image"])}
    if "mask" in example:
        moved["mask"] = (for_mask or function)(example["mask"])
    return example | moved
