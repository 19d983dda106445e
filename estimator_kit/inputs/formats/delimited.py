"""Splits CSV and TSV text into cells, and decides whether a TSV file uses quoting."""

import collections
import csv
import io
import re
from collections.abc import Iterator

from estimator_kit.errors import UserError

SEPARATORS = ",\t;|"
MAX_CELL_CHARACTERS = 2**26
csv.field_size_limit(MAX_CELL_CHARACTERS)

_TSV_CELL = re.compile(r'("[^"]*+(?:""[^"]*+)*+"|[^"\t\n]*+)(\t|\n|\Z)')
_NUMBER_OR_NOTHING = re.compile(r"[-+.\deE]*|NA|TRUE|FALSE")


def split(text: str, separator: str, path: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not blank.

    Args:
        text: The table, with `\\n` at the end of each line.
        separator: The character between cells.
        path: The file's name, for messages.
        skipped: How many lines of the file come before `text`.
    """
    is_plain = separator == "\t" and not _is_quoted_tsv(text)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
        skipinitialspace=separator != "\t" and f'{separator} "' in text,
        strict=True,
    )
    number = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}:{number}: {error}. Check the quotes in the row that starts on this line.") from None


def _is_quoted_tsv(text: str) -> bool:
    """Whether every quotation mark in a TSV file is where a spreadsheet or a CSV library would have put it.

    Those quote the cells that need it, all cells with a comma, or whole columns of text.
    """
    if '"' not in text:
        return False
    tab_counts = collections.Counter(line.count("\t") for line in text.split("\n") if "\t" in line)
    tabs = max(tab_counts, key=tab_counts.__getitem__, default=0)
    needless: set[tuple[int, str]] = set()  # the column of a cell that needs no quotes, and the comma that it holds
    bare_columns, bare_commas = set(), set()
    start = column = row = 0
    while start < len(text):
        if not (match := _TSV_CELL.match(text, start)):
            return False
        cell = match[1]
        comma = next((mark for mark in ",;" if mark in cell), "")
        if not cell.startswith('"'):
            bare_commas.add(comma)
            if row and not _NUMBER_OR_NOTHING.fullmatch(cell):
                bare_columns.add(column)
        elif "\t" in cell and all(line.count("\t") == tabs for line in _lines_around(text, *match.span(1))):
            return False  # two stray marks, with whole cells or rows between them
        elif not re.search('["\t\n]', cell[1:-1]):
            needless.add((column, comma))
        start = match.end()
        row, column = (row, column + 1) if match[2] == "\t" else (row + 1, 0)
    return all(column not in bare_columns or (comma and comma not in bare_commas) for column, comma in needless)


def _lines_around(text: str, start: int, end: int) -> list[str]:
    """Returns the whole lines that `text[start:end]` touches, except blank ones."""
    stop = text.find("\n", end)
    lines = text[text.rfind("\n", 0, start) + 1 : stop if stop >= 0 else None].split("\n")
    return [line for line in lines if line.strip()]
