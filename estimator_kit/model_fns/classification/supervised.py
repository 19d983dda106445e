"""Supervised classification."""

from collections.abc import Iterable

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats.writers import write_labels
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.backbone import Backbone
from estimator_kit.model_fns.base import Accepts, ExportSpec
from estimator_kit.model_fns.classification.metrics import Accuracy
from estimator_kit.optimization.loss import Loss, class_loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


@register
class Supervised(Backbone):
    """Gives each image one of the data's classes."""

    targets = ("label",)
    accepts = Accepts(class_weights=True)

    label_smoothing: BelowOne = 0.0

    @property
    def logit_count(self) -> int:
        return len(self.facts.labels)

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        return {
            "cross_entropy": class_loss(
                outputs["logits"], batch["label"], self.facts.class_weights, self.label_smoothing
            )
        }

    def predictions(self, outputs: Tensors) -> Tensors:
        return outputs | {"probabilities": tf.nn.softmax(outputs["logits"])}

    def metrics(self) -> list[Metric]:
        return [Accuracy(self.facts.labels)]

    def export_spec(self) -> ExportSpec:
        return ExportSpec(
            single_images=True,
            ensemble_key=(type(self).predictions, self.facts.labels),
            ensemble_outputs=lambda row: {"probabilities": row["probabilities"]},
        )

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        write_labels(output, results, self.facts)
