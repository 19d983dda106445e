"""The detector's network: multi-view pillar features from points, and a 2-D convolutional backbone."""

import itertools
import operator
from collections.abc import Sequence

from estimator_kit.compat import tf
from estimator_kit.model_fns.detection.grid import Grid
from estimator_kit.networks.layers import batch_norm, conv, conv_norm_relu, dense, dimensions
from estimator_kit.networks.resnet import residual_unit
from estimator_kit.networks.scope import Scope


class _View:
    """All points of a batch, in one flat list, assigned to the cells of a grid.

    Attributes:
        coordinates: [points, 3] of float32, in the grid's coordinate system.
        frames: [points], the index of each point's frame in the batch.
        batch: The number of frames.
        cells: [points], `frame * grid.size + cell`; -1 outside the grid, and for padding, where `valid` is False.
    """

    def __init__(self, grid: Grid, coordinates: tf.Tensor, frames: tf.Tensor, batch: tf.Tensor, valid: tf.Tensor):
        self.grid, self.coordinates, self.frames, self.batch = grid, coordinates, frames, batch
        row, column = tf.unstack(tf.cast(tf.floor(grid.to_cell_units(coordinates)), tf.int32), axis=1)
        self.cells = tf.where(valid & grid.contains(coordinates), frames * grid.size + grid.cell_index(row, column), -1)

    def mask(self, dtype: tf.DType) -> tf.Tensor:
        """Returns [points, 1]: 1 for points in the grid, else 0."""
        return tf.cast(self.cells >= 0, dtype)[:, None]

    def statistics(self) -> tf.Tensor:
        """Returns geometric features of each point: [points, 22].

        They are its coordinates (3), its offset from the cell's centre (3), the log of the cell's point count (1), its
        offset from the cell's centroid (3), the cell's covariance (9) and that centroid (3).
        """

        def cell_sums(values: tf.Tensor) -> tf.Tensor:
            sums = tf.math.unsorted_segment_sum(values, self.cells, self.batch * self.grid.size)
            return tf.gather(sums, tf.maximum(self.cells, 0))

        offsets = self.coordinates - self.grid.centres(self.cells % self.grid.size)
        sums = cell_sums(tf.pad(offsets, [[0, 0], [0, 1]], constant_values=1.0))
        count = tf.maximum(sums[:, 3:], 1)
        centred = offsets - sums[:, :3] / count
        products = tf.tile(centred, [1, 3]) * tf.gather(centred, [0, 0, 0, 1, 1, 1, 2, 2, 2], axis=1)
        covariance = cell_sums(products) / count
        parts = [self.coordinates, offsets, tf.math.log(count), centred, covariance, self.coordinates - centred]
        return tf.concat(parts, 1) * self.mask(tf.float32)

    def max_pool(self, x: tf.Tensor) -> tf.Tensor:
        """Max-pools non-negative features [points, channels] by cell: [batch, rows, columns, channels]."""
        maxima = tf.nn.relu(tf.math.unsorted_segment_max(x, self.cells, self.batch * self.grid.size))
        return tf.reshape(maxima, [self.batch, *self.grid.shape, x.shape[-1]])

    def interpolate(self, feature_map: tf.Tensor) -> tf.Tensor:
        """Samples [batch, rows, columns, channels] bilinearly at each point: [points, channels]."""
        position = self.grid.to_cell_units(self.coordinates) - 0.5
        corner, fraction = tf.cast(tf.floor(position), tf.int32), position - tf.floor(position)
        indices = self.grid.cell_index(corner[:, :1] + [0, 0, 1, 1], corner[:, 1:] + [0, 1, 0, 1])
        weights = tf.abs(fraction[:, :1] - [1.0, 1, 0, 0]) * tf.abs(fraction[:, 1:] - [1.0, 0, 1, 0])
        weights *= self.mask(tf.float32)
        cells = tf.reshape(feature_map, [-1, feature_map.shape[-1]])
        neighbours = tf.gather(cells, self.frames[:, None] * self.grid.size + indices)
        return tf.matmul(tf.cast(weights, feature_map.dtype)[:, None], neighbours)[:, 0]


