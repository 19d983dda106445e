"""Intersection over union, per image and per class. Void pixels (-1) count nowhere."""

import itertools
from collections.abc import Sequence

import numpy as np

from estimator_kit.metrics.base import NO_CLASS, Gallery, MeanOverExamples, Metric, Row, Section, Table, Worst
from estimator_kit.metrics.drawing import BLUE, GREEN, RED, tinted

_TWENTIETHS = np.arange(10, 20)  # IoU thresholds 0.5, 0.55 ... 0.95


def overlap(truth: np.ndarray, predicted: np.ndarray) -> tuple[int, int]:
    """The pixels in the intersection and in the union, each summed over the classes other than 0.

    A pixel of class 1 that is taken for class 2 is in no intersection, and in the unions of both.
    """
    wanted, found = truth > 0, (predicted != 0) & (truth >= 0)
    intersection = int(np.count_nonzero(wanted & (truth == predicted)))
    return intersection, int(np.count_nonzero(wanted) + np.count_nonzero(found)) - intersection


def scored_mask(prediction: Row) -> np.ndarray:
    """The predicted `mask`, with `NO_CLASS` wherever its `probabilities` are not finite."""
    mask, finite = prediction["mask"], np.isfinite(prediction.get("probabilities", 0))
    if finite.all():
        return mask
    return np.where(finite.reshape(*mask.shape, -1).all(-1), mask.astype(np.int32), NO_CLASS)


def image_scores(intersection: int, union: int) -> tuple[float, float]:
    """The share of the ten thresholds that the IoU exceeds, and the IoU. Two empty masks score 1."""
    if not union:
        return 1.0, 1.0
    return float(np.mean(20 * intersection > _TWENTIETHS * union)), intersection / union


class ImageIou(MeanOverExamples):
    names = ("map_iou", "mean_iou")

    def __init__(self) -> None:
        super().__init__()
        self._worst = Worst()

    def score(self, example: Row, prediction: Row) -> tuple[float, float]:
        truth, predicted = example["mask"][..., 0], scored_mask(prediction)
        scores = image_scores(*overlap(truth, predicted))
        caption = f"{example['id']}: IoU {scores[1]:.2f}"
        self._worst.add(scores[1], caption, lambda: with_errors(example["image"], truth, predicted))
        return scores

    def details(self) -> list[Section]:
        return [Gallery(f"The worst images ({ERROR_LEGEND})", self._worst.drawn())]


class ThresholdSearch(Metric):
    """Scores every pair of a probability threshold and a minimum area, in one pass over the images."""

    THRESHOLDS = np.arange(2, 20) / 20
    AREA_SHARES = (0, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04)
    """Of the median image's pixels."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._counts: list[list[tuple]] = []
        self._pixels: list[int] = []

    def update(self, example: Row, prediction: Row) -> None:
        truth, probabilities = example["mask"][..., 0], prediction["probabilities"][..., 0]

        def counts(mask: np.ndarray) -> tuple[int, int]:
            return overlap(truth, scored_mask({**prediction, "mask": mask}))

        _, union_if_emptied = counts(np.zeros(truth.shape, bool))
        masks = (probabilities > threshold for threshold in self.THRESHOLDS.tolist())
        self._counts.append([(*counts(mask), np.count_nonzero(mask), union_if_emptied) for mask in masks])
        self.ids.append(example["id"])
        self._pixels.append(truth.size)

    def result(self) -> dict[str, float]:
        return {}

    def best(self, monitor: str) -> tuple[dict[str, float], dict[str, float], list[Row]]:
        """Returns the best `threshold` and `min_area`, their metrics, and each image's scores, worst first."""
        scores, column = self.scores(), ImageIou.names.index("mean_iou" if monitor == "mean_iou" else "map_iou")
        threshold, area = max(scores, key=lambda pair: scores[pair][:, column].mean())
        metrics = dict(zip(ImageIou.names, scores[threshold, area].mean(0).tolist(), strict=True))
        ranked = sorted(zip(self.ids, scores[threshold, area].tolist(), strict=True), key=lambda row: row[1][::-1])
        rows: list[Row] = [{"id": name, "map_iou": map_iou, "iou": iou} for name, (map_iou, iou) in ranked]
        return {"threshold": threshold, "min_area": area}, metrics, rows

    def scores(self) -> dict[tuple[float, int], np.ndarray]:
        """(threshold, minimum area) -> [images, 2] of `map_iou` and IoU. Milder settings come first."""
        areas = sorted({round(share * np.median(self._pixels)) for share in self.AREA_SHARES})
        places = sorted(range(len(self.THRESHOLDS)), key=lambda place: abs(self.THRESHOLDS[place] - 0.5))
        found = {}
        for area, place in itertools.product(areas, places):
            counts = (image[place] for image in self._counts)
            scores = [
                image_scores(both, either) if size >= area else image_scores(0, union_if_emptied)
                for both, either, size, union_if_emptied in counts
            ]
            found[float(self.THRESHOLDS[place]), area] = np.array(scores)
        return found


class ClassIou(Metric):
    """Each class's IoU over all pixels of the set, and the mean over the classes that occur or are predicted."""

    names = ("class_mean_iou", "pixel_accuracy")

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._confusion = np.zeros((len(labels), len(labels) + 1), np.int64)
        """[true class, predicted class]. The last column is `NO_CLASS`."""

    def update(self, example: Row, prediction: Row) -> None:
        truth, columns = example["mask"][..., 0].astype(np.int32), len(self._labels) + 1
        pairs = (truth * columns + scored_mask(prediction) % columns)[truth >= 0]
        self._confusion += np.bincount(pairs, minlength=self._confusion.size).reshape(-1, columns)

    def _by_class(self) -> dict[str, float]:
        hits = np.diag(self._confusion)
        unions = self._confusion.sum(0)[:-1] + self._confusion.sum(1) - hits
        return {
            label: float(hit / union) for label, hit, union in zip(self._labels, hits, unions, strict=True) if union
        }

    def result(self) -> dict[str, float]:
        by_class = self._by_class()
        return {
            "class_mean_iou": sum(by_class.values()) / max(1, len(by_class)),
            "pixel_accuracy": float(np.trace(self._confusion) / max(1, self._confusion.sum())),
            **{f"iou_{label}": iou for label, iou in by_class.items()},
        }

    def details(self) -> list[Section]:
        return [Table("IoU by class", ["class", "IoU"], [list(pair) for pair in self._by_class().items()])]


ERROR_LEGEND = "green: right, blue: missed, red: wrong"


def with_errors(image: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    wrong = (truth != predicted) & (truth >= 0)
    return tinted(
        image, [((truth > 0) & ~wrong, GREEN), (wrong & (predicted == 0), BLUE), (wrong & (predicted != 0), RED)]
    )
