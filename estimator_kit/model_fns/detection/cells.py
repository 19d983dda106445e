"""The detector's last transform, which gives a frame's points and targets fixed shapes."""

import math

from estimator_kit.compat import tf
from estimator_kit.model_fns.detection import grid
from estimator_kit.transforms.base import Tensors, Transform


class ToCells(Transform):
    """Pads or samples a frame's points to a fixed number, and turns its boxes into per-cell targets.

    - `points`: [max_points, 3 + features], padded with NaN. Points outside the grid are dropped first. If too many
    remain, a sample is taken: at random in training, and with a fixed seed in evaluation.
    - `cell_owners`: [cells], the result of `Grid.assign_boxes`.
    - `cell_codes`: [cells, 10], each cell's encoded box, or zeros.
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
        usable = self.cells.contains(points[:, :3]) & tf.reduce_all(tf.math.is_finite(points), 1)
        points = tf.boolean_mask(points, usable)
        count = tf.shape(points)[0]

        def sampled() -> tf.Tensor:
            draws = tf.random.stateless_uniform([count], seed)
            return tf.gather(points, tf.math.top_k(draws, self.max_points, sorted=False).indices)

        def padded() -> tf.Tensor:
            return tf.pad(points, [[0, self.max_points - count], [0, 0]], constant_values=math.nan)

        return tf.ensure_shape(tf.cond(count > self.max_points, sampled, padded), [self.max_points, points.shape[1]])

    def _targets(self, boxes: tf.Tensor, kinds: tf.Tensor) -> Tensors:
        box_indices = tf.ensure_shape(self.cells.assign_boxes(boxes, kinds), [self.cells.size])
        positives = tf.cast(tf.where(box_indices >= 0), tf.int32)
        assigned = tf.gather(boxes, tf.gather_nd(box_indices, positives))
        codes = grid.encode(assigned, self.cells.centres(positives[:, 0]), self.size_prior)
        cell_codes = tf.scatter_nd(positives, codes, [self.cells.size, grid.CODE_SIZE])
        return {"cell_owners": box_indices, "cell_codes": cell_codes}
