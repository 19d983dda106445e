"""Small pictures of examples and predictions."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_CLASS_COLOURS = [(255, 170, 0), (0, 170, 255), (220, 60, 200), (60, 200, 90), (255, 80, 80), (150, 120, 255)]
GREY, GREEN, BLUE, RED = (128, 128, 128), (60, 200, 90), (0, 120, 255), (255, 60, 60)


def _rgb(image: np.ndarray) -> np.ndarray:
    """Returns the first three channels, or the first as grey if there are fewer."""
    return image[..., :3] if image.shape[-1] >= 3 else image[..., [0, 0, 0]]


def thumbnail(image: np.ndarray, side: int = 192) -> np.ndarray:
    """Returns `image` as RGB of uint8, resized so that its longer side is `side`."""
    picture = Image.fromarray(np.clip(_rgb(image), 0, 255).astype(np.uint8))
    width, height = (max(1, round(length * side / max(picture.size))) for length in picture.size)
    method = Image.Resampling.NEAREST if side > max(picture.size) else Image.Resampling.BOX
    return np.asarray(picture.resize((width, height), method))


def tinted(image: np.ndarray, layers: Sequence[tuple[np.ndarray, Sequence[int]]]) -> np.ndarray:
    """Returns a thumbnail of `image` with each (boolean mask, RGB colour) of `layers` blended over it."""
    step = max(1, max(image.shape[:2]) // 512)
    tinted = _rgb(image)[::step, ::step].astype(np.float32)
    for where, colour in layers:
        chosen = where[::step, ::step]
        tinted[chosen] = 0.55 * tinted[chosen] + 0.45 * np.array(colour)
    return thumbnail(tinted)


def with_mask(image: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Returns a thumbnail of `image` with a colour over each class of `mask`, and grey over ignored pixels."""
    if mask is None:
        return thumbnail(image)
    mask = mask.reshape(image.shape[:2])
    classes = [(mask == index, class_colour(index)) for index in np.unique(mask) if index > 0]
    return tinted(image, [*classes, (mask < 0, GREY)])


def class_colour(index: int) -> Sequence[int]:
    """Returns the RGB colour of a class, from 1. After the first six, hues step by the golden angle."""
    if index <= len(_CLASS_COLOURS):
        return _CLASS_COLOURS[index - 1]
    saturation, value = [(1, 0.5), (0.35, 1), (1, 1)][index % 3]
    return [round(255 * each) for each in colorsys.hsv_to_rgb(index * 0.618 % 1, saturation, value)]


def captioned(picture: np.ndarray, text: str) -> np.ndarray:
    """Returns `picture` with a line of text on white below it."""
    canvas = Image.fromarray(np.pad(picture, [(0, 14), (0, 0), (0, 0)], constant_values=255))
    ImageDraw.Draw(canvas).text((1, len(picture)), text.encode("ascii", "backslashreplace").decode(), "black")
    return np.asarray(canvas)


def legend(labels: Sequence[str], width: int = 192) -> list[np.ndarray]:
    """Returns a named patch of colour for each class but the background."""
    patches = (np.full((14, width, 3), class_colour(index), np.uint8) for index in range(1, len(labels)))
    return [captioned(patch, label) for patch, label in zip(patches, labels[1:], strict=True)]


def sheet(pictures: Sequence[np.ndarray], columns: int = 8, gap: int = 4) -> np.ndarray:
    """Arranges `pictures` in a grid with `gap` white pixels between them."""
    height, width = (max(picture.shape[axis] for picture in pictures) + gap for axis in (0, 1))
    canvas = np.full((-(-len(pictures) // columns) * height, columns * width, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        canvas[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return canvas
