"""Small pictures of examples and predictions."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from estimator_kit.boxes import COUNTED, IGNORED
from estimator_kit.boxes.grid import Grid
from estimator_kit.boxes.overlap import CORNERS

_CLASS_COLOURS = np.array([(255, 170, 0), (0, 170, 255), (220, 60, 200), (60, 200, 90), (255, 80, 80), (150, 120, 255)])
_VOID, _HIT, _MISSED, _FALSE = (128, 128, 128), (60, 200, 90), (0, 120, 255), (255, 60, 60)
_PREDICTED = (255, 150, 0)
ERROR_LEGEND = "green: right, blue: missed, red: wrong"


def thumbnail(image: np.ndarray, side: int = 192) -> np.ndarray:
    """uint8, with its longer side `side`."""
    picture = Image.fromarray(np.clip(image, 0, 255).astype(np.uint8))
    width, height = (max(1, round(length * side / max(picture.size))) for length in picture.size)
    method = Image.Resampling.NEAREST if side > max(picture.size) else Image.Resampling.BOX
    return np.asarray(picture.resize((width, height), method))


def _tinted(image: np.ndarray, layers: Sequence[tuple[np.ndarray, Sequence[int]]]) -> np.ndarray:
    step = max(1, max(image.shape[:2]) // 512)
    tinted = image[::step, ::step].astype(np.float32)
    for where, colour in layers:
        chosen = where[::step, ::step]
        tinted[chosen] = 0.55 * tinted[chosen] + 0.45 * np.array(colour)
    return thumbnail(tinted)


def with_mask(image: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    if mask is None:
        return thumbnail(image)
    mask = mask.reshape(image.shape[:2])
    classes = [
        (mask == number, _CLASS_COLOURS[(number - 1) % len(_CLASS_COLOURS)]) for number in range(1, mask.max() + 1)
    ]
    return _tinted(image, [*classes, (mask < 0, _VOID)])


def with_errors(image: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    wrong = (truth != predicted) & (truth >= 0)
    return _tinted(
        image, [((truth > 0) & ~wrong, _HIT), (wrong & (predicted == 0), _MISSED), (wrong & (predicted != 0), _FALSE)]
    )


def from_above(
    ground: Grid, points: np.ndarray, true: np.ndarray, kinds: np.ndarray, predicted: np.ndarray, side: int = 330
) -> np.ndarray:
    """A LiDAR frame with x pointing up. A line from a box's centre shows its front."""
    spans = np.subtract(ground.high, ground.low)[:2]
    scale = 2 * side / spans.max()  # drawn twice as large, for smooth lines

    def pixels(places: np.ndarray) -> list[float]:
        return ((ground.high[:2] - places) * scale)[:, ::-1].ravel().tolist()

    picture = Image.new("RGB", (max(2, round(spans[1] * scale)), max(2, round(spans[0] * scale))), (16, 20, 28))
    pen = ImageDraw.Draw(picture)
    pen.point(pixels(np.nan_to_num(points[:, :2]).clip(-1e4, 1e4)), (225, 230, 240))
    outline = np.array([(0, 0), (0.5, 0), *CORNERS, (0.5, 0)])
    layers = [(true[kinds == IGNORED], _VOID, 4), (true[kinds == COUNTED], _HIT, 4), (predicted, _PREDICTED, 2)]
    for boxes, colour, width in layers:
        for box in boxes:
            cos, sin = np.cos(box[6]), np.sin(box[6])
            pen.line(pixels(outline * box[3:5] @ [[cos, sin], [-sin, cos]] + box[:2]), colour, width)
    return np.asarray(picture.reduce(2))


def sheet(pictures: Sequence[np.ndarray], columns: int = 8, gap: int = 4) -> np.ndarray:
    height, width = (max(picture.shape[axis] for picture in pictures) + gap for axis in (0, 1))
    canvas = np.full((-(-len(pictures) // columns) * height, columns * width, 3), 255, np.uint8)
    for number, picture in enumerate(pictures):
        top, left = number // columns * height, number % columns * width
        canvas[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return canvas
