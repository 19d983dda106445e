"""Reads `.bin` scans: rows of little-endian float32, each x, y, z and any further values of one point.

The files have no header, so the length of a row is found from the values themselves.
"""

import logging
import math
from collections.abc import Sequence

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError

log = logging.getLogger(__name__)
KITTI_VALUES = 4
MAX_POINTS = 2**24
_CANDIDATES = range(3, 13)
_SAMPLED_FILES, _SAMPLED_VALUES, _FEWEST_VALUES = 9, 8192, 200


def count_points(path: str, values: int) -> int:
    """Returns the number of points in a file with `values` to a point, from its size."""
    size = files.size(path)
    if size % (4 * values):
        scores = _scores(files.read_bytes(path, 4 * _SAMPLED_VALUES))
        if scores and size % (4 * _best(scores)) == 0:
            raise _other_length(path, _best(scores), values)
        raise UserError(
            f"{path} is cut short: {size:,} bytes are no whole number of points of {values} float32 values. "
            "Replace it, or set data.point_values if a point has another number of values."
        )
    if size > MAX_POINTS * 4 * values:
        raise UserError(f"{path} has more than {MAX_POINTS:,} points, which is the limit.")
    return size // (4 * values)


def read_points(path: str, values: int, check: bool = False) -> np.ndarray:
    """Returns the finite points, [points, values]. With `check`, refuses a file that plainly has other rows."""
    count, content = count_points(path, values), files.read_bytes(path)
    if check and (scores := _scores(content)) and scores.get(values, 1) < max(scores.values()) / 4:
        raise _other_length(path, _best(scores), values)
    points = np.frombuffer(content, "<f4").reshape(count, values)
    return points[np.isfinite(points).all(1)]


def find_point_values(paths: Sequence[str]) -> int:
    """Returns the number of values to a point, judged from a few of the files; KITTI's four if they do not tell."""
    sampled = paths[:: 1 + len(paths) // _SAMPLED_FILES]
    telling = [scores for path in sampled if (scores := _scores(files.read_bytes(path, 4 * _SAMPLED_VALUES)))]
    if not telling:
        return KITTI_VALUES
    scores = {length: float(np.median([each[length] for each in telling])) for length in _CANDIDATES}
    found = _best(scores)
    # Lasers that fire high and low in turn make two points look like one. The files' sizes then share a larger factor.
    shorter = next(each for each in _CANDIDATES if found % each == 0 and scores[each] >= scores[found] / 2)
    if KITTI_VALUES <= shorter < found and math.gcd(*map(files.size, paths)) != 4 * found:
        log.warning("Points are read with %d values each. If they have %d, set data.point_values.", shorter, found)
        return shorter
    if found != KITTI_VALUES:
        log.info("Points are read with %d values each. If they have another number, set data.point_values.", found)
    return found


def _other_length(path: str, found: int, expected: int) -> UserError:
    return UserError(
        f"{path} seems to hold {found} values to a point, but the training frames hold {expected}. "
        f"Save it with {expected}, or set data.point_values: {expected} if it has them."
    )


def _scores(content: bytes) -> dict[int, float]:
    """For each row length, the fraction of the variance of the values' ranks that their column explains.

    At the true length each column holds one quantity, so the columns differ. At most others they are alike.
    Empty if there are too few values, or if no length makes the columns differ.
    """
    values = np.frombuffer(content, "<f4", min(len(content) // 4, _SAMPLED_VALUES))
    if len(values) < _FEWEST_VALUES:
        return {}
    ranks = np.stack([np.unique(each, return_inverse=True)[1] for each in (values, np.abs(values))])
    ranks = (ranks - ranks.mean(1, keepdims=True)) / np.maximum(ranks.std(1, keepdims=True), 1e-9)
    scores = {}
    for length in _CANDIDATES:
        column_means = ranks[:, : len(values) // length * length].reshape(2, -1, length).mean(1)
        scores[length] = max(0.0, float(np.square(column_means).mean()) - length / len(values))  # above chance
    return scores if max(scores.values()) > 0.15 else {}


def _best(scores: dict[int, float]) -> int:
    """A multiple of the true length scores as well as it does, so this takes the shortest that is near the top."""
    return min(length for length, score in scores.items() if score >= 0.9 * max(scores.values()))
