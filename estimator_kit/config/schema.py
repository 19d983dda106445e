"""The keys of a config. Each registered class, `learning_rate` and `update` own theirs."""

import inspect
import itertools
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from estimator_kit import importing
from estimator_kit.config.runtime import Runtime
from estimator_kit.errors import listing
from estimator_kit.inputs.base import TRAIN, VALIDATION, Data
from estimator_kit.model_fns.base import Model
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import AdamW, Optimizer
from estimator_kit.optimization.update import Update
from estimator_kit.options import Count, NonNegative, Options, Positive, Whole, as_list
from estimator_kit.warm_start.settings import WarmStart

_TRAINING_SECTIONS = ("optimizer", "learning_rate", "update")
Direction = Literal["higher", "lower"]


class Checkpointing(Options):
    save_steps: Count | None = None
    save_epochs: Positive | None = None
    save_seconds: Positive | None = None
    keep: Count = 5
    keep_every_hours: Positive | None = None
    max_unscored: Count = 50
    warm_start: WarmStart | None = None


class EarlyStop(Options):
    monitor: str | None = None
    patience: Count = 5
    threshold: NonNegative = 0.0


class Evaluation(Options):
    mode: Literal["inline", "external", "none"] = "inline"
    every_steps: Count | None = None
    every_epochs: Positive | None = None
    at_start: bool = False
    split: str = VALIDATION
    batch_size: Count | None = None
    max_batches: Count | None = None
    monitor: str = "loss"
    directions: dict[str, Direction] = {}
    early_stop: EarlyStop | None = None


class Exporting(Options):
    checkpoint: Literal["best", "latest", "every", "none"] = "best"


class Hook(Options):
    """A `SessionRunHook` class, or a function that returns a hook, and its arguments."""

    function: importing.Reference
    arguments: dict[str, Any] = {}


def _hook(value: Any) -> Any:
    return {"function": value} if isinstance(value, str) else value


class Config(Options):
    exclusive = (("train_steps", "epochs"),)

    imports: Annotated[list[Annotated[str, AfterValidator(importing.anchored)]], BeforeValidator(as_list)] = []
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    model: Model
    data: Data
    batch_size: Count = 32
    train_steps: Whole | None = None
    epochs: Positive | None = None
    optimizer: Optimizer = AdamW()
    learning_rate: LearningRate = LearningRate()
    update: Update = Update()
    checkpoint: Checkpointing = Checkpointing()
    evaluation: Evaluation = Evaluation()
    export: Exporting = Exporting()
    runtime: Runtime = Runtime()
    log_steps: Count | None = None
    hooks: list[Annotated[Hook, BeforeValidator(_hook)]] = []

    def conflicts(self) -> dict[str, str]:
        found = {}
        if self.train_steps is None and self.epochs is None:
            found["train_steps"] = "give train_steps or epochs."
        if self.model.compares_examples and self.update.accumulate > 1:
            found["update.accumulate"] = (
                f"the loss of {self.model.name} compares the examples of a batch, and accumulated batches would "
                "not see each other. Raise batch_size, over more replicas if need be."
            )
        if self.data.class_weights and not self.model.uses_class_weights:
            found["data.class_weights"] = f"the losses of {self.model.name} use no class weights."
        return found | self._without_effect() | self._transform_conflicts()

    def _transform_conflicts(self) -> dict[str, str]:
        transforms, model = self.data.transforms, self.model
        stackers = [each.name for each in transforms if each.stacks] or [None]
        if not model.has_own_model_fn and (stackers[1:] or stackers[0] not in model.stackers):
            wanted = " or ".join(f"one {name}" if name else "single images" for name in model.stackers)
            return {"data.transforms": f"{model.name} needs {wanted} here, but got {listing(filter(None, stackers))}."}
        normalized = list(itertools.dropwhile(lambda each: not each.normalizes, transforms))
        if late := [each.name for each in normalized[1:] if each.reads_pixels]:
            return {"data.transforms": f"{late[0]} needs pixels from 0 to 255: put it before {normalized[0].name}."}
        if normalized and getattr(getattr(model, "encoder", None), "normalization", "none") != "none":
            return {
                "model.encoder.normalization": f"must be 'none' after {normalized[0].name}, or the input is normalised twice."
            }
        if normalized and hasattr(model, "hub_module"):
            return {"data.transforms": f"drop {normalized[0].name}: a module takes raw pixels, or model.input_range."}
        return {}

    def plain(self, brief: bool = False) -> Any:
        unused = _TRAINING_SECTIONS if self.model.trains_itself else ()
        return {key: value for key, value in super().plain(brief).items() if key not in unused}

    def _without_effect(self) -> dict[str, str]:
        """Settings that a user's own functions would ignore."""
        model, runtime, found = self.model, self.runtime, {}
        if model.trains_itself:
            keys = [key for key in _TRAINING_SECTIONS if key in self.model_fields_set]
            keys += [
                f"runtime.{key}"
                for key in ("precision", "sync_batch_norm", "xla")
                if getattr(runtime, key) != getattr(Runtime(), key)
            ]
            found |= dict.fromkeys(keys, "cannot take effect: the model's own model_fn decides how it trains.")
        if not model.can_export and self.export.checkpoint in ("latest", "every"):
            found["export.checkpoint"] = "cannot take effect without model.serving_input_fn."
        if self.data.input_functions():
            if not model.has_own_model_fn:
                found["data.class"] = (
                    f"{model.name} needs a data class that lists its examples; input functions go with ModelFn."
                )
            given = {
                "epochs": self.epochs,
                "checkpoint.save_epochs": self.checkpoint.save_epochs,
                "evaluation.every_epochs": self.evaluation.every_epochs,
            }
            found |= {
                key: "needs the number of examples, which an input function does not tell. Give steps."
                for key in given
                if given[key]
            }
            given = {
                "evaluation.batch_size": self.evaluation.batch_size,
                "runtime.cache_gigabytes": runtime.cache_gigabytes,
            }
            found |= {key: "cannot take effect: the input functions make the batches." for key in given if given[key]}
            told = "params" in inspect.signature(self.data.input_functions()[TRAIN]).parameters
            if self.batch_size != type(self).model_fields["batch_size"].default and (
                not told or "batch_size" in model.estimator_params()
            ):
                found["batch_size"] = (
                    'takes effect only as params["batch_size"]: data.train must take params, and model.params must not set it.'
                )
        return found
