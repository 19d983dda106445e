"""Scores checkpoints in a graph and a session that are built once."""

from functools import cached_property

from estimator_kit.compat import tf, tf1
from estimator_kit.engine import hardware
from estimator_kit.engine.experiment import Experiment
from estimator_kit.inputs.loader import Arrays, transformed_specs
from estimator_kit.inputs.pipeline import NUMBER, batch_specs
from estimator_kit.metrics.base import Gallery, Table
from estimator_kit.model_fns.loss import forward
from estimator_kit.model_fns.scoring import rows_to_score
from estimator_kit.networks.scope import Pass, Scope, Weights
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import Chosen
from estimator_kit.run_dir.records import Record


class Inference:
    """The model's evaluation graph in float32, fed with arrays."""

    def __init__(self, experiment: Experiment) -> None:
        specs = batch_specs(transformed_specs(experiment.chain.apply, experiment.facts.specs()))
        weights = Weights(restored=True)
        with tf.Graph().as_default() as graph:
            self._batch = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in specs.items()}
            outputs = forward(experiment.model, Scope(weights, Pass()), self._batch)
            self._rows = rows_to_score(experiment.model, outputs, self._batch)
            self._initial_values = {name: variable.initial_value for name, variable in weights.variables.items()}
            self._initialize = tf.group([variable.initializer for variable in weights.variables.values()])
        self._variables = weights.variables
        self._session = tf1.Session(graph=graph, config=hardware.session_config())

    def restore(self, prefix: str) -> None:
        values = tensors.weights_for(self._variables, prefix)
        self._session.run(self._initialize, {tensor: values[name] for name, tensor in self._initial_values.items()})

    def __call__(self, batch: Arrays) -> Arrays:
        return self._session.run(self._rows, {tensor: batch[name] for name, tensor in self._batch.items()})


class Evaluator:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    @cached_property
    def inference(self) -> Inference:
        return Inference(self._experiment)

    def score(self, checkpoint: Chosen, split: str | None = None) -> tuple[Record, list[Table | Gallery]]:
        experiment = self._experiment
        split = split or experiment.config.evaluation.split
        loader, scorer = experiment.loader(split), experiment.new_scorer(split)
        self.inference.restore(checkpoint.prefix)
        for batch in loader.batches(experiment.evaluation_batch_size):
            rows = self.inference(loader.stack(batch.values()) | {NUMBER: list(batch)})
            scorer.update(rows, lambda number, batch=batch: batch[number].example)
        note, whole = experiment.run.checkpoints.note(checkpoint.step), len(experiment.data.splits[split])
        capped_from = whole if scorer.examples < whole else None
        record = Record(
            checkpoint.step, scorer.result(), scorer.examples, note.learning_rate, note.multiplier, split, capped_from
        )
        return record, scorer.details()
