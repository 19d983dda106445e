"""Scores checkpoints in a graph and a session that are built once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.engine import hardware
from estimator_kit.engine.experiment import Experiment
from estimator_kit.inputs.loader import Arrays
from estimator_kit.inputs.pipeline import NUMBER, batch_specs
from estimator_kit.metrics.base import Section
from estimator_kit.model_fns.loss import forward
from estimator_kit.model_fns.scoring import rows_to_score
from estimator_kit.networks.scope import Pass, Scope, Weights
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import Chosen
from estimator_kit.run_dir.records import Record


class Scores(NamedTuple):
    metrics: dict[str, float]
    examples: int | None
    details: list[Section]


class Inference:
    """The model's evaluation graph in float32, fed with arrays whose examples have the given specs."""

    def __init__(self, experiment: Experiment, specs: dict[str, tf.TensorSpec], serving: bool) -> None:
        self.specs, self.serving, weights = specs, serving, Weights(restored=True)
        with tf.Graph().as_default() as graph:
            self._batch = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in batch_specs(specs).items()}
            outputs = forward(experiment.model, Scope(weights, Pass(serving=serving)), self._batch)
            self._rows = rows_to_score(experiment.model, outputs, self._batch, with_losses=not serving)
            self._initial_values = {name: variable.initial_value for name, variable in weights.variables.items()}
            self._initialize = tf.group([variable.initializer for variable in weights.variables.values()])
        self.variables, self._unused = weights.variables, experiment.model.unexported if serving else ()
        self._session = tf1.Session(graph=graph, config=hardware.session_config())

    def restore(self, prefix: str) -> None:
        values = tensors.weights_for(self.variables, prefix, self._unused)
        self._session.run(self._initialize, {tensor: values[name] for name, tensor in self._initial_values.items()})

    def __call__(self, batch: Arrays) -> Arrays:
        return self._session.run(self._rows, {tensor: batch[name] for name, tensor in self._batch.items()})


class Evaluator:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._built: list[Inference] = []

    def inference(self, specs: dict[str, tf.TensorSpec], serving: bool = False) -> Inference:
        """The graph that is already built, if it takes such examples. Known sizes make a faster one."""
        for built in self._built:
            if built.serving == serving and all(specs[name].is_subtype_of(spec) for name, spec in built.specs.items()):
                return built
        self._built.append(Inference(self._experiment, specs, serving))
        return self._built[-1]

    def score(
        self, checkpoint: Chosen, split: str | None = None, also: Sequence[Any] = ()
    ) -> tuple[Record, list[Section]]:
        """`also` lists further metrics to feed."""
        experiment = self._experiment
        split = split or experiment.config.evaluation.split
        metrics, examples, details = self._scores(checkpoint.prefix, split, also)
        note, limit = experiment.run.checkpoints.note(checkpoint.step), experiment.evaluation_limit
        whole = len(experiment.data.splits.get(split, ()))
        capped = bool(limit and (limit < whole or not whole))
        return Record(checkpoint.step, metrics, examples, note.learning_rate, note.multiplier, split, capped), details

    def _scores(self, prefix: str, split: str, also: Sequence[Any]) -> Scores:
        experiment = self._experiment
        loader, scorer = experiment.loaders.scored(split), experiment.new_scorer(split)
        scorer.metrics += also
        inference = self.inference(loader.specs)
        inference.restore(prefix)
        for batch in loader.batches(experiment.evaluation_batch_size):
            rows = inference(loader.stack(batch.values()) | {NUMBER: np.array(list(batch))})
            scorer.update(rows, lambda number, batch=batch: batch[number].example)  # type: ignore[misc]
        return Scores(scorer.result(), scorer.examples, scorer.details())
