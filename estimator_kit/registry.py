"""Maps the class names in configs to classes. Built-in classes and entry points are loaded at the first lookup."""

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
"""Every module in these packages is imported, which registers its classes."""
_classes: dict[str, dict[str, type["Component"]]] = defaultdict(dict)


class Component(Options):
    """The base of every class that a config chooses, as `{class: Name, option: value}` or just `Name`."""

    kind: ClassVar[str]
    class_name: ClassVar[str]
    _bare: bool = False

    @classmethod
    def parse(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Any:
        """Builds the registered class that `value` names, with the rest of `value` as its options."""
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
        """The name under which the class is registered."""
        return vars(type(self)).get("class_name", type(self).__name__)

    def plain(self, brief: bool = False) -> Any:
        return self.name if brief and self._bare else {"class": self.name, **super().plain(brief)}


C = TypeVar("C", bound=type[Component])


def register(cls: C, name: str | None = None) -> C:
    """Makes a class available to configs. Use it as a decorator.

    Args:
        cls: A subclass of `Model`, `Data`, `Encoder`, `Transform` or another base class. Its annotated fields are its
            options.
        name: The name that configs use; by default the class's own.

    Returns:
        `cls`.

    Raises:
        UserError: `cls` has no such base, or another module has registered the same name for that kind.
    """
    name = name or cls.__name__
    if not (issubclass(cls, Component) and hasattr(cls, "kind")):
        raise UserError(f"Cannot register {name}: derive it from Model, Data, Transform or another base class.")
    existing = _classes[cls.kind].get(name)
    if existing and existing.__module__ != cls.__module__:
        raise UserError(f"{existing.__module__} and {cls.__module__} both register a {cls.kind} '{name}'; rename one.")
    cls.class_name = name
    _classes[cls.kind][name] = cls
    return cls


def registered(kind: str) -> dict[str, type[Component]]:
    """Returns every registered class of one kind, such as "model", by name."""
    _load_built_ins()
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()
    return dict(_classes[kind])


def lookup(kind: str, name: str) -> type[Component]:
    """Returns the class registered as `name` for this `kind`, or raises a `UserError` with the closest name."""
    _load_built_ins()
    if name not in _classes[kind] and name not in registered(kind):
        raise UserError(
            f"no {kind} class is named '{name}'. {suggest(name, _classes[kind])} "
            "(For a class of your own, list its file under 'imports', or add --set imports=FILE.py.)"
        )
    return _classes[kind][name]


@functools.cache
def _load_built_ins() -> None:
    for name in _BUILT_IN_PACKAGES:
        package = importlib.import_module(f"estimator_kit.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
