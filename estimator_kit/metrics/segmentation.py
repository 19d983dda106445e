"""Intersection over union, per image and per class. Void pixels (-1) count nowhere."""

from collections.abc import Sequence

import numpy as np

from estimator_kit.metrics.base import MeanOverExamples, Metric, Row, Table

_TWENTIETHS = np.arange(10, 20)  # IoU thresholds 0.5, 0.55 ... 0.95


def overlap(truth: np.ndarray, predicted: np.ndarray) -> tuple[int, int]:
    """The pixels in the intersection and in the union of the foregrounds, which are the classes above 0."""
    wanted, found = truth > 0, (predicted > 0) & (truth >= 0)
    return np.count_nonzero(wanted & found), np.count_nonzero(wanted | found)


def image_scores(intersection: int, union: int) -> tuple[float, float]:
    """The share of the ten thresholds that the IoU exceeds, and the IoU. Two empty masks score 1."""
    if not union:
        return 1.0, 1.0
    return float(np.mean(20 * intersection > _TWENTIETHS * union)), intersection / union


class ImageIou(MeanOverExamples):
    names = ("map_iou", "mean_iou")

    def score(self, example: Row, prediction: Row) -> tuple[float, float]:
        return image_scores(*overlap(example["mask"][..., 0], prediction["mask"]))


class ClassIou(Metric):
    """Each class's IoU over all pixels of the set, and the mean over the classes that occur or are predicted."""

    names = ("class_mean_iou", "pixel_accuracy")

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._confusion = np.zeros((len(labels), len(labels)), np.int64)

    def update(self, example: Row, prediction: Row) -> None:
        truth, classes = example["mask"][..., 0].astype(np.int32), len(self._labels)
        pairs = (truth * classes + prediction["mask"])[truth >= 0]
        self._confusion += np.bincount(pairs, minlength=classes**2).reshape(classes, classes)

    def _by_class(self) -> dict[str, float]:
        hits = np.diag(self._confusion)
        unions = self._confusion.sum(0) + self._confusion.sum(1) - hits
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

    def details(self) -> list[Table]:  # type: ignore[override]
        return [Table("IoU by class", ["class", "IoU"], [list(pair) for pair in self._by_class().items()])]
