"""A 2-D grid of cells, the assignment of boxes to cells, and the encoding of boxes as regression targets.

A box is (x, y, z, length, width, height, heading).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estimator_kit.compat import tf
from estimator_kit.inputs.lidar.boxes import COUNTED
from estimator_kit.model_fns.detection.overlap import covers

CODE_SIZE = 10
BACKGROUND, IGNORE = -1, -2
"""The results of `Grid.assign_boxes` for a cell in no box, and for one only in ignored boxes or regions."""


@dataclass(frozen=True)
class Grid:
    """A regular grid over the first two of three coordinates. Cells are indexed in row-major order.

    Attributes:
        low: The lower bounds of the three coordinates. The third has a range, but is not divided.
        high: Their upper bounds.
        shape: (rows, columns), along the first and the second coordinate.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, int]
    wraps: bool = False
    """Whether the first coordinate is an angle over a full circle, so that the last row adjoins the first."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def cell_size(self) -> np.ndarray:
        """The extent of one cell along each coordinate: [3]."""
        return (np.subtract(self.high, self.low) / [*self.shape, 1]).astype(np.float32)

    def coarser(self, stride: int) -> "Grid":
        """Returns a grid over the same range whose cells are `stride` times as large."""
        return replace(self, shape=(self.shape[0] // stride, self.shape[1] // stride))

    def contains(self, coordinates: tf.Tensor) -> tf.Tensor:
        """Whether points, [..., 3], are within the bounds: [...]. False for NaN."""
        return tf.reduce_all((coordinates >= self.low) & (coordinates <= self.high), -1)

    def to_cell_units(self, coordinates: tf.Tensor) -> tf.Tensor:
        """Converts points, [..., 2 or more], to fractional (row, column) positions, [..., 2]."""
        return (coordinates[..., :2] - self.low[:2]) / self.cell_size[:2]

    def cell_index(self, row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        """Returns the flat index of (row, column), clipped to the grid. Rows wrap around if `wraps`."""
        row = row % self.shape[0] if self.wraps else tf.clip_by_value(row, 0, self.shape[0] - 1)
        return row * self.shape[1] + tf.clip_by_value(column, 0, self.shape[1] - 1)

    def centres(self, indices: tf.Tensor) -> tf.Tensor:
        """Returns the centres, [..., 3], of the cells with the flat `indices`, [...]."""
        positions = tf.stack([indices // self.shape[1], indices % self.shape[1], tf.zeros_like(indices)], -1)
        return (tf.cast(positions, tf.float32) + 0.5) * self.cell_size + self.low

    def assign_boxes(self, boxes: tf.Tensor, kinds: tf.Tensor) -> tf.Tensor:
        """Assigns a ground-truth box to each cell.

        A box covers a cell if its footprint contains the cell's centre, or if its own centre is in the cell.

        Args:
            boxes: [boxes, 7].
            kinds: [boxes], each `COUNTED`, `IGNORED` or `UNLABELLED`.

        Returns:
            [cells]: the index of the first counted box that covers the cell; else `IGNORE` or `BACKGROUND`.
        """
        count, diagonal = tf.shape(boxes)[0], tf.reduce_max(tf.concat([tf.norm(boxes[:, 3:5], axis=1), [0.0]], 0))
        radius = tf.minimum(tf.cast(diagonal / (2 * self.cell_size[:2].min()), tf.int32) + 1, 2 * max(self.shape))
        steps = tf.range(-radius, radius + 1)
        centre_cell = tf.cast(tf.floor(self.to_cell_units(boxes)), tf.int32)[:, None, None]
        rows, columns = centre_cell[..., 0] + steps[:, None], centre_cell[..., 1] + steps
        indices = self.cell_index(rows, columns)
        exists = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        x, y, _ = tf.unstack(self.centres(indices), axis=-1)
        inside = exists & (covers(boxes[:, None, None], x, y) | (tf.equal(steps, 0)[:, None] & tf.equal(steps, 0)))
        box_indices = tf.where(tf.equal(kinds, COUNTED), tf.range(count), count)[:, None, None] + tf.zeros_like(indices)
        # Boxes that do not count have the index `count`, so that any counted box takes precedence.
        first = tf.math.unsorted_segment_min(box_indices, tf.where(inside, indices, -1), self.size)
        return tf.where(first < count, first, tf.where(tf.equal(first, count), IGNORE, BACKGROUND))


def encode(boxes: tf.Tensor, centres: tf.Tensor, prior: Sequence[float]) -> tf.Tensor:
    """Encodes boxes as regression targets, relative to cells.

    Args:
        boxes: [..., 7].
        centres: The cells' centres, [..., 3].
        prior: The typical (length, width, height).

    Returns:
        [..., 10]: `offset / prior` (3), `log(size / prior)` (3), the cosine and sine of twice the heading, and those of
            the heading. The doubled angle gives the box's axis even if its front and back look alike.
    """
    heading = boxes[..., 6:]
    angles = [tf.cos(2 * heading), tf.sin(2 * heading), tf.cos(heading), tf.sin(heading)]
    sizes = tf.math.log(tf.maximum(boxes[..., 3:6] / prior, 1e-8))
    return tf.concat([(boxes[..., :3] - centres) / prior, sizes, *angles], -1)


def decode(codes: tf.Tensor, centres: tf.Tensor, prior: Sequence[float]) -> tf.Tensor:
    """Inverts `encode`: [..., 10] -> [..., 7]. The doubled angle gives the axis, and the plain one its direction."""
    axis = tf.atan2(codes[..., 7:8], codes[..., 6:7]) / 2
    cos, sin = tf.cos(axis), tf.sin(axis)
    forward = tf.where(cos * codes[..., 8:9] + sin * codes[..., 9:] >= 0, 1.0, -1.0)
    sizes = tf.exp(tf.minimum(codes[..., 3:6], 10.0)) * prior
    return tf.concat([centres + codes[..., :3] * prior, sizes, tf.atan2(forward * sin, forward * cos)], -1)
