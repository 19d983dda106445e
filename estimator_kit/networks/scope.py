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
"""A function from (shape, stateless seed) to a variable's initial float32 value."""


def normal(deviation: float) -> Initializer:
    """Creates an initialiser that draws from a normal distribution with mean 0.

    Args:
        deviation: The standard deviation.

    Returns:
        An initialiser for `Scope.variable` or a layer.
    """
    return lambda shape, seed: tf.random.stateless_normal(shape, seed, stddev=deviation)


def constant(value: float | Sequence[float]) -> Initializer:
    """Creates an initialiser with a fixed value.

    Args:
        value: A number, or a sequence that is broadcast to the variable's shape.

    Returns:
        An initialiser for `Scope.variable` or a layer.
    """
    return lambda shape, seed: tf.broadcast_to(tf.constant(value, tf.float32), shape)


@dataclass
class Weights:
    """The variables of one network, each created on first use."""

    seed: int = 0
    """The run's seed. Together with a variable's name, it determines the initial value."""
    restored: bool = False
    """Whether the values will come from a checkpoint. If so, they start as zeros, which is faster."""
    variables: dict[str, tf.Variable] = field(default_factory=dict)
    """The variables so far, by full name."""
    fixed: set[str] = field(default_factory=set)
    """The names of variables that the network marks as not trainable, such as those of a frozen Keras layer."""
    kept: dict[str, Any] = field(default_factory=dict)
    """Objects that own variables, such as Keras models, by the path of their scope."""

    def get(self, name: str, shape: Sequence[int], initializer: Initializer, trainable: bool) -> tf.Variable:
        """Returns the variable with the full `name`, created on first use. The rest is as in `Scope.variable`."""
        if name not in self.variables:
            seed = [self.seed, name_hash(name)]
            with tf.init_scope(), tf.name_scope(""):
                initial = (lambda: tf.zeros(shape)) if self.restored else (lambda: initializer(shape, seed))
                self.variables[name] = tf1.Variable(
                    initial, trainable=trainable, name=name, dtype=tf.float32, use_resource=True
                )
        return self.variables[name]

    def trainable(self) -> dict[str, tf.Variable]:
        """Returns the variables that the network lets an optimiser update, by name."""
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
    """Whether this is a training step, with dropout and batch statistics."""
    serving: bool = False
    """Whether the graph is built for an export."""
    dtype: tf.DType = tf.float32
    """The dtype to compute in. Variables are always float32."""
    static_shapes: bool = False
    """Whether every shape must be known when the graph is built, as XLA and TPUs require."""
    replicas: Replicas = field(default_factory=Replicas)
    """The replicas that share the global batch."""
    sync_batch_norm: bool = True
    """Whether batch statistics are computed over all replicas."""
    is_frozen: Callable[[str], bool] = lambda name: False
    """Tells by a variable's full name whether `update.freeze` matches it."""
    step_seed: tf.Tensor | None = None
    """The step's random seed: an int64 scalar, the same on all replicas."""
    example_seeds: tf.Tensor | None = None
    """Each example's random seed, derived from its position in the input stream: [batch] of int32."""
    statistics: dict[str, list[Statistic]] = field(default_factory=dict)
    """The batch statistics so far, by the name of the moving average that they update."""
    penalties: list[tf.Tensor] = field(default_factory=list)
    """Scalars to add to the training loss, from Keras regularisers and `add_loss`."""
    regularizers: set[Callable[[], Any]] = field(default_factory=set)
    """The weight regularisers that `penalties` already holds: each counts once, however often its layer is called."""
    draws: list[str] = field(default_factory=list)
    """The scope of each call of `Scope.seed` so far."""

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
        """Returns the child scope `name`, which may itself contain slashes."""
        return Scope(self.weights, self.run, self.name(name))

    def name(self, leaf: str) -> str:
        """Returns a variable's full name.

        Args:
            leaf: Its name within this scope, such as "kernel".

        Returns:
            The scope's path and `leaf`, such as "head/kernel".
        """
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
        """Derives a seed for `tf.random.stateless_*`. Call it only in training.

        Returns:
            [2] of int64. It differs at each call and step, and is the same on all replicas and after a resume.
        """
        self.run.draws.append(self.path)
        salt = name_hash(f"{self.path}:{self.run.draws.count(self.path)}")
        return tf.stack([self.run.step_seed, tf.constant(salt, tf.int64)])


def name_hash(name: str) -> int:
    """Returns a 31-bit hash of `name` that is the same in every process."""
    return zlib.crc32(name.encode()) >> 1
