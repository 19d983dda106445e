"""A grid of cells over two coordinates, and the coding of a box from a cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estimator_kit.compat import tf
from estimator_kit.inputs.lidar.boxes import COUNTED
from estimator_kit.model_fns.detection.overlap import covers

CODE_SIZE = 10
BACKGROUND, NEITHER = -1, -2
"""What `Grid.owners` says of a cell in no box, and of one in an ignored box or region alone."""


@dataclass(frozen=True)
class Grid:
    """Cells are numbered with the first coordinate as the slow axis. A third coordinate has a range, and one cell."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, int]
    wraps: bool = False
    """Whether the first coordinate is a full circle."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def cell(self) -> np.ndarray:
        """[3]: the sides of one cell."""
        return (np.subtract(self.high, self.low) / [*self.shape, 1]).astype(np.float32)

    def coarser(self, stride: int) -> "Grid":
        return replace(self, shape=(self.shape[0] // stride, self.shape[1] // stride))

    def holds(self, coordinates: tf.Tensor) -> tf.Tensor:
        """[..., 3] -> [...]. False for NaN."""
        return tf.reduce_all((coordinates >= self.low) & (coordinates <= self.high), -1)

    def in_cells(self, coordinates: tf.Tensor) -> tf.Tensor:
        """[..., 2 or more] -> [..., 2], in cells from the low corner."""
        return (coordinates[..., :2] - self.low[:2]) / self.cell[:2]

    def number(self, row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        """Of the nearest cell that exists."""
        row = row % self.shape[0] if self.wraps else tf.clip_by_value(row, 0, self.shape[0] - 1)
        return row * self.shape[1] + tf.clip_by_value(column, 0, self.shape[1] - 1)

    def centres(self, numbers: tf.Tensor) -> tf.Tensor:
        """[...] -> [..., 3]."""
        places = tf.stack([numbers // self.shape[1], numbers % self.shape[1], tf.zeros_like(numbers)], -1)
        return (tf.cast(places, tf.float32) + 0.5) * self.cell + self.low

    def owners(self, boxes: tf.Tensor, kinds: tf.Tensor) -> tf.Tensor:
        """[cells]: the first counted box whose footprint holds the cell's centre, or whose centre the cell holds."""
        count, diagonal = tf.shape(boxes)[0], tf.reduce_max(tf.concat([tf.norm(boxes[:, 3:5], axis=1), [0.0]], 0))
        reach = tf.minimum(tf.cast(diagonal / (2 * self.cell[:2].min()), tf.int32) + 1, 2 * max(self.shape))
        steps = tf.range(-reach, reach + 1)
        home = tf.cast(tf.floor(self.in_cells(boxes)), tf.int32)[:, None, None]
        rows, columns = home[..., 0] + steps[:, None], home[..., 1] + steps
        numbers = self.number(rows, columns)
        exists = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        x, y, _ = tf.unstack(self.centres(numbers), axis=-1)
        inside = exists & (covers(boxes[:, None, None], x, y) | (tf.equal(steps, 0)[:, None] & tf.equal(steps, 0)))
        claims = tf.where(tf.equal(kinds, COUNTED), tf.range(count), count)[:, None, None] + tf.zeros_like(numbers)
        first = tf.math.unsorted_segment_min(claims, tf.where(inside, numbers, -1), self.size)
        return tf.where(first < count, first, tf.where(tf.equal(first, count), NEITHER, BACKGROUND))


def encode(boxes: tf.Tensor, centres: tf.Tensor, prior: Sequence[float]) -> tf.Tensor:
    """[..., 7] from cells' centres [..., 3] -> [..., 10]: offset, log size, the heading's axis and its direction.

    The axis is the doubled angle, which stays sharp where front and back look alike.
    """
    heading = boxes[..., 6:]
    angles = [tf.cos(2 * heading), tf.sin(2 * heading), tf.cos(heading), tf.sin(heading)]
    sizes = tf.math.log(tf.maximum(boxes[..., 3:6] / prior, 1e-8))
    return tf.concat([(boxes[..., :3] - centres) / prior, sizes, *angles], -1)


def decode(codes: tf.Tensor, centres: tf.Tensor, prior: Sequence[float]) -> tf.Tensor:
    axis = tf.atan2(codes[..., 7:8], codes[..., 6:7]) / 2
    cos, sin = tf.cos(axis), tf.sin(axis)
    forward = tf.where(cos * codes[..., 8:9] + sin * codes[..., 9:] >= 0, 1.0, -1.0)
    sizes = tf.exp(tf.minimum(codes[..., 3:6], 10.0)) * prior
    return tf.concat([centres + codes[..., :3] * prior, sizes, tf.atan2(forward * sin, forward * cos)], -1)
