"""Linear evaluation: measures a pretrained module by training classifiers on its frozen features."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal

from estimator_kit.compat import tf
from estimator_kit.config.options import PositiveInt
from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.formats.writers import write_labels
from estimator_kit.inputs.source import Example, Source
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import Accepts, ExportSpec, Model
from estimator_kit.model_fns.linear_eval.features import FeatureDatasets, feature_widths
from estimator_kit.model_fns.linear_eval.frozen_module import FEATURE_PREFIX, ModuleOptions
from estimator_kit.model_fns.linear_eval.metrics import EndpointAccuracy, NearestNeighbours
from estimator_kit.networks import layers
from estimator_kit.networks.scope import Scope, constant
from estimator_kit.optimization.loss import Loss, class_loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


@register
class LinearEval(Model, ModuleOptions):
    """Trains a separate classifier on each endpoint (output) of a frozen module. An export predicts with the best."""

    targets = ("label",)
    accepts = Accepts(class_weights=True, normalized_pixels=False, stacks=(None, "Patches"))
    locations: ClassVar[tuple[str, ...]] = ("hub_module",)
    """Paths that may change when a run resumes. The module is identified by its fingerprint instead."""

    head: Literal["linear", "mlp"] = "linear"
    """The classifier: `linear`, or `mlp` with one hidden layer."""
    hidden_units: PositiveInt = 1000
    """The size of the hidden layer of the `mlp` head."""
    neighbours: PositiveInt = 20
    """The number of nearest training images that vote in `knn_accuracy`."""
    answer_with: str | None = None
    """The endpoint whose classifier gives `probabilities` in an export and in `predict`; by default the best."""

    @property
    def _endpoints(self) -> list[str]:
        return list(feature_widths(self.facts))

    def study(self, examples: Source, weights: Sequence[str]) -> dict[str, Any]:
        example = examples.read(0)
        for field, target in {"labels": "labels", "values": "numbers"}.items():
            if field in example and "label" not in example:
                raise UserError(
                    f"model.class {self.name} learns one label for each image, but the data has data.target: {target}. "
                    "Use model.class Supervised, or choose another data.label_column."
                )
        return {}

    def wrap_datasets(self, datasets: Datasets) -> Datasets:
        fields = {each.name: getattr(datasets, each.name) for each in dataclasses.fields(datasets)}
        return FeatureDatasets(**fields, options=self)

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        """Maps each endpoint's features, [batch, features], to logits, [batch, classes], by endpoint name."""
        logits = {}
        for name in self._endpoints:
            head, x = scope / name, tf.cast(inputs[FEATURE_PREFIX + name], scope.run.dtype)
            x = layers.batch_norm(head / "standardize", x, gamma=None)
            if self.head == "mlp":
                x = layers.dropout(head, tf.nn.relu(layers.dense(head / "hidden", x, self.hidden_units)), 0.5)
            logits[name] = layers.dense(head / "logits", x, len(self.facts.labels), initializer=constant(0))
        return logits

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        return {name: class_loss(logits, batch["label"], self.facts.class_weights) for name, logits in outputs.items()}

    def predictions(self, outputs: Tensors) -> Tensors:
        return {f"probabilities_{name}": tf.nn.softmax(logits) for name, logits in outputs.items()}

    def decide(self, prediction: Row) -> Row:
        is_ensemble = prediction.keys() == {"probabilities"}
        return prediction if is_ensemble else {**prediction, "probabilities": prediction[self._output_key()]}

    def export_spec(self) -> ExportSpec:
        return dataclasses.replace(
            super().export_spec(),
            outputs=lambda predictions: dict(self.decide(predictions)),
            adjustable=("answer_with",),
            options_for=self._best_endpoint,
            ensemble_outputs=lambda row: {"probabilities": row[self._output_key()]},
        )

    def _best_endpoint(self, score: Callable[[], dict[str, float]]) -> dict[str, str | None]:
        """Returns the option `answer_with`: as configured, or else the endpoint with the best top-1 in `score()`."""
        metrics = {} if self.answer_with or len(self._endpoints) == 1 else score()
        scores = {name: metrics[key] for name in self._endpoints if (key := f"top1_accuracy_{name}") in metrics}
        return {"answer_with": self.answer_with or max(scores, key=scores.__getitem__, default=None)}

    def metrics(self) -> list[Metric]:
        return [
            EndpointAccuracy(self._endpoints, self.answer_with),
            NearestNeighbours(FEATURE_PREFIX + self._default_endpoint(), self.neighbours),
        ]

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        write_labels(output, results, self.facts)

    def _default_endpoint(self) -> str:
        return "pre_logits" if "pre_logits" in self._endpoints else self._endpoints[-1]

    def _output_key(self) -> str:
        """Returns the name of the prediction that serves as `probabilities`."""
        name = self.answer_with or self._default_endpoint()
        if name not in self._endpoints:
            raise UserError(f"model.answer_with: there is no endpoint '{name}'. {suggest(name, self._endpoints)}")
        return f"probabilities_{name}"
