"""The accuracy of image classifiers and of pretext tasks."""

from collections.abc import Sequence

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, MeanOverExamples, Row, Section, Worst, class_name, predicted_class


def in_top(scores: np.ndarray, label: int, count: int) -> bool:
    """Whether all scores are finite, and `label` is among the `count` highest. The earlier class wins a tie."""
    return bool(np.isfinite(scores).all()) and label in np.argsort(-scores, kind="stable")[:count]


class Accuracy(MeanOverExamples):
    """Top-1 and top-5 of the prediction `probabilities`."""

    names = ("top1_accuracy", "top5_accuracy")

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self._labels, self._worst = labels, Worst()

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        chances, label = prediction["probabilities"], int(example["label"])
        if "image" in example and (answer := predicted_class(chances)) != label:
            caption = f"{example['id']}: {self._labels[label]}, taken for {class_name(self._labels, answer)}"
            self._worst.add(np.nan_to_num(chances[label]), caption, lambda: drawing.thumbnail(example["image"], 96))
        return in_top(chances, label, 1), in_top(chances, label, 5)

    def details(self) -> list[Section]:
        return [Gallery("The surest mistakes", self._worst.drawn())]


class TaskAccuracy(MeanOverExamples):
    """The share of an example's puzzles that the model solved: `choices` against `answers`."""

    names = ("accuracy",)

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        return (np.mean(prediction["choices"] == prediction["answers"]),)


class EndpointAccuracy(MeanOverExamples):
    """Top-1 and top-5 for each endpoint; the plain names are those of `chosen`, or of the one with the best top-1."""

    def __init__(self, endpoints: Sequence[str], chosen: str | None = None) -> None:
        super().__init__()
        self._endpoints, self._chosen = endpoints, chosen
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
        best = self._chosen or max(self._endpoints, key=lambda name: found[f"top1_accuracy_{name}"])
        return found | {f"top{k}_accuracy": found[f"top{k}_accuracy_{best}"] for k in (1, 5)}
