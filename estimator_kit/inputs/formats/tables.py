"""Reads CSV files and lists as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from estimator_kit import files
from estimator_kit.errors import UserError, suggest

MAX_FIELD_CHARACTERS, MAX_LINE_CHARACTERS = 2**26, 2**22
csv.field_size_limit(MAX_FIELD_CHARACTERS)


@dataclass(frozen=True)
class Line:
    place: str
    """`file:line`, for messages."""
    cells: list[str]


def read_lines(path: str) -> Iterator[tuple[str, str]]:
    """(`file:line`, text) of each line that is not blank."""
    for number, text in enumerate(io.StringIO(files.read_text(path), newline=None), 1):
        if len(text) > MAX_LINE_CHARACTERS:
            raise UserError(f"{path}:{number}: the line is longer than {MAX_LINE_CHARACTERS:,} characters, the limit.")
        if text.strip():
            yield f"{path}:{number}", text.rstrip("\n")


def read_columns(path: str, columns: Sequence[str]) -> list[Line]:
    """The named columns of a table with a header. The header shows which separator the file uses."""
    text = files.read_text(path)
    header = next((line for line in text.splitlines() if line.strip(" \t,;|")), "")
    separator = max(",\t;|", key=header.count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        lines = [Line(f"{path}:{reader.line_num}", cells) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise UserError(f"{path}:{reader.line_num}: {error}. Check the quotes up to this line.") from None
    if len(lines) < 2:
        raise UserError(f"{path} has no rows below a header with the columns {', '.join(columns)}.")
    names = [name.strip().casefold() for name in lines[0].cells]
    for column in columns:
        if names.count(column.casefold()) != 1:
            raise UserError(f"{lines[0].place}: the header needs one column '{column}'. {suggest(column, names)}")
    places = [names.index(column.casefold()) for column in columns]
    for line in lines[1:]:
        if len(line.cells) <= max(places) or "".join(line.cells[len(names) :]).strip():
            raise UserError(f"{line.place}: {len(line.cells)} cells, but the header has {len(names)}.")
    return [Line(line.place, [line.cells[place].strip() for place in places]) for line in lines[1:]]
