"""The geometry of upright 3D boxes.

A box is seven numbers in the LiDAR's frame, in metres and radians: its centre's x (forward), y (left) and z (up);
length, width and height; and the heading, anticlockwise from x.
"""

from estimator_kit.compat import tf

COUNTED, IGNORED, UNLABELLED = 0, 1, 2
"""The values of an example's `box_kinds`: an object to find, one that is too hard to count, a region without labels."""


CORNERS = ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5))
"""The corners of a box seen from above, in lengths and widths, anticlockwise from the front left."""


def turned(x: tf.Tensor, y: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Rotates points anticlockwise about the origin, by `angle` in radians."""
    cos, sin = tf.cos(angle), tf.sin(angle)
    return cos * x - sin * y, sin * x + cos * y
