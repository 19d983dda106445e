"""Lets a loss compare each example with all others of the global batch, on any number of replicas."""

from typing import NamedTuple

from estimator_kit.compat import tf
from estimator_kit.networks.scope import Scope
from estimator_kit.transforms.base import Tensors

_EVERYONE, _FIRST = "everyone/", "everyone_first"


def all_gather(scope: Scope, outputs: Tensors) -> Tensors:
    """Adds what `GlobalBatch.of` needs. Outside training, the batch that a loss gets is everyone."""
    replicas = scope.run.replicas
    if replicas.count == 1:
        return outputs
    gathered = {_EVERYONE + name: replicas.gather(rows) for name, rows in outputs.items()}
    return outputs | gathered | {_FIRST: tf.convert_to_tensor(replicas.index * next(iter(outputs.values())).shape[0])}


class GlobalBatch(NamedTuple):
    rows: tf.Tensor
    """One output of all replicas: [global batch, ...]. Gradients flow back to each."""
    own_indices: tf.Tensor
    """Where this replica's examples are among them: [batch]."""

    @classmethod
    def of(cls, outputs: Tensors, name: str) -> "GlobalBatch":
        own = outputs[name]
        return cls(outputs.get(_EVERYONE + name, own), outputs.get(_FIRST, 0) + tf.range(tf.shape(own)[0]))
