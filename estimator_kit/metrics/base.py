"""The base classes of metrics, and the tables and galleries that they can add to the report."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

Row = Mapping[str, Any]
"""One example, or the prediction for it: arrays by name, with no batch axis and no padding."""
NO_CLASS = -1
"""The class of a prediction that holds NaN or infinity. It is wrong whatever the label."""


def predicted_class(scores: np.ndarray) -> int:
    """Picks the class with the highest score.

    Args:
        scores: Logits or probabilities, [classes].

    Returns:
        Its index, or `NO_CLASS` if any score is NaN or infinite.
    """
    return int(scores.argmax()) if np.isfinite(scores).all() else NO_CLASS


def class_name(labels: Sequence[str], index: int) -> str:
    """Names a predicted class.

    Args:
        labels: The class names, such as `facts.labels`.
        index: A class index, or `NO_CLASS`.

    Returns:
        The class's name, or "(not finite)".
    """
    return "(not finite)" if index == NO_CLASS else labels[index]


@dataclass(frozen=True)
class Table:
    """A table for `report.html`. Return it from `Metric.details`.

    Attributes:
        title: Its heading.
        columns: The column names.
        rows: One list of strings or numbers for each row.
    """

    title: str
    columns: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class Gallery:
    """Captioned images for `report.html` and TensorBoard. Return it from `Metric.details`.

    Attributes:
        title: Its heading.
        pictures: (caption, image) pairs. An image is [height, width, 3] of uint8.
    """

    title: str
    pictures: list[tuple[str, Any]]


Section = Table | Gallery
"""A part of the report that a metric adds."""


class Worst:
    """Keeps the `count` examples with the lowest scores, for a `Gallery`."""

    def __init__(self, count: int = 12) -> None:
        self._count = count
        self._entries: list[tuple[float, str, Callable[[], Any]]] = []

    def add(self, score: float, caption: str, draw: Callable[[], Any]) -> None:
        """Adds an example, which is kept while its score is among the lowest.

        Args:
            score: Lower is worse.
            caption: The text below its picture.
            draw: Returns its picture. It is called only for the examples that are kept to the end.
        """
        bisect.insort(self._entries, (score, caption, draw), key=lambda entry: entry[:2])
        del self._entries[self._count :]

    def drawn(self) -> list[tuple[str, Any]]:
        """Returns (caption, picture) pairs, lowest score first."""
        return [(caption, draw()) for _, caption, draw in self._entries]


class Run(Protocol):
    """Gives a metric access to the training data, and to the checkpoint that is being evaluated."""

    def training_examples(self) -> Iterable[Row]:
        """Returns the examples of the training split, without augmentation."""

    def training_predictions(self) -> Iterable[tuple[Row, Row]]:
        """Returns (example, prediction) pairs for the training split, computed as in evaluation."""

    def predictions(self, examples: Sequence[Row]) -> list[Row]:
        """Runs the checkpoint on examples, which the metric may construct itself.

        Args:
            examples: Each has the fields that a data class would read.

        Returns:
            One prediction for each, in order.
        """


class Metric:
    """The base class of metrics: an accumulator in NumPy that sees each evaluation example once, in any order.

    Each evaluation gets a new instance. A subclass sets `names`, and implements `update` and `result`.
    """

    names: tuple[str, ...] = ()
    """The keys of `result`."""
    higher_is_better: ClassVar[bool] = True
    """The direction in which the values improve, for choosing the best checkpoint."""
    run: Run
    """Access to the training data and the checkpoint. It is set before the first `update`."""

    def update(self, example: Row, prediction: Row) -> None:
        """Accumulates one example.

        Args:
            example: Its fields as the data class read them, before any transform, and its `id`.
            prediction: The model's prediction for it: arrays by name, without a batch axis.
        """
        raise NotImplementedError

    def result(self) -> dict[str, float]:
        """Returns a value for each of `names`, over all examples so far."""
        raise NotImplementedError

    def details(self) -> list[Section]:
        """Returns tables and galleries for the report; by default none."""
        return []


class MeanOverExamples(Metric):
    """A metric that is the mean of a per-example score. A subclass sets `names` and implements `score`."""

    def __init__(self) -> None:
        self.scores: list[tuple[str, tuple[float, ...]]] = []
        """The id and the scores of each example so far."""

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        """Scores one example.

        Args:
            example: As in `Metric.update`.
            prediction: As in `Metric.update`.

        Returns:
            One number for each of `names`, in that order.
        """
        raise NotImplementedError

    def update(self, example: Row, prediction: Row) -> None:
        self.scores.append((example["id"], self.score(example, prediction)))

    def result(self) -> dict[str, float]:
        columns = zip(*(scores for _, scores in self.scores), strict=True)
        return {name: float(sum(column) / len(column)) for name, column in zip(self.names, columns, strict=True)}


def in_top(scores: np.ndarray, label: int, count: int) -> bool:
    """Tells whether a prediction is correct for top-k accuracy.

    Args:
        scores: Logits or probabilities, [classes].
        label: The index of the true class.
        count: The k of top-k.

    Returns:
        Whether all scores are finite and `label` is among the `count` highest. The earlier class wins a tie.
    """
    return bool(np.isfinite(scores).all()) and label in np.argsort(-scores, kind="stable")[:count]
