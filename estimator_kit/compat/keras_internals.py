"""The private parts of Keras and TensorFlow that `call_keras` needs. They are the same in 2.15 and 2.22."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.auto_control_deps_utils import get_read_write_resource_inputs
from tf_keras.src.backend import RandomGenerator
from tf_keras.src.backend import deprecated_internal_learning_phase_scope as learning_phase_scope
from tf_keras.src.layers.normalization.batch_normalization import BatchNormalizationBase

__all__ = ["BatchNormalizationBase", "RandomGenerator", "learning_phase_scope"]  # imported for others


def is_keras_layer(value: Any) -> bool:
    """Whether `value` is a Keras 2 layer or model."""
    return isinstance(value, tf.Module) and hasattr(value, "_callable_losses")


def sublayers(layer: Any) -> Iterable[Any]:
    """Returns the layers directly inside `layer`."""
    return layer._flatten_layers(recursive=False, include_self=False)


def direct_variables(layer: Any) -> list[tf.Variable]:
    """Returns the variables of `layer` itself, without its sublayers' and without mixed-precision wrappers."""
    return [getattr(each, "_variable", each) for each in layer._trainable_weights + layer._non_trainable_weights]


def regularizers(layer: Any) -> list[Callable[[], Any]]:
    """Returns the functions that compute the weight penalties of `layer` itself."""
    return layer._callable_losses


def replace_random_generator(layer: Any, make: Callable[[Any], Any]) -> None:
    """Has `layer` draw its random numbers from `make(layer)`, if it draws any."""
    if hasattr(layer, "_random_generator"):
        vars(layer)["_random_generator"] = make(layer)


def writes(ops: list[tf.Operation], variables: dict[str, Any]) -> Iterator[tuple[str, tf.Operation]]:
    """Yields (name, op) for each of `ops` that assigns to one of `variables`, in the current graph and replica."""
    graph = tf.compat.v1.get_default_graph()
    inside = graph.capture if graph.building_function else lambda handle: handle
    names = {inside(variable.handle).ref(): name for name, variable in variables.items()}
    for op in ops:
        for handle in get_read_write_resource_inputs(op)[1]:
            if handle.ref() in names:
                yield names[handle.ref()], op


def ancestors(outputs: Iterable[Any]) -> set[tf.Operation]:
    """Returns the ops that run when `outputs` are computed."""
    seen, pending = set(), [each.op for each in outputs if tf.is_symbolic_tensor(each)]
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += [*(each.op for each in op.inputs), *op.control_inputs]
    return seen
