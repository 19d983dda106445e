"""Plans a warm start: matches a model's variables with stored weights, and reports every mismatch at once."""

import difflib
import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from estimator_kit import files
from estimator_kit.config import patterns, yaml_text
from estimator_kit.config.options import Location, Options, absolute, as_list
from estimator_kit.errors import UserError, listing, raise_all
from estimator_kit.networks.encoder import for_channels
from estimator_kit.pretrained.architectures import encoder_problems, resnet_differences
from estimator_kit.pretrained.known_maps import RESNET, recognise
from estimator_kit.pretrained.sources import StoredWeights, open_weights

Shape = tuple[int, ...]
_KEY = "checkpoint.warm_start"
_OPTIONAL = re.compile(r"(.*/)?input/(mean|deviation)")
"""Variables that a source may lack. Without them, the encoder's `normalization` option applies."""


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
        """Returns this source and those under `also`."""
        return [self, *(each for other in self.also or () for each in other.all())]

    def names(self) -> dict[str, str]:
        """Returns the variable map. A file is read only here, because a resumed run does not need it."""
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


@dataclass(frozen=True)
class _Part:
    """The variables that one source provides: `loaded` maps model names to source names."""

    source: StoredWeights
    loaded: dict[str, str]
    transposed: bool
    adapted: dict[str, int]
    """The variables that are extended from RGB, each with the model's number of channels."""


@dataclass(frozen=True)
class Plan:
    """Which of the model's `variables` are loaded from which source."""

    parts: list[_Part]
    variables: list[str]

    @property
    def loaded(self) -> dict[str, str]:
        """The source's name for each variable that is loaded."""
        return {ours: theirs for part in self.parts for ours, theirs in part.loaded.items()}

    def value(self, name: str) -> np.ndarray:
        """Reads the value for the model's variable `name`, in TensorFlow's layout."""
        part = next(part for part in self.parts if name in part.loaded)
        value = np.asarray(part.source.read(part.loaded[name]))
        value = value.transpose(_axes(name, value.ndim, part.transposed))
        return _from_rgb(value, part.adapted[name]) if name in part.adapted else value

    def report(self) -> dict[str, object]:
        """Lists what is loaded, transposed, left at its initial value and unused, for `warm_start.json`."""
        loaded = self.loaded
        return {
            "source": " and ".join(part.source.place for part in self.parts),
            "loaded": loaded,
            "transposed": [
                ours
                for part in self.parts
                for ours, theirs in part.loaded.items()
                if part.transposed and _is_kernel(ours, len(part.source.shapes[theirs]))
            ],
            "adapted": [name for part in self.parts for name in part.adapted],
            "initial": [name for name in self.variables if name not in loaded],
            "unused": sorted(name for part in self.parts for name in part.source.shapes.keys() - part.loaded.values()),
        }


def make_plan(
    settings: WarmStart, shapes: dict[str, Shape], input_is_normalized: bool, labels: list[str], encoder: Any = None
) -> Plan:
    """Chooses the source of each of a model's variables.

    Args:
        settings: The `checkpoint.warm_start` section.
        shapes: The shape of each variable, by name.
        input_is_normalized: Whether the transforms normalise the input. If so, the source's normalisation is not
            loaded.
        labels: The model's class names, which must be in the source's order.
        encoder: The model's encoder, if it has one.

    Returns:
        The plan. A mismatch raises a `UserError`.
    """
    parts = [_part(each, shapes, input_is_normalized) for each in settings.all()]
    for part in parts:
        if any(name.startswith("encoder/") for name in part.loaded):
            raise_all(f"Cannot warm-start from {part.source.place}:", encoder_problems(part.source, encoder))
    if twice := [name for name in shapes if sum(name in part.loaded for part in parts) > 1]:
        raise UserError(f"{_KEY}.also: two sources would load {listing(twice, 3)}. Give each a var_init.")
    theirs = parts[0].source.labels
    if parts[0].loaded.keys() == shapes.keys() and theirs != labels and sorted(theirs) == sorted(labels):
        raise UserError(
            f"{parts[0].source.place} has these classes in another order: {listing(theirs, 20)}. Its answers would be "
            f"mixed up. List yours in that order, or name the last layer under {_KEY}.exclude."
        )
    return Plan(parts, list(shapes))


