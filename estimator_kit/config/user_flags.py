"""Parses the absl flags that a user's own code defines.

Such a flag exists only once its module is imported. So the command line leaves the arguments that it does not know
here, and `importing` calls `parse` after each import.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from absl import flags, logging

given: list[str] = []
"""The arguments that are not the kit's own, and `--verbosity`. `launch` passes them on to its tasks."""
unparsed: list[str] = []
"""The arguments that no flag has claimed yet."""
_kit_flags: dict[str, Any] = {}
"""The values of the kit's flags. A user's string flag of the same name, such as `model_dir`, gets the same value."""


@contextlib.contextmanager
def command_line(unknown: list[str], kit_flags: dict[str, Any]) -> Iterator[None]:
    """Makes a command's `unknown` arguments, and the values of the kit's own flags, available to `parse`."""
    given[:], unparsed[:] = [*unknown, f"--verbosity={logging.get_verbosity()}"], unknown
    _kit_flags.update(kit_flags)
    try:
        yield
    finally:
        for state in (given, unparsed, _kit_flags):
            state.clear()


def parse() -> None:
    """Gives each flag that is defined so far its value from the command line, or its default.

    Raises:
        flags.Error: A value is invalid, or a required flag is missing.
    """
    defined = flags.FlagValues()  # parsing through FLAGS itself would mark it as parsed too early
    defined.append_flag_values(flags.FLAGS)
    shared = [
        f"--{name}={value}"
        for name, value in _kit_flags.items()
        if isinstance(value, str) and name in defined and defined[name].flag_type() == "string"
    ]
    unparsed[:] = defined(["estimator-kit", *shared, *unparsed], known_only=True)[1:]
    allow_defaults()


def allow_defaults() -> None:
    """Lets code read the defaults of flags, unless an unclaimed argument may still replace one."""
    if not unparsed:
        flags.FLAGS.mark_as_parsed()
