"""Writes predictions as a table, row by row."""

import csv
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from estimator_kit import files
from estimator_kit.inputs.source import Example, Facts
from estimator_kit.metrics.base import Row

T = TypeVar("T")
_SUFFIXES = (".csv", ".tsv", ".jsonl")


def is_table(output: str) -> bool:
    return output.lower().endswith(_SUFFIXES)


def peek(items: Iterable[T]) -> tuple[T, Iterator[T]]:
    """The first item, and all of them."""
    first = next(rest := iter(items))
    return first, itertools.chain([first], rest)


def write_table(output: str, rows: Iterable[Row]) -> int:
    """CSV, TSV or JSON lines by the suffix; a folder gets `predictions.csv`. Returns the number of rows."""
    path = output if is_table(output) else os.path.join(output, "predictions.csv")
    with files.replacing(path, "w") as file:
        table = csv.writer(file, delimiter="\t" if path.lower().endswith(".tsv") else ",", lineterminator="\n")
        count = 0
        for count, row in enumerate(rows, 1):
            if path.lower().endswith(".jsonl"):
                file.write(json.dumps(dict(row), default=_for_json) + "\n")
            else:
                table.writerows([map(_as_text, row)] * (count == 1) + [map(_cell, row.values())])
    return count


def _for_json(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()


def _cell(value: Any) -> str:
    """An array is its values with spaces between them."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return _as_text(value) if isinstance(value, str) else " ".join(map(str, np.ravel(value)))


def _as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the user's text as a formula."""
    text = files.printable(text)
    harmless = text[:1] in "+-" and text[1:].replace("_", "").replace(".", "").isalnum()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless else text


def write_labels(output: str, results: Iterable[tuple[Example, Row]], facts: Facts, *repeated: str) -> None:
    """`id`, those of the `repeated` fields that the examples have, `label` and `probability`."""

    def line(example: Example, row: Row) -> Row:
        given = {name: example[name] for name in ("id", *repeated) if name in example}
        return given | {"label": facts.labels[row["probabilities"].argmax()], "probability": row["probabilities"].max()}

    write_table(output, (line(*pair) for pair in results))
