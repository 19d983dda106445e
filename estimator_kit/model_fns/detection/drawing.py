"""Draws a bird's-eye view of a LiDAR frame and its boxes."""

import numpy as np
from PIL import Image, ImageDraw

from estimator_kit.inputs.lidar.boxes import CORNERS, COUNTED, IGNORED
from estimator_kit.metrics.drawing import GREEN, GREY
from estimator_kit.model_fns.detection.grid import Grid

_PREDICTED = (255, 150, 0)


def birds_eye_view(
    ground: Grid, points: np.ndarray, true: np.ndarray, kinds: np.ndarray, predicted: np.ndarray, side: int = 330
) -> np.ndarray:
    """Draws a frame from above, with x pointing up. A line from each box's centre marks its front.

    Args:
        ground: The area to draw.
        points: [points, 3 + features].
        true: The ground-truth boxes, [boxes, 7]. Counted ones are green, and ignored ones grey.
        kinds: The kind of each, [boxes].
        predicted: The detections, [detections, 7], drawn in orange.
        side: The longer side of the result, in pixels.

    Returns:
        [height, width, 3] of uint8.
    """
    spans = np.subtract(ground.high, ground.low)[:2]
    scale = 2 * side / spans.max()  # drawn twice as large, for smooth lines

    def pixels(coordinates: np.ndarray) -> list[float]:
        return ((ground.high[:2] - coordinates) * scale)[:, ::-1].ravel().tolist()

    picture = Image.new("RGB", (max(2, round(spans[1] * scale)), max(2, round(spans[0] * scale))), (16, 20, 28))
    pen = ImageDraw.Draw(picture)
    pen.point(pixels(np.nan_to_num(points[:, :2]).clip(-1e4, 1e4)), (225, 230, 240))
    outline = np.array([(0, 0), (0.5, 0), *CORNERS, (0.5, 0)])
    layers = [(true[kinds == IGNORED], GREY, 4), (true[kinds == COUNTED], GREEN, 4), (predicted, _PREDICTED, 2)]
    for boxes, colour, width in layers:
        for box in boxes:
            cos, sin = np.cos(box[6]), np.sin(box[6])
            pen.line(pixels(outline * box[3:5] @ [[cos, sin], [-sin, cos]] + box[:2]), colour, width)
    return np.asarray(picture.reduce(2))
