"""The last step of a detector's input: a ragged frame becomes points and targets of one shape."""

import math

from estimator_kit.compat import tf
from estimator_kit.model_fns.detection import grid
from estimator_kit.transforms.base import Tensors, Transform


class ToCells(Transform):
    """`points` become [max_points, ...], padded with NaN; `boxes`, `cell_owners` [cells] and `cell_codes` [cells, 10].

    Points outside the range go first. Of too many, training takes a random sample, and evaluation a fixed one.
    """

    needs = "points"

    cells: grid.Grid
    size_prior: list[float]
    max_points: int

    def apply(self, example: Tensors) -> Tensors:
        return self.augment(example, tf.zeros(2, tf.int64))

    def augment(self, example: Tensors, seed: tf.Tensor) -> Tensors:
        rest = {name: value for name, value in example.items() if name not in ("boxes", "box_kinds")}
        targets = self._targets(example["boxes"], example["box_kinds"]) if "boxes" in example else {}
        return rest | targets | {"points": self._sample(example["points"], seed)}

    def _sample(self, points: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        usable = self.cells.holds(points[:, :3]) & tf.reduce_all(tf.math.is_finite(points), 1)
        points = tf.boolean_mask(points, usable)
        count = tf.shape(points)[0]

        def sampled() -> tf.Tensor:
            draws = tf.random.stateless_uniform([count], seed)
            return tf.gather(points, tf.math.top_k(draws, self.max_points, sorted=False).indices)

        def padded() -> tf.Tensor:
            return tf.pad(points, [[0, self.max_points - count], [0, 0]], constant_values=math.nan)

        return tf.ensure_shape(tf.cond(count > self.max_points, sampled, padded), [self.max_points, points.shape[1]])

    def _targets(self, boxes: tf.Tensor, kinds: tf.Tensor) -> Tensors:
        owners = tf.ensure_shape(self.cells.owners(boxes, kinds), [self.cells.size])
        owned = tf.cast(tf.where(owners >= 0), tf.int32)
        codes = grid.encode(
            tf.gather(boxes, tf.gather_nd(owners, owned)), self.cells.centres(owned[:, 0]), self.size_prior
        )
        return {"cell_owners": owners, "cell_codes": tf.scatter_nd(owned, codes, [self.cells.size, grid.CODE_SIZE])}
