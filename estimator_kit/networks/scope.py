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
    return lambda shape, seed: tf.random.stateless_normal(shape, seed, stddev=deviation)


def constant(value: float | Sequence[float]) -> Initializer:
    return lambda shape, seed: tf.broadcast_to(tf.constant(value, tf.float32), shape)


@dataclass
class Weights:
    """The variables of one network, made on first use."""

    seed: int = 0
    restored: bool = False
    """Whether the values will come from a checkpoint, which makes random initial values a waste."""
    variables: dict[str, tf.Variable] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    """Variables that the network itself keeps from training."""
    kept: dict[str, Any] = field(default_factory=dict)
    """Objects with variables of their own, such as Keras models, by the path of their scope."""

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
    """What one batch says that a moving statistic should be."""

    value: tf.Tensor
    momentum: float


@dataclass(frozen=True)
class ForwardContext:
    """The conditions of one forward pass, and the batch statistics that it gathers."""

    training: bool = False
    serving: bool = False
    """Whether the pass is an export's."""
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
        """One value for each statistic, however often its layer was called."""
        return {
            name: replace(seen[0], value=tf.add_n([each.value for each in seen]) / len(seen)) if seen[1:] else seen[0]
            for name, seen in self.statistics.items()
        }


@dataclass(frozen=True)
class Scope:
    """A place in the tree of names: `scope / "encoder"` is one level down."""

    weights: Weights
    run: ForwardContext
    path: str = ""

    def __truediv__(self, name: str) -> "Scope":
        return Scope(self.weights, self.run, self.name(name))

    def for_inference(self) -> "Scope":
        return replace(self, run=replace(self.run, training=False))

    def name(self, leaf: str) -> str:
        return f"{self.path}/{leaf}" if self.path else leaf

    def variable(self, leaf: str, shape: Sequence[int], initializer: Initializer, trainable: bool = True) -> tf.Tensor:
        """The float32 value of a variable. Asking twice for one name shares it."""
        return tf.convert_to_tensor(self.weights.get(self.name(leaf), shape, initializer, trainable))

    def seed(self) -> tf.Tensor:
        """A stateless seed that is new at each call and each step, and the same on all replicas."""
        self.run.draws.append(self.path)
        salt = name_hash(f"{self.path}:{self.run.draws.count(self.path)}")
        return tf.stack([self.run.step_seed, tf.constant(salt, tf.int64)])


def name_hash(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1
