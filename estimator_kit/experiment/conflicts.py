"""Settings that are sound alone and wrong together. Each check yields (key, message)."""

import inspect
import itertools
from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from estimator_kit.errors import listing
from estimator_kit.inputs.base import TRAIN
from estimator_kit.runtime.options import Runtime

if TYPE_CHECKING:
    from estimator_kit.experiment.config import Config

TRAINING_SECTIONS = ("optimizer", "learning_rate", "update")
Conflicts = Iterator[tuple[str, str]]


def find_conflicts(config: "Config") -> dict[str, str]:
    checks = (_training, _transforms, _own_model_fn, _own_input_fn)
    return {key: message for check in checks for key, message in check(config)}


def _training(config: "Config") -> Conflicts:
    model = config.model
    if config.train_steps is None and config.epochs is None:
        yield "train_steps", "give train_steps or epochs."
    if model.compares_examples and config.update.accumulate > 1:
        reason = f"the loss of {model.name} compares a batch's examples, and accumulated batches would not meet."
        yield "update.accumulate", f"{reason} Raise batch_size, over more replicas if need be."
    if config.data.class_weights and not model.uses_class_weights:
        yield "data.class_weights", f"the losses of {model.name} use no class weights."


def _transforms(config: "Config") -> Conflicts:
    transforms, model = config.data.transforms, config.model
    stackers = [each.name for each in transforms if each.stacks]
    if not model.has_own_model_fn and (stackers[1:] or next(iter(stackers), None) not in model.stackers):
        wanted = " or ".join(f"one {name}" if name else "single images" for name in model.stackers)
        yield "data.transforms", f"{model.name} needs {wanted} here, but got {listing(stackers)}."
    if normalized := list(itertools.dropwhile(lambda each: not each.normalizes, transforms)):
        first = normalized[0].name
        if late := [each.name for each in normalized[1:] if each.reads_pixels]:
            yield "data.transforms", f"{late[0]} needs pixels from 0 to 255: put it before {first}."
        if getattr(getattr(model, "encoder", None), "normalization", "none") != "none":
            yield "model.encoder.normalization", f"must be 'none' after {first}, or the input is normalised twice."
        if hasattr(model, "hub_module"):
            yield "data.transforms", f"drop {first}: a module takes raw pixels, or model.input_range."


def _own_model_fn(config: "Config") -> Conflicts:
    if config.model.trains_itself:
        keys = [key for key in TRAINING_SECTIONS if key in config.model_fields_set]
        for key in ("precision", "sync_batch_norm", "xla"):
            keys += [f"runtime.{key}"] * (getattr(config.runtime, key) != getattr(Runtime(), key))
        yield from ((key, "cannot take effect: the model's own model_fn decides how it trains.") for key in keys)
    if not config.model.can_export and config.export.checkpoint in ("latest", "every"):
        yield "export.checkpoint", "cannot take effect without model.serving_input_fn."


def _own_input_fn(config: "Config") -> Conflicts:
    if not (functions := config.data.input_functions()):
        return
    if not config.model.has_own_model_fn:
        yield "data.class", f"{config.model.name} needs listed examples; input functions go with ModelFn."
    for key in ("epochs", "checkpoint.save_epochs", "evaluation.every_epochs"):
        if attrgetter(key)(config):
            yield key, "needs the number of examples, which an input function does not tell. Give steps."
    for key in ("evaluation.batch_size", "runtime.cache_gigabytes"):
        if attrgetter(key)(config):
            yield key, "cannot take effect: the input functions make the batches."
    is_told = "params" in inspect.signature(functions[TRAIN]).parameters
    is_set = config.batch_size != type(config).model_fields["batch_size"].default
    if is_set and (not is_told or "batch_size" in config.model.estimator_params()):
        yield "batch_size", "cannot take effect unless data.train takes params, and model.params does not set it."
