"""The base of model classes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

from estimator_kit.compat import tf
from estimator_kit.estimator import specs
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.linear_eval.front import Front
from estimator_kit.networks.convolution import pad_batch_of_one
from estimator_kit.networks.scope import Scope
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import Component
from estimator_kit.transforms.base import Tensors, Transform


class Model(Component):
    """A model gives a `network` and its `losses`; all else has a default.

    Its annotated attributes are its options. A class may override `model_fn` instead.
    """

    kind: ClassVar[str] = "model"
    inputs: ClassVar[tuple[str, ...]] = ("image",)
    """The fields of an example that the network reads, and that an export takes."""
    targets: ClassVar[tuple[str, ...]] = ()
    """The further fields that the losses and metrics read."""
    texts: ClassVar[tuple[str, ...]] = ()
    """The fields of text that `encode` turns into inputs."""
    pictures: ClassVar[tuple[str, ...]] = ()
    """The predictions that lie on the image's pixels, and so are mapped back through the transforms."""
    ragged: ClassVar[tuple[str, ...]] = ()
    """The fields whose length differs between examples. `closing_transforms` must give them one."""
    ranked: ClassVar[tuple[str, ...]] = ()
    """The predictions that are picked by rank. Rounding can reorder them, so the check of an export skips them."""
    uses_class_weights: ClassVar[bool] = False
    compares_examples: ClassVar[bool] = False
    """Whether an example's loss depends on the others in its batch."""
    stackers: ClassVar[tuple[str | None, ...]] = (None,)
    """The transforms whose stack of pictures it takes; None stands for a single image."""
    exports_endpoints: ClassVar[bool] = False
    """Whether its export takes single pictures, and returns the network's features."""
    unexported: ClassVar[tuple[str, ...]] = ()
    """The starts of the names of variables that its export does without."""
    trains_itself: ClassVar[bool] = False
    """Whether its own `model_fn` ignores the config's optimiser, rate, update and precision."""
    decision_options: ClassVar[tuple[str, ...]] = ()
    """The options that change predictions but not training."""

    _facts: Facts = Facts()

    @property
    def facts(self) -> Facts:
        """The labels, counts and fields of the data that the model is trained on."""
        return self._facts

    def given(self, facts: Facts) -> Self:
        bound = self.model_copy()
        bound._facts = facts
        return bound

    def study(self, examples: Source, weights: Sequence[str]) -> dict[str, Any]:
        """Looks at the training examples and the warm start's paths, once in a run. The result is `facts.studied`."""
        return {}

    def encode(self, example: Example) -> Example:
        """Runs on the host, straight after an example is read."""
        return example

    def closing_transforms(self) -> list[Transform]:
        """They follow the configured ones, in training, evaluation and export."""
        return []

    def front(self, specs: dict[str, tf.TensorSpec]) -> Front | None:
        """A frozen network for inputs of these specs; `network` then reads its features in their place."""
        return None

    @property
    def caches_features(self) -> bool:
        """Whether the front sees each example once, without random transforms."""
        return False

    def network(self, scope: Scope, inputs: Tensors) -> Any:
        """A batch of `inputs` -> a tensor or a dict of them. Floats are then cast to float32."""
        raise NotImplementedError

    def infer(self, scope: Scope, inputs: Tensors) -> Any:
        """What stands in for `network` outside training."""
        return pad_batch_of_one(lambda batch: self.network(scope, batch), inputs)

    def losses(self, outputs: Any, batch: Tensors) -> dict[str, Loss | tf.Tensor]:
        """The terms whose sum is minimised, by name: each one number per example, or a weighted `Loss`."""
        raise NotImplementedError

    def predictions(self, outputs: Any) -> Tensors:
        """What metrics read and an export returns, each [batch, ...]."""
        return outputs if isinstance(outputs, dict) else {"outputs": outputs}

    def served(self, predictions: Tensors) -> Tensors:
        """An export's outputs."""
        return predictions

    def settled_by(self, score: Callable[[], dict[str, float]]) -> Self:
        """The model to export. `score` returns its checkpoint's metrics."""
        return self

    def decide(self, prediction: Row) -> Row:
        """Runs on the host, on one example's predictions: the place for thresholds."""
        return prediction

    def metrics(self) -> list[Metric]:
        return []

    def signatures(self) -> dict[str, tuple[str, ...]]:
        """The inputs of each signature of an export."""
        return {"serving_default": self.inputs}

    def assets(self) -> dict[str, str]:
        """Text files by name, for an export's `assets.extra`."""
        return {"labels.txt": "".join(f"{label}\n" for label in self.facts.labels)} if self.facts.labels else {}

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        """Writes (example, prediction) pairs as they come."""
        writers.write_table(output, ({"id": example["id"], **prediction} for example, prediction in results))

    def model_fn(self, features: Tensors, labels: Any, mode: str, params: dict[str, Any]) -> Any:
        """Estimator's entry point. `features` holds the targets too, and `labels` is None."""
        return specs.estimator_spec(self, features, mode, params)

    def estimator_params(self) -> dict[str, Any]:
        """What an own `model_fn`, and the input functions, find in `params`."""
        return {}

    def serving_input(self) -> Any:
        """The `serving_input_receiver_fn` with which an own `model_fn` is exported."""
        return None

    def averages_with(self, other: "Model") -> bool:
        """Whether the mean of the two models' predictions makes sense."""
        is_alike = type(self).predictions is type(other).predictions and self.facts.labels == other.facts.labels
        return is_alike and not self.compares_examples  # such a loss learns an embedding space of its own

    def averageable(self, prediction: Row) -> Row:
        """The part of a prediction that means the same in every model of an ensemble."""
        return prediction

    @property
    def can_export(self) -> bool:
        return not self.has_own_model_fn or bool(self.serving_input())

    @property
    def has_own_model_fn(self) -> bool:
        return type(self).model_fn is not Model.model_fn
