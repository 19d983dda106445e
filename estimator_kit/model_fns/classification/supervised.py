"""Supervised classification and regression."""

from collections.abc import Iterable

from estimator_kit.config.options import BelowOne
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.backbone import Backbone
from estimator_kit.model_fns.base import Accepts, ExportSpec
from estimator_kit.model_fns.classification.objectives import Objective, objective_for
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


@register
class Supervised(Backbone):
    """Learns each image's class. From an `ImageTable`, it learns several labels or numbers too."""

    accepts = Accepts(class_weights=True)

    label_smoothing: BelowOne = 0.0

    @property
    def targets(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self._objective.target,)

    @property
    def logit_count(self) -> int:
        return len(self._objective.names)

    @property
    def _objective(self) -> Objective:
        return objective_for(self.facts, self.label_smoothing)

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        return self._objective.losses(outputs["logits"], batch[self._objective.target])

    def predictions(self, outputs: Tensors) -> Tensors:
        return outputs | self._objective.predict(outputs["logits"])

    def metrics(self) -> list[Metric]:
        return self._objective.metrics()

    def export_spec(self) -> ExportSpec:
        objective = self._objective
        return ExportSpec(
            single_images=True,
            ensemble_key=(type(self).predictions, objective.target, objective.names),
            ensemble_outputs=lambda row: {objective.output: row[objective.output]},
        )

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        self._objective.write(output, results)
