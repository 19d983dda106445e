"""One term of a model's loss, and the cross-entropy that classifiers share."""

from typing import NamedTuple

from estimator_kit.compat import tf


class Loss(NamedTuple):
    """A weighted loss term. Its value is `sum(total) / sum(weight)` over the global batch. Both are [batch]."""

    total: tf.Tensor
    weight: tf.Tensor


def class_loss(logits: tf.Tensor, labels: tf.Tensor, class_weights: list[float] | None, smoothing: float = 0.0) -> Loss:
    """Softmax cross-entropy, weighted by class. logits: [batch, classes]; labels: [batch]."""
    weight = tf.gather(tf.constant(class_weights or [1.0] * logits.shape[-1], tf.float32), labels)
    return Loss(weight * cross_entropy(logits, labels, smoothing), weight)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor, smoothing: float) -> tf.Tensor:
    """Softmax cross-entropy with label smoothing: [batch]."""
    classes = tf.shape(logits)[-1] if logits.shape[-1] is None else logits.shape[-1]
    targets = tf.one_hot(labels, classes) * (1 - smoothing) + smoothing / tf.cast(classes, tf.float32)
    return tf.nn.softmax_cross_entropy_with_logits(targets, logits)
