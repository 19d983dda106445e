"""The loss, predictions, metrics and output table of `Supervised`, for each kind of target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.inputs.formats.writers import write_labels, write_table
from estimator_kit.inputs.source import Example, Facts
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.classification.metrics import Accuracy
from estimator_kit.model_fns.classification.multi_label import THRESHOLD, MultiLabelScores
from estimator_kit.model_fns.classification.regression import RegressionErrors, RSquared
from estimator_kit.optimization.loss import Loss, class_loss
from estimator_kit.transforms.base import Tensors


@dataclass(frozen=True)
class Objective:
    """Softmax cross-entropy for one class to an image. Subclasses learn other targets."""

    target: ClassVar[str] = "label"
    """The field of an example to learn."""
    output: ClassVar[str] = "probabilities"
    """The name of the prediction."""

    facts: Facts
    label_smoothing: float

    @property
    def names(self) -> list[str]:
        """What each logit stands for."""
        return self.facts.labels

    def losses(self, logits: tf.Tensor, targets: tf.Tensor) -> dict[str, Loss | tf.Tensor]:
        return {"cross_entropy": class_loss(logits, targets, self.facts.class_weights, self.label_smoothing)}

    def predict(self, logits: tf.Tensor) -> Tensors:
        return {self.output: tf.nn.softmax(logits)}

    def metrics(self) -> list[Metric]:
        return [Accuracy(self.names)]

    def write(self, output: str, results: Iterable[tuple[Example, Row]]) -> None:
        write_labels(output, results, self.facts)


class MultiLabel(Objective):
    """Sigmoid cross-entropy, averaged over the classes. labels: [batch, classes] of 0 or 1."""

    target = "labels"

    def losses(self, logits: tf.Tensor, targets: tf.Tensor) -> dict[str, Loss | tf.Tensor]:
        smoothed = targets * (1 - self.label_smoothing) + self.label_smoothing / 2
        weights = tf.constant(self.facts.class_weights or [1.0] * len(self.names), tf.float32)
        total = tf.reduce_sum(weights * tf.nn.sigmoid_cross_entropy_with_logits(smoothed, logits), -1)
        return {"cross_entropy": Loss(total, tf.reduce_sum(weights))}

    def predict(self, logits: tf.Tensor) -> Tensors:
        return {self.output: tf.sigmoid(logits)}

    def metrics(self) -> list[Metric]:
        return [MultiLabelScores(self.names)]

    def write(self, output: str, results: Iterable[tuple[Example, Row]]) -> None:
        def line(example: Example, row: Row) -> Row:
            by_name = dict(zip(self.names, row[self.output], strict=True))
            chosen = "|".join(name for name, probability in by_name.items() if probability > THRESHOLD)
            return {"id": example["id"], "labels": chosen} | {f"probability/{name}": by_name[name] for name in by_name}

        write_table(output, (line(*pair) for pair in results))


class Regression(Objective):
    """The mean squared error of `(values - mean) / std`. Predictions are in the table's own units."""

    target = output = "values"

    @property
    def names(self) -> list[str]:
        return self.facts.extra["values"]["names"]

    def losses(self, logits: tf.Tensor, targets: tf.Tensor) -> dict[str, Loss | tf.Tensor]:
        if self.label_smoothing:
            raise UserError("model.label_smoothing cannot take effect: the data has numbers, not classes. Set it to 0.")
        mean, std = self._scale()
        return {"squared_error": tf.reduce_mean(tf.square(logits - (targets - mean) / std), -1)}

    def predict(self, logits: tf.Tensor) -> Tensors:
        mean, std = self._scale()
        return {self.output: logits * std + mean}

    def metrics(self) -> list[Metric]:
        return [RegressionErrors(self.names), RSquared(self.names)]

    def write(self, output: str, results: Iterable[tuple[Example, Row]]) -> None:
        names = ["value" if name == "id" else name for name in self.names]
        rows = ({"id": example["id"], **dict(zip(names, row[self.output], strict=True))} for example, row in results)
        write_table(output, rows)

    def _scale(self) -> list[tf.Tensor]:
        return [tf.constant(self.facts.extra["values"][name], tf.float32) for name in ("mean", "std")]


def objective_for(facts: Facts, label_smoothing: float) -> Objective:
    """Returns the objective for the kind of target that the data class has recorded; by default single labels."""
    kind = {"labels": MultiLabel, "numbers": Regression}.get(str(facts.extra.get("target")), Objective)
    return kind(facts, label_smoothing)
