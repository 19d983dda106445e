"""The top level of a config, and how it is loaded. Each section is defined beside the code that it controls."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from estimator_kit.config import importing, user_flags
from estimator_kit.config.options import NonNegativeInt, Options, Positive, PositiveInt, as_list
from estimator_kit.config.reading import ConfigSource, Overrides, read_layers
from estimator_kit.errors import UserError, listing, raise_all
from estimator_kit.estimator.backend import Backend
from estimator_kit.estimator.network_backend import NetworkBackend
from estimator_kit.estimator.own_functions import FunctionBackend, InputFn, ModelFn
from estimator_kit.evaluation.options import Evaluation
from estimator_kit.inputs.base import Data
from estimator_kit.model_fns.base import Model
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import AdamW, Optimizer
from estimator_kit.optimization.update import Update
from estimator_kit.runtime.options import Runtime
from estimator_kit.training.options import Checkpointing, Exporting, Hook


def _hook(value: Any) -> Any:
    return {"function": value} if isinstance(value, str) else value


class Config(Options):
    exclusive = (("train_steps", "epochs"),)

    imports: Annotated[list[Annotated[str, AfterValidator(importing.anchored)]], BeforeValidator(as_list)] = []
    """Modules or `.py` files that register your classes. They are run."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Of the initial weights, the order, augmentation and dropout."""
    model: Model
    data: Data
    batch_size: PositiveInt = 32
    """Global, on any number of replicas."""
    train_steps: NonNegativeInt | None = None
    """Or `epochs`. 0 saves, scores and exports the initial weights."""
    epochs: Positive | None = None
    """May be a fraction; the steps are rounded up."""
    optimizer: Optimizer = AdamW()
    learning_rate: LearningRate = LearningRate()
    update: Update = Update()
    checkpoint: Checkpointing = Checkpointing()
    evaluation: Evaluation = Evaluation()
    export: Exporting = Exporting()
    runtime: Runtime = Runtime()
    log_steps: PositiveInt | None = None
    """By default a twentieth of the run, at most 100. Logged losses are means since the line before."""
    hooks: list[Annotated[Hook, BeforeValidator(_hook)]] = []
    """`SessionRunHook`s, each as `module:Class` or with arguments."""

    def conflicts(self) -> dict[str, str]:
        backend = backend_class(self.model, self.data)
        checks = (self._training_conflicts(), self._transform_conflicts())
        return dict(itertools.chain(*checks, backend.conflicts(self.model, self.data, self._is_set)))

    def plain(self, brief: bool = False) -> Any:
        unused = backend_class(self.model, self.data).unused_sections
        return {key: value for key, value in super().plain(brief).items() if key not in unused}

    def _is_set(self, key: str) -> Any:
        """Returns something true if a section is given, or if a dotted key has a value other than its default."""
        section, _, name = key.rpartition(".")
        owner = getattr(self, section) if section else self
        value = getattr(owner, name)
        if isinstance(value, Options):
            return name in owner.model_fields_set
        return value != type(owner).model_fields[name].default and (value or value is False)

    def _training_conflicts(self) -> Iterator[tuple[str, str]]:
        model = self.model
        if self.train_steps is None and self.epochs is None:
            yield "train_steps", "give train_steps or epochs."
        if model.compares_examples and self.update.accumulate > 1:
            reason = f"the loss of {model.name} compares a batch's examples, and accumulated batches would not meet."
            yield "update.accumulate", f"{reason} Raise batch_size, over more replicas if need be."
        if self.data.class_weights and not model.accepts.class_weights:
            yield "data.class_weights", f"the losses of {model.name} use no class weights."

    def _transform_conflicts(self) -> Iterator[tuple[str, str]]:
        transforms, model, stacks = self.data.transforms, self.model, self.model.accepts.stacks
        given = [each.name for each in transforms if each.stacks]
        if stacks and (len(given) > 1 or next(iter(given), None) not in stacks):
            wanted = " or ".join(f"one {name}" if name else "single images" for name in stacks)
            yield "data.transforms", f"{model.name} needs {wanted} here, but got {listing(given)}."
        if normalized := list(itertools.dropwhile(lambda each: not each.normalizes, transforms)):
            first = normalized[0].name
            if late := [each.name for each in normalized[1:] if each.reads_pixels]:
                yield "data.transforms", f"{late[0]} needs pixels from 0 to 255: put it before {first}."
            if getattr(getattr(model, "encoder", None), "normalization", "none") != "none":
                yield "model.encoder.normalization", f"must be 'none' after {first}, or the input is normalised twice."
            if not model.accepts.normalized_pixels:
                yield "data.transforms", f"drop {first}: {model.name} takes raw pixels."


def backend_class(model: Model, data: Data) -> type[Backend]:
    """Chooses between the kit's own train step and a user's Estimator functions."""
    return FunctionBackend if isinstance(model, ModelFn) or isinstance(data, InputFn) else NetworkBackend


def load_config(source: ConfigSource, overrides: Overrides = (), name: str = "config") -> Config:
    """Reads and checks a config. `name` is what messages call a source that is a mapping."""
    settings, problems = read_layers(source, overrides, name)
    user_flags.allow_defaults()  # the caller may have imported the code that defines flags
    for name in as_list(settings.get("imports") or []):
        try:
            importing.import_module(str(name))
        except UserError as error:
            problems.append(f"{settings.origin_of(('imports',))}: imports: {error}")
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        for details in error.errors():
            key = ".".join(str(part) for part in details["loc"] if part != "[key]")
            problems.append(f"{settings.origin_of(details['loc'])}: {key}: {details['msg']}")
    raise_all(
        f"The config has {len(problems)} mistakes:" if len(problems) > 1 else "The config has a mistake:", problems
    )
    return config
