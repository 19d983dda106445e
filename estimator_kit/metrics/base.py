"""What a metric is, and what it may add to the report."""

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
    """The argmax of scores: [classes], or `NO_CLASS` unless all are finite."""
    return int(scores.argmax()) if np.isfinite(scores).all() else NO_CLASS


def class_name(labels: Sequence[str], index: int) -> str:
    return "(not finite)" if index == NO_CLASS else labels[index]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Any]]


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: list[tuple[str, Any]]
    """(caption, [height, width, 3] of uint8)."""


Section = Table | Gallery


class Worst:
    """The few examples with the lowest scores. Only those are drawn, at the end."""

    def __init__(self, count: int = 12) -> None:
        self._count = count
        self._entries: list[tuple[float, str, Callable[[], Any]]] = []

    def add(self, score: float, caption: str, draw: Callable[[], Any]) -> None:
        bisect.insort(self._entries, (score, caption, draw), key=lambda entry: entry[:2])
        del self._entries[self._count :]

    def drawn(self) -> list[tuple[str, Any]]:
        return [(caption, draw()) for _, caption, draw in self._entries]


class Run(Protocol):
    """What a metric may ask of the run and the checkpoint that it scores."""

    def training_examples(self) -> Iterable[Row]: ...

    def training_predictions(self) -> Iterable[tuple[Row, Row]]:
        """(example, prediction) for the training split, as evaluation would see it."""

    def predictions(self, examples: Sequence[Row]) -> list[Row]:
        """For examples that the metric makes up."""


class Metric:
    """A new one is made for each evaluation. Examples may come in any order."""

    names: tuple[str, ...] = ()
    """The keys of `result`."""
    higher_is_better: ClassVar[bool] = True
    run: Run
    """Set before the first `update`."""

    def update(self, example: Row, prediction: Row) -> None:
        """`example` is as the data class read it, with its `id`, before any transform."""
        raise NotImplementedError

    def result(self) -> dict[str, float]:
        raise NotImplementedError

    def details(self) -> list[Section]:
        """What the report shows beside the numbers."""
        return []


class MeanOverExamples(Metric):
    """Averages what `score` says of each example."""

    def __init__(self) -> None:
        self.scores: list[tuple[str, tuple[float, ...]]] = []
        """(id, what `score` said)."""

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        """One number for each of `names`."""
        raise NotImplementedError

    def update(self, example: Row, prediction: Row) -> None:
        self.scores.append((example["id"], self.score(example, prediction)))

    def result(self) -> dict[str, float]:
        columns = zip(*(scores for _, scores in self.scores), strict=True)
        return {name: float(sum(column) / len(column)) for name, column in zip(self.names, columns, strict=True)}


def in_top(scores: np.ndarray, label: int, count: int) -> bool:
    """Whether all scores are finite, and `label` is among the `count` highest. The earlier class wins a tie."""
    return bool(np.isfinite(scores).all()) and label in np.argsort(-scores, kind="stable")[:count]
