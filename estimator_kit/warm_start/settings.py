"""The `checkpoint.warm_start` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from estimator_kit import files, patterns, yaml_text
from estimator_kit.errors import UserError, raise_all
from estimator_kit.options import Location, Options, absolute, as_list


def _names_or_file(value: Any) -> Any:
    return absolute(value) if isinstance(value, str) else _names(value, "var_map")


def _names(value: Any, where: str) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(name, str) for name in value.values()):
        raise ValueError(f"{where} should map each name in the model to a name in the source.")
    return {patterns.compiles(key.removesuffix(":0")): name.removesuffix(":0") for key, name in value.items()}


class WarmStart(Options):
    checkpoint_path: Location
    """A checkpoint, a run, a module, a `.safetensors` file or folder, or `hf://owner/name[@revision]`."""
    var_map: Annotated[dict[str, str] | str, BeforeValidator(_names_or_file)] | None = None
    """Model name to source name, inline or as a JSON or YAML file. Other names are looked up as they are."""
    var_init: patterns.Patterns = []
    """Patterns of the variables to load. By default all, or the encoder for recognised weights."""
    exclude: patterns.Patterns = []
    """Patterns of variables to leave at their initial values, such as a head of another size."""
    layout: Literal["auto", "pytorch", "tensorflow"] = "auto"
    """`pytorch` kernels are transposed. `auto` goes by metadata, known names or shapes, and refuses to guess."""
    also: Annotated[list["WarmStart"], BeforeValidator(as_list)] | None = None
    """Further sources with these same keys, each for other variables."""

    def all(self) -> list["WarmStart"]:
        return [self, *(each for other in self.also or () for each in other.all())]

    def names(self) -> dict[str, str]:
        """The variable map. A file is read only now, because a resumed run does not need it."""
        if not isinstance(self.var_map, str):
            return self.var_map or {}
        problems: list[str] = []
        text = files.read_text(self.var_map).replace("\t", " ")  # JSON allows tabs, and is otherwise YAML
        names = yaml_text.parse(text.encode(), self.var_map, problems)
        raise_all("checkpoint.warm_start.var_map:", problems)
        try:
            return _names(names, "it")
        except ValueError as error:
            raise UserError(f"{self.var_map}: {error}") from None
