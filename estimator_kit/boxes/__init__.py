"""The geometry of upright 3D boxes.

A box is seven numbers in the LiDAR's frame, in metres and radians: its centre's x (forward), y (left) and z (up);
length, width and height; and the heading, anticlockwise from x.
"""

COUNTED, IGNORED, UNLABELLED = 0, 1, 2
"""The values of an example's `box_kinds`: an object to find, one that is too hard to count, a region without labels."""
