"""Gathers outputs from all replicas, for losses that compare examples with each other.

A model calls `all_gather` at the end of `network`, and `global_batch` in `losses`.
"""

from estimator_kit.compat import tf
from estimator_kit.networks.scope import Scope

_GATHERED, _OFFSET = "gathered/", "replica_offset"


def all_gather(scope: Scope, outputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Adds the values of all replicas to a network's outputs. With one replica it adds nothing.

    Args:
        scope: The network's scope.
        outputs: Tensors by name, each [batch, ...].

    Returns:
        `outputs`, and the further entries that `global_batch` reads.
    """
    replicas = scope.run.replicas
    if replicas.count == 1:
        return outputs
    gathered = {_GATHERED + name: replicas.gather(rows) for name, rows in outputs.items()}
    return outputs | gathered | {_OFFSET: tf.convert_to_tensor(replicas.index * next(iter(outputs.values())).shape[0])}


def global_batch(outputs: dict[str, tf.Tensor], name: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns one output for the examples of all replicas.

    Args:
        outputs: The result of `all_gather`.
        name: The output's name.

    Returns:
        Its values, [global batch, ...], through which gradients flow back to every replica; and the indices of this
            replica's examples in them, [batch].
    """
    local = outputs[name]
    return outputs.get(_GATHERED + name, local), outputs.get(_OFFSET, 0) + tf.range(tf.shape(local)[0])
