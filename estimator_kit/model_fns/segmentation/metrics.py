"""Intersection over union (IoU), per image and per class. Pixels labelled -1 are ignored."""

import itertools
from collections.abc import Sequence

import numpy as np

from estimator_kit.metrics.base import NO_CLASS, Gallery, MeanOverExamples, Metric, Row, Section, Table, Worst
from estimator_kit.metrics.drawing import BLUE, GREEN, RED, tinted

_IOU_THRESHOLDS = np.arange(10, 20)  # 0.5, 0.55 ... 0.95, in twentieths so that comparisons are exact


def intersection_and_union(truth: np.ndarray, predicted: np.ndarray) -> tuple[int, int]:
    """Counts the pixels in the intersection and the union of two masks, summed over foreground classes.

    A pixel of class 1 that is predicted as class 2 adds 0 to the intersection, and 2 to the union.
    """
    in_truth, in_prediction = truth > 0, (predicted != 0) & (truth >= 0)
    intersection = int(np.count_nonzero(in_truth & (truth == predicted)))
    return intersection, int(np.count_nonzero(in_truth) + np.count_nonzero(in_prediction)) - intersection


def predicted_mask(prediction: Row) -> np.ndarray:
    """Returns the prediction's `mask`, [height, width], with `NO_CLASS` where `probabilities` are not finite."""
    mask, finite = prediction["mask"], np.isfinite(prediction.get("probabilities", 0))
    if finite.all():
        return mask
    return np.where(finite.reshape(*mask.shape, -1).all(-1), mask.astype(np.int32), NO_CLASS)


def image_scores(intersection: int, union: int) -> tuple[float, float]:
    """Returns one image's (`map_iou`, IoU). Both are 1 if the union is empty.

    `map_iou` is the fraction of the thresholds 0.5, 0.55 ... 0.95 that the IoU exceeds.
    """
    if not union:
        return 1.0, 1.0
    return float(np.mean(20 * intersection > _IOU_THRESHOLDS * union)), intersection / union


class ImageIou(MeanOverExamples):
    """The mean of `image_scores` over images, and a gallery of the worst ones."""

    names = ("map_iou", "mean_iou")

    def __init__(self) -> None:
        super().__init__()
        self._worst = Worst()

    def score(self, example: Row, prediction: Row) -> tuple[float, float]:
        truth, predicted = example["mask"][..., 0], predicted_mask(prediction)
        scores = image_scores(*intersection_and_union(truth, predicted))
        caption = f"{example['id']}: IoU {scores[1]:.2f}"
        self._worst.add(scores[1], caption, lambda: draw_errors(example["image"], truth, predicted))
        return scores

    def details(self) -> list[Section]:
        return [Gallery("The worst images (green: right, blue: missed, red: wrong)", self._worst.drawn())]


class ThresholdSearch(Metric):
    """A grid search over a binary segmenter's `threshold` and `min_area`, in one pass over the images."""

    THRESHOLDS = np.arange(2, 20) / 20
    AREA_FRACTIONS = (0, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04)
    """The candidates for `min_area`, as fractions of the median image area."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._counts: list[list[tuple]] = []
        self._pixels: list[int] = []

    def update(self, example: Row, prediction: Row) -> None:
        truth, probabilities = example["mask"][..., 0], prediction["probabilities"][..., 0]

        def counts(mask: np.ndarray) -> tuple[int, int]:
            return intersection_and_union(truth, predicted_mask({**prediction, "mask": mask}))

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
        """Returns `image_scores`, [images, 2], for each (threshold, minimum area).

        Smaller areas and thresholds nearer to 0.5 come first, so they win ties.
        """
        areas = sorted({round(fraction * np.median(self._pixels)) for fraction in self.AREA_FRACTIONS})
        thresholds = sorted(enumerate(self.THRESHOLDS.tolist()), key=lambda pair: abs(pair[1] - 0.5))
        by_setting = {}
        for area, (index, threshold) in itertools.product(areas, thresholds):
            scores = [
                image_scores(intersection, union) if size >= area else image_scores(0, union_if_emptied)
                for intersection, union, size, union_if_emptied in (image[index] for image in self._counts)
            ]
            by_setting[threshold, area] = np.array(scores)
        return by_setting


class ClassIou(Metric):
    """Per-class IoU and pixel accuracy over all pixels of the split. The mean skips classes with an empty union."""

    names = ("class_mean_iou", "pixel_accuracy")

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._confusion = np.zeros((len(labels), len(labels) + 1), np.int64)
        """Pixel counts: [true class, predicted class]. The last column counts `NO_CLASS`."""

    def update(self, example: Row, prediction: Row) -> None:
        truth, columns = example["mask"][..., 0].astype(np.int32), len(self._labels) + 1
        pairs = (truth * columns + predicted_mask(prediction) % columns)[truth >= 0]
        self._confusion += np.bincount(pairs, minlength=self._confusion.size).reshape(-1, columns)

    def _by_class(self) -> dict[str, float]:
        hits = np.diag(self._confusion)
        unions = self._confusion.sum(0)[:-1] + self._confusion.sum(1) - hits
        return {label: float(hits[index] / unions[index]) for index, label in enumerate(self._labels) if unions[index]}

    def result(self) -> dict[str, float]:
        by_class = self._by_class()
        return {
            "class_mean_iou": sum(by_class.values()) / max(1, len(by_class)),
            "pixel_accuracy": float(np.trace(self._confusion) / max(1, self._confusion.sum())),
            **{f"iou_{label}": iou for label, iou in by_class.items()},
        }

    def details(self) -> list[Section]:
        return [Table("IoU by class", ["class", "IoU"], [list(pair) for pair in self._by_class().items()])]


def draw_errors(image: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Returns a thumbnail of `image` with correct foreground in green, missed in blue and wrong in red."""
    wrong = (truth != predicted) & (truth >= 0)
    layers = [((truth > 0) & ~wrong, GREEN), (wrong & (predicted == 0), BLUE), (wrong & (predicted != 0), RED)]
    return tinted(image, layers)
