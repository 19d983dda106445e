"""The detector of 3D boxes in LiDAR points."""
