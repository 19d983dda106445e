"""A model's evaluation graph in float32, in a session that is built once and takes any checkpoint."""

from collections.abc import Iterator

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.evaluation.scoring import rows_to_score
from estimator_kit.inputs.loader import Arrays, Loaded, Loader
from estimator_kit.inputs.pipeline import INDEX, batch_specs
from estimator_kit.model_fns.base import Model, forward
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.run_dir import tensors
from estimator_kit.runtime import hardware


class Inference:
    """Computes predictions and losses for examples with the given specs. With `serving`, as an export does."""

    def __init__(self, model: Model, specs: dict[str, tf.TensorSpec], serving: bool) -> None:
        self.specs, self.serving, weights = specs, serving, Weights(restored=True)
        with tf.Graph().as_default() as graph:
            self._batch = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in batch_specs(specs).items()}
            outputs = forward(model, Scope(weights, ForwardContext(serving=serving)), self._batch)
            self._rows = rows_to_score(model, outputs, self._batch, with_losses=not serving)
            self._initial_values = {name: variable.initial_value for name, variable in weights.variables.items()}
            self._initialize = tf.group([variable.initializer for variable in weights.variables.values()])
        self._variables, self._unused = weights.variables, model.export_spec().unused_variables if serving else ()
        self._session = tf1.Session(graph=graph, config=hardware.session_config())

    def restore(self, prefix: str) -> None:
        values = tensors.weights_for(self._variables, prefix, self._unused)
        self._session.run(self._initialize, {tensor: values[name] for name, tensor in self._initial_values.items()})

    def __call__(self, batch: Arrays) -> Arrays:
        return self._session.run(self._rows, {tensor: batch[name] for name, tensor in self._batch.items()})

    def over(self, loader: Loader, batch_size: int) -> Iterator[tuple[dict[int, Loaded], Arrays]]:
        """Yields each batch of examples, by index, with its `rows_to_score`."""
        for batch in loader.batches(batch_size):
            yield batch, self(loader.stack(batch.values()) | {INDEX: np.array(list(batch))})
