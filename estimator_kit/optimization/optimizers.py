"""Optimisers: how one variable follows its gradient.

They write to `variable.handle`, the copy on the current replica. Gradients arrive already summed
over replicas, so the same code serves every runtime.
"""

from dataclasses import dataclass
from typing import ClassVar

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, NonNegative, Positive
from estimator_kit.registry import Component, register


@dataclass(frozen=True)
class VariableUpdate:
    """One variable's part in one update."""

    variable: tf.Variable
    gradient: tf.Tensor
    slots: list[tf.Variable]
    rate: tf.Tensor
    count: tf.Tensor
    """The number of this update, from 1, as float32."""
    decays: bool


class Optimizer(Component):
    """`weight_decay` is decoupled: each step shrinks a weight by `rate * weight_decay` of itself."""

    kind: ClassVar[str] = "optimizer"
    slots: ClassVar[tuple[str, ...]] = ()
    """The names of the zero-initialised variables that it keeps for each weight."""

    weight_decay: NonNegative = 0.0
    """Decoupled: each step shrinks a weight by the rate times this."""

    def apply(self, move: VariableUpdate) -> tf.Operation:
        if not (move.decays and self.weight_decay):
            return self.descend(move)
        with tf.control_dependencies([move.gradient]):
            decay = assign(move.variable, move.variable * (1 - move.rate * self.weight_decay))
        with tf.control_dependencies([decay]):
            return self.descend(move)

    def descend(self, move: VariableUpdate) -> tf.Operation:
        raise NotImplementedError


@register
class SGD(Optimizer):
    """Stochastic gradient descent with momentum."""

    slots = ("momentum",)

    momentum: BelowOne = 0.9
    nesterov: bool = False

    def descend(self, move: VariableUpdate) -> tf.Operation:
        return tf.raw_ops.ResourceApplyMomentum(
            var=move.variable.handle,
            accum=move.slots[0].handle,
            lr=move.rate,
            grad=move.gradient,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )


@register
class Adam(Optimizer):
    """Adam, with `epsilon` added to the root of the uncorrected second moment, as in all of TensorFlow."""

    slots: ClassVar[tuple[str, ...]] = ("mean", "square")

    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.999
    epsilon: Positive = 1e-8

    def descend(self, move: VariableUpdate) -> tf.Operation:
        return tf.raw_ops.ResourceApplyAdam(**self._arguments(move))

    def _arguments(self, move: VariableUpdate) -> dict[str, tf.Tensor]:
        return {
            "var": move.variable.handle,
            "m": move.slots[0].handle,
            "v": move.slots[1].handle,
            "beta1_power": self.beta1**move.count,
            "beta2_power": self.beta2**move.count,
            "lr": move.rate,
            "beta1": self.beta1,
            "beta2": self.beta2,
            "epsilon": self.epsilon,
            "grad": move.gradient,
        }


@register
class AdamW(Adam):
    """Adam with decoupled weight decay on by default."""

    weight_decay: NonNegative = 0.01


@register
class AMSGrad(Adam):
    """Adam that divides by the largest second moment so far."""

    slots = ("mean", "square", "largest_square")

    def descend(self, move: VariableUpdate) -> tf.Operation:
        return tf.raw_ops.ResourceApplyAdamWithAmsgrad(**self._arguments(move), vhat=move.slots[2].handle)


@register
class LAMB(Adam):
    """Adam whose step is scaled to each weight's norm. Variables left out of decay skip the scaling too."""

    epsilon: Positive = 1e-6

    def apply(self, move: VariableUpdate) -> tf.Operation:
        weight = tf.convert_to_tensor(move.variable)
        mean = self.beta1 * move.slots[0] + (1 - self.beta1) * move.gradient
        square = self.beta2 * move.slots[1] + (1 - self.beta2) * tf.square(move.gradient)
        spread = tf.sqrt(square / (1 - self.beta2**move.count)) + self.epsilon
        direction = mean / (1 - self.beta1**move.count) / spread
        rate = move.rate
        if move.decays:
            direction += self.weight_decay * weight
            size, length = tf.norm(weight), tf.norm(direction)
            rate *= tf.where((size > 0) & (length > 0), size / length, 1.0)
        return tf.group(
            assign(move.slots[0], mean), assign(move.slots[1], square), _subtract(move.variable, rate * direction)
        )


def assign(variable: tf.Variable, value: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.convert_to_tensor(value, variable.dtype))


def move_towards(variable: tf.Variable, target: tf.Tensor, share: tf.Tensor | float) -> tf.Operation:
    """One step of a moving average."""
    return _subtract(variable, share * (variable - target))


def _subtract(variable: tf.Variable, amount: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.AssignSubVariableOp(resource=variable.handle, value=amount)
