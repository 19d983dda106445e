"""Finds a data set's tables, and tells the splits of files by their names and of rows by a split column."""

import logging
import os
import re
from collections.abc import Iterable, Sequence

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.base import TRAIN, VALIDATION
from estimator_kit.inputs.formats import tables

log = logging.getLogger(__name__)

SPLIT_COLUMNS = ("split", "subset", "set", "partition", "data_set", "phase", "usage", "is_valid", "is_train")
_SPLITS = {word: split for split, words in names.SPLIT_WORDS.items() for word in words}
_FLAGS = {"isvalid": (TRAIN, VALIDATION), "istrain": (VALIDATION, TRAIN)}
_USUAL_STEMS = ("labels", "metadata", "annotations", "classes", "captions", "data", *_SPLITS)
_NOT_DATA = re.compile("submission|prediction|readme|licen[cs]e", re.IGNORECASE)


def split_in(name: str) -> str | None:
    """Returns the split that a relative path mentions, as `Training_set.csv` and `val2017/a.csv` do."""
    return next(filter(None, map(names.split_of, name.split("/"))), None)


def by_split(paths: Iterable[str], root: str) -> dict[str, list[str]]:
    """Groups files by the split that their paths below `root` mention. Those that mention none are `train`."""
    found: dict[str, list[str]] = {}
    for path in paths:
        found.setdefault(split_in(path.removeprefix(root)) or TRAIN, []).append(path)
    return found


def files_near(root: str, suffixes: tuple[str, ...]) -> list[str]:
    """Returns the files with one of the suffixes in `root`, or if it has none, in the folders directly below."""

    def within(folder: str) -> list[str]:
        paths = [path for path in folders.visible(folder) if path.lower().endswith(suffixes)]
        return [path for path in paths if not (_NOT_DATA.search(os.path.basename(path)) or files.is_folder(path))]

    return within(root) or [path for folder in folders.subfolders(root) for path in within(folder)]


def find_tables(root: str) -> dict[str, list[str]]:
    """Returns the tables of each split: those named after splits or in their folders, or else the one table."""
    paths = files_near(root, tables.SUFFIXES)
    paths = paths or [path for path in files_near(root, (".txt",)) if folders.stem(path).lower() in _SPLITS]
    if not paths and (workbooks := files_near(root, (".xlsx", ".xlsm", ".xls", ".ods"))):
        raise UserError(f"{workbooks[0]} is a workbook, which the kit does not read. Save it as CSV (UTF-8).")
    named = [path for path in paths if split_in(path.removeprefix(root))]
    found = {split: _one_table(own) for split, own in by_split(named, root).items()}
    if TRAIN not in found and (others := [path for path in paths if path not in named]):
        found[TRAIN] = _one_table(others)
    if unused := [path for path in paths if not any(path in own for own in found.values())]:
        log.warning("These tables are not used: %s. To use them, name them under data.splits.", listing(unused))
    return found


def _one_table(paths: list[str]) -> list[str]:
    """Chooses among several files. Numbered parts, and files of one name in several folders, are one table."""
    usual = [path for path in paths if tables.folded(folders.stem(path)) in _USUAL_STEMS]
    for choice in (paths, usual):
        if len({re.sub(r"(-\d+(-of-.*)?|^\d+)(?=\.\w+$)", "", os.path.basename(path)) for path in choice}) == 1:
            return choice
    raise UserError(
        f"Cannot tell which table to read: {listing(paths)}. "
        f"Name it, as in data.splits: {{train: {os.path.basename(paths[0])}}}."
    )


def row_splits(table: tables.Table, column: str | None, default: str) -> list[str]:
    """Returns the split of each row.

    Args:
        table: The rows.
        column: The name of the split column, if the config gives it. Otherwise it is found by its usual names.
        default: The split of the table's file. Only a table of `train` is divided.
    """
    if default != TRAIN:
        return [default] * len(table.rows)
    for index in [table.index(column, "data.split_column")] if column else table.present(SPLIT_COLUMNS):
        name, rows = tables.folded(table.names[index]), table.select([index])
        splits = _split_names(name, [row.cells[0].casefold() for row in rows])
        if column or name == "split" or not set(splits).isdisjoint(_SPLITS.values()):
            if "" in splits:
                raise UserError(f"{rows[splits.index('')].place}: the column '{table.names[index]}' names no split.")
            return splits if column or len(set(splits)) > 1 else [default] * len(splits)
    return [default] * len(table.rows)


def _split_names(column: str, cells: Sequence[str]) -> list[str]:
    if column in _FLAGS:
        no, yes = _FLAGS[column]
        return [{"0": no, "false": no, "1": yes, "true": yes}.get(cell, "") for cell in cells]
    return [_SPLITS.get(cell, cell) for cell in cells]


def require_train(splits: Iterable[str], root: str) -> None:
    """Refuses data whose files or split column give no `train` split."""
    if TRAIN not in splits:
        raise UserError(
            f"{root} has no 'train' split, only {listing(splits)}. "
            "Name the files under data.splits, or write train, validation and test in the split column."
        )
