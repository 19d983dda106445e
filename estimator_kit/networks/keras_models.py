"""Lets a `tf_keras` model be a network, or part of one.

Left alone in Estimator's graph mode, Keras batch norm never learns its statistics and Keras dropout
cannot be resumed. Both kinds of layer keep their variables here, and compute as the kit's own do.
"""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

from estimator_kit.compat import keras, tf
from estimator_kit.networks import layers
from estimator_kit.networks.scope import Scope, name_hash

_POLICIES = {tf.float32: "float32", tf.bfloat16: "mixed_bfloat16", tf.float16: "mixed_float16"}


def call_keras(scope: Scope, make: Callable[[], Any], inputs: Any) -> Any:
    """Calls the Keras layer or model that `make` returns. Its variables are named `scope/layer/weight`."""
    if scope.path not in scope.weights.kept:
        scope.weights.kept[scope.path] = _built(scope, make, inputs)
    model = scope.weights.kept[scope.path]
    for place, layer in _walk(scope, model):
        for variable in layer._trainable_weights + layer._non_trainable_weights:
            leaf = variable.name.rpartition(":")[0].rpartition("/")[2]
            plain = getattr(variable, "_variable", variable)  # without the mixed-precision wrapper
            if not any(plain is known for known in scope.weights.variables.values()):
                scope.weights.variables[_unused(place.name(leaf), scope.weights.variables)] = plain
                if not layer.trainable:
                    scope.weights.fixed.add(place.name(leaf))
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.call = functools.partial(_batch_norm, place, layer)
        elif isinstance(layer, keras.layers.Dropout):
            layer.call = functools.partial(_dropout, place, layer)
    outputs = model(inputs, training=scope.run.training)
    if scope.run.training:
        scope.run.penalties.extend(model.losses)
    return outputs


def _built(scope: Scope, make: Callable[[], Any], inputs: Any) -> Any:
    """The model with all its layers and variables made, with the same names and values every time."""
    keras.backend.reset_uids()
    policy, state = keras.mixed_precision.global_policy(), random.getstate()
    keras.mixed_precision.set_global_policy(_POLICIES[scope.run.dtype])
    random.seed(scope.weights.seed + name_hash(scope.path))  # Keras initialisers draw their seeds from it
    try:
        with tf.init_scope(), tf.variable_creator_scope(_mirrored):
            model = make()
            if not (isinstance(model, keras.Model) and model.built):
                model(tf.nest.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), inputs))
        return model
    finally:
        keras.mixed_precision.set_global_policy(policy)
        random.setstate(state)


def _mirrored(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
    """Keras would keep batch statistics apart on each replica; the kit writes the same ones to all."""
    plain = {"synchronization": tf.VariableSynchronization.AUTO, "aggregation": tf.VariableAggregation.NONE}
    return create(**options | plain)


def _walk(scope: Scope, layer: Any) -> Iterator[tuple[Scope, Any]]:
    yield scope, layer
    for child in layer._flatten_layers(recursive=False, include_self=False):
        yield from _walk(scope / child.name, child)


def _unused(name: str, taken: dict[str, Any]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


@tf.autograph.experimental.do_not_convert
def _batch_norm(scope: Scope, layer: Any, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> tf.Tensor:
    axis = layer.axis[0]
    if len(layer.axis) > 1:
        raise NotImplementedError(f"{scope.path}: batch norm over several axes is not supported.")
    size = [inputs.shape[axis]]
    gamma = layer.gamma if layer.scale else tf.ones(size)
    beta = layer.beta if layer.center else tf.zeros(size)
    parameters = [tf.convert_to_tensor(each) for each in (gamma, beta, layer.moving_mean, layer.moving_variance)]
    order = list(range(inputs.shape.rank))
    order[axis], order[-1] = order[-1], order[axis]
    swap = (lambda x: x) if order == sorted(order) else (lambda x: tf.transpose(x, order))
    scope = scope if training and layer.trainable else scope.for_inference()
    return swap(layers.normalize(scope, swap(inputs), parameters, layer.momentum, layer.epsilon))


@tf.autograph.experimental.do_not_convert
def _dropout(scope: Scope, layer: Any, inputs: tf.Tensor, training: Any = None) -> tf.Tensor:
    return layers.dropout(scope, inputs, layer.rate if training else 0, layer._get_noise_shape(inputs))
