"""The keys of a config. Each registered class, `learning_rate` and `update` own theirs."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from estimator_kit.config import importing
from estimator_kit.config.options import NonNegative, NonNegativeInt, Options, Positive, PositiveInt, as_list
from estimator_kit.experiment.conflicts import TRAINING_SECTIONS, find_conflicts
from estimator_kit.inputs.base import VALIDATION, Data
from estimator_kit.model_fns.base import Model
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import AdamW, Optimizer
from estimator_kit.optimization.update import Update
from estimator_kit.runtime.options import Runtime
from estimator_kit.warm_start import WarmStart

Direction = Literal["higher", "lower"]


class Checkpointing(Options):
    save_steps: PositiveInt | None = None
    """Without any of the three intervals: at each evaluation, and every 600 seconds."""
    save_epochs: Positive | None = None
    save_seconds: Positive | None = None
    keep: PositiveInt = 5
    """The newest to keep, beside the best and those not yet scored."""
    keep_every_hours: Positive | None = None
    """Also keeps the first checkpoint of each such period."""
    max_unscored: PositiveInt = 50
    """If more than this wait for an evaluator, the oldest are dropped."""
    warm_start: WarmStart | None = None


class EarlyStop(Options):
    monitor: str | None = None
    """By default `evaluation.monitor`."""
    patience: PositiveInt = 5
    """The run stops after this many evaluations in a row without improvement."""
    threshold: NonNegative = 0.0
    """An improvement must be larger than this."""


class Evaluation(Options):
    mode: Literal["inline", "external", "none"] = "inline"
    """`external` leaves the scoring to `evaluate --watch`."""
    every_steps: PositiveInt | None = None
    """By default `checkpoint.save_steps`, or a tenth of the run. The last step is always scored."""
    every_epochs: Positive | None = None
    at_start: bool = False
    """Also scores step 0."""
    split: str = VALIDATION
    batch_size: PositiveInt | None = None
    """By default the training's. It does not change the result."""
    max_batches: PositiveInt | None = None
    """Scores only this many batches, spread over the split. The output says so."""
    monitor: str = "loss"
    """The metric that picks the best checkpoint."""
    directions: dict[str, Direction] = {}
    """Whether more or less is better, for metrics of your own `model_fn`."""
    early_stop: EarlyStop | None = None


class Exporting(Options):
    checkpoint: Literal["best", "latest", "every", "none"] = "best"
    """Which checkpoints become modules."""


class Hook(Options):
    """A `SessionRunHook` class, or a function that returns a hook, and its arguments."""

    function: importing.Reference
    arguments: dict[str, Any] = {}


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
        return find_conflicts(self)

    def plain(self, brief: bool = False) -> Any:
        unused = TRAINING_SECTIONS if self.model.trains_itself else ()
        return {key: value for key, value in super().plain(brief).items() if key not in unused}
