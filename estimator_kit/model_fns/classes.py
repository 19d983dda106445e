"""What the models that choose one class for an example share."""

from collections.abc import Iterable

from estimator_kit.compat import tf
from estimator_kit.inputs.source import Example, Facts
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns import writers
from estimator_kit.model_fns.loss import Loss


def class_loss(logits: tf.Tensor, labels: tf.Tensor, facts: Facts, smoothing: float = 0.0) -> Loss:
    """Softmax cross-entropy. logits: [batch, classes]; labels: [batch]."""
    weight = tf.gather(tf.constant(facts.class_weights or [1.0] * logits.shape[-1], tf.float32), labels)
    return Loss(weight * cross_entropy(logits, labels, smoothing), weight)


def cross_entropy(logits: tf.Tensor, labels: tf.Tensor, smoothing: float) -> tf.Tensor:
    """[batch]. The share `smoothing` of each target is spread evenly over all classes."""
    classes = tf.shape(logits)[-1] if logits.shape[-1] is None else logits.shape[-1]
    targets = tf.one_hot(labels, classes) * (1 - smoothing) + smoothing / tf.cast(classes, tf.float32)
    return tf.nn.softmax_cross_entropy_with_logits(targets, logits)


def write_labels(output: str, results: Iterable[tuple[Example, Row]], facts: Facts, *repeated: str) -> None:
    """`id`, those of the `repeated` fields that the examples have, `label` and `probability`."""

    def line(example: Example, row: Row) -> Row:
        given = {name: example[name] for name in ("id", *repeated) if name in example}
        return given | {"label": facts.labels[row["probabilities"].argmax()], "probability": row["probabilities"].max()}

    writers.write_table(output, (line(*pair) for pair in results))
