"""Finds the facts of a config's data, and checks that data and model fit each other."""

import itertools
import math
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.errors import UserError, listing, raise_all, suggest
from estimator_kit.experiment.config import Config
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.loader import in_threads, transformed_specs
from estimator_kit.inputs.names import composed
from estimator_kit.inputs.pixel_format import PixelFormat
from estimator_kit.inputs.source import Facts, Field, Source, describe_fields, fingerprints, is_float, spread
from estimator_kit.model_fns.base import with_facts
from estimator_kit.transforms.base import Chain, Transform
from estimator_kit.transforms.framing import RandomCrop, Resize
from estimator_kit.transforms.stacks import Views

_SCANNED_BYTES = 2**27


def find_facts(config: Config, data: Prepared, studied: dict[str, Any]) -> Facts:
    """Collects the facts of the data. `studied` is what `Model.study` returned when the run began, if it has."""
    if TRAIN not in data.splits:
        raise UserError(f"data: {config.data.name} has no split called 'train', only {listing(data.splits)}.")
    empty = [f"The split '{name}' is empty." for name, source in data.splits.items() if not len(source)]
    raise_all(f"The data is incomplete, as {config.data.name} lists it:", empty)
    warm_start = config.checkpoint.warm_start
    weights = [each.checkpoint_path for each in warm_start.all()] if warm_start else []
    facts = Facts(
        labels=data.labels,
        class_weights=_class_weights(config.data.class_weights, data.labels),
        counts={name: len(source) for name, source in data.splits.items()},
        fingerprints=fingerprints(data.splits),
        extra=data.extra,
        pixels=data.pixels or PixelFormat(),
        studied=studied or config.model.study(data.splits[TRAIN], weights),
    )
    model = with_facts(config.model, facts)
    fields = describe_fields(data.splits[TRAIN].map(model.encode).samples(), model.ragged)
    if wanted := (*model.inputs, *model.targets):
        if missing := [name for name in wanted if name not in fields]:
            raise UserError(
                f"model.class {model.name} needs examples with {listing(wanted)}, but those of data.class "
                f"{config.data.name} have no {listing(missing)}; they have {listing(fields)}. "
                "Only numbers and arrays count: give a label as its index in `labels`, not as text."
            )
        fields = {name: fields[name] for name in wanted}
    if not type(config.data).__module__.startswith("estimator_kit."):  # the kit's own keep one type to a field
        fields |= _floats_among_integers(fields, [each.map(model.encode) for each in data.splits.values()])
    unusable = [each for each in config.data.transforms if each.needs not in fields]
    problems = [f"{each.name} works on '{each.needs}', which the model's examples lack." for each in unusable]
    raise_all("data.transforms:", problems)
    return facts.model_copy(update={"fields": fields})


def _floats_among_integers(fields: dict[str, Field], sources: list[Source]) -> dict[str, Field]:
    """Finds the fields that only looked like integers in the samples, as a target of `[0, 0.7, 2.9]` may."""
    integers = {name for name, field in fields.items() if field.dtype == "int32"}
    example_bytes = sum(4 * math.prod(field.typical_shape) + 128 for field in fields.values())
    floats = set()
    for source in sources if integers else ():
        for example in in_threads(source.read, spread(len(source), min(len(source), _SCANNED_BYTES // example_bytes))):
            floats |= {name for name in integers if is_float(example.get(name))}
    return {name: fields[name].model_copy(update={"dtype": "float32"}) for name in floats}


def find_chain(config: Config, facts: Facts) -> Chain:
    """Returns the configured transforms, with a size if they leave it open, and the model's closing ones."""
    transforms = config.data.transforms
    sized = _with_size(transforms, facts) if "image" in facts.fields else transforms
    return Chain([*sized, *config.model.closing_transforms()])


def _with_size(transforms: list[Transform], facts: Facts) -> list[Transform]:
    """Adds a transform that gives training images the typical size, if the others leave it open."""
    chain = Chain(list(itertools.takewhile(lambda each: not each.stacks or isinstance(each, Views), transforms)))
    specs = transformed_specs(lambda example: chain.augment(example, tf.zeros(2, tf.int64)), facts.specs())
    if specs["image"].shape.is_fully_defined():
        return transforms
    typical = {name: tf.TensorSpec(field.typical_shape, field.dtype) for name, field in facts.fields.items()}
    shape = transformed_specs(lambda example: chain.augment(example, tf.zeros(2, tf.int64)), typical)["image"].shape
    sides = zip(shape[-3:-1], facts.fields["image"].typical_shape, strict=False)
    size = [side or usual for side, usual in sides]
    fit = RandomCrop(size=size) if "mask" in facts.fields else Resize(size=size)  # a segmenter keeps the scale
    return [*chain.transforms, fit, *transforms[len(chain.transforms) :]]


def _class_weights(given: dict[str, float], labels: list[str]) -> list[float] | None:
    weights, known = {composed(name): weight for name, weight in given.items()}, list(map(composed, labels))
    unknown = [f"There is no class '{name}'. {suggest(name, labels)}" for name in weights if name not in known]
    raise_all("data.class_weights:", unknown)
    return [weights.get(label, 1.0) for label in known] if given else None
