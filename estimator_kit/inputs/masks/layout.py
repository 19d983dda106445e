"""Finds which mask belongs to which image."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders
from estimator_kit.inputs.formats import tables


@dataclass(frozen=True)
class Pair:
    image: str
    masks: list[str] = field(default_factory=list)
    """The files whose union is the mask."""
    runs: list[tables.Line] = field(default_factory=list)
    """Or the rows of a run-length table."""
    missing: str | None = None
    """Where the mask should have been, if there is none."""


@dataclass(frozen=True)
class Layout:
    """The names of the image folder and of the mask folder or table."""

    images: str
    masks: str

    def pairs(self, folder: str) -> dict[str, Pair]:
        """The examples in a folder by id: it holds the image folder, or one folder for each example."""
        if images := folders.child(folder, self.images):
            return self._side_by_side(folder, images)
        found = {}
        for example in folders.subfolders(folder):
            if images := folders.child(example, self.images):
                found[os.path.basename(example)] = self._one_example(example, images)
        if not found:
            raise UserError(
                f"{folder} has no '{self.images}' folder, and no folders that have one. "
                "Point data.root at the folder above the images, or name their folder with data.images."
            )
        return found

    def _side_by_side(self, folder: str, image_folder: str) -> dict[str, Pair]:
        images = _by_relative_path(image_folder)
        if not images:
            raise UserError(f"{image_folder} holds no images ({', '.join(folders.IMAGE_SUFFIXES)}).")
        where = folders.child(folder, self.masks) or os.path.join(folder, self.masks)
        found = _runs(where) if where.lower().endswith((".csv", ".tsv")) else _mask_files(where)
        by_folded = {name.casefold(): masks for name, masks in found.items()}
        pairs = {}
        for name, image in images.items():
            spellings = (name, f"{name}_mask", name + os.path.splitext(image)[1])
            masks = found.get(name) or next(filter(None, (by_folded.get(each.casefold()) for each in spellings)), None)
            if not masks:
                pairs[name] = Pair(image, missing=where)
            else:
                pairs[name] = Pair(image, runs=masks) if isinstance(masks[0], tables.Line) else Pair(image, masks)
        return pairs

    def _one_example(self, folder: str, image_folder: str) -> Pair:
        images = folders.images_under(image_folder)
        if len(images) != 1:
            raise UserError(
                f"{image_folder} should hold the one image of its example, but holds {listing(images, 3)}. "
                "If these folders are splits, name them under data.splits."
            )
        where = folders.child(folder, self.masks) or os.path.join(folder, self.masks)
        masks = folders.images_under(where)
        return Pair(images[0], masks, missing=None if masks else where)


def _by_relative_path(folder: str) -> dict[str, str]:
    paths = folders.images_under(folder)
    return folders.by_id((os.path.splitext(path.removeprefix(folder).lstrip("/"))[0], path) for path in paths)


def _mask_files(folder: str) -> dict[str, list]:
    """A mask is one file, or a folder of that name with one file for each object."""
    single, objects = _by_relative_path(folder), defaultdict(list)
    for name, path in single.items():
        objects[os.path.dirname(name)].append(path)
    return objects | {name: [path] for name, path in single.items()}


def _runs(path: str) -> dict[str, list]:
    rows = defaultdict(list)
    for line in tables.read_columns(path, ["id", "rle_mask"]) if files.exists(path) else ():
        rows[line.cells[0]].append(line)
    return rows
