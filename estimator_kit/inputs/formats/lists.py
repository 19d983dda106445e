"""Split lists: files that name the examples of a split."""

import os
import re
from collections.abc import Container
from typing import TypeVar

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.formats.image_names import ID_COLUMNS, IMAGE_COLUMNS
from estimator_kit.inputs.names import folded

T = TypeVar("T")
_COLUMNS = (*ID_COLUMNS, *IMAGE_COLUMNS)


def listed(path: str, examples: dict[str, T], what: str = "image") -> dict[str, T]:
    """Returns the examples that a list names by id, file name or path. `#` starts a comment."""
    chosen = {}
    by_folded = {folded(name): name for name in examples}
    for location, text in _entries(path, examples):
        first = text.replace(";", ",").replace("\t", ",").split(",")[0].strip(' "')
        if not first:
            continue
        spellings = [each for word in (text, first, first.split()[0]) for each in (word, os.path.splitext(word)[0])]
        name = next((each for each in spellings if each in examples), None)
        name = name or next(filter(None, (by_folded.get(end) for each in spellings for end in _ends(each))), None)
        if name:
            chosen[name] = examples[name]
        else:
            raise UserError(f"{location}: there is no {what} for '{first}'.")
    if not chosen:
        raise UserError(f"{path} lists no {what}s.")
    return chosen


def _entries(path: str, examples: Container[str]) -> list[tuple[str, str]]:
    """Returns the location and text of each entry: a table's column of names, or else whole lines."""
    if tables.is_table(path):
        table = tables.read_table(path, [_COLUMNS], at_least=1)
        if columns := [index for index in table.present(_COLUMNS) if table.names[index] not in examples]:
            table = tables.Table(table.header, [row for row in table.rows if not row.cells[0].startswith("#")])
            return [(row.place, row.cells[0]) for row in table.select(columns[:1])]
    lines = [(place, text.strip()) for place, text in tables.read_lines(path) if not text.lstrip().startswith("#")]
    first = re.split("[,;\t]", lines[0][1])[0].strip(' "') if lines else ""
    return lines[1:] if first.casefold() in _COLUMNS and first not in examples else lines


def _ends(path: str) -> list[str]:
    """Returns a folded path, then the same without each of its leading folders in turn."""
    parts = folded(path).replace("\\", "/").split("/")[-16:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
