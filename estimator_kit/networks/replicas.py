"""Sums and gathers across the replicas that share a batch. Gradients flow through both."""

from typing import Any

from estimator_kit.compat import tf, tf1


class Replicas:
    """One device on its own."""

    count = 1

    @property
    def index(self) -> Any:
        return 0

    def sum(self, tensors: list[tf.Tensor], differentiable: bool = True) -> list[tf.Tensor]:
        return tensors

    def gather(self, rows: tf.Tensor) -> tf.Tensor:
        """[batch, ...] on each replica -> [replicas * batch, ...], in the order of the global batch."""
        if self.count == 1:
            return rows
        place = tf.one_hot(self.index, self.count, dtype=rows.dtype)
        spread = tf.reshape(place, [self.count] + [1] * rows.shape.rank) * rows
        return tf.reshape(self.sum([spread])[0], [self.count * rows.shape[0], *rows.shape[1:]])


class StrategyReplicas(Replicas):
    """The replicas of the current `tf.distribute` strategy."""

    def __init__(self) -> None:
        self._context = tf.distribute.get_replica_context()
        self.count = self._context.num_replicas_in_sync

    @property
    def index(self) -> Any:
        return self._context.replica_id_in_sync_group

    def sum(self, tensors: list[tf.Tensor], differentiable: bool = True) -> list[tf.Tensor]:
        if self.count == 1:
            return tensors

        # In graph mode, the context's own `all_reduce` mistakes the other replicas' variables for its arguments.
        @tf.custom_gradient
        def with_gradient(own: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, Any]:
            return tf.identity(total), lambda upstream: (self._totals([tf.convert_to_tensor(upstream)])[0], None)

        totals = self._totals(tensors)
        return list(map(with_gradient, tensors, totals)) if differentiable else totals

    def _totals(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        def add_up(strategy: Any, *values: Any) -> Any:
            return strategy.extended.batch_reduce_to("sum", [(value, value) for value in values])

        return [tf.stop_gradient(total) for total in self._context.merge_call(add_up, args=tuple(tensors))]


class TpuReplicas(Replicas):
    """The cores of a TPU. Their `model_fn` sees no strategy, so each learns its place from its input."""

    def __init__(self, count: int, index: tf.Tensor) -> None:
        self.count, self._index = count, index

    @property
    def index(self) -> Any:
        return self._index

    def sum(self, tensors: list[tf.Tensor], differentiable: bool = True) -> list[tf.Tensor]:
        return [tf1.tpu.cross_replica_sum(tensor) for tensor in tensors]
