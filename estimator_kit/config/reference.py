"""Turns the JSON Schema into readable text, for `estimator-kit list` and the reference page."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from estimator_kit.config import yaml_text
from estimator_kit.config.json_schema import Schema, linked_name

_LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_WORDS = {"boolean": "true or false", "string": "text", "object": "mapping"}
_HEADING = """# Reference

Every key and class, written by `estimator-kit schema --output docs/reference.md`.
[Configuration](configuration.md) has the rules for files, patterns and durations.
Where a list is expected, one value usually stands for a list of one."""


class Option(NamedTuple):
    """One row of the reference."""

    key: str
    kind: str
    default: str
    meaning: str


def options(schema: Schema, section: Schema, prefix: str = "") -> Iterator[Option]:
    """Yields the options of a `section` of `schema`. Those of nested sections get dotted keys."""
    for key, option in section["properties"].items():
        if key == "class":
            continue
        inner = schema["definitions"].get(linked_name(option["anyOf"][0]), {})
        if "properties" in inner:
            yield from options(schema, inner, f"{prefix}{key}.")
            continue
        default = yaml_text.dump(option["default"], one_line=True) if "default" in option else ""
        kind, meaning = _in_words(schema, option), option.get("description", "")
        yield Option(prefix + key, kind, "required" if "x-required" in option else default, meaning)


def classes(schema: Schema, kind: str) -> dict[str, Schema]:
    """Returns the definitions of the registered classes of one kind, by name."""
    definitions = schema["definitions"]
    cases = [case for each in definitions.values() if each.get("x-kind") == kind for case in each["anyOf"][1]["allOf"]]
    return {case["if"]["properties"]["class"]["const"]: definitions[linked_name(case["then"])] for case in cases}


def markdown(schema: Schema, kinds: Iterable[str]) -> str:
    """Returns the reference page. An option that a class shares with an earlier class is described only once."""
    parts = [_HEADING, "## Keys", _table(list(options(schema, schema)))]
    for kind in kinds:
        parts.append(f"## {kind.capitalize()} classes")
        described: dict[Option, str] = {}
        for name, section in classes(schema, kind).items():
            rows = list(options(schema, section))
            shared = [each for each in rows if each in described and kind in ("data", "encoder")]
            parts += [f"### `{name}`", section["description"], _table([each for each in rows if each not in shared])]
            for owner in dict.fromkeys(described[each] for each in shared):
                keys = ", ".join(f"`{each.key}`" for each in shared if described[each] == owner)
                parts.append(f"As in `{owner}`: {keys}.")
            described = dict.fromkeys(rows, name) | described
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(rows: list[Option]) -> str:
    lines = [f"| `{row.key}` | {' | '.join(cell.replace('|', '/') for cell in row[1:])} |" for row in rows]
    return "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *lines]) if rows else ""


def _in_words(schema: Schema, option: Schema) -> str:
    """Describes the values that an option takes, leaving out null and short forms."""
    choices = [each for each in option.get("anyOf", [option]) if each.get("type") != "null" and "not" not in each]
    lists = [each for each in choices if each.get("type") == "array"]
    return " or ".join(_type_name(schema, each) for each in lists or choices)


def _type_name(schema: Schema, choice: Schema) -> str:
    if "enum" in choice or "const" in choice:
        return ", ".join(map(str, choice.get("enum") or [choice["const"]]))
    if choice.get("type") == "array":
        return f"list of {_in_words(schema, choice.get('items', {}))}"
    name = linked_name(choice) or choice.get("type", "any value")
    name = schema["definitions"].get(name, {}).get("x-kind", name)
    limits = " and ".join(f"{sign} {choice[key]}" for key, sign in _LIMITS.items() if key in choice)
    return f"{_WORDS.get(name, name)} {limits}".strip()
