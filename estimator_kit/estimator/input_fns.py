"""Estimator's input functions, for any runtime."""

import math
from collections.abc import Callable
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.inputs import pipeline
from estimator_kit.inputs.base import TRAIN
from estimator_kit.transforms.base import Chain


def training_input(experiment: Experiment) -> Callable[..., Any]:
    config = experiment.config

    def input_fn(params: dict[str, Any] | None = None, input_context: Any = None) -> tf.data.Dataset:
        replicas, pipelines, index = _share(params or {}, input_context)
        if config.batch_size % replicas:
            raise UserError(
                f"batch_size: {config.batch_size} is global, and does not divide among {replicas} replicas."
            )
        first_step = max(experiment.run.checkpoints.steps(), default=0)
        stream = pipeline.Stream(
            config.seed, first_step, config.batch_size, config.update.accumulate, replicas, pipelines, index
        )
        if experiment.model.caches_features:
            return pipeline.training_batches(experiment.loaders.training(), Chain([]), stream)
        loader = experiment.loaders.training()
        ahead = None if loader.cached_bytes else experiment.loaders.ahead
        batches = pipeline.training_batches(loader, experiment.chain.split()[1], stream, ahead)
        return batches.map(experiment.extractor.in_pipeline) if experiment.extractor else batches

    return config.data.input_functions().get(TRAIN, input_fn)


def evaluation_input(experiment: Experiment, split: str) -> Callable[..., Any]:
    size = experiment.evaluation_batch_size

    def input_fn(params: dict[str, Any] | None = None) -> tf.data.Dataset:
        loader = experiment.loaders.scored(split)
        if not (params and params.get("estimator_kit_tpu")):
            return pipeline.evaluation_batches(loader, size)
        if not all(spec.shape.is_fully_defined() for spec in loader.specs.values()):
            raise UserError("A TPU needs examples of one size: end data.transforms with Resize or Crop.")
        replicas, hosts, host = _share(params, None)
        batches = pipeline.evaluation_batches(
            loader, size // replicas, padded_to=_batch_count(experiment, split) * replicas
        )
        return batches.shard(hosts, host)

    return experiment.config.data.input_functions().get(split, input_fn)


def evaluation_steps(experiment: Experiment, split: str) -> int | None:
    """The number of batches, where Estimator has to be told it."""
    if experiment.config.data.input_functions():
        return experiment.config.evaluation.max_batches
    return _batch_count(experiment, split) if experiment.strategy == "tpu" else None


def _batch_count(experiment: Experiment, split: str) -> int:
    examples = min(experiment.evaluation_limit or math.inf, len(experiment.source(split)))
    return math.ceil(examples / experiment.evaluation_batch_size)


def _share(params: dict[str, Any], input_context: Any) -> tuple[int, int, int]:
    """(replicas, input pipelines, the number of this one)."""
    if input_context:
        return input_context.num_replicas_in_sync, input_context.num_input_pipelines, input_context.input_pipeline_id
    if tpu := params.get("context"):
        _, host, hosts, _ = tpu.current_input_fn_deployment()
        return tpu.num_replicas, hosts, host
    return 1, 1, 0
