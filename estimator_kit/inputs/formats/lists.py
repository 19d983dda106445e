"""Split lists: files that name the examples of a split."""

import os
from typing import TypeVar

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.layout.names import folded

T = TypeVar("T")


def listed(path: str, examples: dict[str, T], what: str = "image") -> dict[str, T]:
    """Returns the examples that a list names in its first column, by id, file name or path. `#` starts a comment."""
    chosen = {}
    by_folded = {folded(name): name for name in examples}
    lines = [(place, text.strip()) for place, text in tables.read_lines(path) if not text.lstrip().startswith("#")]
    for number, (place, text) in enumerate(lines):
        first = text.replace(";", ",").replace("\t", ",").split(",")[0].strip(' "')
        if not first:
            continue
        spellings = [each for word in (text, first, first.split()[0]) for each in (word, os.path.splitext(word)[0])]
        name = next((each for each in spellings if each in examples), None)
        name = name or next(filter(None, (by_folded.get(end) for each in spellings for end in _ends(each))), None)
        if name:
            chosen[name] = examples[name]
        elif number or first.casefold() not in ("id", "name", "image", "file", "filename"):
            raise UserError(f"{place}: there is no {what} for '{first}'.")
    if not chosen:
        raise UserError(f"{path} lists no {what}s.")
    return chosen


def _ends(path: str) -> list[str]:
    """Returns a folded path, then the same without each of its leading folders in turn."""
    parts = folded(path).replace("\\", "/").split("/")[-16:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
