"""The one rule by which a config names variables.

A pattern is a regular expression that matches a whole name, or its leading part up to a slash:
`encoder`, `encoder/` and `encoder/.*` all choose `encoder/stem/kernel`; `enc` does not.
"""

import re
from collections.abc import Collection, Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from estimator_kit.config.options import as_list
from estimator_kit.errors import raise_all, suggest


def compiles(pattern: str) -> str:
    """Returns `pattern`, or raises `ValueError` if it is not a regular expression."""
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(compiles)]
Patterns = Annotated[list[Pattern], BeforeValidator(as_list)]


def _leading_parts(name: str) -> list[str]:
    slashes = [index for index, character in enumerate(name) if character == "/"]
    return [name, *(name[: index + extra] for index in reversed(slashes) for extra in (1, 0))]


def match(pattern: str, name: str) -> re.Match[str] | None:
    """Matches `pattern` against the longest possible leading part of `name`. Returns None if no part matches."""
    return next(filter(None, (re.fullmatch(pattern, part) for part in _leading_parts(name))), None)


def matches(patterns: Iterable[str], name: str) -> bool:
    """Whether any of `patterns` matches `name`."""
    return any(match(pattern, name) for pattern in patterns)


def unmatched(patterns_by_key: dict[str, Iterable[str]], names: Collection[str]) -> list[str]:
    """Returns a message for each pattern that matches none of `names`. The keys are the config keys to blame."""
    parts = {part for name in names for part in _leading_parts(name) if not part.endswith("/")}
    return [
        f"{key}: '{pattern}' matches no variable. {suggest(pattern, parts)}"
        for key, patterns in patterns_by_key.items()
        for pattern in patterns
        if not any(match(pattern, name) for name in names)
    ]


def require_matches(patterns_by_key: dict[str, Iterable[str]], names: Collection[str]) -> None:
    """Raises a `UserError` if any pattern matches none of `names`."""
    raise_all("The config names variables that the model lacks:", unmatched(patterns_by_key, names))
