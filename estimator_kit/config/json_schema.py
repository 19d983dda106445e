"""The JSON Schema of configs, for editors and the reference. Pydantic writes it; this module adds the kit's rules."""

from collections.abc import Mapping
from typing import Any

from pydantic._internal._docs_extraction import extract_docstrings_from_cls
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from estimator_kit.config.options import Options, as_plain

Schema = dict[str, Any]


def json_schema(config: type[Options], registered: Mapping[str, Mapping[str, type[Options]]]) -> Schema:
    """Builds the schema. It requires no key, since a file may leave any to the files that it extends.

    Args:
        config: The class of a whole config.
        registered: The classes that a config can choose, by kind and name.

    Returns:
        A draft-07 schema. The definition of each kind's base class has the kind as `x-kind`.
    """
    classes = [cls for by_name in registered.values() for cls in by_name.values()]
    bases = {vars(base)["kind"]: base for cls in classes for base in cls.__mro__ if "kind" in vars(base)}
    links, generated = models_json_schema(
        [(cls, "validation") for cls in (config, *bases.values(), *classes)],
        by_alias=False,
        ref_template="#/definitions/{model}",
        schema_generator=_Generator,
    )
    definitions = generated["$defs"]
    for kind, base in bases.items():
        choices = {name: links[cls, "validation"] for name, cls in sorted(registered[kind].items())}
        definitions[linked_name(links[base, "validation"])] = _choice_of_class(choices) | {"x-kind": kind}
    root = definitions.pop(linked_name(links[config, "validation"]))
    files = _any_of({"type": "string"}, {"type": "array", "items": {"type": "string"}}, {"type": "null"})
    root["properties"] = {"extends": files | {"description": "Relative to this file."}} | root["properties"]
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An estimator_kit config"}
    return head | root | {"definitions": definitions}


def linked_name(schema: Schema) -> str:
    """Returns the name of the definition that `schema` refers to, or "" if it is no reference."""
    return schema.get("$ref", "").rpartition("/")[2]


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        cls, section = schema["cls"], super().model_schema(schema)
        if not issubclass(cls, Options):
            return section
        # `use_attribute_docstrings` would read them as each class is defined, which slows every start.
        docstrings: dict[str, str] = {}
        for owner in reversed(cls.__mro__[: cls.__mro__.index(Options)]):
            docstrings |= extract_docstrings_from_cls(owner, use_inspect=True)
        properties = {"class": {"type": "string"}} if hasattr(cls, "kind") else {}
        for key, field in cls.model_fields.items():
            option = properties[key] = _any_of(section["properties"][key], {"type": "null"})  # blank: the default
            if description := docstrings.get(key, field.description):
                option["description"] = " ".join(description.split())
            default = field.get_default(call_default_factory=True)
            if field.is_required():
                option["x-required"] = True
            elif isinstance(default, Options):
                option |= {"default": default.plain()["class"]} if hasattr(default, "kind") else {}
            elif default not in (None, [], {}):
                option["default"] = as_plain(default, brief=True)
        description = " ".join((cls.__doc__ or "").split())
        return {"type": "object", "description": description, "properties": properties, "additionalProperties": False}

    def function_before_schema(self, schema: Any) -> Schema:
        """A `BeforeValidator` allows a short form: one item for a list, or anything else for a mapping."""
        full = self.generate_inner(schema["schema"])
        if full.get("type") == "array":
            return _any_of(full, full.get("items", {}))
        return _any_of(full, {"not": {"type": "object"}}) if full.get("type") == "object" or "$ref" in full else full

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])  # `model_schema` writes defaults as YAML has them

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


def _choice_of_class(choices: dict[str, Schema]) -> Schema:
    """Allows a class's bare name, or a mapping with that `class` and its options."""
    cases = [
        {"if": {"properties": {"class": {"const": name}}, "required": ["class"]}, "then": link}
        for name, link in choices.items()
    ]
    names = {"enum": list(choices)}
    return _any_of(names, {"type": "object", "properties": {"class": names}, "allOf": cases})


def _any_of(*choices: Schema) -> Schema:
    flat = [each for choice in choices for each in choice.get("anyOf", [choice])]
    return {"anyOf": [each for index, each in enumerate(flat) if each not in flat[:index]]}
