"""A warm start's report, for the terminal."""

import collections
from collections.abc import Collection
from typing import Any

from estimator_kit.errors import listing

_TITLES = {
    "loaded": "loaded",
    "transposed": "of them transposed from PyTorch's layout",
    "adapted": "of them extended from RGB to the data's channels",
    "initial": "left at initial values",
    "unused": "unused in the source",
}


def describe(report: dict[str, Any], in_full: bool = False) -> str:
    """Returns the text of a `Plan.report`: counts by scope, or with `in_full` every variable."""
    lines = [f"Warm start from {report['source']}"]
    for key, title in _TITLES.items():
        names = report.get(key, [])
        if key in ("transposed", "adapted") and not names:
            continue
        lines.append(f"  {len(names)} {title}" + ("" if in_full or not names else f": {_by_scope(names)}"))
        if in_full:
            lines += [f"    {name} <- {names[name]}" if key == "loaded" else f"    {name}" for name in names]
    return "\n".join(lines)


def _by_scope(names: Collection[str]) -> str:
    if len(names) <= 4:
        return listing(names)
    scopes = collections.Counter(name.replace(".", "/").partition("/")[0] for name in names)
    return listing((f"{scope} ({count})" for scope, count in scopes.items()), 8)
