"""Named variables for networks written as functions.

A variable's name is its path of scopes, in a graph and in eager mode alike. Names are the
checkpoint format, and what variable maps and patterns refer to.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from estimator_kit.compat import tf, tf1
from estimator_kit.networks.replicas import Replicas

Initializer = Callable[[Sequence[int], Any], tf.Tensor]
"""(shape, stateless seed) -> values."""


def normal(deviation: float) -> Initializer:
    """Returns an initialiser that draws from a normal distribution with mean 0 and this standard `deviation`."""
    return lambda shape, seed: tf.random.stateless_normal(shape, seed, stddev=deviation)


def constant(value: float | Sequence[float]) -> Initializer:
    """Returns an initialiser that broadcasts `value` to the variable's shape."""
    return lambda shape, seed: tf.broadcast_to(tf.constant(value, tf.float32), shape)


@dataclass
class Weights:
    """The variables of one network, each created on first use."""

    seed: int = 0
    restored: bool = False
    """Whether the values will come from a checkpoint. If so, they start as zeros, which is faster."""
    variables: dict[str, tf.Variable] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    """The names of variables that the network marks as not trainable, such as those of a frozen Keras layer."""
    kept: dict[str, Any] = field(default_factory=dict)
    """Objects that own variables, such as Keras models, by the path of their scope."""

    def get(self, name: str, shape: Sequence[int], initializer: Initializer, trainable: bool) -> tf.Variable:
        if name not in self.variables:
            seed = [self.seed, name_hash(name)]
            with tf.init_scope(), tf.name_scope(""):
                initial = (lambda: tf.zeros(shape)) if self.restored else (lambda: initializer(shape, seed))
                self.variables[name] = tf1.Variable(
                    initial, trainable=trainable, name=name, dtype=tf.float32, use_resource=True
                )
        return self.variables[name]

    def trainable(self) -> dict[str, tf.Variable]:
        return {name: each for name, each in self.variables.items() if each.trainable and name not in self.fixed}


@dataclass(frozen=True)
class Statistic:
    """One batch's value of a moving statistic, and the decay with which it is averaged in."""

    value: tf.Tensor
    momentum: float


@dataclass(frozen=True)
class ForwardContext:
    """The settings of one forward pass, and the batch statistics and penalties that it collects."""

    training: bool = False
    serving: bool = False
    """Whether the graph is built for an export."""
    dtype: tf.DType = tf.float32
    static_shapes: bool = False
    replicas: Replicas = field(default_factory=Replicas)
    sync_batch_norm: bool = True
    is_frozen: Callable[[str], bool] = lambda name: False
    step_seed: tf.Tensor | None = None
    """An int64 scalar, the same on all replicas."""
    example_seeds: tf.Tensor | None = None
    """[batch] of int32, each a function of the example's position in the stream."""
    statistics: dict[str, list[Statistic]] = field(default_factory=dict)
    penalties: list[tf.Tensor] = field(default_factory=list)
    regularizers: set[Callable[[], Any]] = field(default_factory=set)
    """The weight regularisers that `penalties` already holds: each counts once, however often its layer is called."""
    draws: list[str] = field(default_factory=list)

    def mean_statistics(self) -> dict[str, Statistic]:
        """Returns each statistic, averaged over the calls of its layer."""
        return {
            name: replace(seen[0], value=tf.add_n([each.value for each in seen]) / len(seen))
            if len(seen) > 1
            else seen[0]
            for name, seen in self.statistics.items()
        }


@dataclass(frozen=True)
class Scope:
    """A namespace for variables, which every layer takes as its first argument.

    `scope / "encoder"` is a child scope, so `dense(scope / "head", x, 10)` creates `head/kernel` and `head/bias`. Using
    a scope twice shares its variables.

    Attributes:
        weights: The variables of the whole network.
        run: The settings of this forward pass, such as `run.training` and `run.dtype`.
        path: The scope's full name, such as "encoder/block1".
    """

    weights: Weights
    run: ForwardContext
    path: str = ""

    def __truediv__(self, name: str) -> "Scope":
        return Scope(self.weights, self.run, self.name(name))

    def for_inference(self) -> "Scope":
        """Returns this scope with training off: no dropout, and batch norm uses its moving statistics."""
        return replace(self, run=replace(self.run, training=False))

    def name(self, leaf: str) -> str:
        """Returns the full name of `leaf` in this scope, such as "head/kernel"."""
        return f"{self.path}/{leaf}" if self.path else leaf

    def variable(self, leaf: str, shape: Sequence[int], initializer: Initializer, trainable: bool = True) -> tf.Tensor:
        """Returns a variable's value, and creates the variable on first use.

        Args:
            leaf: Its name within this scope.
            shape: Its static shape.
            initializer: A function of (shape, seed), such as `normal(0.02)` or `constant(0)`.
            trainable: Whether the optimiser updates it.

        Returns:
            A float32 tensor.
        """
        return tf.convert_to_tensor(self.weights.get(self.name(leaf), shape, initializer, trainable))

    def seed(self) -> tf.Tensor:
        """Returns a seed for `tf.random.stateless_*` in training: new at each call and step, equal on replicas."""
        self.run.draws.append(self.path)
        salt = name_hash(f"{self.path}:{self.run.draws.count(self.path)}")
        return tf.stack([self.run.step_seed, tf.constant(salt, tf.int64)])


def name_hash(name: str) -> int:
    """Returns a 31-bit hash of `name` that is the same in every process."""
    return zlib.crc32(name.encode()) >> 1
