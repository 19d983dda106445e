"""`list`."""

import textwrap
from collections.abc import Sequence
from typing import Any

from estimator_kit import registry
from estimator_kit.config import reference
from estimator_kit.config.reading import ConfigSource
from estimator_kit.errors import UserError, suggest
from estimator_kit.jobs.schema import schema


class Listing(dict[str, Any]):
    """By kind and name, each class's `description` and `options`. It prints as a page."""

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
    """Every registered class with its options; or those of one kind, or the one of that name."""
    whole, found = schema(config, imports=imports), Listing()
    for kind in registry.KINDS:
        for own, section in reference.classes(whole, kind).items():
            if name is None or name.casefold() in (kind, own.casefold()):
                options = [each._asdict() for each in reference.options(whole, section)]
                found.setdefault(kind, {})[own] = {"description": section["description"], "options": options}
    if not found:
        names = [*registry.KINDS, *(own for kind in registry.KINDS for own in reference.classes(whole, kind))]
        raise UserError(f"There is no kind or class '{name}'. {suggest(name or '', names)}")
    return found


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent)
