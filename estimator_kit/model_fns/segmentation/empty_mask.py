"""The classifier that tells whether an image's mask is empty."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import Fraction
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import MeanOverExamples, Metric, Row
from estimator_kit.model_fns.base import ExportSpec, Model
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import dense
from estimator_kit.networks.scope import Scope
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


class _Accuracy(MeanOverExamples):
    names = ("accuracy",)

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        is_right = prediction["is_empty"] == (example["mask"].max() <= 0)
        return (float(is_right and math.isfinite(prediction["empty_probability"])),)


@register
class EmptyMask(Model):
    """Predicts that an image has no foreground. `predict --gate` blanks a segmenter's masks with it."""

    targets = ("mask",)

    encoder: Encoder = Field("resnet18", validate_default=True)
    threshold: Fraction = 0.5

    def network(self, scope: Scope, inputs: Tensors) -> tf.Tensor:
        return dense(scope / "logit", self.encoder.summary(scope / "encoder", inputs["image"]), 1)[:, 0]

    def losses(self, outputs: tf.Tensor, batch: Tensors) -> Tensors:
        is_empty = tf.cast(tf.reduce_all(batch["mask"] <= 0, [1, 2, 3]), tf.float32)
        return {"cross_entropy": tf.nn.sigmoid_cross_entropy_with_logits(is_empty, outputs)}

    def predictions(self, outputs: tf.Tensor) -> Tensors:
        return {"empty_probability": tf.sigmoid(outputs)}

    def decide(self, prediction: Row) -> Row:
        return {**prediction, "is_empty": prediction["empty_probability"] > self.threshold}

    def metrics(self) -> list[Metric]:
        return [_Accuracy()]

    def export_spec(self) -> ExportSpec:
        return replace(super().export_spec(), adjustable=("threshold",))

    def gate(self, own: Iterable[tuple[Example, Row]], results: Iterable[tuple[Example, Row]]) -> Iterator[Any]:
        """Blanks a segmenter's `results` for the examples that this model's `own` results take for empty."""
        empty = {example["id"] for example, row in own if row["is_empty"]}
        for example, row in results:
            yield example, {**row, "mask": row["mask"] * (example["id"] not in empty)}
