"""Sample predictions for the report, for a model whose own metrics show none."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, Metric, Row, Section, Table, Worst

_MAX_VALUES, _MAX_CHARACTERS = 8, 120


class Samples(Metric):
    """Shows the same few examples at every evaluation, chosen by the hash of their ids."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._chosen = labels, Worst()

    def update(self, example: Row, prediction: Row) -> None:
        self._chosen.add(zlib.crc32(ascii(example["id"]).encode()), example["id"], lambda: (example, prediction))

    def result(self) -> dict[str, float]:
        return {}

    def details(self) -> list[Section]:
        pairs = self._chosen.drawn()
        chosen = [(name, example, self._describe(example), self._describe(row)) for name, (example, row) in pairs]
        if all(np.ndim(example.get("image")) == 3 for _, example, _, _ in chosen):
            pictures = [
                ("\n".join([name, *inputs, "predicted:", *outputs]), drawing.thumbnail(example["image"], 96))
                for name, example, inputs, outputs in chosen
            ]
            return [Gallery("Sample predictions", pictures)]
        rows = [[name, "\n".join(inputs), "\n".join(outputs)] for name, _, inputs, outputs in chosen]
        return [Table("Sample predictions", ["id", "example", "prediction"], rows)]

    def _describe(self, row: Row) -> list[str]:
        words = {name: self._value(name, value) for name, value in row.items() if name not in ("id", "place")}
        return [f"{name}: {text}" for name, text in words.items() if text and not name.startswith("probabilities_")]

    def _value(self, name: str, value: Any) -> str:
        """Formats a field's value; "" for an array that is too long to read."""
        if isinstance(value, str):
            return value[:_MAX_CHARACTERS]
        values = np.ravel(value)
        if name == "probabilities" and len(values) == len(self._labels):
            return f"{self._labels[int(values.argmax())]} {values.max():.2f}"
        if name == "label" and values.dtype.kind == "i" and len(values) == 1 and 0 <= values[0] < len(self._labels):
            return self._labels[values[0]]
        is_short = values.dtype.kind in "biuf" and len(values) <= _MAX_VALUES
        return " ".join(f"{float(each):.3g}" for each in values) if is_short else ""
