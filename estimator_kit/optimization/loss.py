"""One term of a model's loss."""

from typing import TYPE_CHECKING, Any, NamedTuple

from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.model_fns.linear_eval.front import FEATURES
from estimator_kit.networks.scope import Scope
from estimator_kit.transforms.base import Tensors

if TYPE_CHECKING:
    from estimator_kit.model_fns.base import Model


class Loss(NamedTuple):
    """The term's value is `sum(total) / sum(weight)`, over all replicas and without padding. Both are [batch]."""

    total: tf.Tensor
    weight: tf.Tensor


def forward(model: "Model", scope: Scope, batch: Tensors) -> Any:
    """The network's outputs, with floats in float32."""
    run = model.network if scope.run.training else model.infer
    outputs = run(
        scope, {name: rows for name, rows in batch.items() if name in model.inputs or name.startswith(FEATURES)}
    )
    return tf.nest.map_structure(lambda x: tf.cast(x, tf.float32) if x.dtype.is_floating else x, outputs)


def loss_terms(model: "Model", outputs: Any, batch: Tensors) -> dict[str, Loss]:
    terms = {}
    for name, term in model.losses(outputs, batch).items():
        total, weight = term if isinstance(term, Loss) else (term, None)
        if total.shape.rank != 1:
            raise UserError(
                f"The loss '{name}' of {model.name} has shape {total.shape}; it needs one number per example."
            )
        terms[name] = Loss(total, tf.ones_like(total) if weight is None else tf.broadcast_to(weight, tf.shape(total)))
    return terms


def class_loss(logits: tf.Tensor, labels: tf.Tensor, class_weights: list[float] | None, smoothing: float = 0.0) -> Loss:
    """Softmax cross-entropy. logits: [batch, classes]; labels: [batch]."""
    weight = tf.gather(tf.constant(class_weights or [1.0] * logits.shape[-1], tf.float32), labels)
    return Loss(weight * cross_entropy(logits, labels, smoothing), weight)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor, smoothing: float) -> tf.Tensor:
    """[batch]. The share `smoothing` of each target is spread evenly over all classes."""
    classes = tf.shape(logits)[-1] if logits.shape[-1] is None else logits.shape[-1]
    targets = tf.one_hot(labels, classes) * (1 - smoothing) + smoothing / tf.cast(classes, tf.float32)
    return tf.nn.softmax_cross_entropy_with_logits(targets, logits)