def pillar_features(scope: Scope, points: tf.Tensor, ground: Grid, cylinder: Grid, width: int) -> tf.Tensor:
    """Computes a bird's-eye feature map from points, by fusing a bird's-eye and a cylindrical view.

    Args:
        scope: Holds the variables.
        points: [batch, points, 3 + features], padded with NaN.
        ground: The grid over (x, y, z).
        cylinder: The grid over (azimuth, z, radius).
        width: The number of channels.

    Returns:
        [batch, *ground.shape, width].
    """
    batch, count, channels = dimensions(points)
    rows, frames = tf.reshape(points, [-1, channels]), tf.range(batch * count) // count
    is_point = tf.math.is_finite(rows[:, 0])
    if scope.run.static_shapes:
        rows, valid = tf.where(is_point[:, None], rows, 0.0), is_point[:, None]
    else:
        (rows, frames, is_point), valid = (tf.boolean_mask(each, is_point) for each in (rows, frames, is_point)), None

    def point_net(scope: Scope, x: tf.Tensor) -> tf.Tensor:
        x = batch_norm(scope / "norm", dense(scope / "dense", x, width, bias=None), valid=valid)
        return tf.nn.relu(tf.cast(x, scope.run.dtype))

    x, y, z = tf.unstack(rows[:, :3], axis=1)
    cylindrical = tf.stack([tf.atan2(y, x), z, tf.sqrt(x * x + y * y)], 1)
    views = {
        "birds_eye": _View(ground, rows[:, :3], frames, batch, is_point),
        "cylinder": _View(cylinder, cylindrical, frames, batch, is_point),
    }
    shared = point_net(scope / "input", tf.concat([*(view.statistics() for view in views.values()), rows[:, 3:]], 1))
    parts = [
        view.interpolate(_view_network(scope / name, view.max_pool(point_net(scope / name / "points", shared))))
        for name, view in views.items()
    ]
    joined = tf.concat([*parts, point_net(scope / "own", shared)], 1)
    return views["birds_eye"].max_pool(point_net(scope / "joined", joined))


def _view_network(scope: Scope, feature_map: tf.Tensor) -> tf.Tensor:
    """Applies residual units at strides 1, 2 and 4, and merges them into a map of the input's shape."""
    width = feature_map.shape[-1]

    def unit(name: str, x: tf.Tensor, stride: int) -> tf.Tensor:
        return residual_unit(scope / name, x, [(width, 3, stride), (width, 3, 1)])

    half = unit("stride2", feature_map, 2)
    levels = {2: half, 4: unit("stride4", half, 2)}
    upsampled = [_upsample(scope / f"up{stride}", x, width, stride, feature_map) for stride, x in levels.items()]
    return conv(scope / "join", tf.concat([unit("stride1", feature_map, 1), *upsampled], -1), width, bias=0.0)


def _upsample(scope: Scope, x: tf.Tensor, width: int, factor: int, like: tf.Tensor) -> tf.Tensor:
    """Upsamples by a transposed convolution with kernel size and stride `factor`, and crops to the size of `like`."""
    x = conv(scope, x, width * factor**2, size=1)
    x = x if factor == 1 else tf.nn.depth_to_space(x, factor)
    return x if x.shape[1:3] == like.shape[1:3] else x[:, : like.shape[1], : like.shape[2]]


def backbone(
    scope: Scope, x: tf.Tensor, widths: Sequence[int], depths: Sequence[int], strides: Sequence[int]
) -> tf.Tensor:
    """Applies stages of 3x3 layers, and concatenates their outputs, upsampled to the first stage's resolution.

    Args:
        scope: Holds the variables.
        x: [batch, rows, columns, channels].
        widths: The channels of each stage.
        depths: The layers of each stage.
        strides: The stride of each stage's first layer.

    Returns:
        [batch, rows / strides[0], columns / strides[0], sum(widths)].
    """
    levels: list[tf.Tensor] = []
    factors = itertools.accumulate(strides[1:], operator.mul, initial=1)
    for index, (width, depth, stride, factor) in enumerate(zip(widths, depths, strides, factors, strict=True), 1):
        stage = scope / f"stage{index}"
        for layer in range(depth):
            x = conv_norm_relu(stage / f"layer{layer}", x, width, stride=1 if layer else stride)
        upsampled = _upsample(stage / "up/conv", x, width, factor, next(iter(levels), x))
        levels.append(tf.nn.relu(batch_norm(stage / "up/norm", upsampled)))
    return tf.concat(levels, -1)
