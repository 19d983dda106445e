"""Makes Keras's batch norm, random draws and `add_loss` go through the scope of the current `call_keras`.

Only Keras's own part of a layer is replaced, so a subclass's `call` runs as it was written.
"""

import functools
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from estimator_kit.compat import keras, tf, tf1
from estimator_kit.compat.keras_internals import BatchNormalizationBase, RandomGenerator, replace_random_generator
from estimator_kit.errors import UserError
from estimator_kit.networks import layers
from estimator_kit.networks.scope import Scope, Statistic


@dataclass(frozen=True)
class KerasCall:
    """One call of a model: the scope of each layer, by the layer's `id`, and the graph that the call began in."""

    scopes: dict[int, Scope]
    graph: tf.Graph


CURRENT_CALL: ContextVar[KerasCall] = ContextVar("keras_call")
"""Replicas share a model's layers and call them from interleaved threads, so a layer cannot hold its scope."""


def adapt(layer: Any) -> None:
    """Patches `layer` in place to use the current scope. Outside `call_keras` it behaves as before."""
    if isinstance(layer, BatchNormalizationBase) and not isinstance(layer, _BatchNorm):
        object.__setattr__(layer, "__class__", _with_kit_batch_norm(layer.__class__))
    replace_random_generator(layer, _Generator)
    vars(layer)["add_loss"] = functools.partial(_add_loss, layer)


def refuse_unsupported(layer: Any) -> None:
    """Raises a `UserError` for a Keras layer whose state the kit cannot train."""
    if isinstance(layer, keras.layers.SpectralNormalization):
        raise UserError(f"call_keras: '{layer.name}' is a SpectralNormalization, which does not work in a graph.")
    if isinstance(layer, keras.layers.RNN) and layer.stateful:
        raise UserError(f"call_keras: '{layer.name}' is a stateful RNN, but no state is carried between batches.")


def _scope_of(layer: Any) -> Scope | None:
    call = CURRENT_CALL.get(None)
    return call.scopes.get(id(layer)) if call else None


@tf.autograph.experimental.do_not_convert
def _add_loss(layer: Any, losses: Any, **options: Any) -> None:
    """Adds a layer's loss to this forward pass. In graph mode, Keras would mix the losses of all calls."""
    if (scope := _scope_of(layer)) is None:
        type(layer).add_loss(layer, losses, **options)
    elif scope.run.training:
        values = [loss() if callable(loss) else loss for loss in tf.nest.flatten(losses)]
        scope.run.penalties.extend(value for value in values if value is not None)


class _Generator(RandomGenerator):
    """A layer's source of random numbers. In training they depend on the step and the batch alone."""

    def __init__(self, layer: Any) -> None:
        super().__init__(seed=0, rng_type="stateless")
        self._find_scope = lambda: _scope_of(layer)
        self._is_recurrent_cell = hasattr(layer, "get_recurrent_dropout_mask_for_cell")

    def _seeded_scope(self) -> Scope | None:
        """Returns the scope that seeds draws; None outside training, and in a loop or `tf.function`."""
        scope, graph = self._find_scope(), tf1.get_default_graph()
        if self._is_recurrent_cell and getattr(graph, "is_control_flow_graph", False):
            graph = graph.outer_graph  # a cell's mask is meant to serve all time steps
        return scope if scope and scope.run.training and graph is CURRENT_CALL.get().graph else None

    @tf.autograph.experimental.do_not_convert
    def make_seed_for_stateless_op(self) -> tf.Tensor:
        if (scope := self._seeded_scope()) is None:
            return tf.random.uniform([2], 0, 2**62, tf.int64)
        examples = tf.reduce_sum(tf.cast(scope.run.example_seeds, tf.int64))  # sets replicas and parts apart
        return scope.seed() + tf.stack([0, examples * 2**31])

    @tf.autograph.experimental.do_not_convert
    def dropout(self, inputs: tf.Tensor, rate: Any, noise_shape: Any = None) -> tf.Tensor:
        scope = self._seeded_scope()
        if scope and not tf.is_tensor(rate) and _is_per_example(scope, inputs, noise_shape):
            return layers.dropout(scope, inputs, rate, noise_shape)
        return super().dropout(inputs, rate, noise_shape)


