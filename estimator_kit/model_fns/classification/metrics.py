"""The accuracy of an image classifier."""

from collections.abc import Sequence

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import (
    Gallery,
    MeanOverExamples,
    Row,
    Section,
    Worst,
    class_name,
    in_top,
    predicted_class,
)


class Accuracy(MeanOverExamples):
    """Top-1 and top-5 of the prediction `probabilities`."""

    names = ("top1_accuracy", "top5_accuracy")

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        self._labels, self._worst = labels, Worst()

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        probabilities, label = prediction["probabilities"], int(example["label"])
        if "image" in example and (answer := predicted_class(probabilities)) != label:
            caption = f"{example['id']}: {self._labels[label]}, taken for {class_name(self._labels, answer)}"
            self._worst.add(
                np.nan_to_num(probabilities[label]), caption, lambda: drawing.thumbnail(example["image"], 96)
            )
        return in_top(probabilities, label, 1), in_top(probabilities, label, 5)

    def details(self) -> list[Section]:
        return [Gallery("The surest mistakes", self._worst.drawn())]