def _part(settings: WarmStart, shapes: dict[str, Shape], input_is_normalized: bool) -> _Part:
    source, known = recognise(open_weights(settings.checkpoint_path))
    var_map = settings.names()
    known = None if var_map else known
    if known is RESNET and (differences := resnet_differences(source)):
        raise UserError(
            f"Cannot warm-start from {source.place}: it has {' and '.join(differences)}, so it computes something "
            f"other than the kit's plain ResNet. Choose other weights, or map them on purpose with {_KEY}.var_map."
        )
    names, chosen = known.names if known else var_map, settings.var_init or [known.scope if known else ".*"]
    same_names = source.shapes if known and not settings.var_init else {}
    selected = [name for name in shapes if patterns.matches(chosen, name) or name in same_names]
    selected = [name for name in selected if not patterns.matches(settings.exclude, name)]

    problems = patterns.unmatched(
        {"var_init": chosen, "exclude": settings.exclude, "var_map": [key for key in var_map if key not in shapes]},
        shapes,
    )
    loaded = {}
    for name in selected:
        wanted = _source_name(name, names)
        source_name = wanted if wanted in source.shapes else source.aliases.get(wanted)
        if source_name and not (input_is_normalized and _OPTIONAL.fullmatch(name)):
            loaded[name] = source_name
        elif not _OPTIONAL.fullmatch(name):
            problems.append(
                f"{name} {list(shapes[name])}: the source has no '{wanted}'. Nearest: {_nearest(wanted, source)}."
            )
    layout = source.layout if settings.layout == "auto" else settings.layout
    transposed = layout == "pytorch" if layout else _is_pytorch_by_shapes(source, loaded, shapes)
    problems += _mismatches(source, loaded, shapes, transposed)
    if known and known.body and not (settings.var_init or settings.exclude):
        unused = [name for name in source.shapes if re.fullmatch(known.body, name) and name not in loaded.values()]
        problems += [f"The source is a deeper network: nothing takes {listing(unused, 3)}."] if unused else []
    if not (loaded or problems):
        problems.append("var_init and exclude leave nothing to load.")
    advice = f"Name variables under {_KEY}.exclude to leave them at their initial values, or correct {_KEY}.var_map."
    raise_all(f"Cannot warm-start from {source.place}:", problems and [*problems, advice])
    adapted = {
        ours: channels
        for ours, theirs in loaded.items()
        if (channels := _other_channels(ours, shapes[ours], _their_shape(ours, source.shapes[theirs], transposed)))
    }
    return _Part(source, loaded, transposed, adapted)


def _mismatches(source: StoredWeights, loaded: dict[str, str], shapes: dict[str, Shape], transposed: bool) -> list[str]:
    problems = []
    for name, source_name in loaded.items():
        stored = source.shapes[source_name]
        theirs = _their_shape(name, stored, transposed)
        if theirs != shapes[name] and not _other_channels(name, shapes[name], theirs):
            note = f", stored as {list(stored)}" if theirs != stored else ""
            problems.append(
                f"{name} has shape {list(shapes[name])}, but the source's {source_name} has {list(theirs)}{note}."
            )
    return problems


def _their_shape(name: str, stored: Shape, transposed: bool) -> Shape:
    return tuple(stored[axis] for axis in _axes(name, len(stored), transposed))


def _other_channels(name: str, ours: Shape, theirs: Shape) -> int | None:
    """Returns the model's channels, if a first kernel or an input statistic fits but for the source being RGB."""
    if _OPTIONAL.fullmatch(name) and theirs == (3,) and len(ours) == 1 and ours != theirs:
        return ours[0]
    is_convolution = _is_kernel(name, len(ours)) and len(ours) == 4 and "depthwise" not in name
    return ours[2] if is_convolution and ours != theirs and theirs == (*ours[:2], 3, ours[3]) else None


def _from_rgb(value: np.ndarray, channels: int) -> np.ndarray:
    """Extends an input statistic, [3], or a kernel, [height, width, 3, out]. The kernel keeps its response to grey."""
    if value.ndim == 1:
        return np.array(for_channels(value.tolist(), channels))
    weights = np.array([for_channels(colour, channels) for colour in np.eye(3).tolist()])
    return np.einsum("hwco,cn->hwno", value.astype(np.float32), weights / weights.sum(1, keepdims=True))


def _is_pytorch_by_shapes(source: StoredWeights, loaded: dict[str, str], shapes: dict[str, Shape]) -> bool:
    """Whether the kernels fit better transposed. Refuses if they all fit both ways."""
    as_stored, as_transposed = (len(_mismatches(source, loaded, shapes, each)) for each in (False, True))
    kernels = [name for name in loaded if _is_kernel(name, len(shapes[name])) and math.prod(shapes[name]) > 1]
    if kernels and not (as_stored or as_transposed):
        raise UserError(
            f"Cannot warm-start from {source.place}: it does not say how its kernels are stored, and "
            f"{listing(kernels, 3)} would fit either way. Set {_KEY}.layout to pytorch for [out, in, ...], "
            "or to tensorflow for [..., in, out]."
        )
    return as_transposed < as_stored


def _source_name(name: str, names: dict[str, str]) -> str:
    """Returns the source's name for a variable: by an exact entry of `names`, or else the first matching pattern."""
    if name in names:
        return names[name]
    for pattern, template in names.items():
        if match := patterns.match(pattern, name):
            try:
                return match.expand(template) + name[match.end() :]
            except (re.error, IndexError) as error:
                raise UserError(
                    f"{_KEY}.var_map: '{template}' does not fit the groups of '{pattern}': {error}."
                ) from None
    return name


def _is_kernel(name: str, rank: int) -> bool:
    return name.endswith(("kernel", "weights")) and rank > 1


def _axes(name: str, rank: int, from_pytorch: bool) -> Shape:
    """PyTorch keeps a kernel as [out, in, height, width], and TensorFlow as [height, width, in, out]."""
    if not (from_pytorch and _is_kernel(name, rank)):
        return tuple(range(rank))
    return (*range(2, rank), 0, 1) if "depthwise" in name.rpartition("/")[2] else (*range(2, rank), 1, 0)


def _nearest(name: str, source: StoredWeights) -> str:
    nearest = difflib.get_close_matches(name, source.shapes, 2, 0.3)
    return listing(f"{each} {list(source.shapes[each])}" for each in nearest)
