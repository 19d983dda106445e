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
    """Returns the folder in the user's cache that holds the files that `draw` yields. It is written on first use."""
    folder = os.path.join(files.user_cache(), f"{draw.__name__}-{count}")
    if not os.path.exists(os.path.join(folder, _MARKER)):
        for name, content in draw(count):
            files.write(os.path.join(folder, name), content)
        files.write(os.path.join(folder, _MARKER), b"")
    return folder


def smooth_noise(random: np.random.RandomState, cells: int, side: int) -> np.ndarray:
    """Returns [side, side] of normal noise, interpolated from a grid of `cells` by `cells`."""
    coarse = Image.fromarray(random.standard_normal((cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))


def outline(name: str, angle: float, radius: float, centre: np.ndarray) -> list[float]:
    """Returns the corners of one of the `SHAPES`, as x, y, x, y and so on."""
    indices = np.arange(_CORNERS[name])
    angles = 2 * np.pi * (indices + (name == "square") / 2) / len(indices) + angle
    radii = radius * np.where((name == "star") & (indices % 2 == 1), 0.45, 1)
    return (centre + radii[:, None] * np.c_[np.sin(angles), -np.cos(angles)]).ravel().tolist()


def shapes(count: int, side: int = 32) -> Files:
    """Yields a class folder for each of four shapes. A light sky and a dark ground show which way is up."""
    for index in range(count):
        random = np.random.RandomState(index)
        name = SHAPES[index % 4]
        rows = np.linspace(0, 1, side)[:, None, None] * np.ones((1, side, 1))
        sky, ground = random.uniform(150, 255, 3) * (1 - rows / 2), random.uniform(20, 90, 3)
        scene = np.where(rows < random.uniform(0.6, 0.85), sky, ground) + 10 * smooth_noise(random, 8, side)[..., None]
        image = Image.fromarray(scene.clip(0, 255).astype(np.uint8))
        angle, radius, centre = random.uniform(-0.2, 0.2), random.uniform(0.22, 0.36), random.uniform(0.35, 0.65, 2)
        corners = outline(name, angle, side * radius, side * centre)
        ImageDraw.Draw(image).polygon(corners, tuple(random.randint(0, 256, 3).tolist()), "black")
        yield f"{name}/{index:05}.png", encode_png(np.asarray(image))
