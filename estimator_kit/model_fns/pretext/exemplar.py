"""The exemplar task: views of one image belong together."""

from estimator_kit.compat import tf
from estimator_kit.config.options import Positive, PositiveInt
from estimator_kit.model_fns.backbone import Backbone
from estimator_kit.model_fns.base import Accepts
from estimator_kit.networks.global_batch import GlobalBatch, all_gather
from estimator_kit.networks.scope import Scope
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors

_FAR = 10.0
"""More than the squared distance of any two unit vectors."""


@register
class Exemplar(Backbone):
    """Pulls the views of an image together by a semi-hard triplet loss, with negatives from all replicas."""

    accepts = Accepts(stacks=("Views",))
    compares_examples = True

    embed_dim: PositiveInt = 1000
    margin: Positive = 0.5
    """Of the triplet loss, in squared distance between unit vectors."""

    @property
    def logit_count(self) -> int:
        return self.embed_dim

    def task(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        return all_gather(scope, {"embeddings": tf.math.l2_normalize(tf.cast(logits, tf.float32), -1)})

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        return {
            "triplet": semi_hard_triplets(outputs["embeddings"], *GlobalBatch.of(outputs, "embeddings"), self.margin)
        }


def semi_hard_triplets(own: tf.Tensor, everyone: tf.Tensor, own_indices: tf.Tensor, margin: float) -> Loss:
    """own: [batch, views, dim] of unit vectors, which are the rows `own_indices` of `everyone`.

    Each ordered pair of an image's views meets the nearest negative beyond the positive, or else the farthest.
    """
    views, images = own.shape[1], tf.shape(everyone)[0]
    positive = 2 - 2 * tf.einsum("bad,bpd->bap", own, own)
    others = 2 - 2 * tf.einsum("bad,nd->ban", own, tf.reshape(everyone, [-1, own.shape[-1]]))[:, :, None]
    is_negative = tf.not_equal(own_indices[:, None], tf.range(images * views) // views)[:, None, None]
    beyond = tf.reduce_min(tf.where(is_negative & (others > positive[..., None]), others, _FAR), -1)
    farthest = tf.reduce_max(tf.where(is_negative, others, -_FAR), -1)
    pairs = (1 - tf.eye(views)) * tf.cast(images > 1, tf.float32)
    hinge = tf.nn.relu(margin + positive - tf.where(beyond < _FAR, beyond, farthest))
    return Loss(tf.reduce_sum(hinge * pairs, [1, 2]), tf.reduce_sum(pairs))
