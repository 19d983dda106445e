"""How a model is to be trained: all that the base class needs from the config."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import Optimizer
from estimator_kit.optimization.timeline import Timeline
from estimator_kit.optimization.update import Update


@dataclass(frozen=True)
class Recipe:
    seed: int
    timeline: Timeline
    optimizer: Optimizer
    learning_rate: LearningRate
    update: Update
    new_scorer: Callable[[], Any]
    warm_start: Callable[[dict[str, tf.Variable]], Collection[str]] = lambda variables: ()
    """Points the initialisers of variables at their source, and returns the names of those."""
    dtype: tf.DType = tf.float32
    sync_batch_norm: bool = True
    xla: bool = False
    summaries: tuple[str, int] = ("", 1)
    """Where a TPU's host writes the scalars, and every how many steps."""
