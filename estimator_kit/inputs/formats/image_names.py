"""Reads tables that name images, and finds the files that the names stand for."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from estimator_kit import files
from estimator_kit.errors import UserError, listing, map_all
from estimator_kit.inputs import folders
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.formats.table_splits import split_in
from estimator_kit.inputs.names import TEST, folded, says_images

IMAGE_COLUMNS = (
    *("image", "file_name", "file_path", "image_path", "image_name", "image_file", "image_filename", "img_path"),
    *("img_name", "img", "images", "file", "path", "fname", "filenames", "filepaths", "image_id", "img_id"),
)
ID_COLUMNS = ("id", "name", "id_code", "key")
_MISSING_SHOWN = 100


def read_table(path: str, expected: Iterable[tables.Names]) -> tables.Table:
    """Reads a table of images. Without a header, its columns are called `1`, `2` and so on."""
    table = tables.read_table(path, [IMAGE_COLUMNS, ID_COLUMNS, *expected])
    rows = [table.header, *table.rows]
    if len(table.names) == 1 and not _is_image(table.names[0]) and _is_image(table.names[0].split()[0]):
        rows = [tables.Line(row.place, ",".join(row.cells).split()) for row in rows]  # as in `1.jpg cat`
    if not any(map(_is_image, rows[0].cells)):
        return table
    return tables.Table(tables.Line(rows[0].place, [str(number + 1) for number in range(len(rows[0].cells))]), rows)


def image_column(table: tables.Table, given: str | None) -> int:
    """Returns the index of the column `given`, or else of the one with a usual name or with file names in it."""
    if given:
        return table.index(given, "data.image_column")
    if (index := table.find("image")) is not None:
        return index
    if len(embedded := list(filter(table.holds_bytes, range(len(table.names))))) == 1:
        return embedded[0]
    with_files = [index for row in table.rows[:1] for index, cell in enumerate(row.cells) if _is_image(cell)]
    usual = table.present(IMAGE_COLUMNS)
    found = [index for index in usual if index in with_files] or usual or with_files or table.present(ID_COLUMNS)[:1]
    (first,) = tables.Table(table.header, table.rows[:1]).select(found or [0])
    if len(set(map(os.path.basename, first.cells))) > 1:
        raise UserError(
            f"{table.header.place}: the columns {listing(table.names[index] for index in found)} could each name "
            "the images. Choose one with data.image_column."
        )
    longest = max(found, key=lambda index: len(table.rows[0].cells[index]), default=None)
    return table.index("image", "data.image_column") if longest is None else longest


def _is_image(cell: str) -> bool:
    return folders.is_image(_plain(cell))


def _plain(name: str) -> str:
    """Normalises a path, and drops the caption's number from Flickr's `1.jpg#0`."""
    name = os.path.normpath(name.strip().replace("\\", "/"))
    stem, mark, number = name.rpartition("#")
    return stem if mark and number.isdigit() and folders.is_image(stem) else name


@dataclass(frozen=True)
class ImageFinder:
    """Finds images below `root`, or below its folder `images` if that is given."""

    root: str
    images: str | None = None

    def paths(
        self, rows: Sequence[tables.Line], table: str, split: str, hints: Sequence[str] = (), confined: bool = True
    ) -> list[str]:
        """Returns the path of each row's image. A name may lack its suffix, or differ in letter case or Unicode form.

        Args:
            rows: Their first cells are the names.
            table: The file that the rows come from.
            split: Their split, whose folder is preferred where a name occurs in several.
            hints: Folders below the root to try before `images/`.
            confined: Whether to refuse names that lead out of the data.
        """
        top = os.path.join(self.root, self.images) if self.images else self.root
        below = filter(None, (folders.child(self.root, name) for name in (*hints, "images")))
        starts = [top] if self.images else [os.path.dirname(table), top, *below]
        names = [_plain(row.cells[0]) for row in rows]
        map_all(_require_name, rows)
        start = next((each for each in starts if _is_file(os.path.join(each, names[0]))), None)
        paths = [os.path.join(start or starts[0], name) for name in names]
        allowed = tuple(os.path.join(os.path.abspath(each), "") for each in (self.root, top, os.path.dirname(table)))
        for row, path in zip(rows, paths, strict=True):
            if confined and not os.path.abspath(path).startswith(allowed):
                raise UserError(
                    f"{row.place}: {row.cells[0]} lies outside {top}. Name the images from there, or set data.images."
                )
        if lacking := [index for index, path in enumerate(paths) if not (start and _is_file(path))]:
            found = _search(start or top, [rows[index] for index in lacking], split, os.path.dirname(table))
            for index, path in zip(lacking, found, strict=True):
                paths[index] = path
        return paths


def _require_name(row: tables.Line) -> None:
    if not row.cells[0] or "\0" in row.cells[0]:
        raise UserError(f"{row.place}: the image's name is empty or not text. Correct or remove the row.")


def _is_file(path: str) -> bool:
    return files.exists(path) and (folders.is_image(path) or not files.is_folder(path))


def _search(top: str, rows: Sequence[tables.Line], split: str, home: str) -> list[str]:
    """Matches each name with the end of a path below `top`. `home` is the table's folder."""
    keys = [folded(_plain(row.cells[0].removeprefix(os.path.join(top, "")))) for row in rows]
    paths = folders.images_under(top)
    stems = {folded(folders.stem(path)) for path in paths}
    padded = {stem.lstrip("0") or "0": stem for stem in stems if stem.isdecimal()}  # spreadsheets drop leading zeros
    if len(padded) == sum(map(str.isdecimal, stems)):
        keys = [key if key in stems else padded.get(key, key) for key in keys]
    matches: dict[str, list[tuple[str, str]]] = {key: [] for key in keys}  # (folder before the name, path)
    for path in paths:
        parts = [os.path.basename(top), *path.removeprefix(top).strip("/").split("/")]
        for cut in range(len(parts)):
            tail = folded("/".join(parts[cut:]))
            for key in matches.keys() & {tail, os.path.splitext(tail)[0]}:
                matches[key].append(("/".join(parts[1:cut]), path))
    preferences: list[Callable[[str], object]] = [
        lambda folder: os.path.join(top, folder, "").startswith(os.path.join(home, "")),
        lambda folder: split_in(folder) == split,
        lambda folder: split_in(folder) != TEST,
        lambda folder: not folder or any(map(says_images, folder.split("/"))),
    ]
    for prefer in preferences:
        if all(len(own) < 2 for own in matches.values()):
            break
        kept = {key: [each for each in own if prefer(each[0])] for key, own in matches.items()}
        if 2 * sum(map(bool, kept.values())) > len(kept):
            matches = kept
    missing: dict[str, str] = {}
    for row, key in zip(rows, keys, strict=True):
        if len(matches[key]) > 1:
            raise UserError(
                f"{row.place}: '{row.cells[0]}' could be {listing(path for _, path in matches[key])}. "
                "Give the whole name, or the folder with data.images."
            )
        if not matches[key]:
            missing.setdefault(key, f"{row.place}: there is no image {row.cells[0]} in {top}.")
    if missing:
        shown = "\n  ".join(list(missing.values())[:_MISSING_SHOWN])
        count = f"\n  {len(missing):,} images are missing in all." if len(missing) > 1 else ""
        raise UserError(f"{shown}{count} Correct the table, or set data.images.")
    return [matches[key][0][1] for key in keys]
