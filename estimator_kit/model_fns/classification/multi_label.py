"""Metrics for images with any number of labels."""

from collections.abc import Sequence

import numpy as np

from estimator_kit.metrics.base import Metric, Row, Section, Table

THRESHOLD = 0.5
"""A label is predicted if its probability is above this."""


class MultiLabelScores(Metric):
    """Average precision, F1 and exact matches. A prediction that is not finite gets every label wrong."""

    names = ("mean_average_precision", "macro_f1", "micro_f1", "exact_match")

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._truths: list[np.ndarray] = []
        self._scores: list[np.ndarray] = []

    def update(self, example: Row, prediction: Row) -> None:
        truth, scores = np.asarray(example["labels"], bool), prediction["probabilities"]
        self._truths.append(truth)
        self._scores.append(np.array(scores if np.isfinite(scores).all() else ~truth, np.float32))

    def result(self) -> dict[str, float]:
        truths, predicted = np.array(self._truths), np.array(self._scores) > THRESHOLD
        rows = self._by_class()
        precisions = [precision for _, count, precision, _ in rows if count]
        f1s = [f1 for (*_, f1), occurs in zip(rows, (truths | predicted).any(axis=0), strict=True) if occurs]
        return {
            "mean_average_precision": float(np.mean(precisions or [0])),
            "macro_f1": float(np.mean(f1s or [0])),
            "micro_f1": _f1(truths, predicted),
            "exact_match": float((truths == predicted).all(axis=1).mean()),
        }

    def details(self) -> list[Section]:
        return [Table("By label", ["label", "images", "average precision", "F1"], self._by_class())]

    def _by_class(self) -> list[list]:
        columns = zip(self._labels, np.array(self._truths).T, np.array(self._scores).T, strict=True)
        return [
            [name, int(truth.sum()), _average_precision(truth, scores), _f1(truth, scores > THRESHOLD)]
            for name, truth, scores in columns
        ]


def _f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(2 * (truth & predicted).sum() / max(1, truth.sum() + predicted.sum()))


def _average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """Returns the mean, over the positives, of the precision among all that score at least as high."""
    positives = np.sort(-scores[truth])
    if not len(positives):
        return 0.0
    hits, ranks = (np.searchsorted(among, positives, side="right") for among in (positives, np.sort(-scores)))
    return float(np.mean(hits / ranks))
