"""Sums and gathers across the replicas that share a batch. Gradients flow through both."""

from dataclasses import dataclass
from typing import Any

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.workarounds import all_reduce_sum


@dataclass
class Replicas:
    """The replicas that share a batch. This base class is a single device."""

    count: int = 1
    index: Any = 0
    """This replica's index: an int or a scalar tensor."""

    def sum(self, tensors: list[tf.Tensor], differentiable: bool = True) -> list[tf.Tensor]:
        """Returns each tensor summed over all replicas. Unless `differentiable`, gradients may be stopped."""
        return tensors

    def gather(self, rows: tf.Tensor) -> tf.Tensor:
        """Concatenates `rows`, [batch, ...], of all replicas in order: [replicas * batch, ...]."""
        if self.count == 1:
            return rows
        one_hot = tf.one_hot(self.index, self.count, dtype=rows.dtype)
        spread = tf.reshape(one_hot, [self.count] + [1] * rows.shape.rank) * rows
        return tf.reshape(self.sum([spread])[0], [self.count * rows.shape[0], *rows.shape[1:]])


class StrategyReplicas(Replicas):
    """The replicas of the current `tf.distribute` strategy."""

    def __init__(self) -> None:
        self._context = tf.distribute.get_replica_context()
        super().__init__(self._context.num_replicas_in_sync, self._context.replica_id_in_sync_group)

    def sum(self, tensors: list[tf.Tensor], differentiable: bool = True) -> list[tf.Tensor]:
        return tensors if self.count == 1 else all_reduce_sum(self._context, tensors, differentiable)


class TpuReplicas(Replicas):
    """The cores of a TPU. Their `model_fn` has no strategy, so each gets its index from its input."""

    def sum(self, tensors: list[tf.Tensor], differentiable: bool = True) -> list[tf.Tensor]:
        return [tf1.tpu.cross_replica_sum(tensor) for tensor in tensors]
