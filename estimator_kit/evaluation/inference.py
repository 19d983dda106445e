"""A model's evaluation graph in float32, in a session that is built once and takes any checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.evaluation.scoring import rows_to_score
from estimator_kit.inputs.loader import Arrays, Loaded, Loader
from estimator_kit.inputs.pipeline import NUMBER, batch_specs
from estimator_kit.inputs.source import Source
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import Model
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.optimization.loss import forward
from estimator_kit.run_dir import tensors
from estimator_kit.runtime import hardware

if TYPE_CHECKING:
    from estimator_kit.experiment.experiment import Experiment


class Inference:
    """It is fed with arrays whose examples have the given specs."""

    def __init__(self, model: Model, specs: dict[str, tf.TensorSpec], serving: bool) -> None:
        self.specs, self.serving, weights = specs, serving, Weights(restored=True)
        with tf.Graph().as_default() as graph:
            self._batch = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in batch_specs(specs).items()}
            outputs = forward(model, Scope(weights, ForwardContext(serving=serving)), self._batch)
            self._rows = rows_to_score(model, outputs, self._batch, with_losses=not serving)
            self._initial_values = {name: variable.initial_value for name, variable in weights.variables.items()}
            self._initialize = tf.group([variable.initializer for variable in weights.variables.values()])
        self.variables, self._unused = weights.variables, model.unexported if serving else ()
        self._session = tf1.Session(graph=graph, config=hardware.session_config())

    def restore(self, prefix: str) -> None:
        values = tensors.weights_for(self.variables, prefix, self._unused)
        self._session.run(self._initialize, {tensor: values[name] for name, tensor in self._initial_values.items()})

    def __call__(self, batch: Arrays) -> Arrays:
        return self._session.run(self._rows, {tensor: batch[name] for name, tensor in self._batch.items()})

    def over(self, loader: Loader, batch_size: int) -> Iterator[tuple[dict[int, Loaded], Arrays]]:
        """Each batch of examples by number, with its rows."""
        for batch in loader.batches(batch_size):
            yield batch, self(loader.stack(batch.values()) | {NUMBER: np.array(list(batch))})


class Inferences:
    """The graphs that an experiment has built so far."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._built: list[Inference] = []

    def restored(self, prefix: str, specs: dict[str, tf.TensorSpec], serving: bool = False) -> Inference:
        """One that takes such examples, with a checkpoint's weights. Known sizes make a faster one."""
        fitting = (
            each
            for each in self._built
            if each.serving == serving and all(specs[name].is_subtype_of(spec) for name, spec in each.specs.items())
        )
        if not (inference := next(fitting, None)):
            self._built.append(inference := Inference(self._model, specs, serving))
        inference.restore(prefix)
        return inference


class ScoredRun:
    """What a metric may ask of the checkpoint that it scores: see `metrics.base.Run`."""

    def __init__(self, experiment: "Experiment", prefix: Callable[[], str]) -> None:
        self._experiment, self._prefix = experiment, prefix

    def training_examples(self) -> Iterator[Row]:
        loader = self._experiment.loaders.whole_training_split()
        return (loader[number].example for number in range(len(loader)))

    def training_predictions(self) -> Iterator[tuple[Row, Row]]:
        return self._over(self._experiment.loaders.whole_training_split())

    def predictions(self, examples: Sequence[Row]) -> list[Row]:
        experiment = self._experiment
        source = Source(list(map(str, range(len(examples)))), lambda at: experiment.model.encode(dict(examples[at])))
        loader = Loader(source, experiment.chain, experiment.facts.specs(), keep_examples=True)
        return [row for _, row in sorted(self._over(loader), key=lambda pair: int(pair[0]["id"]))]

    def _over(self, loader: Loader) -> Iterator[tuple[Row, Row]]:
        experiment = self._experiment
        inference = experiment.inferences.restored(self._prefix(), loader.specs)
        for batch, rows in inference.over(loader, experiment.evaluation_batch_size):
            yield from zip((each.example for each in batch.values()), experiment.unframer(rows), strict=True)
