"""Reads and writes KITTI's calibration and label files, and converts between camera and LiDAR coordinates.

A calibration is [2, 3, 4]: the projection onto the camera's image, and the transform from LiDAR to rectified camera.
A camera box is `height width length x y z rotation_y`, placed at its bottom centre, with y pointing down.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.lidar.boxes import CORNERS

KITTI_CAMERA = 2
_KITTI_IMAGE_SIZE = (375, 1242)
_ALIASES = {"r_rect": "r0_rect", "tr_velo_cam": "tr_velo_to_cam", "tr_velo_to_cam_0": "tr_velo_to_cam"}
"""The names in KITTI's tracking set, and in conversions of Waymo's data."""


class Label(NamedTuple):
    """One line of a label file."""

    name: str
    """In lower case."""
    truncation: float
    occlusion: float
    in_image: np.ndarray
    """Left, top, right and bottom, in pixels."""
    box: np.ndarray

    @property
    def has_image_box(self) -> bool:
        """False for the zeros or -1s of an object that was labelled in the point cloud alone."""
        return bool((self.in_image[2:] > self.in_image[:2]).any())


def _numbers(words: list[str], place: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite([float(word) for word in words])
    except ValueError as error:
        raise UserError(f"{place}: expected numbers with spaces between them ({error}).") from None


def read_calibration(path: str, camera: int = KITTI_CAMERA) -> np.ndarray:
    """Returns the calibration for the camera with that number."""
    found, sizes = {}, {f"p{camera}": 12, "r0_rect": 9, "tr_velo_to_cam": 12}
    for place, text in tables.read_lines(path):
        name, *words = text.replace(":", " ").casefold().split() or [""]
        if (name := _ALIASES.get(name, name)) in sizes:
            if len(words) != sizes[name]:
                raise UserError(f"{place}: {len(words)} numbers, but this matrix has {sizes[name]}.")
            found[name] = _numbers(words, place).reshape(3, -1)
    if found.keys() != sizes.keys():
        raise UserError(
            f"{path} needs the lines P{camera}, R0_rect and Tr_velo_to_cam. For another camera, set data.camera."
        )
    transform = found["r0_rect"] @ found["tr_velo_to_cam"]
    if abs(np.linalg.det(transform[:, :3]) - 1) > 0.1:
        raise UserError(f"{path}: R0_rect and Tr_velo_to_cam do not make a rotation.")
    return np.stack([found[f"p{camera}"], transform])


def image_size(calibration: np.ndarray) -> tuple[float, float]:
    """Estimates the height and width of the camera's images, whose centre is near the principal point."""
    height, width = 2 * calibration[0, 1::-1, 2]
    return _KITTI_IMAGE_SIZE if np.allclose((height, width), _KITTI_IMAGE_SIZE, rtol=0.15) else (height, width)


def read_labels(path: str) -> list[Label]:
    labels = []
    for place, text in tables.read_lines(path):
        name, *words = text.split()
        if len(words) not in (14, 15):
            raise UserError(f"{place}: {len(words) + 1} fields, but a KITTI label has 15, with spaces between them.")
        values = _numbers(words, place)
        labels.append(Label(name.casefold(), values[0], values[1], values[3:7], values[7:14]))
    return labels


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :3].T + matrix[:, 3]


def in_image(points: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Projects LiDAR points, [points, 3], to [points, 3] of pixel column, pixel row and depth."""
    return _project(_transform(calibration[1], points), calibration)


def _project(points: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    projected = _transform(calibration[0], points)
    return np.concatenate([projected[..., :2] / np.maximum(projected[..., 2:], 0.1), points[..., 2:]], -1)


def _ground_rotation(calibration: np.ndarray) -> np.ndarray:
    """[2, 2]: takes a direction's LiDAR x and y to its camera x and z."""
    return calibration[1, [0, 2], :2]


def to_lidar(boxes: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Converts camera boxes, [boxes, 7], to LiDAR boxes."""
    middles = boxes[:, 3:6] - boxes[:, :1] * [0, 0.5, 0]
    centres = np.linalg.solve(calibration[1, :, :3], (middles - calibration[1, :, 3]).T).T
    x, y = np.linalg.solve(_ground_rotation(calibration), [np.cos(boxes[:, 6]), -np.sin(boxes[:, 6])])
    return np.c_[centres, boxes[:, 2::-1], np.arctan2(y, x)]


def to_camera(boxes: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Converts LiDAR boxes, [boxes, 7], to camera boxes."""
    x, z = _ground_rotation(calibration) @ [np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]
    bottoms = _transform(calibration[1], boxes[:, :3]) + boxes[:, 5:6] * [0, 0.5, 0]
    return np.c_[boxes[:, 5:2:-1], bottoms, np.arctan2(-z, x)]


def label_text(
    name: str,
    calibration: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray | None = None,
    size: Sequence[float] | None = None,
) -> str:
    """Formats LiDAR boxes as a label file, for an image of `size` (height, width). Truncation and occlusion are 0."""
    corner = (size or image_size(calibration))[::-1]
    lines = []
    for index, box in enumerate(to_camera(boxes, calibration)):
        height, width, length, x, y, z, angle = box
        along, across = (np.array(CORNERS) * [length, width]).T
        cos, sin = np.cos(angle), np.sin(angle)
        bottom = np.c_[x + cos * along + sin * across, np.full(4, y), z - sin * along + cos * across]
        pixels = _project(np.r_[bottom, bottom - [0, height, 0]], calibration)[:, :2].clip(0, corner)
        alpha = (angle - np.arctan2(x, z) + np.pi) % (2 * np.pi) - np.pi
        values = " ".join(f"{value:.2f}" for value in (alpha, *pixels.min(0), *pixels.max(0), *box))
        lines.append(f"{name} 0.00 0 {values}" + ("" if scores is None else f" {scores[index]:.4f}") + "\n")
    return "".join(lines)
