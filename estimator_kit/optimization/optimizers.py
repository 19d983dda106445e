"""Optimisers, which update one variable at a time.

They write to `variable.handle`, the copy on the current replica. Gradients are already summed over replicas, so the
same code serves every runtime.
"""

from dataclasses import dataclass
from typing import ClassVar

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, NonNegative, Positive
from estimator_kit.registry import Component, register


@dataclass(frozen=True)
class VariableUpdate:
    """What an optimiser needs to update one variable in one step."""

    variable: tf.Variable
    gradient: tf.Tensor
    slots: list[tf.Variable]
    rate: tf.Tensor
    count: tf.Tensor
    """The number of this update, from 1, as float32."""
    decays: bool
    """Whether weight decay applies to the variable."""


class Optimizer(Component):
    """The base class of optimisers. A subclass lists its `slots` and implements `descend`."""

    kind: ClassVar[str] = "optimizer"
    slots: ClassVar[tuple[str, ...]] = ()
    """The names of the zero-initialised variables that it keeps for each weight."""

    weight_decay: NonNegative = 0.0
    """Decoupled: each step multiplies a weight by `1 - rate * weight_decay`."""

    def apply(self, update: VariableUpdate) -> tf.Operation:
        """Returns the op that applies weight decay and then `descend`."""
        if not (update.decays and self.weight_decay):
            return self.descend(update)
        with tf.control_dependencies([update.gradient]):
            decay = assign(update.variable, update.variable * (1 - update.rate * self.weight_decay))
        with tf.control_dependencies([decay]):
            return self.descend(update)

    def descend(self, update: VariableUpdate) -> tf.Operation:
        """Returns the op that takes one gradient step, without weight decay."""
        raise NotImplementedError


@register
class SGD(Optimizer):
    """Stochastic gradient descent with momentum."""

    slots = ("momentum",)

    momentum: BelowOne = 0.9
    nesterov: bool = False

    def descend(self, update: VariableUpdate) -> tf.Operation:
        return tf.raw_ops.ResourceApplyMomentum(
            var=update.variable.handle,
            accum=update.slots[0].handle,
            lr=update.rate,
            grad=update.gradient,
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

    def descend(self, update: VariableUpdate) -> tf.Operation:
        return tf.raw_ops.ResourceApplyAdam(**self._arguments(update))

    def _arguments(self, update: VariableUpdate) -> dict[str, tf.Tensor]:
        return {
            "var": update.variable.handle,
            "m": update.slots[0].handle,
            "v": update.slots[1].handle,
            "beta1_power": self.beta1**update.count,
            "beta2_power": self.beta2**update.count,
            "lr": update.rate,
            "beta1": self.beta1,
            "beta2": self.beta2,
            "epsilon": self.epsilon,
            "grad": update.gradient,
        }


@register
class AdamW(Adam):
    """Adam with decoupled weight decay on by default."""

    weight_decay: NonNegative = 0.01


@register
class AMSGrad(Adam):
    """Adam that divides by the largest second moment so far."""

    slots = ("mean", "square", "largest_square")

    def descend(self, update: VariableUpdate) -> tf.Operation:
        return tf.raw_ops.ResourceApplyAdamWithAmsgrad(**self._arguments(update), vhat=update.slots[2].handle)


@register
class LAMB(Adam):
    """Adam whose step is scaled to each weight's norm. Variables left out of decay skip the scaling too."""

    epsilon: Positive = 1e-6

    def apply(self, update: VariableUpdate) -> tf.Operation:
        weight = tf.convert_to_tensor(update.variable)
        mean = self.beta1 * update.slots[0] + (1 - self.beta1) * update.gradient
        square = self.beta2 * update.slots[1] + (1 - self.beta2) * tf.square(update.gradient)
        denominator = tf.sqrt(square / (1 - self.beta2**update.count)) + self.epsilon
        direction = mean / (1 - self.beta1**update.count) / denominator
        rate = update.rate
        if update.decays:
            direction += self.weight_decay * weight
            weight_norm, step_norm = tf.norm(weight), tf.norm(direction)
            rate *= tf.where((weight_norm > 0) & (step_norm > 0), weight_norm / step_norm, 1.0)
        step = _subtract(update.variable, rate * direction)
        return tf.group(assign(update.slots[0], mean), assign(update.slots[1], square), step)


def assign(variable: tf.Variable, value: tf.Tensor) -> tf.Operation:
    """Returns an op that assigns `value` to this replica's copy of `variable`."""
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.convert_to_tensor(value, variable.dtype))


def move_towards(variable: tf.Variable, target: tf.Tensor, fraction: tf.Tensor | float) -> tf.Operation:
    """Returns an op for one step of a moving average: `variable += fraction * (target - variable)`."""
    return _subtract(variable, fraction * (variable - target))


def _subtract(variable: tf.Variable, amount: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.AssignSubVariableOp(resource=variable.handle, value=amount)
