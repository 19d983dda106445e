"""Typed, frozen options: the base of every config section and every registered class."""

import os
import re
import typing
from collections import defaultdict
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from estimator_kit.errors import suggest

Problem = tuple[tuple[str | int, ...], str]
"""The path of a key, and what is wrong with it."""


def as_list(value: Any) -> Any:
    """Wraps a single value in a list. A list is returned unchanged."""
    return value if isinstance(value, list) else [value]


def absolute(path: str | os.PathLike[str]) -> str:
    """Makes a path absolute and expands `~`. A URL is returned unchanged."""
    return os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(os.path.expanduser(path))


def _location(path: str) -> str:
    if not path:  # pydantic's own check of length refuses a path that is not UTF-8
        raise ValueError("should not be empty.")
    return absolute(path)


PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Location = Annotated[str, Field(json_schema_extra={"minLength": 1}), AfterValidator(_location)]
Strings = Annotated[list[str], BeforeValidator(as_list)]


class Options(BaseModel):
    """Checks a mapping against its annotated fields, and reports every mistake in it at once.

    A blank value means the default. Keys that give one duration in different units
    (`save_steps`, `save_epochs`, `save_seconds`) exclude each other, as do those in `exclusive`.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        protected_namespaces=(),
    )
    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = ()

    @model_validator(mode="wrap")
    @classmethod
    def _validate(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Any:
        return cls.parse(value, handler)

    @classmethod
    def parse(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Any:
        """Validates `value` with pydantic's `handler`, after dropping blank values and resolving exclusive keys."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, dict):
            raise invalid([((), f"expected keys and values, got {value!r}.")])
        given = value | {name: cls._with_default_class(name, value.get(name)) for name in cls.model_fields}
        given = {key: item for key, item in given.items() if item is not None or key not in cls.model_fields}
        problems = cls._resolve_exclusive(given, getattr(value, "ranks", {}))
        try:
            options = handler(given)
        except ValidationError as error:
            raise invalid(problems + [cls._explain(details) for details in error.errors()]) from None
        problems += [(tuple(key.split(".")), message) for key, message in options.conflicts().items()]
        if problems:
            raise invalid(problems)
        return options

    @classmethod
    def _with_default_class(cls, name: str, value: Any) -> Any:
        """Fills in the default class of a key that chooses a class, if `value` is blank or has only options."""
        field = cls.model_fields[name]
        if not any(hasattr(each, "kind") for each in (field.annotation, *typing.get_args(field.annotation))):
            return value
        default = field.default.plain() if isinstance(field.default, Options) else field.default
        if value is None:
            return default if isinstance(field.default, str | dict | list) and default else None
        default = {"class": default} if isinstance(default, str) else default
        if isinstance(value, dict) and "class" not in value and isinstance(default, dict):
            return {key: default[key] for key in _given_keys(field.default, default)} | value
        return value

    def conflicts(self) -> dict[str, str]:
        """Returns a message for each key whose value conflicts with another. Override it to check combinations."""
        return {}

    @classmethod
    def _resolve_exclusive(cls, given: dict[str, Any], ranks: dict[str, int]) -> list[Problem]:
        """Keeps, of keys that exclude each other, the one from the latest file. Two from one file are a problem."""
        durations = defaultdict(list)
        for name in cls.model_fields:
            durations[re.sub(r"_(steps|epochs|seconds)$", "_", name)].append(name)
        problems: list[Problem] = []
        for group in (*cls.exclusive, *durations.values()):
            present = sorted((key for key in group if key in given), key=lambda key: ranks.get(key, 0))
            for key in present[:-1]:
                del given[key]
                if ranks.get(key) == ranks.get(present[-1]):
                    problems.append(((present[-1],), f"cannot be given together with '{key}'; keep one."))
        return problems

    @classmethod
    def _explain(cls, error: ErrorDetails) -> Problem:
        path, value = error["loc"], error["input"]
        match error["type"]:
            case "explained" | "value_error":
                return path, error["msg"].removeprefix("Value error, ")
            case "extra_forbidden" | "invalid_key":
                return path, f"unknown key. {suggest(str(path[-1]), cls.model_fields)}"
            case "missing":
                return path, "is required."
            case "string_type" if isinstance(value, list | dict):
                return path, f"should be text, got {value!r}. Put text with brackets or braces in quotes."
            case "literal_error":
                choices = re.findall(r"'([^']*)'|(\d+)", error["ctx"]["expected"])
                return path, f"{value!r} is not allowed. {suggest(str(value), map(''.join, choices))}"
        return path, f"{error['msg'].removeprefix('Input ')}, got {value!r}."

    def plain(self, brief: bool = False) -> Any:
        """Returns the options as plain YAML values, with defaults. With `brief`, a class given by name stays a name."""
        values = {name: as_plain(getattr(self, name), brief) for name in type(self).model_fields}
        return {name: value for name, value in values.items() if value is not None}


def _given_keys(options: Any, plain: dict[str, Any]) -> list[str]:
    return [key for key in plain if key == "class" or key in getattr(options, "model_fields_set", plain)]


def given_only(value: Any, plain: Any) -> Any:
    """Returns `plain`, the YAML form of `value`, without the options that were left at their defaults."""
    if isinstance(value, Options) and isinstance(plain, dict):
        given = value.model_fields_set | {"class"}
        return {key: given_only(getattr(value, key, None), item) for key, item in plain.items() if key in given}
    return list(map(given_only, value, plain)) if isinstance(value, list) else plain


def as_plain(value: Any, brief: bool) -> Any:
    """Applies `Options.plain` to all options inside nested lists and mappings."""
    if isinstance(value, Options):
        return value.plain(brief)
    if isinstance(value, dict):
        return {key: as_plain(item, brief) for key, item in value.items()}
    return [as_plain(item, brief) for item in value] if isinstance(value, list) else value


def invalid(problems: list[Problem]) -> ValidationError:
    """Returns a pydantic error that holds `problems`."""
    details = [
        InitErrorDetails(type=PydanticCustomError("explained", "{text}", {"text": text}), loc=path, input=None)
        for path, text in problems
    ]
    return ValidationError.from_exception_data("options", details)
