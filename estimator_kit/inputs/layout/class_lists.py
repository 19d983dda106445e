"""Finds the file that gives the classes of images which lie in no class folder, as Tiny ImageNet's `val` has."""

import contextlib
import os
import re
from collections.abc import Collection

from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.base import VALIDATION
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.layout.tree import Tree


def validation_classes(tree: Tree, root: str, images: list[str], labels: Collection[str]) -> tuple[str, list[str]]:
    """Reads the nearest text file whose lines start with each image's name and its class.

    Args:
        tree: The listings of folders.
        root: The highest folder to look in.
        images: The paths of the validation images.
        labels: The classes of the training split.

    Returns:
        The file's path, and the class of each image.
    """
    known, folder = set(map(names.composed, labels)), os.path.dirname(images[0])
    while len(folder) >= len(root.rstrip("/")) and folder != os.path.dirname(folder):
        for path in tree.files(folder):
            if path.lower().endswith((".txt", ".csv", ".tsv")) and names.split_of(path) in (None, VALIDATION):
                if "submission" in names.words(os.path.basename(path)):
                    continue
                by_name = _read(path, known)
                if all(found := [by_name.get(_key(image), "") for image in images]):
                    return path, found
        folder = os.path.dirname(folder)
    raise UserError(
        f"The validation images in {os.path.dirname(images[0])} are in no folder of a class ({listing(labels, 3)}), "
        "and no list beside them gives each one's name and class. Add either, name the other splits under "
        "data.splits, or set data.labelled: false."
    )


def _read(path: str, known: set[str]) -> dict[str, str]:
    found = {}
    with contextlib.suppress(UserError):  # not text
        for _, line in tables.read_lines(path):
            cells = re.split("[,;\t]" if re.search("[,;\t]", line) else " +", names.composed(line))
            name, label, *_ = (cell.strip(' "') for cell in [*cells, ""])
            if label in known:
                found[_key(name)] = label
    return found


def _key(name: str) -> str:
    return names.folded(folders.stem(name) if folders.is_image(name) else name)
