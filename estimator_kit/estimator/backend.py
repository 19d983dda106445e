"""The interface between a model and Google's Estimator.

It has two implementations: `NetworkBackend` for model classes, and `FunctionBackend` for a user's own `model_fn`.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.host import eagerly
from estimator_kit.compat.paths import literal, literal_prefix
from estimator_kit.errors import UserError
from estimator_kit.estimator.graph import TrainingGraph
from estimator_kit.estimator.probe import Probe, first_batch
from estimator_kit.estimator.train_step import Recipe
from estimator_kit.evaluation.evaluator import Evaluator
from estimator_kit.evaluation.scoring import Scores
from estimator_kit.export.predictor import LoadedModel
from estimator_kit.inputs import pipeline
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.source import Facts
from estimator_kit.metrics.base import Metric
from estimator_kit.model_fns.base import Model
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.checkpoints import Checkpoints
from estimator_kit.run_dir.directory import Checkpoint
from estimator_kit.runtime import strategy
from estimator_kit.runtime.options import Runtime
from estimator_kit.runtime.strategy import Placement

Conflicts = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Backend:
    """Builds a model's Estimator and input functions, and scores, exports and loads its checkpoints."""

    model: Model
    data: Data
    datasets: Datasets
    recipe: Recipe
    runtime: Runtime
    checkpoints: Checkpoints
    imports: list[str]

    graph_class: ClassVar[type[TrainingGraph]]
    unused_sections: ClassVar[tuple[str, ...]] = ()
    """The sections of a config that have no effect with this backend."""

    @classmethod
    def conflicts(cls, model: Model, data: Data, is_set: Callable[[str], Any]) -> Conflicts:
        """Yields (key, message) for each setting that this backend cannot follow."""
        yield from ()

    @classmethod
    def facts(cls, data: Data, find: Callable[[], Facts]) -> Facts:
        """Returns the facts of the data, which `find` collects from its examples."""
        return find()

    @classmethod
    def auto_precision(cls, runtime: Runtime) -> str:
        """Returns what `runtime.precision: auto` stands for."""
        return "float32"

    def describe(self) -> str:
        """Names the model for the first line of the log."""
        return self.model.name

    def metric_directions(self) -> dict[str, bool] | None:
        """Returns whether more of each metric is better, or None if only an evaluation tells the metrics."""
        return None

    def can_export(self) -> bool:
        return True

    def spec(self, features: Any, labels: Any, mode: str, params: dict[str, Any], config: Any, recipe: Recipe) -> Any:
        """Does the work of Estimator's `model_fn`, and returns an `EstimatorSpec` or a `TPUEstimatorSpec`."""
        raise NotImplementedError

    def params(self) -> dict[str, Any]:
        """Returns further entries for Estimator's `params`."""
        return {}

    def run_config(self, placement: Placement) -> dict[str, Any]:
        """Returns this backend's arguments for `strategy.run_config`."""
        raise NotImplementedError

    def probe(self, saved: Probe | None = None) -> Probe | None:
        """Measures what the user's code computes, as the `saved` probe did. None if there is no such code."""
        raise NotImplementedError

    def code(self) -> list[Any]:
        """Returns the user's functions that the config names."""
        return []

    def write_module(self, model: Model, prefix: str, folder: str) -> dict[str, Any]:
        """Writes a checkpoint as a SavedModel, and returns notes for its description."""
        raise NotImplementedError

    def load(self, model: Model, checkpoint: Checkpoint) -> LoadedModel:
        """Loads a checkpoint for prediction."""
        raise NotImplementedError

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.model, self.datasets, self.recipe.batch_size)

    def estimator(self, model_dir: str, placement: Placement, recipe: Recipe | None = None) -> Any:
        """Builds Google's Estimator, or its TPUEstimator."""
        on_tpu = placement.strategy == "tpu"
        settings = replace(recipe or self.recipe, on_tpu_estimator=on_tpu, summary_dir=f"{model_dir}/tpu")
        plain = tf.autograph.experimental.do_not_convert(self.spec)  # a strategy would have it rewritten, slowly

        def model_fn(features: Any, labels: Any, mode: str, params: dict[str, Any], config: Any) -> Any:
            spec = plain(features, labels, mode, params, config, settings)
            return self.graph_class.note_saver(spec if on_tpu else getattr(spec, "as_estimator_spec", lambda: spec)())

        config = strategy.run_config(
            self.runtime, literal(model_dir), placement, settings.seed, **self.run_config(placement)
        )
        warm_start = settings.warm_starter and settings.warm_starter.estimator_settings
        if not on_tpu:
            params = {"batch_size": settings.batch_size} | self.params()
            return tf.estimator.Estimator(model_fn, config=config, params=params, warm_start_from=warm_start)
        return tf1.estimator.tpu.TPUEstimator(
            model_fn,
            config=config,
            params=self.params(),
            use_tpu=placement.tpu_name is not None,
            train_batch_size=settings.timeline.examples_per_step,
            eval_batch_size=self.datasets.eval_batch_size,
            predict_batch_size=self.datasets.eval_batch_size,
            export_to_tpu=False,
            warm_start_from=warm_start,
        )

    def build_training_graph(self, recipe: Recipe | None = None) -> tf.Graph:
        """Builds the training graph for one device, and runs nothing."""
        estimator = self.estimator(tempfile.gettempdir(), Placement(), recipe)
        with tf.Graph().as_default() as graph:
            tf1.train.create_global_step()
            features, labels = first_batch(estimator, self.train_input())
            estimator.model_fn(features, labels, tf.estimator.ModeKeys.TRAIN, estimator.config)
        return graph

    def preload(self, splits: Sequence[str]) -> None:
        """Caches the training data and these evaluation splits where they fit, which finds bad files now."""
        self.datasets.training()
        for split in splits:
            self.datasets.evaluation(split)

    def train_input(self) -> Callable[..., Any]:
        """Returns the training `input_fn`, which starts at the newest checkpoint's position."""
        recipe = self.recipe

        def input_fn(params: dict[str, Any] | None = None, input_context: Any = None) -> tf.data.Dataset:
            replicas, pipelines, index = _shard(params or {}, input_context)
            if recipe.batch_size % replicas:
                raise UserError(
                    f"batch_size: {recipe.batch_size} is global, and does not divide among {replicas} replicas."
                )
            step, accumulate = max(self.checkpoints.steps(), default=0), recipe.update.accumulate
            stream = pipeline.Stream(recipe.seed, step, recipe.batch_size, accumulate, replicas, pipelines, index)
            return self.datasets.training_batches(stream)

        return input_fn

    def eval_input(self, split: str, placement: Placement) -> tuple[Callable[..., Any], int | None]:
        """Returns a split's `input_fn`, and its number of batches where Estimator has to be told it."""
        size = self.datasets.eval_batch_size
        if placement.strategy != "tpu" or split not in self.datasets.facts.counts:
            return lambda: pipeline.evaluation_batches(self.datasets.evaluation(split), size), None
        steps = math.ceil(min(self.datasets.eval_limit or math.inf, len(self.datasets.source(split))) / size)

        def input_fn(params: dict[str, Any]) -> tf.data.Dataset:
            loader = self.datasets.evaluation(split)
            if not all(spec.shape.is_fully_defined() for spec in loader.specs.values()):
                raise UserError("A TPU needs examples of one size: end data.transforms with Resize or Crop.")
            replicas, hosts, host = _shard(params, None)
            return pipeline.evaluation_batches(loader, size // replicas, steps * replicas).shard(hosts, host)

        return input_fn, steps

    def score(self, prefix: str, split: str, extra_metrics: Sequence[Metric] = ()) -> Scores:
        """Scores a checkpoint with `Estimator.evaluate`, which builds its graph anew each time."""
        if problem := tensors.damage(prefix):
            raise tensors.DamagedCheckpoint(prefix, problem)
        placement = strategy.evaluation_placement(self.runtime)
        scorer = self.evaluator.new_scorer(split, lambda step: prefix, extra_metrics)
        with tempfile.TemporaryDirectory() as scratch:  # for Estimator's summaries: the kit writes the run's
            estimator = self.estimator(scratch, placement, replace(self.recipe, new_scorer=lambda: scorer))
            input_fn, steps = self.eval_input(split, placement)
            with self.datasets.explaining_failures():
                found = eagerly(lambda: estimator.evaluate(input_fn, steps, checkpoint_path=literal_prefix(prefix)))
        if scorer.examples:
            return scorer.scores()
        metrics = {name: float(value) for name, value in found.items() if isinstance(value, np.number)}
        return Scores({name: value for name, value in metrics.items() if name != "global_step"}, None, [])


def _shard(params: dict[str, Any], input_context: Any) -> tuple[int, int, int]:
    """Returns the number of replicas, the number of input pipelines, and the index of this one."""
    if input_context:
        return input_context.num_replicas_in_sync, input_context.num_input_pipelines, input_context.input_pipeline_id
    if tpu := params.get("context"):
        _, host, hosts, _ = tpu.current_input_fn_deployment()
        return tpu.num_replicas, hosts, host
    return 1, 1, 0
