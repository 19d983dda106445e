"""Writes predictions as a table, row by row."""

import csv
import itertools
import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.metrics.base import Row

_SUFFIXES = (".csv", ".tsv", ".jsonl")


def write_table(output: str, rows: Iterable[Row]) -> None:
    """CSV, TSV or JSON lines by the suffix; a folder gets `predictions.csv`. The file appears once it is whole."""
    path = output if output.lower().endswith(_SUFFIXES) else os.path.join(output, "predictions.csv")
    with files.replacing(path, "w") as file:
        if path.lower().endswith(".jsonl"):
            for row in rows:
                file.write(json.dumps({name: np.asarray(value).tolist() for name, value in row.items()}) + "\n")
            return
        table = csv.writer(file, delimiter="\t" if path.lower().endswith(".tsv") else ",", lineterminator="\n")
        for row, first in zip(rows, itertools.chain([True], itertools.repeat(False)), strict=False):
            if first:
                table.writerow(map(_as_text, row))
            table.writerow(map(_cell, row.values()))


def _cell(value: Any) -> str:
    """An array is its values with spaces between them."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return _as_text(value) if isinstance(value, str) else " ".join(map(str, np.ravel(value)))


def _as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the user's text as a formula."""
    harmless = text[:1] in "+-" and text[1:].replace("_", "").replace(".", "").isalnum()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless else text
