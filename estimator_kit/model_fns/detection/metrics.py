"""Average precision (AP) of 3D boxes, over a whole split."""

import functools
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from estimator_kit.compat import tf
from estimator_kit.compat.host import host_function
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED, UNLABELLED
from estimator_kit.metrics.base import Gallery, Metric, Row, Section, Worst
from estimator_kit.model_fns.detection import drawing, overlap
from estimator_kit.model_fns.detection.grid import Grid

_VIEWS = ("bev", "3d")
_DISTANCE_BANDS = {"0-30m": (0, 30), "30-50m": (30, 50), "50m+": (50, math.inf)}
_DRAWN_SCORE = 0.3


class Detection(NamedTuple):
    """A predicted box after matching."""

    score: float
    is_match: bool
    heading_accuracy: float
    """`1 - heading error / pi` for a true positive, and 0 for a false positive."""
    distance: float
    """The distance from the sensor to the matched box, or else to the detection. NaN counts in every band."""


def average_precision(scores: np.ndarray, is_match: np.ndarray, credit: np.ndarray, positives: int) -> float:
    """Returns the area under the interpolated precision-recall curve. Tied scores form one point on it.

    Args:
        scores: [detections].
        is_match: [detections], 1 for a true positive.
        credit: [detections], what each adds to the precision's numerator: `is_match`, or its heading accuracy.
        positives: The number of ground-truth boxes.
    """
    if not (positives and len(scores)):
        return 0.0
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    recall, precision = np.cumsum(is_match[order])[ends] / positives, np.cumsum(credit[order])[ends] / (ends + 1)
    return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])


@functools.cache
def _overlaps() -> Callable[[dict[str, np.ndarray]], Any]:
    """Returns a NumPy function that gives two box sets' IoUs, and which true boxes contain which predicted centres."""

    def compare(boxes: dict[str, tf.Tensor]) -> tuple[tuple[tf.Tensor, tf.Tensor], tf.Tensor]:
        predicted, true = boxes["predicted"], boxes["true"]
        return overlap.ious(predicted, true), overlap.covers(true, predicted[:, :1], predicted[:, 1:2])

    return host_function(compare, dict.fromkeys(("predicted", "true"), tf.TensorSpec([None, 7])))


class AveragePrecision(Metric):
    """Bird's-eye and 3D average precision, plain and weighted by heading accuracy, overall and by distance.

    In order of score, each detection is matched to the unmatched counted box with the highest IoU, if that is at least
    `match_iou`. Otherwise it is a false positive, unless it matches an ignored box or is centred in an unlabelled
    region.

    A box or score that is not finite is a false positive, and such a score ranks first.
    """

    names = tuple(f"{view}_ap{weighted}" for weighted in ("", "_ha_weighted") for view in _VIEWS)

    def __init__(self, match_iou: float, ground: Grid) -> None:
        self._match_iou, self._ground, self._worst = match_iou, ground, Worst(9)
        self._detections: dict[str, list[Detection]] = {view: [] for view in _VIEWS}
        self._distances: list[float] = []

    def update(self, example: Row, prediction: Row) -> None:
        true, kinds = example["boxes"], np.asarray(example["box_kinds"])
        finite = np.isfinite(prediction["boxes"]).all(1) & np.isfinite(prediction["scores"])
        non_finite = [
            Detection(float(score) if np.isfinite(score) else sys.float_info.max, False, 0.0, math.nan)
            for score in prediction["scores"][~finite]
        ]
        prediction = {name: prediction[name][finite] for name in ("boxes", "scores")}
        by_view, covered = _overlaps()({"predicted": prediction["boxes"], "true": true})
        unlabelled = covered[:, kinds == UNLABELLED].any(1)
        matched = [self._match(prediction, true, kinds, ious, unlabelled) + non_finite for ious in by_view]
        for view, detections in zip(_VIEWS, matched, strict=True):
            self._detections[view] += detections
        distances = np.hypot(*true[kinds == COUNTED, :2].T).tolist()
        self._distances += distances

        confident = [each.is_match for each in matched[0] if each.score >= _DRAWN_SCORE]
        found, wrong = sum(confident), len(confident) - sum(confident)
        drawn = prediction["boxes"][prediction["scores"] >= _DRAWN_SCORE]
        self._worst.add(
            found - len(distances) - wrong - len(distances) / 1000,
            f"{example['id']}: {found} of {len(distances)} found, {wrong} wrong",
            lambda: drawing.birds_eye_view(self._ground, example["points"], true, kinds, drawn),
        )

    def _match(
        self, prediction: Row, true: np.ndarray, kinds: np.ndarray, ious: np.ndarray, unlabelled: np.ndarray
    ) -> list[Detection]:
        """Matches one frame's detections greedily. `ious` is [detections, boxes], and `unlabelled` [detections]."""
        detections, unmatched = [], np.isin(kinds, (COUNTED, IGNORED))
        for index in np.argsort(-prediction["scores"], kind="stable"):
            box, score = prediction["boxes"][index], float(prediction["scores"][index])
            candidates = np.flatnonzero(unmatched & (ious[index] >= self._match_iou))
            if len(candidates):
                best = max(candidates, key=lambda each: (kinds[each] == COUNTED, ious[index, each]))
                unmatched[best] = False
                if kinds[best] == COUNTED:
                    heading_error = abs(math.remainder(box[6] - true[best, 6], math.tau))
                    detections.append(Detection(score, True, 1 - heading_error / math.pi, np.hypot(*true[best, :2])))
            elif not unlabelled[index]:
                detections.append(Detection(score, False, 0.0, np.hypot(*box[:2])))
        return detections

    def result(self) -> dict[str, float]:
        """Returns the APs overall, and for each distance band that has a counted box."""
        results, distances = {}, np.array(self._distances)
        bands = {"": (0, math.inf)} | {f"/{name}": limits for name, limits in _DISTANCE_BANDS.items()}
        for (band, (near, far)), weighted, view in itertools.product(bands.items(), ("", "_ha_weighted"), _VIEWS):
            kept = [each for each in self._detections[view] if near <= each.distance < far or math.isnan(each.distance)]
            scores, is_match, heading_accuracy, _ = np.array(kept, float).reshape(-1, 4).T
            positives = int(np.count_nonzero((near <= distances) & (distances < far)))
            if positives or not band:
                credit = heading_accuracy if weighted else is_match
                results[f"{view}_ap{weighted}{band}"] = average_precision(scores, is_match, credit, positives)
        return results

    def details(self) -> list[Section]:
        legend = f"green: true, grey: ignored, orange: predicted with a score of {_DRAWN_SCORE} or more"
        return [Gallery(f"The worst frames from above ({legend})", self._worst.drawn())]
