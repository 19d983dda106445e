"""Decides whether the several mask files of an image are its classes, its objects, or rival versions of one mask."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.layout.matching import family

_CLASS_NAME = re.compile(r"\D{2,}|class_\d+")
_IMAGES_COMPARED = 8
_ONE_CLASS = "{background: 0, foreground: 255}"
_ADVICE = (
    "Choose one with data.mask_suffix or data.masks. If each is a class, list their names under data.classes, "
    "as in {background: 0, pet: [cat, dog]}."
)


class Kind(NamedTuple):
    """What the path of a mask file adds to its image's."""

    folder: str
    """The words of the folders between the folder of masks and the file."""
    suffix: str
    """The end of its name; or `/` and its whole name, in a folder of one image's masks."""


Masks = Mapping[str, Mapping[str, Kind]]
"""The mask files of each image."""


def class_names(masks: Masks, named: Collection[str], may_guess: bool) -> dict[str, str]:
    """Finds the class that each file stands for, as in `7_cat.png`, `cat/7.png` or `7/cat_2.png`.

    Args:
        masks: Those of all splits, so that a split with only one class is read like the others.
        named: The names of classes that the config or the run gives.
        may_guess: Whether to take words that recur among the images for classes, if none is named.

    Returns:
        The class's name for each path, or nothing if the files are not classes.
    """
    kinds = {path: kind for own in masks.values() for path, kind in own.items()}
    by_key = {key(name): name for name in named}
    by_suffix = {path: kind.suffix for path, kind in kinds.items()}
    by_folder = {path: kind.folder for path, kind in kinds.items()}
    by_both = {path: " ".join(kind) for path, kind in kinds.items()}
    for texts in (by_suffix, by_folder, by_both):
        keys = {path: key(text) for path, text in texts.items()}
        found = {path: own if own in by_key else _without_number(own) for path, own in keys.items()}
        pairs = {(image, found[path], kind.folder) for image, own in masks.items() for path, kind in own.items()}
        labels = set(found.values())
        if len({pair[:2] for pair in pairs}) < len(pairs):  # two folders have one class of the same image
            continue
        if labels & by_key.keys() - {""} and all(labels) and (len(labels) > 1 or may_guess):
            return {path: by_key.get(label, label) for path, label in found.items()}
        are_names = all(map(_CLASS_NAME.fullmatch, labels)) and not all(map(names.is_split_name, labels))
        if may_guess and are_names and 1 < len(labels) < len(pairs):
            return found
    return {}


def require_one_kind(masks: Masks, joins_suffixes: bool = False) -> None:
    """Refuses an image whose files are not just the objects of one mask."""
    for image, own in masks.items():
        paths = [path for path, kind in own.items() if not kind.suffix.startswith("/")]
        if len({(own[path].folder, joins_suffixes or family(own[path].suffix)) for path in paths}) > 1:
            raise UserError(f"{image} has masks of several kinds: {listing(paths, 3)}. {_ADVICE}")
        if len({names.folded(folders.stem(path)) for path in paths}) < len(paths):
            raise UserError(
                f"{image} has several masks with the same id: {listing(paths, 3)}. Remove or rename one, or name "
                "the right folder with data.masks."
            )


def require_one_class(masks: Masks) -> None:
    """Refuses suffixes that may or may not mark classes: `1_grade3.png` with `2_grade4.png`, or telling numbers.

    Objects are counted without gaps, and their count varies. Numbers that recur in any other way may be classes.
    """
    suffixes = [
        {path: kind.suffix for path, kind in own.items() if not kind.suffix.startswith("/")} for own in masks.values()
    ]
    kinds = {
        names.parse(key(family(suffix)))[1]: path for own in suffixes for path, suffix in own.items() if key(suffix)
    }
    numbers = [sorted({int(key(each)) for each in own.values() if key(each).isdecimal()}) for own in suffixes]
    numbers = list(filter(None, numbers))
    distinct = sorted(set(itertools.chain(*numbers)))
    has_gaps = any(own != distinct[: len(own)] for own in numbers)
    is_constant = len(numbers) > 2 and all(own == distinct for own in numbers)
    if 1 < len(distinct) <= sum(map(len, numbers)) / 2 and (has_gaps or is_constant):
        raise UserError(
            f"The numbers that end the masks' names ({listing(map(str, distinct), 4)}) may be classes or objects. "
            f"Set data.classes to {{background: 0, cat: _{distinct[0]}, dog: _{distinct[1]}}} for classes, or to "
            f"{_ONE_CLASS} for objects."
        )
    kinds.pop((), None)
    if len(kinds) > 1:
        raise UserError(
            f"The masks are of several kinds: {listing(kinds.values(), 3)}. {_ADVICE} If not, give their levels "
            f"there: {_ONE_CLASS}."
        )


def require_distinct(masks: Masks, classes: Mapping[str, str], read: Callable[[str], np.ndarray]) -> None:
    """Refuses two classes with an IoU above 0.5 in the first images that have several: they may be two annotators'."""
    several = (own for own in masks.values() if len({classes[path] for path in own}) > 1)
    shared, either = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for own in itertools.islice(several, _IMAGES_COMPARED):
        try:
            inside = {name: read(path) > 0 for name, path in {classes[path]: path for path in own}.items()}
        except UserError:  # reported when that example is read
            continue
        for one, other in itertools.combinations(sorted(inside), 2):
            if inside[one].shape == inside[other].shape:
                shared[one, other] += int(np.sum(inside[one] & inside[other]))
                either[one, other] += int(np.sum(inside[one] | inside[other]))
    for pair, count in shared.items():
        if 2 * count > either[pair]:
            where = os.path.commonpath(list(classes))
            raise UserError(
                f"{where} has masks of several kinds that mark mostly the same pixels: {listing(pair)}. {_ADVICE}"
            )


def overlay(masks: Iterable[tuple[np.ndarray, int]], size: tuple[int, int]) -> np.ndarray:
    """Joins binary masks, each with its class index. The smaller covers the larger, as a cup lies within its disc."""
    joined = np.zeros(size, np.int16)
    for mask, index in sorted(masks, key=lambda each: (each[1] != 0, -np.count_nonzero(each[0]))):
        np.copyto(joined, np.where(mask > 0, index, mask), where=mask != 0, casting="unsafe")
    return joined


def key(text: str) -> str:
    """Returns a name's words without those for masks: `_Hard-Exudates_mask` gives `hard_exudates`."""
    return "_".join(word for word in names.words(text) if word not in names.MASK_WORDS)


def _without_number(name: str) -> str:
    return re.sub(r"(?<!class)_\d+$", "", name)
