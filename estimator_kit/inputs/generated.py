"""Small data sets that the kit draws itself, so that a config runs before its user has any files."""

import os
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from estimator_kit import files
from estimator_kit.inputs.formats.images import encode_png

Files = Iterator[tuple[str, bytes]]
_MARKER = ".complete"
_CORNERS = {"triangle": 3, "square": 4, "disc": 40, "star": 10}
SHAPES = tuple(_CORNERS)


def generated_folder(draw: Callable[[int], Files], count: int) -> str:
    """The folder in the user's cache that holds what `draw` yields; written on first use."""
    folder = os.path.join(files.user_cache(), f"{draw.__name__}-{count}")
    if not os.path.exists(os.path.join(folder, _MARKER)):
        for name, content in draw(count):
            files.write(os.path.join(folder, name), content)
        files.write(os.path.join(folder, _MARKER), b"")
    return folder


def smooth_noise(random: np.random.RandomState, cells: int, side: int) -> np.ndarray:
    coarse = Image.fromarray(random.standard_normal((cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def outline(name: str, turn: float, radius: float, centre: np.ndarray) -> list[float]:
    """The corners of one of the `SHAPES`, as x, y, x, y and so on."""
    numbers = np.arange(_CORNERS[name])
    angles = 2 * np.pi * (numbers + (name == "square") / 2) / len(numbers) + turn
    radii = radius * np.where((name == "star") & (numbers % 2 == 1), 0.45, 1)
    return (centre + radii[:, None] * np.c_[np.sin(angles), -np.cos(angles)]).ravel().tolist()


def shapes(count: int, side: int = 32) -> Files:
    """A folder for each of four shapes, which stand before a sky that is lightest at the top and a dark ground."""
    for number in range(count):
        random = np.random.RandomState(number)
        name = SHAPES[number % 4]
        rows = np.linspace(0, 1, side)[:, None, None] * np.ones((1, side, 1))
        sky, ground = random.uniform(150, 255, 3) * (1 - rows / 2), random.uniform(20, 90, 3)
        scene = np.where(rows < random.uniform(0.6, 0.85), sky, ground) + 10 * smooth_noise(random, 8, side)[..., None]
        picture = Image.fromarray(scene.clip(0, 255).astype(np.uint8))
        turn, radius, centre = random.uniform(-0.2, 0.2), random.uniform(0.22, 0.36), random.uniform(0.35, 0.65, 2)
        corners = outline(name, turn, side * radius, side * centre)
        ImageDraw.Draw(picture).polygon(corners, tuple(random.randint(0, 256, 3).tolist()), "black")
        yield f"{name}/{number:05}.png", encode_png(np.asarray(picture))