def _is_per_example(scope: Scope, inputs: tf.Tensor, noise_shape: Any) -> bool:
    """Whether each example has rows of its own in the dropout mask."""
    assert scope.run.example_seeds is not None
    sizes = inputs.shape if noise_shape is None else tf.get_static_value(tf.stack(noise_shape), partial=True)
    if sizes is None or len(sizes) != inputs.shape.rank:
        return False
    rows, examples = sizes[0], scope.run.example_seeds.shape[0]
    return rows is None or (examples is not None and rows % examples == 0)


@functools.cache
def _with_kit_batch_norm(cls: type) -> type:
    """Returns a subclass of `cls` whose `super().call` reaches `_BatchNorm` instead of Keras's base class."""
    return type(cls.__name__, (cls, _BatchNorm), {"__module__": cls.__module__})


class _BatchNorm(BatchNormalizationBase):
    """Keras's variables and options, computed by `layers.normalize`."""

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> tf.Tensor:
        if (scope := _scope_of(self)) is None:
            return super().call(inputs, training, mask)
        self._refuse_unsupported(scope)
        run = replace(
            scope.run,
            training=bool(training) and self.trainable,
            sync_batch_norm=scope.run.sync_batch_norm or self.synchronized,
            statistics=scope.run.statistics if scope.run.training else {},
        )
        scope, axis = replace(scope, run=run), self.axis[0]
        order = list(range(inputs.shape.rank))
        order[axis], order[-1] = order[-1], order[axis]
        swap = (lambda x: x) if order == sorted(order) else (lambda x: tf.transpose(x, order))
        x, valid = swap(tf.cast(inputs, self.compute_dtype)), None
        if mask is not None:
            valid = swap(tf.broadcast_to(tf.cast(mask, tf.float32)[..., None], layers.dimensions(inputs)))[..., :1]
        gamma = tf.convert_to_tensor(self.gamma) if self.scale else tf.ones(x.shape[-1:])
        beta = tf.convert_to_tensor(self.beta) if self.center else tf.zeros(x.shape[-1:])
        if self.renorm and layers.uses_batch_statistics(scope):
            r, d = self._renorm_corrections(scope, x, valid)
            gamma, beta = gamma * r, beta + gamma * d
        moving = [tf.convert_to_tensor(each) for each in (self.moving_mean, self.moving_variance)]
        return swap(layers.normalize(scope, x, [gamma, beta, *moving], self.momentum, self.epsilon, valid))

    def _refuse_unsupported(self, scope: Scope) -> None:
        used = {
            "virtual_batch_size": self.virtual_batch_size is not None,
            "adjustment": self.adjustment is not None,
            "more than one axis": len(self.axis) > 1,
        }
        for option, is_used in used.items():
            if is_used:
                raise UserError(f"call_keras: the batch norm '{scope.path}' has {option}, which is not supported.")

    def _renorm_corrections(self, scope: Scope, x: tf.Tensor, valid: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Batch renormalisation's r = deviation / moving deviation, and d = (mean - moving mean) / moving deviation."""
        mean, variance, _ = layers.moments(scope, tf.cast(x, tf.float32), valid)
        deviation = tf.sqrt(variance + self.epsilon)
        for leaf, statistic in [
            ("renorm_mean", Statistic(mean, self.renorm_momentum)),
            ("renorm_stddev", Statistic(deviation, self.renorm_momentum)),
            ("moving_stddev", Statistic(deviation, self.momentum)),
        ]:
            scope.run.statistics.setdefault(scope.name(leaf), []).append(statistic)
        limits = {"rmin": 0.0, "rmax": tf.float32.max, "dmax": tf.float32.max}
        limits |= {name: limit for name, limit in self.renorm_clipping.items() if limit is not None}
        moving_deviation = tf.maximum(self.renorm_stddev, self.epsilon**0.5)
        r = tf.clip_by_value(deviation / moving_deviation, limits["rmin"], limits["rmax"])
        d = tf.clip_by_value((mean - self.renorm_mean) / moving_deviation, -limits["dmax"], limits["dmax"])
        return tf.stop_gradient(r), tf.stop_gradient(d)
