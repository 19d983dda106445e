"""From points to a bird's-eye picture of features, through two views, and the backbone that reads it."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from estimator_kit.compat import tf
from estimator_kit.model_fns.detection.grid import Grid
from estimator_kit.networks.layers import batch_norm, conv, conv_norm_relu, dense, dimensions
from estimator_kit.networks.resnet import residual_unit
from estimator_kit.networks.scope import Scope


@dataclass(frozen=True)
class _View:
    """The points of a batch, in one list, as a grid sees them. Coordinates stay in float32."""

    grid: Grid
    coordinates: tf.Tensor
    """[points, 3]."""
    frames: tf.Tensor
    """[points]: each one's place in the batch."""
    batch: tf.Tensor | int
    cells: tf.Tensor
    """[points]: each one's cell among those of the whole batch; -1 for padding, and outside the grid."""

    @classmethod
    def of(cls, grid: Grid, coordinates: tf.Tensor, frames: tf.Tensor, batch: tf.Tensor, real: tf.Tensor) -> "_View":
        row, column = tf.unstack(tf.cast(tf.floor(grid.in_cells(coordinates)), tf.int32), axis=1)
        cells = tf.where(real & grid.holds(coordinates), frames * grid.size + grid.number(row, column), -1)
        return cls(grid, coordinates, frames, batch, cells)

    def seen(self, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(self.cells >= 0, dtype)[:, None]

    def statistics(self) -> tf.Tensor:
        """[points, 22]: the coordinates, their offsets from the cell's centre and centroid, and the cell's moments."""

        def cell_sums(values: tf.Tensor) -> tf.Tensor:
            sums = tf.math.unsorted_segment_sum(values, self.cells, self.batch * self.grid.size)
            return tf.gather(sums, tf.maximum(self.cells, 0))

        offsets = self.coordinates - self.grid.centres(self.cells % self.grid.size)
        sums = cell_sums(tf.pad(offsets, [[0, 0], [0, 1]], constant_values=1.0))
        count = tf.maximum(sums[:, 3:], 1)
        spread = offsets - sums[:, :3] / count
        covariance = cell_sums(tf.tile(spread, [1, 3]) * tf.gather(spread, [0, 0, 0, 1, 1, 1, 2, 2, 2], axis=1)) / count
        parts = [self.coordinates, offsets, tf.math.log(count), spread, covariance, self.coordinates - spread]
        return tf.concat(parts, 1) * self.seen(tf.float32)

    def pooled(self, x: tf.Tensor) -> tf.Tensor:
        """[points, channels], none negative -> each cell's maximum: [batch, rows, columns, channels]."""
        maxima = tf.nn.relu(tf.math.unsorted_segment_max(x, self.cells, self.batch * self.grid.size))
        return tf.reshape(maxima, [self.batch, *self.grid.shape, x.shape[-1]])

    def sampled(self, picture: tf.Tensor) -> tf.Tensor:
        """Reads the picture at each point, bilinearly between the cells' centres: [points, channels]."""
        place = self.grid.in_cells(self.coordinates) - 0.5
        corner, share = tf.cast(tf.floor(place), tf.int32), place - tf.floor(place)
        numbers = self.grid.number(corner[:, :1] + [0, 0, 1, 1], corner[:, 1:] + [0, 1, 0, 1])
        weights = tf.abs(share[:, :1] - [1.0, 1, 0, 0]) * tf.abs(share[:, 1:] - [1.0, 0, 1, 0]) * self.seen(tf.float32)
        cells = tf.reshape(picture, [-1, picture.shape[-1]])
        around = tf.gather(cells, self.frames[:, None] * self.grid.size + numbers)
        return tf.matmul(tf.cast(weights, picture.dtype)[:, None], around)[:, 0]


def pillar_features(scope: Scope, points: tf.Tensor, ground: Grid, cylinder: Grid, width: int) -> tf.Tensor:
    """points: [batch, points, 3 + features], NaN where padded -> [batch, *ground.shape, width]."""
    batch, count, channels = dimensions(points)
    rows, frames = tf.reshape(points, [-1, channels]), tf.range(batch * count) // count
    real = tf.math.is_finite(rows[:, 0])
    if scope.run.static_shapes:
        rows, valid = tf.where(real[:, None], rows, 0.0), real[:, None]
    else:
        (rows, frames, real), valid = (tf.boolean_mask(each, real) for each in (rows, frames, real)), None

    def point_net(own: Scope, x: tf.Tensor) -> tf.Tensor:
        x = batch_norm(own / "norm", dense(own / "dense", x, width, bias=None), valid=valid)
        return tf.nn.relu(tf.cast(x, scope.run.dtype))

    x, y, z = tf.unstack(rows[:, :3], axis=1)
    around = tf.stack([tf.atan2(y, x), z, tf.sqrt(x * x + y * y)], 1)
    views = {
        "birds_eye": _View.of(ground, rows[:, :3], frames, batch, real),
        "cylinder": _View.of(cylinder, around, frames, batch, real),
    }
    shared = point_net(scope / "input", tf.concat([*(view.statistics() for view in views.values()), rows[:, 3:]], 1))
    parts = [
        view.sampled(_context(scope / name, view.pooled(point_net(scope / name / "points", shared))))
        for name, view in views.items()
    ]
    joined = tf.concat([*parts, point_net(scope / "own", shared)], 1)
    return views["birds_eye"].pooled(point_net(scope / "joined", joined))


def _context(scope: Scope, picture: tf.Tensor) -> tf.Tensor:
    """Residual units at strides 1, 2 and 4, joined at the picture's size."""
    width = picture.shape[-1]

    def unit(name: str, x: tf.Tensor, stride: int) -> tf.Tensor:
        return residual_unit(scope / name, x, [(width, 3, stride), (width, 3, 1)])

    half = unit("stride2", picture, 2)
    levels = {2: half, 4: unit("stride4", half, 2)}
    enlarged = [_enlarged(scope / f"up{stride}", x, width, stride, picture) for stride, x in levels.items()]
    return conv(scope / "join", tf.concat([unit("stride1", picture, 1), *enlarged], -1), width, bias=0.0)


def _enlarged(scope: Scope, x: tf.Tensor, width: int, factor: int, like: tf.Tensor) -> tf.Tensor:
    """A transposed convolution whose kernel is its stride, so that every cell receives something."""
    x = conv(scope, x, width * factor**2, size=1)
    x = x if factor == 1 else tf.nn.depth_to_space(x, factor)
    return x if x.shape[1:3] == like.shape[1:3] else x[:, : like.shape[1], : like.shape[2]]


def backbone(
    scope: Scope, x: tf.Tensor, widths: Sequence[int], depths: Sequence[int], strides: Sequence[int]
) -> tf.Tensor:
    """Stages of 3x3 layers, all brought to the first stage's size, side by side."""
    levels: list[tf.Tensor] = []
    factors = itertools.accumulate(strides[1:], operator.mul, initial=1)
    for number, (width, depth, stride, factor) in enumerate(zip(widths, depths, strides, factors, strict=True), 1):
        stage = scope / f"stage{number}"
        for layer in range(depth):
            x = conv_norm_relu(stage / f"layer{layer}", x, width, stride=1 if layer else stride)
        enlarged = _enlarged(stage / "up/conv", x, width, factor, next(iter(levels), x))
        levels.append(tf.nn.relu(batch_norm(stage / "up/norm", enlarged)))
    return tf.concat(levels, -1)
