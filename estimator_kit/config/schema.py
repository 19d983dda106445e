"""The keys of a config. Each registered class, `learning_rate` and `update` own theirs."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from estimator_kit import importing
from estimator_kit.config.conflicts import TRAINING_SECTIONS, find_conflicts
from estimator_kit.config.runtime import Runtime
from estimator_kit.inputs.base import VALIDATION, Data
from estimator_kit.model_fns.base import Model
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import AdamW, Optimizer
from estimator_kit.optimization.update import Update
from estimator_kit.options import Count, NonNegative, Options, Positive, Whole, as_list
from estimator_kit.warm_start.settings import WarmStart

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
        return find_conflicts(self)

    def plain(self, brief: bool = False) -> Any:
        unused = TRAINING_SECTIONS if self.model.trains_itself else ()
        return {key: value for key, value in super().plain(brief).items() if key not in unused}
