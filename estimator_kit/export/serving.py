"""A trained model as a reusable TensorFlow module, with its preprocessing inside."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.loader import transformed_specs
from estimator_kit.model_fns.base import Model, forward
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.optimization.optimizers import move_towards
from estimator_kit.run_dir import tensors
from estimator_kit.transforms.base import INPUT_SIZES, Tensors


class Serving:
    """Traces the model once; `load` then gives it any checkpoint's weights. For eager mode."""

    def __init__(self, model: Model, datasets: Datasets) -> None:
        self.model, self._spec, self._datasets, self._weights = (
            model,
            model.export_spec(),
            datasets,
            Weights(restored=True),
        )
        self.chain = datasets.chain.unstacked() if self._spec.single_images else datasets.chain
        self._trackables = datasets.trackables()
        traced = {fields: self._trace(fields, training=False) for fields in dict.fromkeys(model.signatures().values())}
        self.signatures = {name: traced[fields] for name, fields in model.signatures().items()}

    def load(self, prefix: str) -> None:
        for name, value in tensors.weights_for(self._weights.variables, prefix, self._spec.unused_variables).items():
            self._weights.variables[name].assign(value)

    def variable_names(self) -> list[str]:
        """Returns the names in the order of the module's `variables`."""
        return list(self._weights.variables)

    def module(self) -> Any:
        """Returns an object that follows TF-Hub's conventions for reusable SavedModels."""
        fields = self.model.signatures()["serving_default"]
        by_mode = {False: self.signatures["serving_default"], True: self._trace(fields, training=True)}

        @tf.function(autograph=False)
        def call(inputs: Any, training: bool = False) -> Tensors:
            named = inputs if isinstance(inputs, dict) else {fields[0]: inputs}
            return by_mode[training](**{name: tf.cast(named[name], spec.dtype) for name, spec in specs.items()})

        specs = self._specs(fields)
        forms = [specs] if len(fields) > 1 else list(specs.values())
        if fields == ("image",):
            forms.append(tf.TensorSpec(specs["image"].shape, tf.uint8))
        for form in forms:
            for training in by_mode:
                call.get_concrete_function(form, training)
        module = tf.train.Checkpoint()  # a plain container: tf.Module keeps the name `variables` for itself
        module.__call__ = call
        module.variables = list(self._weights.variables.values())
        module.trainable_variables = list(self._weights.trainable().values())
        module.regularization_losses = []
        for name, trackable in self._trackables.items():
            setattr(module, name, trackable)
        return module

    def _specs(self, fields: tuple[str, ...]) -> dict[str, tf.TensorSpec]:
        known = self.model.facts.fields
        return {name: tf.TensorSpec([None, *known[name].shape], known[name].dtype, name) for name in fields}

    def _trace(self, fields: tuple[str, ...], training: bool) -> Any:
        def serve(**inputs: tf.Tensor) -> Tensors:
            return self._forward(inputs, training)

        return tf.function(serve, autograph=False).get_concrete_function(**self._specs(fields))

    def _forward(self, inputs: Tensors, training: bool) -> Tensors:
        model, chain = self.model, self.chain
        batch = _each(chain.apply, inputs) if chain.changes() else inputs
        batch = self._datasets.network_inputs(batch)
        run = ForwardContext(training=training, serving=True)
        if training:
            seeds = tf.random.uniform(tf.shape(next(iter(inputs.values())))[:1], -(2**31), 2**31 - 1, tf.int32)
            run = replace(run, example_seeds=seeds, step_seed=tf.random.uniform([], 0, 2**62, tf.int64))
        predictions = dict(model.predictions(forward(model, Scope(self._weights, run), batch)))
        for name, statistic in run.mean_statistics().items():
            move_towards(self._weights.variables[name], statistic.value, 1 - statistic.momentum)
        for name in model.pictures if chain.changes() else ():
            rows = {"picture": predictions[name], INPUT_SIZES: batch[INPUT_SIZES]}
            predictions[name] = _each(lambda row: {"whole": chain.undo(row["picture"], row[INPUT_SIZES])}, rows)[
                "whole"
            ]
        return self._spec.outputs(predictions)


def _each(function: Callable[[Tensors], Tensors], batch: Tensors) -> Tensors:
    specs = transformed_specs(
        function, {name: tf.TensorSpec(rows.shape[1:], rows.dtype) for name, rows in batch.items()}
    )
    return tf.map_fn(tf.autograph.experimental.do_not_convert(function), batch, fn_output_signature=specs)
