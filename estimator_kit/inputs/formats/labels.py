"""Class names: from a file, or from the rows that use them."""

import unicodedata
from collections.abc import Sequence

from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs.formats import tables

Named = tuple[str, str]
"""(`file:line`, a class name)."""


def read_labels(path: str) -> list[str]:
    """One name on each line. Their order gives the classes' numbers."""
    places: dict[str, str] = {}
    for place, text in tables.read_lines(path):
        if places.setdefault(text.strip(), place) != place:
            raise UserError(f"{place}: the label '{text.strip()}' is listed at {places[text.strip()]} too. Keep one.")
    if len(places) < 2:
        raise UserError(f"{path} must list at least two labels, one on each line.")
    return list(places)


def labels_in(rows: Sequence[Named]) -> list[str]:
    """The names that the rows use, sorted."""
    spellings: dict[str, str] = {}
    for place, name in rows:
        if not name:
            raise UserError(f"{place}: the label is empty.")
        if (other := spellings.setdefault(_folded(name).rstrip("."), _composed(name))) != _composed(name):
            raise UserError(f"{place}: is the label '{name}' the same as '{other}'? Spell it one way.")
    if len(spellings) < 2:
        raise UserError(f"{rows[0][0]}: every row has the label '{rows[0][1]}'. Check which column holds the labels.")
    return sorted(spellings.values())


def numbered(rows: Sequence[Named], labels: Sequence[str]) -> list[int]:
    """Each row's class. Letter case counts only where two labels differ in nothing else."""
    numbers = {_folded(label): number for number, label in enumerate(labels)}
    numbers = numbers if len(numbers) == len(labels) else {}
    exact = {_composed(label): number for number, label in enumerate(labels)}
    found = [exact.get(_composed(name), numbers.get(_folded(name), -1)) for _, name in rows]
    if -1 in found:
        place, name = rows[found.index(-1)]
        raise UserError(f"{place}: there is no label '{name[:80]}'. {suggest(name[:80], labels)}")
    return found


def _composed(name: str) -> str:
    """Some systems save an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
