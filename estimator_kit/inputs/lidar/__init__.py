"""Data classes of LiDAR frames: `points` [points, 3 + features], `boxes` [boxes, 7] and `box_kinds` [boxes]."""
