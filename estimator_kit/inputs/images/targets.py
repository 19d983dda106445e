"""What a table says about each image: one label, several labels or numbers."""

import ast
import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from estimator_kit.errors import UserError, listing, map_all
from estimator_kit.inputs.formats import labels, tables
from estimator_kit.inputs.formats.image_names import ID_COLUMNS, IMAGE_COLUMNS
from estimator_kit.inputs.formats.table_splits import SPLIT_COLUMNS

Kind = Literal["label", "labels", "numbers"]

LABEL_COLUMNS = (
    *("label", "labels", "class", "classes", "category", "categories", "target", "targets", "tag", "tags"),
    *("label_name", "label_id", "class_name", "class_id", "class_index", "category_name", "category_id"),
    "class_label",
)
_SUBJECT_COLUMNS = ("species", "breed", "diagnosis", "genre", "genres", "finding_labels", "score")
_QUANTITIES = ("age", "count", "score", "price", "weight", "rating", "value", "year", "angle")
_BOOKKEEPING = (*IMAGE_COLUMNS, *ID_COLUMNS, *SPLIT_COLUMNS, "", "index", "Unnamed: 0", "fold", "width", "height")
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "-1", "false", "no"), False)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_INTEGER = re.compile(r"[-+]?\d+(\.0*)?")
_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")
_CHOOSE = "Set data.target to label, labels or numbers."


def find_columns(table: tables.Table, taken: Sequence[int]) -> list[str]:
    """Returns the names of the columns that hold the targets, or none. `taken` are columns with another use."""
    for usual in (LABEL_COLUMNS, _SUBJECT_COLUMNS):
        found = [index for index in table.present(usual) if index not in taken]
        rows = {tuple(row.cells) for row in table.select(found)} if found else set()
        if found and all(len(set(column)) == len(rows) for column in zip(*rows, strict=True)):
            # Such columns say the same, as a class's name and its index do.
            is_numeric = [all(map(_NUMBER.fullmatch, column)) for column in zip(*rows, strict=True)]
            if len(found) == 1 or not all(is_numeric):
                return [table.names[found[is_numeric.index(min(is_numeric))]]]
        if found:
            break
    else:
        excluded = {*taken, *table.present(_BOOKKEEPING)}
        found = [index for index in range(len(table.names)) if index not in excluded]
        if len(found) < 2 or all(_is_flag(cell) or _NUMBER.fullmatch(cell) for cell in table.select(found)[0].cells):
            return [table.names[index] for index in found]
    raise UserError(
        f"{table.header.place}: which of the columns {listing((table.names[index] for index in found), 20)} "
        "should be learned? Name one or several with data.label_column."
    )


@dataclass(frozen=True)
class Targets:
    """How the cells of the label columns become a field of an example."""

    kind: Kind
    columns: list[str]
    separator: str | None
    """Between several labels in one cell."""
    classes: list[str]
    """Empty for numbers."""

    @classmethod
    def infer(cls, rows: Sequence[tables.Line], columns: list[str], kind: Kind | None, separator: str | None) -> Self:
        """Returns the `Targets` of the training rows. `kind` and `separator` are found from the cells unless given."""
        cells = [cell for row in rows for cell in row.cells]
        if len(columns) > 1:
            if kind is None and all(map(_is_flag, cells)):
                kind = "label" if all(sum(_flags(row, columns)) == 1 for row in rows) else "labels"
            kind = kind or "numbers"
            return cls(kind, columns, None, [] if kind == "numbers" else columns)
        kind = kind or ("labels" if separator else _kind(cells, columns[0], rows[0].place))
        if kind == "numbers":
            return cls(kind, columns, None, [])
        if kind == "labels" and not separator:
            separator = _separator(cells)
        named = [(row.place, name) for row in rows for name in cls(kind, columns, separator, [])._names(row)]
        names = labels.labels_in(named or [(rows[0].place, "")])
        return cls(kind, columns, separator, sorted(names, key=float) if all(map(_NUMBER.fullmatch, names)) else names)

    @property
    def field(self) -> str:
        return "values" if self.kind == "numbers" else self.kind

    def encode(self, rows: Sequence[tables.Line]) -> np.ndarray:
        """Returns class indices [rows], 0 or 1 for each class [rows, classes], or numbers [rows, columns]."""
        if self.kind == "numbers":
            return _numbers(rows, self.columns)
        owners = [(index, name) for index, names in enumerate(map_all(self._names, rows)) for name in names]
        classes = labels.class_indices([(rows[index].place, name) for index, name in owners], self.classes)
        if self.kind == "label":
            return np.array(classes, np.int32)
        encoded = np.zeros((len(rows), len(self.classes)), np.uint8)
        encoded[[index for index, _ in owners], classes] = 1
        return encoded

    def _names(self, row: tables.Line) -> list[str]:
        """Returns the names of a row's classes."""
        if len(self.columns) > 1:
            names = [name for name, is_set in zip(self.columns, _flags(row, self.columns), strict=True) if is_set]
            if self.kind == "label" and len(names) != 1:
                raise UserError(f"{row.place}: {len(names)} classes are marked, not one. Set data.target: labels.")
            return names
        cell = row.cells[0]
        if self.kind == "label":
            return [_class_name(cell)]
        parts = _as_list(cell)
        if parts is None:
            parts = cell.split(self.separator) if self.separator else [cell]
        return [_class_name(part.strip()) for part in parts if part.strip()]


