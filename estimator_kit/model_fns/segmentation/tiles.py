"""Runs a per-pixel network on pictures of any size, in tiles that fade into each other."""

from collections.abc import Callable

from estimator_kit.compat import tf
from estimator_kit.compat.batch_of_one import pad_batch_of_one
from estimator_kit.networks.layers import dimensions


def in_tiles(network: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor, tile: int, overlap: int) -> tf.Tensor:
    """[batch, height, width, channels] -> [batch, height, width, outputs]. A picture up to `tile` stays whole."""
    if all(side and side <= tile for side in images.shape[1:3]):
        return network(images)
    count, height, width, channels = dimensions(images)
    (tops, tall), (lefts, wide) = _starts(height, tile, overlap), _starts(width, tile, overlap)
    corners = tf.reshape(tf.stack(tf.meshgrid(tf.range(count), tops, lefts, [0], indexing="ij"), -1), [-1, 4])
    total = tf.shape(corners)[0]
    calls = tf.maximum(1, total // tf.maximum(2, 2 * tile * tile // (tall * wide)))
    per_call = (total + calls - 1) // calls

    @tf.autograph.experimental.do_not_convert
    def cut(corner: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.slice(images, corner, [1, tall, wide, channels])[0], [None, None, channels])

    @tf.autograph.experimental.do_not_convert
    def run(group: tf.Tensor) -> tf.Tensor:
        return pad_batch_of_one(network, tf.map_fn(cut, group, fn_output_signature=images.dtype))

    groups = tf.gather(corners, tf.reshape(tf.range(calls * per_call) % total, [calls, per_call]))
    tiles = tf.map_fn(run, groups, fn_output_signature=tf.float32, parallel_iterations=1)
    outputs = tiles.shape[-1]
    tiles = tf.reshape(tiles, [-1, tall, wide, outputs])[:total]
    tiles = tf.reshape(tiles, [count, tf.size(tops), tf.size(lefts), tall, wide, outputs])
    tiles = tf.transpose(tiles, [1, 3, 2, 4, 0, 5])
    rows = _blend(tiles, tops, height, overlap)  # [height, lefts, wide, batch, outputs]
    whole = _blend(tf.transpose(rows, [1, 2, 0, 3, 4]), lefts, width, overlap)  # [width, height, batch, outputs]
    return tf.ensure_shape(tf.transpose(whole, [2, 1, 0, 3]), [*images.shape[:3], outputs])


def _starts(length: tf.Tensor, tile: int, overlap: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Where the tiles begin along one axis, and their size. The last one ends at the edge."""
    size = tf.minimum(length, tile)
    return tf.concat([tf.range(0, length - size, tile - overlap), [length - size]], 0), size


def _blend(tiles: tf.Tensor, starts: tf.Tensor, length: tf.Tensor, overlap: int) -> tf.Tensor:
    """[tiles, size, ...] -> [length, ...]. A pixel counts less the nearer it is to its tile's edge."""
    offsets = tf.range(tf.shape(tiles)[1])
    places = starts[:, None] + offsets
    depth = tf.cast(tf.minimum(tf.minimum(offsets, offsets[::-1]), overlap) + 1, tf.float32)
    weights = tf.broadcast_to(depth**2, tf.shape(places))
    weights /= tf.gather(tf.math.unsorted_segment_sum(weights, places, length), places)
    return tf.math.unsorted_segment_sum(tiles * weights[(...,) + (None,) * (tiles.shape.rank - 2)], places, length)
