"""Reads YOLO's polygons: a text file for each image, whose lines are `class x y x y ...` in fractions of its size."""

import functools
from collections.abc import Mapping

import numpy as np

from estimator_kit import files
from estimator_kit.config import yaml_text
from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.masks import polygons
from estimator_kit.inputs.masks.regions import Annotation, Category, Region, Size

DESCRIPTIONS = ("data.yaml", "dataset.yaml", "data.yml")


def read_names(path: str) -> dict[str, str]:
    """Returns the name of each class number, from the `names` of a `data.yaml`. Its paths are not used."""
    content = yaml_text.parse(files.read_bytes(path, yaml_text.MAX_BYTES + 1), path, [])
    names = content.get("names") if isinstance(content, Mapping) else None
    names = dict(enumerate(names)) if isinstance(names, list) else names
    return {str(number): str(name) for number, name in names.items()} if isinstance(names, Mapping) else {}


def read(path: str, names: Mapping[str, str]) -> Annotation:
    """Reads the objects of one image. YOLO counts classes from 0, so they are known by name, and never by number."""
    polygons.require_readable_size(path)
    annotation = Annotation(path, "its image")
    for location, text in tables.read_lines(path):
        number, *words = text.split()
        if len(words) == 4:
            raise UserError(f"{location}: this is a box, and a mask needs a polygon. Export it for segmentation.")
        try:
            points = np.array(words, np.float64).reshape(-1, 2)
        except ValueError:
            points = np.zeros((0, 2))
        if not (number.isdecimal() and len(points) > 2 and (np.abs(points - 0.5) < 1).all()):
            raise UserError(f"{location}: '{text[:40]}' is not YOLO's 'class x y x y x y ...', with x and y up to 1.")
        category = Category(names.get(number, f"class_{number}"))
        annotation.add(Region(location, category, functools.partial(_draw, points, location)))
    return annotation


def _draw(points: np.ndarray, location: str, size: Size) -> np.ndarray:
    return polygons.draw_polygons(polygons.checked_polygons([points * size[::-1]], location), size)
