"""The `Spans` data class."""

import collections
import contextlib
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import shards, tables
from estimator_kit.inputs.formats.labels import Named, labels_in, numbered, read_labels
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.inputs.text import generated
from estimator_kit.registry import register

_TEXTS = ("left", "span", "right")


@register
class Spans(FolderData):
    """Spans of text between their contexts: `train.tsv` and `dev.tsv` without quoting, or TFRecords of token ids."""

    draw = staticmethod(generated.spans)
    suffixes = (".tsv", *shards.SUFFIXES)

    labels: str | None = None
    """A file below the root with one label on each line. By default `labels.txt`, or else the labels in `train`."""
    label_column: int = -4
    """Counted from 0, or from the end if negative."""
    text_column: int = -3
    """The first of three columns: left context, span, right context."""

    def conflicts(self) -> dict[str, str]:
        if self.text_column in (-1, -2):
            return {"text_column": "is the first of three columns, so from the end it is -3 or less."}
        return super().conflicts()

    def prepare(self) -> Prepared:
        paths = self.split_files()
        sharded = {split: own for split, own in paths.items() if all(map(shards.is_shard, own))}
        rows = {split: _read_rows(own) for split, own in paths.items() if split not in sharded}
        width = len(rows[TRAIN][0].cells) if TRAIN in rows else 0
        if not self.splits and "test" in rows and len(rows["test"][0].cells) in {3, width - 1} - {width}:
            del rows["test"]  # it has no labels, and is for predict
        with _blaming_a_last_tab(rows.values()):
            names = self._labels(rows.get(TRAIN), is_needed=bool(sharded))
            sources = {split: self._labelled(own, names, paths[split]) for split, own in rows.items()}
        sources |= {split: _from_shards(own, len(names)) for split, own in sharded.items()}
        # The spans of one text stay on one side of a hold-out.
        by_text = None if self.group_by or TRAIN in sharded else [self._text(row) for row in rows[TRAIN]]
        train = sources[TRAIN]
        strata = [train.read(number)["label"] for number in range(len(train))] if self.stratify else None
        return Prepared(self.hold_out(sources, by_text, strata), names, {"columns": width})

    def open(self, path: str, facts: Facts) -> Source:
        paths = folders.inputs_at(path, self.suffixes)
        if all(map(shards.is_shard, paths)):
            return _from_shards(paths, 0)
        rows, trained = _read_rows(paths), facts.extra.get("columns", 0)
        width = len(rows[0].cells)
        if width > trained > 0 and _end_in_a_tab(rows):
            raise UserError(f"{rows[0].place}: every row ends in an empty column that training lacked. Remove it.")
        if width == 3:
            return _source(rows, 0, paths)
        if width == trained - 1:  # the training data's columns, less the label
            label_at, text_at = self.label_column % trained, self.text_column % trained
            return _source(rows, text_at - (label_at < text_at), paths)
        label_at, known = self.label_column % width, {label.casefold() for label in facts.labels}
        is_labelled = width == trained or any(row.cells[label_at].strip().casefold() in known for row in rows)
        return _source(rows, _column(rows[0], self.text_column, 3), paths, label_at if is_labelled else -1)

    def _text(self, row: tables.Line) -> str:
        first = _column(row, self.text_column, 3)
        return "".join("".join(row.cells[first : first + 3]).split())

    def _named(self, rows: list[tables.Line]) -> list[Named]:
        return [(row.place, row.cells[_column(row, self.label_column)].strip()) for row in rows]

    def _labels(self, training: list[tables.Line] | None, is_needed: bool) -> list[str]:
        if path := folders.child(self.folder(), self.labels or "labels.txt"):
            return read_labels(path)
        if self.labels or is_needed or not training:
            raise UserError(f"data.labels: {os.path.join(self.folder(), self.labels or 'labels.txt')} does not exist.")
        names = labels_in(self._named(training))
        if len(names) > max(20, len(training) / 2):
            raise UserError(
                f"{training[0].place}: column {self.label_column} has {len(names)} values in {len(training)} rows, "
                "so it hardly holds labels. Set data.label_column, or list the labels in labels.txt."
            )
        return names

    def _labelled(self, rows: list[tables.Line], names: list[str], paths: list[str]) -> Source:
        text_at, label_at = _column(rows[0], self.text_column, 3), _column(rows[0], self.label_column)
        if 0 <= label_at - text_at < 3:
            raise UserError(f"{rows[0].place}: data.label_column and data.text_column both take column {label_at}.")
        texts, numbers = _source(rows, text_at, paths, label_at), numbered(self._named(rows), names)
        return Source(texts.ids, lambda number: texts.read(number) | {"label": numbers[number]}, paths)


