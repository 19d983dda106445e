"""The `ImageTable` data class."""

import collections
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.config.options import Strings
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders, generated
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import embedded, image_names, table_splits, tables
from estimator_kit.inputs.formats.images import decode_image, images_at, paged_source, read_image
from estimator_kit.inputs.images.targets import LABEL_COLUMNS, Kind, Targets, find_columns
from estimator_kit.inputs.source import Example, Facts, Source, file_id
from estimator_kit.registry import register

log = logging.getLogger(__name__)

_Rows = list[tuple[str, tables.Line]]
"""(the path of an image, the cells of its label columns)."""


def shapes_with_table(count: int) -> generated.Files:
    """Yields generated shapes, and a table of their classes."""
    lines = ["image,label"]
    for name, content in generated.shapes(count):
        label, base = name.split("/")
        lines.append(f"{base},{label}")
        yield f"images/{base}", content
    yield "labels.csv", "\n".join(lines).encode()


@register
class ImageTable(FolderData):
    """A CSV, TSV, JSON Lines or Parquet table of image names, each with a label, several labels or numbers."""

    draw = staticmethod(shapes_with_table)

    image_column: str | None = None
    """By default the column with a usual name, such as `image` or `filename`, or with file names in it."""
    label_column: Strings = []
    """The column to learn, or several. By default the one with a usual name, such as `label`, or all that remain."""
    target: Kind | None = None
    """Whether an image has one label, any number of labels, or numbers. By default the cells tell."""
    label_separator: str | None = None
    """Between several labels in one cell. By default the first of `|`, `;`, `,` and space that occurs."""
    split_column: str | None = None
    """A column with train, validation or test in each row. By default one with a usual name, such as `split`."""
    images: str | None = None
    """The folder below the root that holds the images. By default they are searched for."""

    def prepare(self) -> Prepared:
        root = self.folder()
        named = self.split_files() if self.splits else {}
        paths = {split: self._joined(own) for split, own in named.items()} or self._tables(root)
        table_splits.require_train(paths, root)
        columns, rows = self._read(root, paths, self.label_column)
        table_splits.require_train(rows, root)
        folders.require_disjoint({split: [path for path, _ in own] for split, own in rows.items()})
        targets = Targets.infer([row for _, row in rows[TRAIN]], columns, self.target, self.label_separator)
        log.info("%s: reading %s as data.target: %s.", paths[TRAIN][0], listing(columns), targets.kind)
        encoded = {split: _by_image(own, targets) for split, own in rows.items()}
        sources = {split: _source(own, targets, root, paths.get(split, paths[TRAIN])) for split, own in encoded.items()}
        by_file = dict(zip(dict.fromkeys(map(file_id, sources[TRAIN].ids)), encoded[TRAIN].values(), strict=True))
        trained = {name: by_file[file_id(name)] for name in sources[TRAIN].ids}
        strata = _strata(np.array(list(trained.values())), targets.kind) if self.stratify else None
        splits = self.hold_out(sources, strata=strata)
        extra: dict[str, Any] = {"target": targets.kind, "columns": columns, "separator": targets.separator}
        if targets.kind == "numbers":
            values = np.array([trained[name] for name in splits[TRAIN].ids], np.float64)
            deviation = np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
            extra["values"] = {"names": columns, "mean": values.mean(axis=0).tolist(), "std": deviation.tolist()}
        return Prepared(splits, targets.classes, extra)

    def open(self, path: str, facts: Facts) -> Source:
        """Opens images, or a table that names them."""
        if files.is_folder(path) or not tables.is_table(path):
            return images_at(path, keep_suffix=True)
        table, image = self._table(path)
        rows = table.select([image])
        split = table_splits.split_in(os.path.basename(path)) or "test"
        names = (row.cells[0].replace(path, os.path.basename(path)) for row in rows)
        by_id = dict(zip(names, self._paths(os.path.dirname(path), rows, path, split), strict=True))
        return _images(list(by_id), list(by_id.values()), [path], lambda index: {})

    def open_labelled(self, path: str, facts: Facts) -> Source:
        root = path if files.is_folder(path) else os.path.dirname(path)
        paths = self._tables(root) if root == path else {table_splits.split_in(os.path.basename(path)) or TRAIN: [path]}
        targets = Targets(facts.extra["target"], facts.extra["columns"], facts.extra["separator"], facts.labels)
        columns = self.label_column if len(self.label_column) == len(targets.columns) == 1 else targets.columns
        rows = [row for own in self._read(root, paths, columns, targets.classes)[1].values() for row in own]
        return _source(_by_image(rows, targets), targets, root, [table for own in paths.values() for table in own])

    def _tables(self, root: str) -> dict[str, list[str]]:
        if not (found := table_splits.find_tables(root)):
            raise UserError(f"{root} has no table ({', '.join(tables.SUFFIXES)}). Name it under data.splits.")
        return found

    def _joined(self, paths: list[str]) -> list[str]:
        """Replaces each folder with the tables in it."""
        found = (self._tables(path).values() if files.is_folder(path) else [[path]] for path in paths)
        return [table for splits in found for own in splits for table in own]

    def _table(self, path: str) -> tuple[tables.Table, int]:
        """Returns a table, and the index of its image column."""
        given = filter(None, [self.image_column, self.split_column, *self.label_column])
        table = image_names.read_table(path, [LABEL_COLUMNS, table_splits.SPLIT_COLUMNS, *given])
        image = image_names.image_column(table, self.image_column)
        if table.holds_bytes(image):
            embedded.insert_references(table, image, path)
        return table, image

    def _paths(self, root: str, rows: list[tables.Line], table: str, split: str) -> list[str]:
        """Returns the path or reference of each row's image. New data need not have the folder `images`."""
        if all(row.cells[0].startswith(f"{table}#") for row in rows):
            return [row.cells[0] for row in rows]
        applies = root == self.root or files.is_folder(os.path.join(root, self.images or ""))
        return image_names.ImageFinder(root, self.images if applies else None).paths(rows, table, split)

    def _read(
        self, root: str, paths: Mapping[str, list[str]], columns: list[str], classes: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, _Rows]]:
        """Returns the label columns, found in the first training table unless given, and the rows of each split.

        If the columns are the known `classes`, a table may lack some of them.
        """
        found: dict[str, _Rows] = collections.defaultdict(list)
        for split in sorted(paths, key=lambda name: name != TRAIN):
            for path in paths[split]:
                table, image = self._table(path)
                columns = columns or find_columns(table, [image, *table.present([self.split_column or "split"])])
                if not columns:
                    raise UserError(f"{table.header.place}: there is no column to learn. Set data.label_column.")
                if split == "test" and len(paths) > 1 and not table.present(columns):
                    log.info("%s has no labels, so it is left for predict.", path)
                    continue
                if columns == classes and table.present(columns):
                    absent = [name for name in columns if table.find(name) is None]
                    table, image = _with_zeros(table, absent), image + len(absent)
                rows = table.select([image, *(table.index(name, "data.label_column") for name in columns)])
                splits = table_splits.row_splits(table, self.split_column, split)
                for name in dict.fromkeys(splits):
                    own = [row for row, each in zip(rows, splits, strict=True) if each == name]
                    if (
                        name == "test"
                        and (found or len(own) < len(rows))
                        and not any(any(row.cells[1:]) for row in own)
                    ):
                        log.info("%s: the test rows have no labels, so they are left for predict.", path)
                        continue
                    images = self._paths(root, own, path, name)
                    found[name] += zip(images, (tables.Line(row.place, row.cells[1:]) for row in own), strict=True)
        return columns, dict(found)


