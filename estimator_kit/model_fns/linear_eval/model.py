"""Measures a module by classifiers on its frozen features."""

from collections.abc import Callable, Iterable
from typing import Annotated, Literal, Self

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import Location, PositiveInt, Strings
from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats.writers import write_labels
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import Model
from estimator_kit.model_fns.linear_eval.front import FEATURES, Front
from estimator_kit.model_fns.linear_eval.frozen_module import FrozenModule
from estimator_kit.model_fns.linear_eval.metrics import EndpointAccuracy, NearestNeighbours
from estimator_kit.model_fns.linear_eval.pooling import PoolMode
from estimator_kit.networks import layers
from estimator_kit.networks.scope import Scope, constant
from estimator_kit.optimization.loss import Loss, class_loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


@register
class LinearEval(Model):
    """One independent classifier on each endpoint of a frozen module. An export answers with the best one."""

    targets = ("label",)
    uses_class_weights = True
    stackers = (None, "Patches")

    hub_module: Location
    """A module's folder, a run directory or a TF-Hub handle."""
    input_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """For other people's modules, of which most take [0, 1]."""
    signature: str | None = None
    endpoints: Strings = []
    """By default all."""
    head: Literal["linear", "mlp"] = "linear"
    hidden_units: PositiveInt = 1000
    """Of the `mlp` head."""
    pool: PoolMode = "adaptive_max"
    """How a feature map is shrunk to about `max_features`."""
    max_features: PositiveInt = 9000
    merge_patches: Literal["avg", "max", "concat"] = "avg"
    """For transforms with `Patches`."""
    neighbours: PositiveInt = 20
    """Of the k-NN vote."""
    fresh_augmentation: bool = False
    """Runs the module on newly augmented images at every step, instead of once."""
    answer_with: str | None = None
    """The endpoint whose `probabilities` an export and `predict` give; by default the best."""
    decision_options = ("answer_with",)

    @property
    def _endpoints(self) -> list[str]:
        return [name.removeprefix(FEATURES) for name in self.facts.extra["features"]]

    def front(self, specs: dict[str, tf.TensorSpec]) -> Front:
        return FrozenModule(self, specs["image"].shape)

    @property
    def caches_features(self) -> bool:
        return not self.fresh_augmentation

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        logits = {}
        for name in self._endpoints:
            own, x = scope / name, tf.cast(inputs[FEATURES + name], scope.run.dtype)
            x = layers.batch_norm(own / "standardize", x, gamma=None)
            if self.head == "mlp":
                x = layers.dropout(own, tf.nn.relu(layers.dense(own / "hidden", x, self.hidden_units)), 0.5)
            logits[name] = layers.dense(own / "logits", x, len(self.facts.labels), initializer=constant(0))
        return logits

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Loss]:
        return {name: class_loss(logits, batch["label"], self.facts.class_weights) for name, logits in outputs.items()}

    def predictions(self, outputs: Tensors) -> Tensors:
        return {f"probabilities_{name}": tf.nn.softmax(logits) for name, logits in outputs.items()}

    def served(self, predictions: Tensors) -> Tensors:
        return dict(self.decide(predictions))

    def decide(self, prediction: Row) -> Row:
        is_ensemble = prediction.keys() == {"probabilities"}
        return prediction if is_ensemble else {**prediction, "probabilities": prediction[self._answer()]}

    def averageable(self, prediction: Row) -> Row:
        return {"probabilities": prediction[self._answer()]}

    def settled_by(self, score: Callable[[], dict[str, float]]) -> Self:
        metrics = {} if self.answer_with or len(self._endpoints) == 1 else score()
        scores = {name: metrics[key] for name in self._endpoints if (key := f"top1_accuracy_{name}") in metrics}
        best = max(scores, key=scores.__getitem__, default=None)
        return self.model_copy(update={"answer_with": self.answer_with or best})

    def metrics(self) -> list[Metric]:
        return [
            EndpointAccuracy(self._endpoints, self.answer_with),
            NearestNeighbours(FEATURES + self._last_vector(), self.neighbours),
        ]

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        write_labels(output, results, self.facts)

    def _last_vector(self) -> str:
        return "pre_logits" if "pre_logits" in self._endpoints else self._endpoints[-1]

    def _answer(self) -> str:
        name = self.answer_with or self._last_vector()
        if name not in self._endpoints:
            raise UserError(f"model.answer_with: there is no endpoint '{name}'. {suggest(name, self._endpoints)}")
        return f"probabilities_{name}"
