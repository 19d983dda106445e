"""Writes predictions as CSV, TSV or JSON Lines, one row at a time."""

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
    """Whether `output` names a table file rather than a folder."""
    return output.lower().endswith(_SUFFIXES)


def peek(items: Iterable[T]) -> tuple[T, Iterator[T]]:
    """Returns the first item, and an iterator over all items, the first included."""
    first = next(rest := iter(items))
    return first, itertools.chain([first], rest)


def write_table(output: str, rows: Iterable[Row]) -> int:
    """Writes a table, and replaces the file only once it is complete.

    Args:
        output: A `.csv`, `.tsv` or `.jsonl` file; or a folder, which gets `predictions.csv`.
        rows: Values by column name. The first row's names become the header.

    Returns:
        The number of rows.
    """
    path = output if is_table(output) else os.path.join(output, "predictions.csv")
    with files.replacing(path, "w") as file:
        table = csv.writer(file, delimiter="\t" if path.lower().endswith(".tsv") else ",", lineterminator="\n")
        count = 0
        for count, row in enumerate(rows, 1):
            if path.lower().endswith(".jsonl"):
                file.write(json.dumps(dict(row), default=_for_json) + "\n")
            else:
                if count == 1:
                    table.writerow(map(_escape_formula, row))
                table.writerow(map(_cell, row.values()))
    return count


def _for_json(value: Any) -> Any:
    """Converts bytes and NumPy values, which `json` cannot encode."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()


def _cell(value: Any) -> str:
    """Formats a CSV cell. An array is flattened, with spaces between its values."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return _escape_formula(value) if isinstance(value, str) else " ".join(map(str, np.ravel(value)))


def _escape_formula(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula: `=A1`, but not `-1.5`."""
    text = files.printable(text)
    harmless = text[:1] in "+-" and text[1:].replace("_", "").replace(".", "").isalnum()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless else text


def write_labels(output: str, results: Iterable[tuple[Example, Row]], facts: Facts, *extra_fields: str) -> None:
    """Writes a classifier's predictions, with the columns `id`, `label` and `probability`.

    Args:
        output: As in `write_table`.
        results: (example, prediction) pairs. Each prediction has `probabilities`, [classes].
        facts: Gives the class names.
        *extra_fields: Fields to copy into columns after `id`, if the examples have them.
    """

    def table_row(example: Example, row: Row) -> Row:
        copied = {name: example[name] for name in ("id", *extra_fields) if name in example}
        probabilities = row["probabilities"]
        return copied | {"label": facts.labels[probabilities.argmax()], "probability": probabilities.max()}

    write_table(output, (table_row(*pair) for pair in results))
