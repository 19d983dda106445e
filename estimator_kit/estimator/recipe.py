"""The settings from which the train step and the specs are built."""

from collections.abc import Callable
from dataclasses import dataclass

from estimator_kit.compat import tf
from estimator_kit.estimator.warm_starter import WarmStarter
from estimator_kit.evaluation.scoring import Scorer
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import Optimizer
from estimator_kit.optimization.timeline import Timeline
from estimator_kit.optimization.update import Update


@dataclass(frozen=True)
class Recipe:
    seed: int
    batch_size: int
    timeline: Timeline
    log_steps: int
    optimizer: Optimizer
    learning_rate: LearningRate
    update: Update
    dtype: tf.DType
    sync_batch_norm: bool
    xla: bool
    warm_starter: WarmStarter | None = None
    new_scorer: Callable[[], Scorer] | None = None
    """Makes the scorer for a call of `Estimator.evaluate`."""
    on_tpu_estimator: bool = False
    summary_dir: str = ""
    """Where a TPU's host writes the scalars."""
