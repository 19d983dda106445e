"""Runs a `tf_keras` model as a network, or as part of one.

In Estimator's graph mode, Keras's batch norm never updates its statistics, and its random layers are not reproducible
after a resume. `keras_layers` patches both to compute as the kit's own layers do.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from estimator_kit.compat import keras, keras_internals, tf, tf1
from estimator_kit.errors import UserError
from estimator_kit.networks.keras_layers import CURRENT_CALL, KerasCall, adapt, refuse_unsupported
from estimator_kit.networks.scope import Scope, name_hash

_POLICIES = {tf.float32: "float32", tf.bfloat16: "mixed_bfloat16", tf.float16: "mixed_float16"}


def call_keras(scope: Scope, make: Callable[[], Any], inputs: Any) -> Any:
    """Calls a Keras layer or model as part of a network, in training mode if the scope is.

    Its batch norm, dropout, regularisers and `add_loss` work as the kit's own do, on any number of replicas.

    Args:
        scope: Holds the variables, which are named `scope/layer/weight`.
        make: Returns a layer or model of `estimator_kit.compat.keras`. It is called once for each scope of a network.
        inputs: A tensor, or a list or dict of tensors, with the batch axis first.

    Returns:
        The model's outputs.

    Raises:
        UserError: A layer keeps state that the kit cannot train, as a stateful RNN does.
    """
    if scope.path not in scope.weights.kept:
        scope.weights.kept[scope.path] = _build(scope, make, inputs)
    model, graph = scope.weights.kept[scope.path], tf1.get_default_graph()
    scopes: dict[int, Scope] = {}
    variables: dict[str, tf.Variable] = {}
    for layer_scope, layer in _walk(scope, model):
        layer_variables = _register_variables(layer_scope, layer)
        variables |= layer_variables
        is_norm = isinstance(layer, keras_internals.BatchNormalizationBase)
        scopes.setdefault(id(layer), _norm_scope(layer_scope, layer_variables) if is_norm else layer_scope)
        refuse_unsupported(layer)
        adapt(layer)
    before, token = len(graph.get_operations()), CURRENT_CALL.set(KerasCall(scopes, graph))
    try:
        outputs = model(inputs, training=scope.run.training)
    finally:
        CURRENT_CALL.reset(token)
    if scope.run.training:
        _add_weight_penalties(scope, model)
        if not (scope.run.serving or tf.executing_eagerly()):
            _refuse_lost_updates(scope, graph.get_operations()[before:], variables, outputs)
    return outputs


def _register_variables(scope: Scope, layer: Any) -> dict[str, tf.Variable]:
    """Adds the layer's own variables to the network's, and returns them by name. A shared one keeps its first name."""
    known, layer_variables = scope.weights.variables, {}
    for variable in keras_internals.direct_variables(layer):
        name = next((name for name, each in known.items() if each is variable), None)
        if name is None:
            name = _unique_name(scope.name(variable.name.rpartition(":")[0].rpartition("/")[2]), known)
            known[name] = variable
            if not layer.trainable:
                scope.weights.fixed.add(name)
        layer_variables[name] = variable
    return layer_variables


def _norm_scope(scope: Scope, variables: dict[str, tf.Variable]) -> Scope:
    """Returns the scope of a batch norm's statistics. For a shared layer, that is where it was first used."""
    for name in variables:
        path, _, leaf = name.rpartition("/")
        if leaf == "moving_mean":
            return replace(scope, path=path)
    if variables:
        raise UserError(f"call_keras: two batch norms are called '{scope.path}'. Give each a name of its own.")
    return scope  # never called, so never built


def _add_weight_penalties(scope: Scope, model: Any) -> None:
    for _, layer in _walk(scope, model):
        for regularizer in keras_internals.regularizers(layer):
            if regularizer not in scope.run.regularizers and (penalty := regularizer()) is not None:
                scope.run.regularizers.add(regularizer)
                scope.run.penalties.append(penalty)


def _refuse_lost_updates(scope: Scope, ops: list[tf.Operation], variables: dict[str, Any], outputs: Any) -> None:
    """Raises if a layer assigns to a variable in an op that would never run, or on several replicas."""
    assignments = list(keras_internals.writes(ops, variables))
    computed = keras_internals.ancestors(tf.nest.flatten(outputs, expand_composites=True)) if assignments else set()
    for name, op in assignments:
        if scope.run.replicas.count > 1:
            raise UserError(f"call_keras: a layer assigns to '{name}', which replicas cannot share. Use one replica.")
        if op not in computed:
            raise UserError(
                f"call_keras: a layer assigns to '{name}', and Estimator's graph would never run that update. "
                "Remove the layer, or compute its output under tf.control_dependencies of the assignment."
            )


def _build(scope: Scope, make: Callable[[], Any], inputs: Any) -> Any:
    """Creates the model and its variables, with reproducible names and initial values."""
    keras.backend.reset_uids()
    policy, state = keras.mixed_precision.global_policy(), random.getstate()
    keras.mixed_precision.set_global_policy(_POLICIES[scope.run.dtype])
    random.seed(scope.weights.seed + name_hash(scope.path))  # Keras initialisers draw their seeds from it
    try:
        # Built as for inference, because a synchronised batch norm would otherwise wait for the other replicas.
        with tf.init_scope(), tf.variable_creator_scope(_mirrored), keras_internals.learning_phase_scope(0):
            model = make()
            if not keras_internals.is_keras_layer(model):
                kind = f"{type(model).__module__}.{type(model).__name__}"
                raise UserError(f"call_keras: '{scope.path}' is a {kind}. Use a layer of estimator_kit.compat.keras.")
            for _, layer in _walk(scope, model):  # before the call that builds them, which they may not survive
                refuse_unsupported(layer)
            if not (isinstance(model, keras.Model) and model.built):
                model(tf.nest.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), inputs))
        return model
    finally:
        keras.mixed_precision.set_global_policy(policy)
        random.setstate(state)


def _mirrored(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
    """Creates a variable that is equal on all replicas. Keras would give each its own batch statistics."""
    plain = {"synchronization": tf.VariableSynchronization.AUTO, "aggregation": tf.VariableAggregation.NONE}
    return create(**options | plain)


def _walk(scope: Scope, layer: Any) -> Iterator[tuple[Scope, Any]]:
    yield scope, layer
    for child in keras_internals.sublayers(layer):
        yield from _walk(scope / child.name, child)


def _unique_name(name: str, taken: dict[str, Any]) -> str:
    return _unique_name(f"{name}_", taken) if name in taken else name
