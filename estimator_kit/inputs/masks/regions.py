"""Objects that an annotation file describes, and how they become a mask."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.masks.values import VOID, MaskValues

MAX_REGIONS = 20_000
"""For one image."""
_RESERVED: dict[str | int, int] = {"_background_": 0, "__background__": 0, "background": 0, "__ignore__": VOID}

T = TypeVar("T")
Size = tuple[int, int]
Score = tuple[int, ...]


@dataclass(frozen=True)
class Category:
    """The kind of an object, as its file calls it."""

    name: str
    number: int | None = None


@dataclass(frozen=True)
class Region:
    """One object."""

    location: str
    """Where it is described, for messages."""
    category: Category | None
    """None if the file has only foreground."""
    draw: Callable[[Size], np.ndarray]
    """Returns [height, width], which is not 0 inside the object."""


@dataclass(eq=False)
class Annotation:
    """What a file says about one image."""

    file: str
    name: str
    regions: list[Region] = field(default_factory=list)
    size: Size | None = None
    """The height and width that the file gives."""
    is_ordered: bool = False
    """Whether the format says that later objects cover earlier ones."""

    def add(self, region: Region) -> None:
        if len(self.regions) == MAX_REGIONS:
            raise UserError(
                f"{region.location}: '{self.name}' has more than {MAX_REGIONS:,} objects, which is the limit. "
                "Cut the image into parts."
            )
        self.regions.append(region)

    def draw(self, size: Size, classes: Mapping[Category | str | None, int]) -> np.ndarray:
        """Returns [height, width] of class indices.

        Later objects cover earlier ones. But unless `is_ordered`, an object that would lose more than half of its
        pixels stays on top of larger ones, as a window does on a wall.
        """
        if self.size and self.size != size:
            raise UserError(
                f"{self.file} gives '{self.name}' {self.size[1]}x{self.size[0]} pixels, but the image has "
                f"{size[1]}x{size[0]}. Use the image that was annotated, at that size and turned that way."
            )
        owners, areas = np.zeros(size, np.int16, order="F"), np.zeros(len(self.regions) + 1, int)  # 0 is no object
        for number, region in enumerate(self.regions, 1):
            inside = region.draw(size).astype(bool, copy=False)
            np.copyto(owners, number, where=inside)
            areas[number] = np.count_nonzero(inside)
        indices = np.array([0, *(classes[region.category] for region in self.regions)], np.int16)
        if not self.is_ordered and len(set(indices[1:])) > 1:
            hidden = np.flatnonzero(2 * np.bincount(owners.ravel("K"), minlength=len(areas)) < areas)
            for number in sorted(hidden.tolist(), key=lambda number: -areas[number]):
                inside = self.regions[number - 1].draw(size).astype(bool, copy=False)
                owners[inside] = np.where(areas[owners[inside]] > areas[number], number, owners[inside])
        return np.ascontiguousarray(indices[owners])


class AnnotationFile:
    """The annotations of many images. Their names are only looked up among known images, and are never opened."""

    def __init__(self, annotations: Iterable[Annotation], unlisted: str) -> None:
        self.annotations = list(annotations)
        self.unlisted = unlisted
        """What an image that the file does not list is, in the words of `data.missing_masks`."""
        self._by_tail: dict[tuple[str, ...], list[tuple[int, Annotation]]] = defaultdict(list)
        for annotation in self.annotations:
            parts = _parts(annotation.name)
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append((start, annotation))

    def match(self, images: Iterable[str], split: str | None) -> dict[str, Annotation]:
        """Returns the annotation of each image path that has one: that whose name shares the longest end with it."""
        claims: dict[Annotation, list[tuple[Score, str]]] = defaultdict(list)
        for path in images:
            parts, stem = _parts(path), folders.stem(path)
            tail = next((parts[start:] for start in range(len(parts)) if parts[start:] in self._by_tail), ())
            fits = [
                ((cut, folders.stem(each.name) != stem), each)
                for cut, each in self._by_tail.get(tail, ())
                if not names.lies_in_other_split(each.name, split)
            ]
            if fits:
                (_, differs), best = _best(fits, f"{fits[0][1].file}: {path}", lambda each: each.name)
                claims[best].append(((-len(tail), path.count("/"), differs), path))
        return {_best(own, f"{each.file}: '{each.name}'", str)[1]: each for each, own in claims.items()}


def _best(scored: Sequence[tuple[Score, T]], subject: str, describe: Callable[[T], str]) -> tuple[Score, T]:
    """Returns the item with the lowest score. A tie is an error."""
    first, *others = sorted(scored, key=lambda pair: pair[0])
    if others and others[0][0] == first[0]:
        raise UserError(
            f"{subject} could be '{describe(first[1])}' or '{describe(others[0][1])}'. "
            "List each image once, with its folder."
        )
    return first


def _parts(name: str) -> tuple[str, ...]:
    """Returns the last few parts of a path, folded and without an image's extension."""
    name = os.path.splitext(name)[0] if folders.is_image(name) else name
    return tuple(part for part in names.folded(name).replace("\\", "/").split("/") if part not in ("", "."))[-8:]


def classes_of(
    annotations: Iterable[Annotation], values: MaskValues, by_file: Mapping[str, str]
) -> tuple[list[str], dict[Category | None, int]]:
    """Returns the class names and each category's class index.

    Without `values.classes`, each category that has an object is a class, after the background. With it, a category
    belongs to the class that lists its name, or else has its name, or else lists its number. `by_file` has the
    category of each mask file that shows only one.
    """
    regions = itertools.chain.from_iterable(each.regions for each in annotations)
    locations = {region.category: region.location for region in regions if region.category}
    locations |= {Category(name): path for path, name in by_file.items()}
    meanings = dict(_RESERVED)
    if values.classes:
        labels = list(values.classes)
    else:
        ignored = {_key(value) for value in values.void} | set(_RESERVED)
        kept = [each for each in locations if _key(each.name) not in ignored and each.number not in ignored]
        ordered = sorted(kept, key=lambda each: (each.number is None, each.number or 0, each.name))
        spellings = {_key(each.name): files.printable(each.name) for each in ordered}
        labels = ["background", *(spellings.values() or ["foreground"])]
    meanings |= {_key(label): index for index, label in enumerate(labels)}
    meanings |= {_key(value): index for index, own in enumerate((values.classes or {}).values()) for value in own}
    meanings |= {_key(value): VOID for value in values.void}
    classes: dict[Category | None, int] = {None: 1}
    for category, location in locations.items():
        keys = [key for key in (_key(category.name), category.number) if key in meanings]
        if not keys:
            number = "" if category.number is None else f" (number {category.number})"
            raise UserError(
                f"{location}: data.classes does not explain the category '{category.name}'{number}. "
                f"{suggest(category.name, labels)} List it under a class or data.void, or remove data.classes."
            )
        classes[category] = VOID if category.number in values.void else meanings[keys[0]]
    return labels, classes


def _key(value: str | int) -> str | int:
    return names.folded(files.printable(value)) if isinstance(value, str) else value