def _with_zeros(table: tables.Table, names: list[str]) -> tables.Table:
    """Returns the table with columns of 0 before its own."""
    rows = [tables.Line(row.place, ["0"] * len(names) + row.cells) for row in table.rows]
    return tables.Table(tables.Line(table.header.place, names + table.header.cells), rows)


def _by_image(rows: _Rows, targets: Targets) -> dict[str, np.ndarray]:
    """Returns each image's target. The labels of several rows for one image are joined; other targets must agree."""
    found: dict[str, np.ndarray] = {}
    for (path, row), value in zip(rows, targets.encode([row for _, row in rows]), strict=True):
        earlier = found.setdefault(path, value)
        if targets.kind == "labels":
            found[path] = earlier | value
        elif not np.array_equal(earlier, value):
            raise UserError(
                f"{row.place}: {path} is listed above with another {targets.field.rstrip('s')}. "
                "Keep one row, or set data.target: labels if an image may have several."
            )
    if len(found) < len(rows) and targets.kind != "labels":
        log.warning("%d rows repeat an earlier row, and are not used.", len(rows) - len(found))
    return found


def _source(encoded: dict[str, np.ndarray], targets: Targets, root: str, table_paths: list[str]) -> Source:
    paths, values = list(encoded), list(encoded.values())

    def fields(index: int) -> Example:
        value = int(values[index]) if targets.kind == "label" else values[index].astype(np.float32)
        return {targets.field: value}

    ids = [os.path.normpath(path.removeprefix(root).lstrip("/")) for path in paths]
    return _images(ids, paths, table_paths, fields)


def _images(ids: list[str], paths: list[str], table_paths: list[str], fields: Callable[[int], Example]) -> Source:
    """Returns the images in files or embedded in the tables, each with its other `fields`."""
    on_disk = [path for path in paths if not embedded.is_reference(path)]
    contents = embedded.EmbeddedFiles() if len(on_disk) < len(paths) else None

    def read(index: int, page: int | None) -> Example:
        if contents and embedded.is_reference(paths[index]):
            return {"image": decode_image(contents.read(paths[index]), paths[index])} | fields(index)
        return {"image": read_image(paths[index], page)} | fields(index)

    return paged_source(ids, paths, read, [*table_paths, *on_disk], only_images=not contents)


def _strata(values: np.ndarray, kind: Kind) -> list[int]:
    """Returns each image's class, its rarest label, or the decile of its first number."""
    if kind == "labels":
        rarity = values / np.maximum(values.sum(axis=0), 1)
        return np.where(values.any(axis=1), rarity.argmax(axis=1), -1).tolist()
    if kind == "numbers":
        return np.searchsorted(np.quantile(values[:, 0], np.linspace(0.1, 0.9, 9)), values[:, 0]).tolist()
    return values.tolist()
