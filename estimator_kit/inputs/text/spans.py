"""The `Spans` data class."""

import collections
import contextlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import shards, table_splits, tables
from estimator_kit.inputs.formats.labels import class_indices, labels_in, read_labels
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.inputs.text import generated
from estimator_kit.inputs.text.span_rows import LABEL_COLUMNS, TEXTS, SpanFile, read_files
from estimator_kit.registry import register

log = logging.getLogger(__name__)
_DEFAULT_LABEL_COLUMN = -4


@dataclass(frozen=True, slots=True)
class _Span:
    location: str
    id: str
    texts: list[str]
    label: str


@register
class Spans(FolderData):
    """Spans of text between their contexts: tables such as `train.tsv` and `dev.tsv`, or TFRecords of token ids."""

    draw = staticmethod(generated.spans)
    suffixes = (".tsv", *shards.SUFFIXES, *(suffix for suffix in tables.SUFFIXES if suffix != ".tsv"))

    labels: str | None = None
    """A file below the root with one label on each line. By default `labels.txt`, or else the labels in `train`."""
    label_column: int | str = _DEFAULT_LABEL_COLUMN
    """A name, or a position from 0, or from the end if negative. With a header, the default is the column `label`."""
    text_column: int = -3
    """Without a header, the first of three columns: left context, span, right context."""

    def conflicts(self) -> dict[str, str]:
        if self.text_column in (-1, -2):
            return {"text_column": "is the first of three columns, so from the end it is -3 or less."}
        return super().conflicts()

    def prepare(self) -> Prepared:
        paths = self.split_files()
        sharded = {split: own for split, own in paths.items() if all(map(shards.is_shard, own))}
        read = {split: read_files(own) for split, own in paths.items() if split not in sharded}
        width = read[TRAIN][0].width if TRAIN in read else 0
        if not self.splits and "test" in read and self._lacks_labels(read["test"][0], width):
            log.info("%s has no labels, so it is left for predict.", paths["test"][0])
            del read["test"]
        spans = collections.defaultdict(list)
        with _blaming_a_last_tab(file for own in read.values() for file in own):
            for split, own in read.items():
                for file in own:
                    for name, span in zip(file.splits(split), self._labelled(file), strict=True):
                        spans[name].append(span)
            table_splits.require_train([*spans, *sharded], self.folder())
            names = self._labels(spans.get(TRAIN), is_needed=bool(sharded))
            sources = {split: _source(own, paths.get(split, paths[TRAIN]), names) for split, own in spans.items()}
        sources |= {split: _from_shards(own, len(names)) for split, own in sharded.items()}
        # The spans of one text stay on one side of a hold-out.
        texts = None if self.group_by else ["".join("".join(span.texts).split()) for span in spans[TRAIN]]
        train = sources[TRAIN]
        strata = [train.read(index)["label"] for index in range(len(train))] if self.stratify else None
        also_read = list(filter(None, [self._labels_file()]))
        return Prepared(self.hold_out(sources, texts, strata), names, {"columns": width}, also_read=also_read)

    def open(self, path: str, facts: Facts) -> Source:
        """Opens rows as in training, the same without their labels, or just the three text columns."""
        paths = folders.inputs_at(path, self.suffixes)
        if all(map(shards.is_shard, paths)):
            return _from_shards(paths, 0)
        return _source([span for file in read_files(paths) for span in self._unlabelled(file, facts)], paths, [])

    def open_labelled(self, path: str, facts: Facts) -> Source:
        paths = folders.inputs_at(path, self.suffixes)
        if all(map(shards.is_shard, paths)):
            return _from_shards(paths, len(facts.labels))
        spans = [span for each in paths for file in read_files([each]) for span in self._labelled(file)]
        return _source(spans, paths, facts.labels)

    def _lacks_labels(self, file: SpanFile, trained_width: int) -> bool:
        if file.table and self._named_label(file) is not None:
            return False
        return file.width in {3, trained_width - 1} - {trained_width}

    def _named_label(self, file: SpanFile) -> int | None:
        """Returns the index of the label column, if a header tells it."""
        if file.table and isinstance(self.label_column, str):
            return file.table.find(self.label_column)
        return file.table.find(LABEL_COLUMNS) if file.table and self.label_column == _DEFAULT_LABEL_COLUMN else None

    def _labelled(self, file: SpanFile) -> list[_Span]:
        texts, label = file.text_columns(self.text_column), self._named_label(file)
        if label is None:
            if isinstance(self.label_column, str):
                raise UserError(f"data.label_column: no header above {file.rows[0].place} has '{self.label_column}'.")
            label = file.position(self.label_column)
        if label in texts:
            raise UserError(f"{file.rows[0].place}: data.label_column and data.text_column both take column {label}.")
        return self._spans(file, texts, label)

    def _unlabelled(self, file: SpanFile, facts: Facts) -> list[_Span]:
        trained, width = facts.extra.get("columns", 0), file.width
        if file.table or width == 3:
            return self._spans(file, file.text_columns(0), self._named_label(file))
        if width > trained > 0 and file.ends_in_a_tab:
            raise UserError(f"{file.rows[0].place}: every row ends in an empty column that training lacked. Remove it.")
        column = self.label_column if isinstance(self.label_column, int) else _DEFAULT_LABEL_COLUMN
        if width == trained - 1:  # the training data's columns, less the label
            label, text = column % trained, self.text_column % trained
            return self._spans(file, file.text_columns(text - 1 if label < text else text), None)
        label, known = column % width, {name.casefold() for name in facts.labels}
        is_labelled = width == trained or any(row.cells[label].strip().casefold() in known for row in file.rows)
        return self._spans(file, file.text_columns(self.text_column), label if is_labelled else None)

    def _spans(self, file: SpanFile, texts: list[int], label: int | None) -> list[_Span]:
        """An id is the columns before the text, less the label; or the column `id` if the header reorders them."""
        naming = [index for index in range(min(texts)) if index != label]
        if file.table and (index := file.table.find("id")) is not None:
            first = self.text_column % file.width
            is_in_place = texts == [first, first + 1, first + 2] and (
                label is None or (isinstance(self.label_column, int) and label == self.label_column % file.width)
            )
            naming = naming if is_in_place else [index]
        return [
            _Span(
                row.place,
                ":".join(row.cells[index].strip() for index in naming),
                [row.cells[index] for index in texts],
                "" if label is None else row.cells[label].strip(),
            )
            for row in file.rows
        ]

    def _labels_file(self) -> str | None:
        return folders.child(self.folder(), self.labels or "labels.txt")

    def _labels(self, training: list[_Span] | None, is_needed: bool) -> list[str]:
        if path := self._labels_file():
            return read_labels(path)
        if self.labels or is_needed or not training:
            raise UserError(f"data.labels: {os.path.join(self.folder(), self.labels or 'labels.txt')} does not exist.")
        names = labels_in([(span.location, span.label) for span in training])
        if len(names) > max(20, len(training) / 2):
            raise UserError(
                f"{training[0].location}: column {self.label_column} has {len(names)} values in {len(training)} rows, "
                "so it hardly holds labels. Set data.label_column, or list the labels in labels.txt."
            )
        return names


@contextlib.contextmanager
def _blaming_a_last_tab(span_files: Iterable[SpanFile]) -> Iterator[None]:
    """Adds a hint to errors if all rows end in a tab, which shifts every column but looks like an empty context."""
    try:
        yield
    except UserError as error:
        if not any(file.ends_in_a_tab for file in span_files):
            raise
        raise UserError(f"{error} Every row ends in a tab; remove it, unless the right contexts are empty.") from None


def _source(spans: list[_Span], paths: list[str], names: list[str]) -> Source:
    """Examples have a label if the classes' `names` are given. A span without an id gets its row's number, from 1."""
    classes = class_indices([(span.location, span.label) for span in spans], names) if names else []

    def read(index: int) -> Example:
        span = spans[index]
        example: Example = dict(zip(TEXTS, span.texts, strict=True)) | {"place": os.path.basename(span.location)}
        return example | ({"label": classes[index]} if names else {})

    return Source([span.id or str(number) for number, span in enumerate(spans, 1)], read, paths)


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
