"""Accuracy, and the accuracy of nearest neighbours."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, MeanOverExamples, Metric, Row, Section, Worst


def in_top(scores: np.ndarray, label: int, count: int) -> bool:
    """Of equal scores the earlier class wins, as in `argmax`."""
    return label in np.argsort(-scores, kind="stable")[:count]


class Accuracy(MeanOverExamples):
    """Top-1 and top-5 of the prediction `probabilities`."""

    names = ("top1_accuracy", "top5_accuracy")

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self._labels, self._worst = labels, Worst()

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        chances, label = prediction["probabilities"], int(example["label"])
        if "image" in example and chances.argmax() != label:
            caption = f"{example['id']}: {self._labels[label]}, taken for {self._labels[chances.argmax()]}"
            self._worst.add(chances[label], caption, lambda: drawing.thumbnail(example["image"], 96))
        return in_top(chances, label, 1), in_top(chances, label, 5)

    def details(self) -> list[Section]:
        return [Gallery("The surest mistakes", self._worst.pictures())]


class TaskAccuracy(MeanOverExamples):
    """The share of an example's puzzles that the model solved: `choices` against `answers`."""

    names = ("accuracy",)

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        return (np.mean(prediction["choices"] == prediction["answers"]),)


class EndpointAccuracy(MeanOverExamples):
    """Top-1 and top-5 for each endpoint; the plain names are those of the endpoint with the best top-1."""

    def __init__(self, endpoints: Sequence[str]) -> None:
        super().__init__()
        self._endpoints = endpoints
        self.names = (
            "top1_accuracy",
            "top5_accuracy",
            *(f"top{k}_accuracy_{name}" for name in endpoints for k in (1, 5)),
        )

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        chances = [prediction[f"probabilities_{name}"] for name in self._endpoints]
        return (0, 0, *(in_top(each, int(example["label"]), k) for each in chances for k in (1, 5)))

    def result(self) -> dict[str, float]:
        found = super().result()
        best = max(self._endpoints, key=lambda name: found[f"top1_accuracy_{name}"])
        return found | {f"top{k}_accuracy": found[f"top{k}_accuracy_{best}"] for k in (1, 5)}


class NearestNeighbours(Metric):
    """The nearest training examples by cosine vote, each with the weight exp(cosine / 0.07)."""

    names = ("knn_accuracy",)
    _CHUNK = 1024

    def __init__(self, field: str, neighbours: int) -> None:
        self._field, self._neighbours = field, neighbours
        self._examples: list[Row] = []

    def use_training_examples(self, examples: Callable[[], Iterable[Row]]) -> None:
        self._training = examples

    def update(self, example: Row, prediction: Row) -> None:
        self._examples.append(example)

    def result(self) -> dict[str, float]:
        queries, truth = self._unit_vectors(self._examples)
        nearest, labels = np.zeros((len(truth), 0), np.float32), np.zeros((len(truth), 0), int)
        training = iter(self._training())
        while chunk := list(itertools.islice(training, self._CHUNK)):
            vectors, own = self._unit_vectors(chunk)
            nearest, labels = (
                np.c_[nearest, queries @ vectors.T],
                np.c_[labels, np.broadcast_to(own, (len(truth), len(own)))],
            )
            kept = np.argpartition(-nearest, min(self._neighbours, nearest.shape[1]) - 1, axis=1)[:, : self._neighbours]
            nearest, labels = np.take_along_axis(nearest, kept, 1), np.take_along_axis(labels, kept, 1)
        votes = [
            np.bincount(row, np.exp(cosines / 0.07)).argmax() for row, cosines in zip(labels, nearest, strict=True)
        ]
        return {"knn_accuracy": float(np.mean(truth == votes))}

    def _unit_vectors(self, examples: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
        vectors = np.array([example[self._field] for example in examples], np.float32)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.maximum(lengths, 1e-12), np.array([example["label"] for example in examples], int)
