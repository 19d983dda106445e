"""A transform, and the chain of them that training, evaluation and export share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from estimator_kit.compat import tf
from estimator_kit.registry import Component

Tensors = dict[str, tf.Tensor]
INPUT_SIZES = "frames"
"""The field in which a chain records the image's size before each transform: [transforms, 2]."""


class Transform(Component):
    """The base class of preprocessing and augmentation, which map one example to another inside `tf.data`.

    Override `apply` for a deterministic transform, `augment` for a random one, or both. An example is a dict of tensors
    without a batch axis. Its usual fields are:

    - `image`: [height, width, channels] of float32, from 0 to 255.
    - `mask`: [height, width, 1] of int32, -1 at pixels to ignore.

    After a transform that `stacks`, later ones are applied to each image of the stack.
    """

    kind: ClassVar[str] = "transform"
    needs: ClassVar[str] = "image"
    """The field that it works on. Outside training, it is skipped for an example without that field."""
    stacks: ClassVar[bool] = False
    """Whether it turns the image into a stack: [pictures, height, width, channels]."""
    reads_pixels: ClassVar[bool] = False
    """Whether it relies on values from 0 to 255."""
    normalizes: ClassVar[bool] = False
    """Whether its output is no longer in that range."""

    @property
    def is_random(self) -> bool:
        """Whether the class overrides `augment`."""
        return type(self).augment is not Transform.augment

    def apply(self, example: Tensors) -> Tensors:
        """Transforms an example for evaluation, prediction and export. By default it changes nothing.

        Args:
            example: Tensors by field name.

        Returns:
            All fields of the example, as in `example | {"image": changed}`.
        """
        return example

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        """Transforms an example for training. By default it calls `apply`.

        Args:
            example: Tensors by field name.
            seed: [2] of int64, for `tf.random.stateless_*`. Other sources of randomness would not be reproducible.

        Returns:
            All fields of the example.
        """
        return self.apply(example)

    def undo(self, picture: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Inverts the geometry of `apply` for a per-pixel prediction. Override it if `apply` moves pixels.

        Args:
            picture: [height, width, channels], aligned with the output of `apply`.
            size: The (height, width) of the input of `apply`.

        Returns:
            The prediction, aligned with that input.
        """
        return picture

    def changes(self, size: Sequence[int] | None) -> bool:
        """Whether `apply` changes an image whose (height, width) is `size`. None stands for any size."""
        return type(self).apply is not Transform.apply

    def unstacked(self, earlier: list["Transform"]) -> list["Transform"]:
        """Returns the transforms up to this one for an export of single images, given the `earlier` ones."""
        return earlier if self.stacks else [*earlier, self]


@dataclass(frozen=True)
class Chain:
    """Transforms that are applied in order. Its methods are those of `Transform`."""

    transforms: Sequence[Transform]

    def split(self) -> tuple["Chain", "Chain"]:
        """Returns the deterministic prefix, whose output can be cached, and the rest."""
        stops = (position for position, each in enumerate(self.transforms) if each.is_random or each.stacks)
        first = next(stops, len(self.transforms))
        return Chain(self.transforms[:first]), Chain(self.transforms[first:])

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        for position, transform in enumerate(self.transforms):
            child_seed, parts = fold_in(seed, position), _unstack(example)
            parts = [transform.augment(part, fold_in(child_seed, index)) for index, part in enumerate(parts)]
            example = _stack(parts) if parts else transform.augment(example, child_seed)
        return example

    def apply(self, example: Tensors) -> Tensors:
        """Applies the transforms, and adds the field `INPUT_SIZES` for `undo`."""
        input_sizes = []
        for transform in self.transforms:
            input_sizes.append(tf.shape(example["image"])[-3:-1] if "image" in example else tf.zeros(2, tf.int32))
            if transform.needs in example and transform.changes(None):
                parts = _unstack(example)
                example = _stack([transform.apply(part) for part in parts]) if parts else transform.apply(example)
        return {**example, INPUT_SIZES: tf.stack(input_sizes) if input_sizes else tf.zeros([0, 2], tf.int32)}

    def undo(self, picture: tf.Tensor, input_sizes: tf.Tensor) -> tf.Tensor:
        for position, transform in reversed(list(enumerate(self.transforms))):
            picture = transform.undo(picture, input_sizes[position])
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


def _unstack(example: Tensors) -> list[Tensors]:
    """Returns one example for each image of a stack, or [] if the image is not a stack."""
    is_stack = "image" in example and example["image"].shape.rank == 4
    return [example | {"image": picture} for picture in tf.unstack(example["image"])] if is_stack else []


def _stack(parts: list[Tensors]) -> Tensors:
    return parts[0] | {"image": tf.stack([part["image"] for part in parts])}


def fold_in(seed: tf.Tensor, salt: int) -> tf.Tensor:
    """Derives a new seed from `seed`, a (key, position) pair, and the integer `salt`. Only the key changes."""
    return seed * tf.constant([1_000_003, 1], tf.int64) + tf.constant([salt + 1, 0], tf.int64)


def uniform(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    """Returns `count` independent random scalars in [0, 1)."""
    return tf.unstack(tf.random.stateless_uniform([count], seed))


def pick(fraction: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Maps a `fraction` in [0, 1) to an integer in [0, count)."""
    return tf.minimum(tf.cast(fraction * tf.cast(count, tf.float32), tf.int32), count - 1)


def on_pictures(
    example: Tensors,
    function: Callable[[tf.Tensor], tf.Tensor],
    for_mask: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> Tensors:
    """Applies `function` to the example's image, and `for_mask`, by default the same function, to its mask."""
    moved = {"image": function(example["image"])}
    if "mask" in example:
        moved["mask"] = (for_mask or function)(example["mask"])
    return example | moved
