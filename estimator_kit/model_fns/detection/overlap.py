"""IoU of rotated boxes, and non-maximum suppression. They use TensorFlow ops, so that an export includes them."""

from estimator_kit.compat import tf
from estimator_kit.inputs.lidar.boxes import CORNERS, turned


def covers(boxes: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Whether the footprints of `boxes`, [..., 7], contain the points (x, y), edges included. Shapes broadcast."""
    along, across = turned(x - boxes[..., 0], y - boxes[..., 1], -boxes[..., 6])
    return (tf.abs(along) <= boxes[..., 3] / 2) & (tf.abs(across) <= boxes[..., 4] / 2)


def ious(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the bird's-eye IoU and the 3D IoU, each [m, n], of boxes [m, 7] and [n, 7]."""
    max_distance = tf.norm(first[:, None, 3:5], axis=-1) / 2 + tf.norm(second[:, 3:5], axis=-1) / 2
    near = tf.where(tf.norm(first[:, None, :2] - second[:, :2], axis=-1) < max_distance)
    a, b = tf.gather(first, near[:, 0]), tf.gather(second, near[:, 1])
    area = _intersection_area(a, b)
    top = tf.minimum(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
    volume = area * tf.nn.relu(top - tf.maximum(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2))

    def over_union(intersection: tf.Tensor, sides: slice) -> tf.Tensor:
        union = tf.reduce_prod(a[:, sides], 1) + tf.reduce_prod(b[:, sides], 1) - intersection
        return tf.scatter_nd(near, tf.math.divide_no_nan(intersection, union), tf.shape(max_distance, tf.int64))

    return over_union(area, slice(3, 5)), over_union(volume, slice(3, 6))


def _intersection_area(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Returns the area in which the footprints of paired boxes, each [pairs, 7], intersect: [pairs].

    In a's frame, clamping b's outline to a's rectangle gives a closed curve around exactly the intersection. By Green's
    theorem its area is the integral of x dy along the edges. Touching and identical boxes need no special case.
    """
    corners = tf.constant(CORNERS, a.dtype)
    centre_x, centre_y = turned(b[:, 0] - a[:, 0], b[:, 1] - a[:, 1], -a[:, 6])
    x, y = turned(b[:, 3:4] * corners[:, 0], b[:, 4:5] * corners[:, 1], b[:, 6:] - a[:, 6:])
    x, y = x + centre_x[:, None], y + centre_y[:, None]
    dx = tf.roll(x, -1, 1) - x
    low, high, enters, leaves = _clamped(y, tf.roll(y, -1, 1), a[:, 4:5] / 2)
    left, right, starts, ends = _clamped(x + enters * dx, x + leaves * dx, a[:, 3:4] / 2)
    mean_x = left * starts + (left + right) / 2 * (ends - starts) + right * (1 - ends)
    return tf.nn.relu(tf.reduce_sum(mean_x * (high - low), 1))


def _clamped(start: tf.Tensor, end: tf.Tensor, limit: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Returns a segment's two ends clamped to ±limit, and the fractions of its length at which it reaches them."""
    ends = [tf.maximum(tf.minimum(each, limit), -limit) for each in (start, end)]
    return *ends, *(tf.clip_by_value(tf.math.divide_no_nan(each - start, end - start), 0, 1) for each in ends)


def suppress(boxes: tf.Tensor, scores: tf.Tensor, iou: float, min_score: float, most: int) -> dict[str, tf.Tensor]:
    """Applies greedy non-maximum suppression to one frame.

    Args:
        boxes: [candidates, 7].
        scores: [candidates].
        iou: A box is dropped if its bird's-eye IoU with a kept box of a higher score is above this.
        min_score: Boxes with a lower score are dropped first.
        most: The maximum number of boxes to keep.

    Returns:
        `boxes`, [most, 7], and `scores`, [most], in order of score and padded with zeros; and their `count`.
    """
    boxes, scores = (tf.boolean_mask(each, scores >= min_score) for each in (boxes, scores))
    kept = tf.image.non_max_suppression_overlaps(ious(boxes, boxes)[0], scores, most, iou)
    padding = most - tf.size(kept)
    return {
        "boxes": tf.ensure_shape(tf.pad(tf.gather(boxes, kept), [[0, padding], [0, 0]]), [most, 7]),
        "scores": tf.ensure_shape(tf.pad(tf.gather(scores, kept), [[0, padding]]), [most]),
        "count": tf.size(kept),
    }
