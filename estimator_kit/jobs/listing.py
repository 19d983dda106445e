"""The `list` verb."""

import textwrap
from collections.abc import Sequence
from typing import Any

from estimator_kit import registry
from estimator_kit.config import reference
from estimator_kit.config.reading import ConfigSource
from estimator_kit.errors import UserError, suggest
from estimator_kit.jobs.schema import schema


class Listing(dict[str, Any]):
    """Each class's `description` and `options`, by kind and name. `str` formats it for the terminal."""

    def __str__(self) -> str:
        lines = []
        for kind, classes in self.items():
            for name, described in classes.items():
                lines += [f"{name} ({kind})", *_wrapped(described["description"], 2)]
                for option in described["options"]:
                    default = f" = {option['default']}" if option["default"] else ""
                    lines += [f"    {option['key']}: {option['kind']}{default}", *_wrapped(option["meaning"], 8)]
                lines.append("")
        return "\n".join(lines).rstrip()


def list_classes(
    name: str | None = None, *, config: ConfigSource | None = None, imports: Sequence[str] = ()
) -> Listing:
    """Describes the registered classes and their options.

    Args:
        name: A kind, such as "model", or a class name; by default all.
        config: A config whose `imports` register more classes.
        imports: Modules or `.py` files that register more classes.

    Returns:
        The classes that match.
    """
    full_schema, listing = schema(config, imports=imports), Listing()
    for kind in registry.KINDS:
        for class_name, section in reference.classes(full_schema, kind).items():
            if name is None or name.casefold() in (kind, class_name.casefold()):
                options = [each._asdict() for each in reference.options(full_schema, section)]
                listing.setdefault(kind, {})[class_name] = {"description": section["description"], "options": options}
    if not listing:
        names = [
            *registry.KINDS,
            *(class_name for kind in registry.KINDS for class_name in reference.classes(full_schema, kind)),
        ]
        raise UserError(f"There is no kind or class '{name}'. {suggest(name or '', names)}")
    return listing


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent)
