"""Sliding-window inference, for images of any size."""

from collections.abc import Callable

from estimator_kit.compat import tf
from estimator_kit.compat.batch_of_one import pad_batch_of_one
from estimator_kit.networks.layers import dimensions


def in_tiles(network: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor, tile: int, overlap: int) -> tf.Tensor:
    """Runs a per-pixel `network` on overlapping tiles, and blends the results.

    Args:
        network: Maps [batch, height, width, channels] to [batch, height, width, outputs] of float32.
        images: [batch, height, width, channels]. An image that fits in one tile is not split.
        tile: The largest height and width of a tile.
        overlap: The pixels that neighbouring tiles share, at least.

    Returns:
        [batch, height, width, outputs].
    """
    if all(side and side <= tile for side in images.shape[1:3]):
        return network(images)
    batch, height, width, channels = dimensions(images)
    (tops, tile_h), (lefts, tile_w) = _starts(height, tile, overlap), _starts(width, tile, overlap)
    corners = tf.reshape(tf.stack(tf.meshgrid(tf.range(batch), tops, lefts, [0], indexing="ij"), -1), [-1, 4])
    total = tf.shape(corners)[0]
    # Each call of the network takes about two full tiles' worth of pixels, which bounds the memory.
    calls = tf.maximum(1, total // tf.maximum(2, 2 * tile * tile // (tile_h * tile_w)))
    per_call = (total + calls - 1) // calls

    @tf.autograph.experimental.do_not_convert
    def crop(corner: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.slice(images, corner, [1, tile_h, tile_w, channels])[0], [None, None, channels])

    @tf.autograph.experimental.do_not_convert
    def run(group: tf.Tensor) -> tf.Tensor:
        return pad_batch_of_one(network, tf.map_fn(crop, group, fn_output_signature=images.dtype))

    groups = tf.gather(corners, tf.reshape(tf.range(calls * per_call) % total, [calls, per_call]))
    tiles = tf.map_fn(run, groups, fn_output_signature=tf.float32, parallel_iterations=1)
    outputs = tiles.shape[-1]
    tiles = tf.reshape(tiles, [-1, tile_h, tile_w, outputs])[:total]
    tiles = tf.reshape(tiles, [batch, tf.size(tops), tf.size(lefts), tile_h, tile_w, outputs])
    tiles = tf.transpose(tiles, [1, 3, 2, 4, 0, 5])
    rows = _blend(tiles, tops, height, overlap)  # [height, tile columns, tile_w, batch, outputs]
    blended = _blend(tf.transpose(rows, [1, 2, 0, 3, 4]), lefts, width, overlap)  # [width, height, batch, outputs]
    return tf.ensure_shape(tf.transpose(blended, [2, 1, 0, 3]), [*images.shape[:3], outputs])


def _starts(length: tf.Tensor, tile: int, overlap: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the tiles' offsets along one axis, and their size. The last tile ends at the image's edge."""
    size = tf.minimum(length, tile)
    return tf.concat([tf.range(0, length - size, tile - overlap), [length - size]], 0), size


def _blend(tiles: tf.Tensor, starts: tf.Tensor, length: tf.Tensor, overlap: int) -> tf.Tensor:
    """Merges tiles along one axis: [tiles, size, ...] -> [length, ...].

    Overlaps are a weighted mean, with the weight `(min(distance to the tile's edge, overlap) + 1) ** 2`.
    """
    offsets = tf.range(tf.shape(tiles)[1])
    positions = starts[:, None] + offsets
    edge_distance = tf.cast(tf.minimum(tf.minimum(offsets, offsets[::-1]), overlap) + 1, tf.float32)
    weights = tf.broadcast_to(edge_distance**2, tf.shape(positions))
    weights /= tf.gather(tf.math.unsorted_segment_sum(weights, positions, length), positions)
    return tf.math.unsorted_segment_sum(tiles * weights[(...,) + (None,) * (tiles.shape.rank - 2)], positions, length)
