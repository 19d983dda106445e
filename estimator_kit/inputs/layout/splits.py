"""Finds the user's own splits: folders at any depth, lists of ids, or words in the files' names."""

import os
from collections.abc import Callable
from typing import TypeVar

from estimator_kit.inputs import folders, names
from estimator_kit.inputs.base import TRAIN, VALIDATION
from estimator_kit.inputs.layout.tree import Tree
from estimator_kit.inputs.names import TEST

OUTSIDE = "outside the folders of the splits (see data.splits)"
UNMARKED = "without a split in its name, unlike most images (see data.splits)"
UNLABELLED_TEST = "in a test split without labels, which is left for predict"
_ALSO_CLASSES = ("dev", "eval", "evaluation")
_LIST_FOLDERS = ("ImageSets/Segmentation", "ImageSets", "splits", "lists", "")

T = TypeVar("T")


def split_children(candidates: list[str], mask_folders: list[str] | None = None) -> dict[str, list[str]]:
    """Like `names.by_split`, but names with other common meanings, such as `dev`, count only beside `train`."""
    found = names.by_split(candidates, mask_folders or ())
    return {
        split: own
        for split, own in found.items()
        if TRAIN in found or os.path.basename(own[0]).casefold() not in _ALSO_CLASSES
    }


def split_folders_under(tree: Tree, folder: str) -> dict[str, str]:
    """Returns the split of each folder of images that stands for one, at any depth: `train/cat` or `cat/train`.

    With no other split beside it, `train` may be a class of vehicle. It is then a split only at the top, and only if
    it is alone there or has subfolders.
    """
    if folder not in tree.split_folders:
        tree.split_folders[folder] = _split_folders(tree, folder, is_top=True)
    return tree.split_folders[folder]


def _split_folders(tree: Tree, folder: str, is_top: bool) -> dict[str, str]:
    children = tree.image_folders(folder)
    found = split_children(children)
    if list(found) == [TRAIN] and not (is_top and (len(children) == 1 or tree.image_folders(found[TRAIN][0]))):
        found = {}
    splits = {path: split for split, own in found.items() for path in own}
    for child in children if TRAIN not in found else ():
        if child not in splits:
            splits |= _split_folders(tree, child, is_top and len(children) == 1)
    return splits


def locate(path: str, folder: str, split_folders: dict[str, str]) -> tuple[str | None, str]:
    """Returns the split that a file lies in, or None, and its path from `folder` without the split's folder."""
    above = os.path.dirname(path)
    while split_folders and len(above) > len(folder):
        if above in split_folders:
            return split_folders[above], relative(os.path.dirname(above) + path.removeprefix(above), folder)
        above = os.path.dirname(above)
    return None, relative(path, folder)


def relative(path: str, folder: str) -> str:
    """Returns the part of a path below a folder that it starts with."""
    return path.removeprefix(folder).lstrip("/")


def by_file_name(examples: list[T], path_of: Callable[[T], str], skipped: dict[str, str]) -> dict[str, list[T]]:
    """Divides examples by names such as `train_1.bmp` and `testA_7.bmp`, if most have one and there are two splits.

    Args:
        examples: Those that no folder or list puts in a split.
        path_of: Returns an example's image file.
        skipped: Gains the files whose names mention no split, if the others are divided.

    Returns:
        The examples of each split; else all as `train`.
    """
    found: dict[str | None, list[T]] = {split: [] for split in (*names.SPLIT_WORDS, None)}
    for example in examples:
        found[names.split_of(folders.stem(path_of(example)))].append(example)
    marked = {split: own for split, own in found.items() if split and own}
    if TRAIN not in marked or len(marked) < 2 or 2 * len(found[None]) >= len(examples):
        return {TRAIN: examples}
    skipped |= dict.fromkeys(map(path_of, found[None]), UNMARKED)
    return marked


def split_lists(tree: Tree, homes: list[str]) -> dict[str, str]:
    """Returns the list of ids of each split, from the first usual place that has one for `train` and another."""
    places = filter(None, (tree.child(home, name) for home in homes for name in _LIST_FOLDERS))
    for place in places:
        for suffix, partners in ((".txt", (VALIDATION, TEST)), (".csv", (VALIDATION,))):
            by_stem = {os.path.splitext(path)[0]: path for path in tree.files(place) if path.lower().endswith(suffix)}
            found = {split: by_stem[own[0]] for split, own in names.by_split(by_stem).items() if len(own) == 1}
            if TRAIN not in found and VALIDATION not in found and (both := tree.child(place, f"trainval{suffix}")):
                found = {TRAIN: both} | found
            if TRAIN in found and any(split in found for split in partners):
                return found
    return {}
