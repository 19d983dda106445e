"""Transforms that turn one image into a stack of images, for pretext tasks."""

from typing import Annotated

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import NonNegativeInt
from estimator_kit.errors import UserError
from estimator_kit.registry import register
from estimator_kit.transforms.base import Chain, Tensors, Transform, fold_in, pick
from estimator_kit.transforms.framing import size_of


@register
class Rotations(Transform):
    """The image turned by 0, 90, 180 and 270 degrees anticlockwise. It must be square."""

    stacks = True

    def apply(self, example: Tensors) -> Tensors:
        image = example["image"]
        if not image.shape[0] or image.shape[0] != image.shape[1]:
            raise UserError(
                f"data.transforms: Rotations needs square images, not {image.shape[:2]}. Put Resize before it."
            )
        transposed = tf.transpose(image, [1, 0, 2])
        turns = [image, tf.reverse(transposed, [0]), tf.reverse(image, [0, 1]), tf.reverse(transposed, [1])]
        return example | {"image": tf.stack(turns)}


@register
class Patches(Transform):
    """A grid of patches in row order, each `jitter` smaller than its cell. They are centred only in evaluation."""

    stacks = True

    per_side: Annotated[int, Field(ge=2)] = 3
    jitter: NonNegativeInt = 0

    def apply(self, example: Tensors) -> Tensors:
        return self._cut(example, tf.fill([self.per_side**2, 2], self.jitter // 2))

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        return self._cut(example, pick(tf.random.stateless_uniform([self.per_side**2, 2], seed), self.jitter + 1))

    def unstacked(self, earlier: list[Transform]) -> list[Transform]:
        return []  # the network has seen patches, so what sized the whole image does not apply to its input

    def _cut(self, example: Tensors, offsets: tf.Tensor) -> Tensors:
        image = example["image"]
        sides = tf.unstack(size_of(image)) if None in image.shape[:2] else image.shape[:2]
        cell = [side // self.per_side for side in sides]
        if isinstance(cell[0], int) and min(cell) <= self.jitter:
            raise UserError(
                f"data.transforms: Patches' jitter of {self.jitter} leaves nothing of cells of {cell} pixels."
            )
        patches = []
        for index, (down, right) in enumerate(map(tf.unstack, tf.unstack(offsets))):
            row, column = divmod(index, self.per_side)
            corner = [row * cell[0] + down, column * cell[1] + right, 0]
            patches.append(tf.slice(image, corner, [cell[0] - self.jitter, cell[1] - self.jitter, image.shape[-1]]))
        return example | {"image": tf.stack(patches)}


@register
class Views(Transform):
    """`count` copies, each augmented separately by `transforms`. Evaluation uses a fixed seed."""

    stacks = True

    count: Annotated[int, Field(ge=2)] = 8
    transforms: Annotated[list[Transform], Field(min_length=1)]

    def apply(self, example: Tensors) -> Tensors:
        return self.augment(example, tf.zeros(2, tf.int64))

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        chain = Chain(self.transforms)
        views = [chain.augment(example, fold_in(seed, index))["image"] for index in range(self.count)]
        return example | {"image": tf.stack(views)}

    def unstacked(self, earlier: list[Transform]) -> list[Transform]:
        return [*earlier, *self.transforms]
