"""Average precision of 3D boxes over a whole set."""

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
_BANDS = {"0-30m": (0, 30), "30-50m": (30, 50), "50m+": (50, math.inf)}
_DRAWN_SCORE = 0.3


class Detection(NamedTuple):
    score: float
    is_right: bool
    heading: float
    """1 for the true heading, down to 0 for the opposite one or a wrong box."""
    distance: float
    """Of the true box, or of a wrong one itself. NaN, for a box that is not finite, counts in every band."""


def average_precision(scores: np.ndarray, is_right: np.ndarray, credit: np.ndarray, wanted: int) -> float:
    """The area under precision over recall, each precision raised to the best at any higher recall.

    A detection adds its `credit` to the precision. Equal scores pass a threshold together, so order does not matter.
    """
    if not (wanted and len(scores)):
        return 0.0
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    recall, precision = np.cumsum(is_right[order])[ends] / wanted, np.cumsum(credit[order])[ends] / (ends + 1)
    return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])


@functools.cache
def _overlaps() -> Callable[[dict[str, np.ndarray]], Any]:
    def compare(boxes: dict[str, tf.Tensor]) -> tuple[tuple[tf.Tensor, tf.Tensor], tf.Tensor]:
        found, true = boxes["found"], boxes["true"]
        return overlap.ious(found, true), overlap.covers(true, found[:, :1], found[:, 1:2])

    return host_function(compare, dict.fromkeys(("found", "true"), tf.TensorSpec([None, 7])))


class AveragePrecision(Metric):
    """Best score first, each box takes the free counted box that it overlaps most, at an IoU of `match_iou` or more.

    Failing that, it is left out if it so overlaps a free ignored box, or if its centre is in an unlabelled region.
    A box that is not finite is wrong. So is one whose score is not finite, and it ranks first.
    """

    names = tuple(f"{view}_ap{weighted}" for weighted in ("", "_ha_weighted") for view in _VIEWS)

    def __init__(self, match_iou: float, ground: Grid) -> None:
        self._match_iou, self._ground, self._worst = match_iou, ground, Worst(9)
        self._detections: dict[str, list[Detection]] = {view: [] for view in _VIEWS}
        self._distances: list[float] = []

    def update(self, example: Row, prediction: Row) -> None:
        true, kinds = example["boxes"], np.asarray(example["box_kinds"])
        finite = np.isfinite(prediction["boxes"]).all(1) & np.isfinite(prediction["scores"])
        broken = [
            Detection(float(score) if np.isfinite(score) else sys.float_info.max, False, 0.0, math.nan)
            for score in prediction["scores"][~finite]
        ]
        prediction = {name: prediction[name][finite] for name in ("boxes", "scores")}
        by_view, covered = _overlaps()({"found": prediction["boxes"], "true": true})
        unlabelled = covered[:, kinds == UNLABELLED].any(1)
        matched = [self._match(prediction, true, kinds, ious, unlabelled) + broken for ious in by_view]
        for view, own in zip(_VIEWS, matched, strict=True):
            self._detections[view] += own
        wanted = np.hypot(*true[kinds == COUNTED, :2].T).tolist()
        self._distances += wanted

        sure = [each.is_right for each in matched[0] if each.score >= _DRAWN_SCORE]
        found, wrong = sum(sure), len(sure) - sum(sure)
        drawn = prediction["boxes"][prediction["scores"] >= _DRAWN_SCORE]
        self._worst.add(
            found - len(wanted) - wrong - len(wanted) / 1000,
            f"{example['id']}: {found} of {len(wanted)} found, {wrong} wrong",
            lambda: drawing.from_above(self._ground, example["points"], true, kinds, drawn),
        )

    def _match(
        self, prediction: Row, true: np.ndarray, kinds: np.ndarray, ious: np.ndarray, unlabelled: np.ndarray
    ) -> list[Detection]:
        detections, free = [], np.isin(kinds, (COUNTED, IGNORED))
        for number in np.argsort(-prediction["scores"], kind="stable"):
            box, score = prediction["boxes"][number], float(prediction["scores"][number])
            fitting = np.flatnonzero(free & (ious[number] >= self._match_iou))
            if len(fitting):
                taken = max(fitting, key=lambda each: (kinds[each] == COUNTED, ious[number, each]))
                free[taken] = False
                if kinds[taken] == COUNTED:
                    turn = abs(math.remainder(box[6] - true[taken, 6], math.tau))
                    detections.append(Detection(score, True, 1 - turn / math.pi, np.hypot(*true[taken, :2])))
            elif not unlabelled[number]:
                detections.append(Detection(score, False, 0.0, np.hypot(*box[:2])))
        return detections

    def result(self) -> dict[str, float]:
        """A band without a counted box is left out."""
        found, distances = {}, np.array(self._distances)
        bands = {"": (0, math.inf)} | {f"/{name}": limits for name, limits in _BANDS.items()}
        for (band, (near, far)), weighted, view in itertools.product(bands.items(), ("", "_ha_weighted"), _VIEWS):
            own = [each for each in self._detections[view] if near <= each.distance < far or math.isnan(each.distance)]
            scores, is_right, heading, _ = np.array(own, float).reshape(-1, 4).T
            wanted = int(np.count_nonzero((near <= distances) & (distances < far)))
            if wanted or not band:
                credit = heading if weighted else is_right
                found[f"{view}_ap{weighted}{band}"] = average_precision(scores, is_right, credit, wanted)
        return found

    def details(self) -> list[Section]:
        legend = f"green: true, grey: ignored, orange: predicted with a score of {_DRAWN_SCORE} or more"
        return [Gallery(f"The worst frames from above ({legend})", self._worst.drawn())]