def _read_rows(paths: list[str]) -> list[tables.Line]:
    """Columns are counted from the end, so a row with a cell too few would silently shift them all."""
    rows = []
    for path in paths:
        own = [tables.Line(place, text.split("\t")) for place, text in tables.read_lines(path)]
        is_header = own and len({cell.strip().casefold() for cell in own[0].cells} & {"label", *_TEXTS}) > 2
        rows += own[1:] if is_header else own
    if not rows:
        raise UserError(f"{paths[0]} has no rows.")
    if all(re.fullmatch(r'".*"|', cell) for cell in rows[0].cells + rows[-1].cells):
        raise UserError(f"{rows[0].place}: every cell is in quotes, which would count as text. Save it without them.")
    ((width, _),) = collections.Counter(len(row.cells) for row in rows).most_common(1)
    for row in rows:
        if len(row.cells) != width:
            raise UserError(
                f"{row.place}: {len(row.cells)} tab-separated columns, but other rows have {width}. "
                "An empty context still needs its tab."
            )
    return rows


def _end_in_a_tab(rows: list[tables.Line]) -> bool:
    return not any(row.cells[-1].strip() for row in rows)


@contextlib.contextmanager
def _blaming_a_last_tab(splits: Iterable[list[tables.Line]]) -> Iterator[None]:
    """It shifts every column, but looks like an empty right context until the labels fail."""
    try:
        yield
    except UserError as error:
        if not any(map(_end_in_a_tab, splits)):
            raise
        raise UserError(f"{error} Every row ends in a tab; remove it, unless the right contexts are empty.") from None


def _column(row: tables.Line, column: int, count: int = 1) -> int:
    """The place from the start of the first of `count` columns."""
    place = column + len(row.cells) * (column < 0)
    if not 0 <= place <= len(row.cells) - count:
        raise UserError(
            f"{row.place}: {len(row.cells)} tab-separated columns are too few for column {column}. "
            "A row ends in: label, left context, span, right context; or set data.label_column and data.text_column."
        )
    return place


def _source(rows: list[tables.Line], text_at: int, paths: list[str], label_at: int = -1) -> Source:
    """An id is the columns before the text, less the label; or else the row's number, from 1."""
    naming = [place for place in range(text_at) if place != label_at]
    ids = [":".join(row.cells[at].strip() for at in naming) or str(number) for number, row in enumerate(rows, 1)]

    def read(number: int) -> Example:
        row = rows[number]
        return dict(zip(_TEXTS, row.cells[text_at:], strict=False)) | {"place": os.path.basename(row.place)}

    return Source(ids, read, paths)


def _from_shards(paths: list[str], classes: int) -> Source:
    def decode(features: shards.Features, where: str) -> Example:
        shards.first(features, "Input-Token", where)
        if any(features.get("Input-Segment", ())):
            raise UserError(f"{where}: 'Input-Segment' must be all 0.")
        example = {"tokens": np.array(features["Input-Token"], np.int32), "place": os.path.basename(where)}
        if classes and not 0 <= (label := shards.first(features, "label", where)) < classes:
            raise UserError(f"{where} has the label {label}, but the labels file lists {classes}, counted from 0.")
        return example | ({"label": label} if classes else {})

    return shards.shard_source(paths, decode)
