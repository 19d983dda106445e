"""Intersection over union of rotated boxes, and non-maximum suppression. In TensorFlow, so that an export has them."""

from estimator_kit.compat import tf
from estimator_kit.inputs.lidar.boxes import CORNERS, turned


def covers(boxes: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Whether footprints [..., 7] hold the points [...], edges included. The shapes broadcast."""
    along, across = turned(x - boxes[..., 0], y - boxes[..., 1], -boxes[..., 6])
    return (tf.abs(along) <= boxes[..., 3] / 2) & (tf.abs(across) <= boxes[..., 4] / 2)


def ious(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """[m, 7] and [n, 7] -> IoU in the bird's-eye view and in 3D, each [m, n]."""
    reach = tf.norm(first[:, None, 3:5], axis=-1) / 2 + tf.norm(second[:, 3:5], axis=-1) / 2
    near = tf.where(tf.norm(first[:, None, :2] - second[:, :2], axis=-1) < reach)
    a, b = tf.gather(first, near[:, 0]), tf.gather(second, near[:, 1])
    area = _shared_area(a, b)
    top = tf.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    volume = area * tf.nn.relu(top - tf.maximum(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2))

    def over_union(shared: tf.Tensor, sides: slice) -> tf.Tensor:
        union = tf.reduce_prod(a[:, sides], 1) + tf.reduce_prod(b[:, sides], 1) - shared
        return tf.scatter_nd(near, tf.math.divide_no_nan(shared, union), tf.shape(reach, tf.int64))

    return over_union(area, slice(3, 5)), over_union(volume, slice(3, 6))


def _shared_area(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """[pairs, 7] twice -> [pairs].

    Pushing b's outline into a, by clamping in a's frame, gives a curve that encloses just the intersection. Its area
    is the integral of x dy along each edge. Touching and identical boxes need no special case.
    """
    corners = tf.constant(CORNERS, a.dtype)
    centre_x, centre_y = turned(b[:, 0] - a[:, 0], b[:, 1] - a[:, 1], -a[:, 6])
    x, y = turned(b[:, 3:4] * corners[:, 0], b[:, 4:5] * corners[:, 1], b[:, 6:] - a[:, 6:])
    x, y = x + centre_x[:, None], y + centre_y[:, None]
    run = tf.roll(x, -1, 1) - x
    low, high, enters, leaves = _clamped(y, tf.roll(y, -1, 1), a[:, 4:5] / 2)
    left, right, starts, ends = _clamped(x + enters * run, x + leaves * run, a[:, 3:4] / 2)
    mean_x = left * starts + (left + right) / 2 * (ends - starts) + right * (1 - ends)
    return tf.nn.relu(tf.reduce_sum(mean_x * (high - low), 1))


def _clamped(start: tf.Tensor, end: tf.Tensor, limit: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Both ends of a path, clamped to ±limit, and the shares of the way at which the path reaches those values."""
    ends = [tf.maximum(tf.minimum(each, limit), -limit) for each in (start, end)]
    return *ends, *(tf.clip_by_value(tf.math.divide_no_nan(each - start, end - start), 0, 1) for each in ends)


def suppress(boxes: tf.Tensor, scores: tf.Tensor, iou: float, min_score: float, most: int) -> dict[str, tf.Tensor]:
    """Keeps, best first, each box whose bird's-eye IoU with those kept is at most `iou`.

    -> `boxes`: [most, 7] and `scores`: [most], both 0 after the first `count`.
    """
    boxes, scores = (tf.boolean_mask(each, scores >= min_score) for each in (boxes, scores))
    kept = tf.image.non_max_suppression_overlaps(ious(boxes, boxes)[0], scores, most, iou)
    missing = most - tf.size(kept)
    return {
        "boxes": tf.ensure_shape(tf.pad(tf.gather(boxes, kept), [[0, missing], [0, 0]]), [most, 7]),
        "scores": tf.ensure_shape(tf.pad(tf.gather(scores, kept), [[0, missing]]), [most]),
        "count": tf.size(kept),
    }
