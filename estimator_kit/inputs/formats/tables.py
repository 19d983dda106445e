"""Reads tables (CSV, TSV, JSON Lines and Parquet) and text lists, for every data class."""

import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from estimator_kit import files
from estimator_kit.errors import UserError, listing, map_all, suggest
from estimator_kit.inputs import folders
from estimator_kit.inputs.formats import delimited, typed_tables

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
MAX_LINE_CHARACTERS = 2**22
_HEADER_WITHIN_LINES = 30
_NOT_TABLES = {
    (".xlsx", ".xls", ".ods", ".numbers"): "a spreadsheet. Save it as CSV UTF-8",
    (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z"): "an archive or a compressed file. Unpack it first",
}

Names = str | Sequence[str]
"""A column's name, or its usual names in order of preference."""


@dataclass(frozen=True, slots=True)
class Line:
    """One row of a table."""

    place: str
    """`file:line`, for messages."""
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A header and the rows below it. Column names match in any letter case, with or without `_`, `-` and spaces."""

    header: Line
    rows: list[Line]

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.header.cells]

    def find(self, names: Names) -> int | None:
        """Returns the index of the column with the first of `names` that the header has, or None."""
        for name, fold in itertools.product(_each(names), (str.casefold, folded)):
            found = [index for index, own in enumerate(self.names) if fold(own) == fold(name)]
            if len(found) > 1:
                raise UserError(f"{self.header.place}: the header has {len(found)} columns '{name}'. Rename one.")
            if found:
                return found[0]
        return None

    def present(self, names: Sequence[str]) -> list[int]:
        """Returns the indices of all columns that have one of `names`."""
        wanted = set(map(folded, names))
        return [index for index, name in enumerate(self.names) if folded(name) in wanted]

    def index(self, names: Names, option: str = "") -> int:
        """Like `find`, but a missing column is an error, which mentions the config key `option`."""
        if (found := self.find(names)) is not None:
            return found
        first, *others = _each(names)
        raise UserError(
            f"{self.header.place}: the header needs one column '{first}'"
            + (f" (or {listing(others)})" if others else "")
            + f". {suggest(first, filter(None, self.names))}"
            + (f" Name the column with {option}." if option else "")
        )

    def select(self, indices: Sequence[int], strip: bool = True) -> list[Line]:
        """Returns the rows with only the given columns, by default without the spaces around each cell."""
        if not self.rows:
            raise UserError(f"{self.header.place}: there are no rows below the header.")
        if embedded := [self.names[index] for index in indices if self.holds_bytes(index)]:
            raise UserError(
                f"{self.header.place}: the column '{embedded[0]}' holds bytes, not text. "
                "Only the image column of ImageTable may. Save embedded images as files, and list their names."
            )
        width, last = len(self.header.cells), max(indices)

        def selected(row: Line) -> Line:
            if len(row.cells) <= last or "".join(row.cells[width:]).strip():
                raise UserError(f"{row.place}: {len(row.cells)} cells, but the header has {width}.")
            return Line(row.place, [row.cells[index].strip() if strip else row.cells[index] for index in indices])

        return map_all(selected, self.rows)

    def holds_bytes(self, index: int) -> bool:
        """Whether a column of a Parquet file holds bytes, such as embedded images."""
        return any(row.cells[index : index + 1] == [typed_tables.BINARY] for row in self.rows[:1])


def is_table(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def folded(name: str) -> str:
    """Returns the form in which column names are compared: `Image ID` and `image_id` both give `imageid`."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def read_columns(path: str, columns: Sequence[Names]) -> list[Line]:
    """Returns the rows of a table, with the cells of `columns` in that order.

    Example: `read_columns(path, [("id", "ImageId"), "label"])`.
    """
    table = read_table(path, columns)
    return table.select([table.index(names) for names in columns])


def read_table(
    path: str, expected: Iterable[Names] = (), separators: str = delimited.SEPARATORS, at_least: int = 0
) -> Table:
    """Reads a whole table. The suffix tells JSON Lines and Parquet from delimited text.

    Args:
        path: The file.
        expected: Columns that the header may have. They tell it from a title above it.
        separators: The characters that may separate cells. The header or a `sep=` line shows which one does.
        at_least: If no line names this many of the expected columns, no line is skipped as a title.

    Returns:
        The table. Of a file without a header, `header` is the first row.
    """
    if path.lower().endswith(".parquet"):
        rows: Iterable[tuple[str, list[str]]] = typed_tables.parquet_rows(path)
    elif path.lower().endswith((".jsonl", ".ndjson")):
        rows = typed_tables.json_rows(path, read_lines(path))
    else:
        rows = _delimited_rows(path, [set(map(folded, _each(names))) for names in expected], separators, at_least)
    lines = list(itertools.starmap(Line, rows))
    if not (lines and lines[0].cells):
        raise UserError(f"{path} has no rows.")
    return Table(lines[0], lines[1:])


def read_lines(path: str) -> Iterator[tuple[str, str]]:
    """Yields (`file:line`, text) for each line that is not blank."""
    for number, text in enumerate(io.StringIO(_read_text(path)), 1):
        if len(text) > MAX_LINE_CHARACTERS:
            raise UserError(f"{path}:{number}: the line is longer than {MAX_LINE_CHARACTERS:,} characters, the limit.")
        if text.strip():
            yield f"{path}:{number}", text.rstrip("\n")


def _each(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _read_text(path: str) -> str:
    for suffixes, advice in _NOT_TABLES.items():
        if path.lower().endswith(suffixes):
            raise UserError(f"{path} is {advice}.")
    return files.read_text(path).replace("\r\n", "\n").replace("\r", "\n")


def _delimited_rows(
    path: str, expected: list[set[str]], separators: str, at_least: int
) -> Iterator[tuple[str, list[str]]]:
    """Yields the rows from the header on: the first line of several cells that has the most expected columns."""
    lines = _read_text(path).split("\n", _HEADER_WITHIN_LINES)
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t ]*', lines[0], re.IGNORECASE):
        separators, lines[0] = declared[1], ""

    def separator(line: str) -> str:
        return max(separators, key=re.sub('"[^"]*"', "", line).count)

    def likeness(line: str) -> tuple[int, bool, bool]:
        cells = [folded(cell.strip(' "')) for cell in line.split(separator(line))]
        return sum(not names.isdisjoint(cells) for names in expected), sum(map(bool, cells)) > 1, any(cells)

    scores = []
    for line in lines[:_HEADER_WITHIN_LINES]:
        if not at_least and any(folders.is_image(cell.strip(' "')) for cell in line.split(separator(line))):
            scores.append((0, True, True))
            break  # the rows have begun, even if a later label is spelled like a column
        scores.append(likeness(line))
    first = scores.index(max(scores)) if max(scores)[0] >= at_least else 0
    if title := [line.strip() for line, score in zip(lines[:first], scores, strict=False) if score[-1]]:
        log.info("%s: the table starts on line %d, below the title '%.80s'.", path, first + 1, listing(title, 2))
    for number, cells in delimited.split("\n".join(lines[first:]), separator(lines[first]), path, first):
        yield f"{path}:{number}", cells
