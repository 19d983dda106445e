"""KITTI's three files for a frame, and the way between its camera's frame and the LiDAR's.

A calibration is [2, 3, 4]: the projection onto camera 2's image, and the motion from LiDAR to rectified camera.
A camera box is `height width length x y z rotation_y`, placed at its bottom centre, with y pointing down.
"""

from typing import NamedTuple

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.lidar.boxes import CORNERS

IMAGE_SIZE = (1242, 375)
"""The width and height of the camera's images, give or take a few pixels."""
_POINT_BYTES, _MAX_POINTS = 16, 2**24
_MATRICES = {"p2": 12, "r0_rect": 9, "tr_velo_to_cam": 12}


class Label(NamedTuple):
    name: str
    """In lower case."""
    truncation: float
    occlusion: float
    in_image: np.ndarray
    """Left, top, right and bottom, in pixels."""
    box: np.ndarray


def count_points(path: str) -> int:
    size = files.size(path)
    if size % _POINT_BYTES:
        raise UserError(f"{path} is cut short: {size:,} bytes are no whole number of x, y, z, reflectance in float32.")
    if size > _MAX_POINTS * _POINT_BYTES:
        raise UserError(f"{path} has more than {_MAX_POINTS:,} points, which is the limit.")
    return size // _POINT_BYTES


def read_points(path: str) -> np.ndarray:
    count = count_points(path)
    points = np.frombuffer(files.read_bytes(path), "<f4").reshape(count, 4)
    return points[np.isfinite(points).all(1)]


def _numbers(words: list[str], place: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite([float(word) for word in words])
    except ValueError as error:
        raise UserError(f"{place}: expected numbers with spaces between them ({error}).") from None


def read_calibration(path: str) -> np.ndarray:
    found = {}
    for place, text in tables.read_lines(path):
        name, *words = text.replace(":", " ").casefold().split() or [""]
        if name in _MATRICES:
            if len(words) != _MATRICES[name]:
                raise UserError(f"{place}: {len(words)} numbers, but this matrix has {_MATRICES[name]}.")
            found[name] = _numbers(words, place).reshape(3, -1)
    if found.keys() != _MATRICES.keys():
        raise UserError(f"{path} needs the lines P2, R0_rect and Tr_velo_to_cam.")
    motion = found["r0_rect"] @ found["tr_velo_to_cam"]
    if abs(np.linalg.det(motion[:, :3]) - 1) > 0.1:
        raise UserError(f"{path}: R0_rect and Tr_velo_to_cam do not make a rotation.")
    return np.stack([found["p2"], motion])


def read_labels(path: str) -> list[Label]:
    labels = []
    for place, text in tables.read_lines(path):
        name, *words = text.split()
        if len(words) not in (14, 15):
            raise UserError(f"{place}: {len(words) + 1} fields, but a KITTI label has 15, with spaces between them.")
        values = _numbers(words, place)
        labels.append(Label(name.casefold(), values[0], values[1], values[3:7], values[7:14]))
    return labels


def _applied(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :3].T + matrix[:, 3]


def in_image(points: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """LiDAR points [points, 3] -> [points, 3] of pixel column, pixel row and depth."""
    return _projected(_applied(calibration[1], points), calibration)


def _projected(points: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    projected = _applied(calibration[0], points)
    return np.concatenate([projected[..., :2] / np.maximum(projected[..., 2:], 0.1), points[..., 2:]], -1)


def _on_the_ground(calibration: np.ndarray) -> np.ndarray:
    """[2, 2]: takes a direction's LiDAR x and y to its camera x and z."""
    return calibration[1, [0, 2], :2]


def to_lidar(boxes: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Camera boxes [boxes, 7] -> the kit's."""
    middles = boxes[:, 3:6] - boxes[:, :1] * [0, 0.5, 0]
    centres = np.linalg.solve(calibration[1, :, :3], (middles - calibration[1, :, 3]).T).T
    x, y = np.linalg.solve(_on_the_ground(calibration), [np.cos(boxes[:, 6]), -np.sin(boxes[:, 6])])
    return np.c_[centres, boxes[:, 2::-1], np.arctan2(y, x)]


def to_camera(boxes: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    x, z = _on_the_ground(calibration) @ [np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]
    bottoms = _applied(calibration[1], boxes[:, :3]) + boxes[:, 5:6] * [0, 0.5, 0]
    return np.c_[boxes[:, 5:2:-1], bottoms, np.arctan2(-z, x)]


def label_text(name: str, calibration: np.ndarray, boxes: np.ndarray, scores: np.ndarray | None = None) -> str:
    """The label file of the kit's boxes. Truncation and occlusion are written as 0."""
    lines = []
    for number, box in enumerate(to_camera(boxes, calibration)):
        height, width, length, x, y, z, turn = box
        along, across = (np.array(CORNERS) * [length, width]).T
        cos, sin = np.cos(turn), np.sin(turn)
        bottom = np.c_[x + cos * along + sin * across, np.full(4, y), z - sin * along + cos * across]
        pixels = _projected(np.r_[bottom, bottom - [0, height, 0]], calibration)[:, :2].clip(0, IMAGE_SIZE)
        alpha = (turn - np.arctan2(x, z) + np.pi) % (2 * np.pi) - np.pi
        values = " ".join(f"{value:.2f}" for value in (alpha, *pixels.min(0), *pixels.max(0), *box))
        lines.append(f"{name} 0.00 0 {values}" + ("" if scores is None else f" {scores[number]:.4f}") + "\n")
    return "".join(lines)
