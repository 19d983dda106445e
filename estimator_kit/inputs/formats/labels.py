"""Class names: from a file, or from the rows that use them."""

import functools
import unicodedata
from collections.abc import Sequence

from estimator_kit.errors import UserError, map_all, suggest
from estimator_kit.inputs.formats import tables

Named = tuple[str, str]
"""(`file:line`, a class name)."""


def read_labels(path: str) -> list[str]:
    """Returns the class names in a file that has one on each line, in the order of their indices."""
    locations: dict[str, str] = {}
    for location, text in tables.read_lines(path):
        if locations.setdefault(name := text.strip(), location) != location:
            raise UserError(f"{location}: the label '{name}' is listed at {locations[name]} too. Keep one.")
    if len(locations) < 2:
        raise UserError(f"{path} must list at least two labels, one on each line.")
    return list(locations)


def labels_in(rows: Sequence[Named]) -> list[str]:
    """Returns the class names that the rows use, sorted. Refuses empty names, near-duplicates and a single class."""
    spellings: dict[str, str] = {}

    def note(location: str, name: str) -> None:
        if not name:
            raise UserError(f"{location}: the label is empty.")
        if (other := spellings.setdefault(_folded(name).rstrip("."), _composed(name))) != _composed(name):
            raise UserError(f"{location}: is the label '{name}' the same as '{other}'? Spell it one way.")

    map_all(lambda row: note(*row), rows)
    if len(spellings) < 2:
        raise UserError(f"{rows[0][0]}: every row has the label '{rows[0][1]}'. Check which column holds the labels.")
    return sorted(spellings.values())


def class_indices(rows: Sequence[Named], labels: Sequence[str]) -> list[int]:
    """Returns each row's index in `labels`. Letter case counts only if two labels differ in nothing else."""
    indices = {_folded(label): index for index, label in enumerate(labels)}
    indices = indices if len(indices) == len(labels) else {}
    exact = {_composed(label): index for index, label in enumerate(labels)}
    advice = functools.cache(lambda name: suggest(name, labels))

    def index_of(location: str, name: str) -> int:
        if (index := exact.get(_composed(name), indices.get(_folded(name)))) is None:
            raise UserError(f"{location}: there is no label '{name[:80]}'. {advice(name[:80])}")
        return index

    return map_all(lambda row: index_of(*row), rows)


def _composed(name: str) -> str:
    """Joins accents to their letters; some systems save them as separate characters."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
