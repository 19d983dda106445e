"""Lets a loss compare each example with all others of the global batch, on any number of replicas."""

from typing import NamedTuple

from estimator_kit.compat import tf
from estimator_kit.networks.scope import Scope

_GATHERED, _OFFSET = "everyone/", "everyone_first"


def all_gather(scope: Scope, outputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Returns `outputs` plus their values on all replicas, for `GlobalBatch.of`. With one replica it adds nothing."""
    replicas = scope.run.replicas
    if replicas.count == 1:
        return outputs
    gathered = {_GATHERED + name: replicas.gather(rows) for name, rows in outputs.items()}
    return outputs | gathered | {_OFFSET: tf.convert_to_tensor(replicas.index * next(iter(outputs.values())).shape[0])}


class GlobalBatch(NamedTuple):
    """One output of the network for the whole global batch."""

    rows: tf.Tensor
    """One output of all replicas: [global batch, ...]. Gradients flow back to each."""
    own_indices: tf.Tensor
    """The indices of this replica's examples in `rows`: [batch]."""

    @classmethod
    def of(cls, outputs: dict[str, tf.Tensor], name: str) -> "GlobalBatch":
        """Picks the output `name` from the result of `all_gather`."""
        local = outputs[name]
        return cls(outputs.get(_GATHERED + name, local), outputs.get(_OFFSET, 0) + tf.range(tf.shape(local)[0]))
