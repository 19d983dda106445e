"""The failures that the kit explains, and the words it uses to suggest a fix."""

import difflib
import signal
from collections.abc import Iterable


class KitError(Exception):
    """A failure whose message says everything; the command line prints it without a traceback."""

    exit_status = 1


class UserError(KitError):
    """The config, the data or the command is wrong."""

    exit_status = 2


class Interrupted(KitError):
    """A signal ended the job."""

    def __init__(self, number: int, advice: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. {advice}")
        self.exit_status = 128 + number


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence with the choice nearest to `name`, or with the choices when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if near:
        return f"Did you mean '{by_folded[near[0]]}'?"
    return f"Choose from: {listing(sorted(by_folded.values()), 20)}."


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return (", ".join(words[:most]) or "(none)") + more


def raise_all(heading: str, problems: list[str]) -> None:
    """Raises one error that lists every problem, if there is any."""
    if problems:
        raise UserError("\n  ".join([heading, *problems]))