def _kind(cells: Sequence[str], column: str, location: str) -> Kind:
    """Infers the kind of a single column from its name and its cells, or refuses one with two meanings."""
    name, distinct = tables.folded(column), set(cells) - {""}
    is_class = name in map(tables.folded, (*LABEL_COLUMNS, *_SUBJECT_COLUMNS)) and name not in _QUANTITIES
    unclear = f"{location}: the column '{column}', with {listing((repr(cell) for cell in sorted(distinct)), 4)},"
    numbers = {cell for cell in distinct if _NUMBER.fullmatch(cell)}
    if any(map(_WITH_COMMA.fullmatch, distinct)) and all(map(_WITH_COMMA.fullmatch, distinct - numbers)):
        if name in _QUANTITIES:
            return "numbers"
        raise UserError(f"{unclear} could hold decimal commas or lists of classes. {_CHOOSE}")
    if 2 * len(numbers) > len(distinct) and not any(re.fullmatch(r"\d+([ ,;|]+\d+)+", cell) for cell in distinct):
        if name in _QUANTITIES or not all(map(_INTEGER.fullmatch, numbers)):
            return "numbers"
        values = set(map(float, numbers))
        is_range = min(values) in (0, 1) and max(values) - min(values) + 1 == len(values)
        is_repeated = 2 * len(values) <= len(cells)
        if len(values) <= 2 or (is_class and (is_range or (is_repeated and not name.startswith("target")))):
            return "label"
        raise UserError(f"{unclear} could hold classes or quantities. {_CHOOSE}")
    if any(_as_list(cell) is not None for cell in distinct):
        return "labels"
    if not (separator := _separator(cells)):
        return "label"
    lists = [{part.strip() for part in cell.split(separator)} - {""} for cell in distinct]
    is_combination = any(len(parts) > 1 and parts <= distinct for parts in lists)
    if separator in "|;" or is_combination or name == "tags" or all(map(str.isdigit, set().union(*lists))):
        return "labels"
    is_shared = max(collections.Counter(part for parts in lists for part in parts).values()) > 1
    if is_shared and (separator == "," or name in ("labels", "classes", "categories", "genres")):
        raise UserError(f"{unclear} could hold one label in each cell or several. {_CHOOSE}")
    return "label"


def _separator(cells: Sequence[str]) -> str | None:
    return next((mark for mark in "|;, " if any(mark in cell for cell in cells)), None)


def _as_list(cell: str) -> list[str] | None:
    """Parses a list as JSON or Python writes it, such as `["cat", "dog"]`."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if re.fullmatch(r"\[[\d\s]*\]|\[('[^',]*'\s*)+\]", cell):  # NumPy prints no commas
        return [item.strip("'") for item in re.findall(r"'[^']*'|\d+", cell)]
    try:
        return [str(item) for item in ast.literal_eval(cell)]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell[1:-1].split(",")


def _class_name(cell: str) -> str:
    """Drops the `.0` that a table of floats adds to a class index."""
    return cell.partition(".")[0] if _INTEGER.fullmatch(cell) else cell


def _is_flag(cell: str) -> bool:
    return cell.casefold() in _FLAGS


def _flags(row: tables.Line, columns: Sequence[str]) -> list[bool]:
    for column, cell in zip(columns, row.cells, strict=True):
        if not _is_flag(cell):
            raise UserError(f"{row.place}: the column '{column}' marks a class, so it needs 0 or 1, not '{cell}'.")
    return [_FLAGS[cell.casefold()] for cell in row.cells]


def _numbers(rows: Sequence[tables.Line], columns: Sequence[str]) -> np.ndarray:
    """A comma is a decimal mark, unless every comma could also separate thousands."""
    commas = [cell for row in rows for cell in row.cells if _WITH_COMMA.fullmatch(cell)]
    is_decimal = not all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)

    def parse(row: tables.Line) -> list[float]:
        values = []
        for column, cell in zip(columns, row.cells, strict=True):
            text = cell.replace(",", ".") if is_decimal else cell
            if not (_NUMBER.fullmatch(text) and abs(float(text)) <= np.finfo(np.float32).max.item()):
                raise UserError(f"{row.place}: the column '{column}' needs a number such as 1234.5, not '{cell[:80]}'.")
            values.append(float(text))
        return values

    return np.array(map_all(parse, rows), np.float32).reshape(len(rows), len(columns))
