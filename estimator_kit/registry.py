"""Names to classes. Built-in classes and entry points load when a config first names their kind."""

import functools
import importlib
import importlib.metadata
import pkgutil
from collections import defaultdict
from typing import Any, ClassVar, Self, TypeVar

from pydantic import ModelWrapValidatorHandler

from estimator_kit.config.options import Options, invalid
from estimator_kit.errors import UserError, suggest

ENTRY_POINT_GROUP = "estimator_kit"

KINDS = ("model", "data", "encoder", "decoder", "transform", "optimizer", "schedule")
_BUILT_IN_PACKAGES = ("optimization", "transforms", "networks", "inputs", "model_fns", "estimator")
"""Every module below these is imported, so a task is registered by being there."""
_classes: dict[str, dict[str, type["Component"]]] = defaultdict(dict)


class Component(Options):
    """Options with behaviour, chosen in a config as `{class: Name, ...}` or just `Name`."""

    kind: ClassVar[str]
    class_name: ClassVar[str]
    _bare: bool = False

    @classmethod
    def parse(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Any:
        if isinstance(value, str):
            component = cls.parse({"class": value}, handler)
            component._bare = True
            return component
        if isinstance(value, dict) and "class" in value:
            try:
                chosen = lookup(cls.kind, str(value["class"]))
            except UserError as error:
                raise invalid([(("class",), str(error))]) from None
            rest = value.copy()
            del rest["class"]
            return chosen.model_validate(rest)
        if isinstance(value, dict) and "kind" in vars(cls):
            raise invalid([(("class",), f"is required. {suggest('', registered(cls.kind))}")])
        return super().parse(value, handler)

    @property
    def name(self) -> str:
        return vars(type(self)).get("class_name", type(self).__name__)

    def plain(self, brief: bool = False) -> Any:
        return self.name if brief and self._bare else {"class": self.name, **super().plain(brief)}


C = TypeVar("C", bound=type[Component])


def register(cls: C, name: str | None = None) -> C:
    """Class decorator: lets configs choose `cls` by its name."""
    name = name or cls.__name__
    if not (issubclass(cls, Component) and hasattr(cls, "kind")):
        raise UserError(f"Cannot register {name}: derive it from Model, Data, Transform or another base class.")
    known = _classes[cls.kind].get(name)
    if known and known.__module__ != cls.__module__:
        raise UserError(f"{known.__module__} and {cls.__module__} both register a {cls.kind} '{name}'; rename one.")
    cls.class_name = name
    _classes[cls.kind][name] = cls
    return cls


def registered(kind: str) -> dict[str, type[Component]]:
    """Every class of one kind, by name."""
    _load_built_ins()
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()
    return dict(_classes[kind])


def lookup(kind: str, name: str) -> type[Component]:
    _load_built_ins()
    if name not in _classes[kind] and name not in registered(kind):
        raise UserError(
            f"no {kind} class is named '{name}'. {suggest(name, _classes[kind])} "
            "(A class of your own needs its module under 'imports'.)"
        )
    return _classes[kind][name]


@functools.cache
def _load_built_ins() -> None:
    for name in _BUILT_IN_PACKAGES:
        package = importlib.import_module(f"estimator_kit.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
