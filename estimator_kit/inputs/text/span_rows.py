"""Reads tables of spans, whose columns are known by a header or else by their position."""

import collections
from dataclasses import dataclass

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import delimited, table_splits, tables

TEXTS = ("left", "span", "right")
_TEXT_COLUMNS = (
    ("left", "left_context", "before", "prefix"),
    ("span", "mention", "entity"),
    ("right", "right_context", "after", "suffix"),
)
LABEL_COLUMNS = ("label", "class", "category", "type", "tag")


@dataclass(frozen=True)
class SpanFile:
    """The rows of one file, which all have the same number of cells."""

    rows: list[tables.Line]
    table: tables.Table | None = None
    """The same rows with their header, if it names the three text columns."""

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    @property
    def ends_in_a_tab(self) -> bool:
        return not self.table and not any(row.cells[-1].strip() for row in self.rows)

    def position(self, column: int, count: int = 1) -> int:
        """Returns the index of the first of `count` columns. A negative `column` counts from the end."""
        index = column + self.width if column < 0 else column
        if not 0 <= index <= self.width - count:
            raise UserError(
                f"{self.rows[0].place}: {self.width} tab-separated columns are too few for column {column}. A row "
                "ends in: label, left context, span, right context; or set data.label_column and data.text_column."
            )
        return index

    def text_columns(self, first: int) -> list[int]:
        """Returns the indices of the left context, span and right context: by the header, or from `first` on."""
        if self.table:
            return [self.table.index(names) for names in _TEXT_COLUMNS]
        return [self.position(first, 3) + offset for offset in range(3)]

    def splits(self, default: str) -> list[str]:
        """Returns the split of each row, which is `default` without a split column."""
        return table_splits.row_splits(self.table, None, default) if self.table else [default] * len(self.rows)


def read_files(paths: list[str]) -> list[SpanFile]:
    """Reads the files of one split. Columns count from the end, so a missing cell would shift them, and is refused."""
    found = [_read(path) for path in paths]
    rows = [row for file in found if not file.table for row in file.rows]
    for width, _ in collections.Counter(len(row.cells) for row in rows).most_common(1):
        _require_width(rows, width)
    return found


def _read(path: str) -> SpanFile:
    needs_header = tables.is_table(path) and not path.lower().endswith(".tsv")
    separators = delimited.SEPARATORS if needs_header else "\t"
    table = tables.read_table(path, [*_TEXT_COLUMNS, LABEL_COLUMNS], separators, at_least=3)
    for row in (table.header, *table.rows):
        if sum(map(len, row.cells)) > tables.MAX_LINE_CHARACTERS:
            raise UserError(
                f"{row.place}: the row is longer than {tables.MAX_LINE_CHARACTERS:,} characters, the limit."
            )
    is_named = needs_header or all(map(table.present, _TEXT_COLUMNS))
    has_header = is_named or len(table.present(["label", *TEXTS])) > 2
    rows = table.rows if has_header else [table.header, *table.rows]
    if not rows:
        raise UserError(f"{path} has no rows.")
    if not is_named:
        return SpanFile(rows)
    for names in _TEXT_COLUMNS:
        table.index(names)
    _require_width(rows, len(table.names))
    return SpanFile(rows, table)


def _require_width(rows: list[tables.Line], width: int) -> None:
    for row in rows:
        if len(row.cells) != width:
            raise UserError(
                f"{row.place}: {len(row.cells)} tab-separated columns, but other rows have {width}. "
                "An empty context still needs its tab."
            )
