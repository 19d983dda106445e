"""The exemplar pretext task: augmented views of one image should have similar embeddings."""

from estimator_kit.compat import tf
from estimator_kit.config.options import Positive, PositiveInt
from estimator_kit.model_fns.backbone import Backbone
from estimator_kit.model_fns.base import Accepts
from estimator_kit.networks.global_batch import all_gather, global_batch
from estimator_kit.networks.scope import Scope
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors

_FAR = 10.0
"""More than the squared distance of any two unit vectors."""


@register
class Exemplar(Backbone):
    """Learns similar embeddings for augmented views of an image, by a triplet loss over the global batch."""

    accepts = Accepts(stacks=("Views",))
    compares_examples = True

    embed_dim: PositiveInt = 1000
    """The size of the embedding."""
    margin: Positive = 0.5
    """The margin of the triplet loss, in squared distance between unit vectors."""

    @property
    def logit_count(self) -> int:
        return self.embed_dim

    def task_outputs(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        return all_gather(scope, {"embeddings": tf.math.l2_normalize(tf.cast(logits, tf.float32), -1)})

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        gathered, indices = global_batch(outputs, "embeddings")
        return {"triplet": semi_hard_triplets(outputs["embeddings"], gathered, indices, self.margin)}


def semi_hard_triplets(local: tf.Tensor, gathered: tf.Tensor, local_indices: tf.Tensor, margin: float) -> Loss:
    """Computes the triplet loss with semi-hard negative mining.

    Every ordered pair of an image's views is an anchor and a positive. Its negative is the nearest view of another
    image that is farther from the anchor than the positive; if there is none, the farthest.

    Args:
        local: This replica's unit-length embeddings, [batch, views, dim].
        gathered: Those of all replicas, [global batch, views, dim].
        local_indices: The indices of `local` in `gathered`, [batch].
        margin: As in `relu(margin + d(anchor, positive) - d(anchor, negative))`, with d the squared distance.

    Returns:
        The mean over all pairs.
    """
    views, images = local.shape[1], tf.shape(gathered)[0]
    positive = 2 - 2 * tf.einsum("bad,bpd->bap", local, local)
    distances = 2 - 2 * tf.einsum("bad,nd->ban", local, tf.reshape(gathered, [-1, local.shape[-1]]))[:, :, None]
    is_negative = tf.not_equal(local_indices[:, None], tf.range(images * views) // views)[:, None, None]
    semi_hard = tf.reduce_min(tf.where(is_negative & (distances > positive[..., None]), distances, _FAR), -1)
    farthest = tf.reduce_max(tf.where(is_negative, distances, -_FAR), -1)
    pairs = (1 - tf.eye(views)) * tf.cast(images > 1, tf.float32)
    hinge = tf.nn.relu(margin + positive - tf.where(semi_hard < _FAR, semi_hard, farthest))
    return Loss(tf.reduce_sum(hinge * pairs, [1, 2]), tf.reduce_sum(pairs))
