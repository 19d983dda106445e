"""The kit's exceptions, and helpers for their messages."""

import difflib
import signal
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class KitError(Exception):
    """An expected failure. The command line prints its message without a traceback, and exits with `exit_status`."""

    exit_status = 1
    result: object = None
    """What the verb found before it failed, if that is worth printing too."""


class UserError(KitError):
    """A mistake in the config, the data or the command."""

    exit_status = 2
    may_pass = False
    """Whether a second attempt may succeed."""


class Interrupted(KitError):
    """A signal ended the job."""

    def __init__(self, signal_number: int, advice: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}. {advice}")
        self.exit_status = 128 + signal_number


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns "Did you mean ...?" with the choice closest to `name`, or lists the choices if none is close."""
    by_lowercase = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_lowercase, n=1)
    if nearest:
        return f"Did you mean '{by_lowercase[nearest[0]]}'?"
    return f"Choose from: {listing(sorted(by_lowercase.values()), 20)}."


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Joins the first `limit` items for a message, as in "a, b and 3 more"."""
    words = [str(item) for item in items]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return (", ".join(words[:limit]) or "(none)") + more


def raise_all(heading: str, problems: list[str]) -> None:
    """Raises a `UserError` that lists `problems` below `heading`. Does nothing if there are none."""
    if problems:
        raise UserError("\n  ".join([heading, *problems]))


def map_all(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Returns `function` of each item. It goes on after a `UserError`, and then raises one that lists them all."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except UserError as error:
            if error.may_pass:
                raise
            problems.append(error)
    if len(problems) == 1:
        raise problems[0]
    more = [f"and {len(problems) - 1000:,} more"] if len(problems) > 1000 else []
    raise_all(f"The data has {len(problems):,} faults:", [*map(str, problems[:1000]), *more])
    return results
