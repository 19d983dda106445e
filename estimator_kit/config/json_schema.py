"""The config as a JSON Schema, for editors and for the reference.

A file may leave any key to the files that it extends, so the schema requires none.
"""

import ast
import functools
import inspect
import itertools
import textwrap
import types
import typing
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from estimator_kit import registry
from estimator_kit.config.options import Options, as_plain
from estimator_kit.experiment.config import Config

Schema = dict[str, Any]
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NULL = {"type": "null"}


def json_schema() -> Schema:
    """Covers every class that is registered so far."""
    definitions: Schema = {}
    whole = _section(Config, definitions)
    extends = _option(_either({"type": "string"}, _list_of({"type": "string"})), "Relative to this file.")
    for kind in registry.KINDS:
        classes = dict(sorted(registry.registered(kind).items()))
        definitions |= {f"{kind}.{name}": _section(each, definitions, name) for name, each in classes.items()}
        cases = [
            {"if": {"properties": {"class": {"const": name}}, "required": ["class"]}, "then": _link(f"{kind}.{name}")}
            for name in classes
        ]
        chosen = {"type": "object", "properties": {"class": {"enum": list(classes)}}, "allOf": cases}
        definitions[kind] = _either({"enum": list(classes)}, chosen)
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An estimator_kit config"}
    return head | whole | {"properties": {"extends": extends} | whole["properties"], "definitions": definitions}


def _section(section: type[Options], definitions: Schema, name: str | None = None) -> Schema:
    notes = {key: note for owner in reversed(section.__mro__) for key, note in _notes(owner).items()}
    properties = {
        key: _option(_type(field.annotation, field.metadata, definitions), notes.get(key), field)
        for key, field in section.model_fields.items()
    }
    return {
        "type": "object",
        "description": " ".join((section.__doc__ or "").split()),
        "properties": ({"class": {"const": name}} if name else {}) | properties,
        "additionalProperties": False,
    }


def _option(kind: Schema, note: str | None, field: FieldInfo | None = None) -> Schema:
    """A blank value stands for the default, so null is always allowed."""
    found = _either(kind, _NULL) | ({"description": note} if note else {})
    if field is None or field.is_required():
        return found | ({"x-required": True} if field else {})
    default = field.get_default(call_default_factory=True)
    if isinstance(default, Options):
        return found | ({"default": default.name} if isinstance(default, registry.Component) else {})
    return found if default in (None, [], {}) else found | {"default": as_plain(default, brief=True)}


def _type(annotation: Any, metadata: list[Any], definitions: Schema) -> Schema:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0], [*metadata, *FieldInfo.from_annotation(annotation).metadata], definitions)
    if origin in (typing.Union, types.UnionType):
        return _either(*(_type(each, metadata, definitions) for each in arguments if each is not type(None)))
    if origin is Literal:
        return {"enum": list(arguments)}
    has_short_form = any(isinstance(each, BeforeValidator) for each in metadata)
    if origin is list:
        item = _type(arguments[0], [], definitions) if arguments else {}
        return _either(_list_of(item), item) if has_short_form else _list_of(item)
    if origin in _TYPES:
        limits = {word: getattr(each, key) for each in metadata for key, word in _BOUNDS.items() if hasattr(each, key)}
        return {"type": _TYPES[origin], **limits}
    if origin is dict:
        found = {"type": "object", "additionalProperties": _type(arguments[1], [], definitions) if arguments else {}}
    elif isinstance(origin, type) and issubclass(origin, registry.Component):
        found = _link(origin.kind)
    elif isinstance(origin, type) and issubclass(origin, Options):
        found = _link(origin.__name__)
        if origin.__name__ not in definitions:
            definitions[origin.__name__] = {}  # a section may hold its own kind
            definitions[origin.__name__] = _section(origin, definitions)
    else:
        return {}
    return _either(found, {"not": {"type": "object"}}) if has_short_form else found


def _either(*choices: Schema) -> Schema:
    flat = [each for choice in choices for each in choice.get("anyOf", [choice])]
    return {"anyOf": flat} if flat[1:] else flat[0]


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _link(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


@functools.cache
def _notes(owner: type) -> dict[str, str]:
    """The docstrings below a class's attributes. Pydantic would read them at every start, which is slow."""
    try:
        source = textwrap.dedent(inspect.getsource(owner)) if issubclass(owner, Options) else ""
    except (OSError, TypeError):  # a class that was made without a file
        return {}
    body = [line for each in ast.parse(source).body for line in getattr(each, "body", ())]
    return {
        ast.unparse(line.target): " ".join(str(below.value.value).split())
        for line, below in itertools.pairwise(body)
        if isinstance(line, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    }
