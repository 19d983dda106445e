"""Metrics for images with numbers. Each is the mean over the columns, and with several, also `NAME/COLUMN`."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from estimator_kit.metrics.base import Metric, Row


class _ByColumn(Metric):
    kinds: ClassVar[tuple[str, ...]]

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns if len(columns) > 1 else ()
        self.names = (*self.kinds, *(f"{kind}/{column}" for kind in self.kinds for column in self._columns))
        self._pairs: list[np.ndarray] = []

    def update(self, example: Row, prediction: Row) -> None:
        self._pairs.append(np.array([example["values"], prediction["values"]], np.float64))

    def result(self) -> dict[str, float]:
        truths, predicted = np.stack(self._pairs, axis=1)
        found = {}
        for kind, values in zip(self.kinds, self.scores(truths, predicted - truths), strict=True):
            found[kind] = float(values.mean())
            found |= {f"{kind}/{column}": float(values[index]) for index, column in enumerate(self._columns)}
        return found

    def scores(self, truths: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
        """truths, errors: [examples, columns] -> [columns] for each of `kinds`."""
        raise NotImplementedError


class RegressionErrors(_ByColumn):
    """The mean absolute error and the root mean squared error, in the table's units."""

    kinds = ("mae", "rmse")
    higher_is_better = False

    def scores(self, truths: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
        return [np.abs(errors).mean(axis=0), np.sqrt(np.square(errors).mean(axis=0))]


class RSquared(_ByColumn):
    """`r2 = 1 - mean squared error / variance`. It is 0 for a column that does not vary."""

    kinds = ("r2",)

    def scores(self, truths: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
        variance, squared = truths.var(axis=0), np.square(errors).mean(axis=0)
        return [1 - np.divide(squared, variance, out=np.ones_like(variance), where=variance > 0)]
