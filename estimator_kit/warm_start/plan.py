"""Matches a model's variables with a source's, and refuses with every mismatch at once."""

import difflib
import re
from dataclasses import dataclass

import numpy as np

from estimator_kit import patterns
from estimator_kit.errors import UserError, listing, raise_all
from estimator_kit.warm_start.known_maps import recognise
from estimator_kit.warm_start.settings import WarmStart
from estimator_kit.warm_start.sources import Stored, open_weights

Shape = tuple[int, ...]
_KEY = "checkpoint.warm_start"
_OPTIONAL = re.compile(r"(.*/)?input/(mean|deviation)")
"""Foreign weights have no input normalisation; the encoder's `normalization` then stands."""


@dataclass(frozen=True)
class _Part:
    """What one source gives."""

    source: Stored
    loaded: dict[str, str]
    transposed: bool


@dataclass(frozen=True)
class Plan:
    parts: list[_Part]
    variables: list[str]

    @property
    def loaded(self) -> dict[str, str]:
        """The source's name for each variable that is loaded."""
        return {ours: theirs for part in self.parts for ours, theirs in part.loaded.items()}

    def value(self, name: str) -> np.ndarray:
        part = next(part for part in self.parts if name in part.loaded)
        value = np.asarray(part.source.read(part.loaded[name]))
        return value.transpose(_axes(name, value.ndim, part.transposed))

    def report(self) -> dict[str, object]:
        loaded = self.loaded
        return {
            "source": " and ".join(part.source.place for part in self.parts),
            "loaded": loaded,
            "initial": [name for name in self.variables if name not in loaded],
            "unused": sorted(name for part in self.parts for name in part.source.shapes.keys() - part.loaded.values()),
        }


def make_plan(settings: WarmStart, shapes: dict[str, Shape], input_is_normalized: bool, labels: list[str]) -> Plan:
    """Where the transforms normalise the input, the source's normalisation is not loaded on top."""
    parts = [_part(each, shapes, input_is_normalized) for each in settings.all()]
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
    own = settings.names()
    known = None if own else known
    names, chosen = known.names if known else own, settings.var_init or [known.scope if known else ".*"]
    namesakes = source.shapes if known and not settings.var_init else {}
    selected = [name for name in shapes if patterns.matches(chosen, name) or name in namesakes]
    selected = [name for name in selected if not patterns.matches(settings.exclude, name)]
    transposed = source.is_pytorch if settings.layout == "auto" else settings.layout == "pytorch"

    problems = patterns.unmatched(
        {"var_init": chosen, "exclude": settings.exclude, "var_map": [key for key in own if key not in shapes]}, shapes
    )
    loaded = {}
    for name in selected:
        wanted = _source_name(name, names)
        found = wanted if wanted in source.shapes else source.aliases.get(wanted)
        if found and not (input_is_normalized and _OPTIONAL.fullmatch(name)):
            theirs = tuple(source.shapes[found][axis] for axis in _axes(name, len(source.shapes[found]), transposed))
            loaded[name] = found
            if theirs != shapes[name]:
                turned = f", stored as {list(source.shapes[found])}" if theirs != source.shapes[found] else ""
                problems.append(
                    f"{name} has shape {list(shapes[name])}, but the source's {found} has {list(theirs)}{turned}."
                )
        elif not _OPTIONAL.fullmatch(name):
            problems.append(
                f"{name} {list(shapes[name])}: the source has no '{wanted}'. Nearest: {_nearest(wanted, source)}."
            )
    if known and known.body and not (settings.var_init or settings.exclude):
        spare = [name for name in source.shapes if re.fullmatch(known.body, name) and name not in loaded.values()]
        problems += [f"The source is a deeper network: nothing takes {listing(spare, 3)}."] if spare else []
    if not (loaded or problems):
        problems.append("var_init and exclude leave nothing to load.")
    advice = f"Name variables under {_KEY}.exclude to leave them at their initial values, or correct {_KEY}.var_map."
    raise_all(f"Cannot warm-start from {source.place}:", problems and [*problems, advice])
    return _Part(source, loaded, transposed)


def _source_name(name: str, names: dict[str, str]) -> str:
    """An exact entry, or else the first pattern that matches, whose groups the source name may use."""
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


def _axes(name: str, rank: int, from_pytorch: bool) -> Shape:
    """PyTorch keeps a kernel as [out, in, height, width], and TensorFlow as [height, width, in, out]."""
    if not (from_pytorch and name.endswith(("kernel", "weights")) and rank > 1):
        return tuple(range(rank))
    return (*range(2, rank), 0, 1) if "depthwise" in name.rpartition("/")[2] else (*range(2, rank), 1, 0)


def _nearest(name: str, source: Stored) -> str:
    return listing(
        f"{near} {list(source.shapes[near])}" for near in difflib.get_close_matches(name, source.shapes, 2, 0.3)
    )
