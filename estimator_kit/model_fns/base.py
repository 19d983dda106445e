"""The base class of models, and the functions that run one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from estimator_kit.compat import tf
from estimator_kit.compat.batch_of_one import pad_batch_of_one
from estimator_kit.errors import UserError
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.networks.scope import Scope
from estimator_kit.optimization.loss import Loss
from estimator_kit.registry import Component
from estimator_kit.transforms.base import Tensors, Transform


@dataclass(frozen=True)
class Accepts:
    """Which settings of the `data` section a model can use. A config with others is refused."""

    class_weights: bool = False
    """Whether its losses read `facts.class_weights`."""
    normalized_pixels: bool = True
    """Whether the `Normalize` transform may come before it."""
    stacks: tuple[str | None, ...] | None = (None,)
    """The transforms whose stack of images it takes, with None for a single image. None accepts anything."""


@dataclass(frozen=True)
class ExportSpec:
    """How a model's export and predictions differ from its evaluation graph."""

    outputs: Callable[[Tensors], Tensors] = dict
    """Turns a batch of predictions into the module's outputs."""
    unchecked: tuple[str, ...] = ()
    """Outputs that rounding can reorder, so that only their shapes are compared with the checkpoint's."""
    unused_variables: tuple[str, ...] = ()
    """Prefixes of the variables that the module does without."""
    single_images: bool = False
    """Whether the module takes single images, although training takes stacks."""
    adjustable: tuple[str, ...] = ()
    """The options that only `decide` reads, which may therefore be overridden for a module."""
    options_for: Callable[[Callable[[], dict[str, float]]], dict[str, Any]] = lambda score: {}
    """Chooses options for a checkpoint, given a function that returns its metrics."""
    ensemble_key: Any = None
    """Models with equal keys can be averaged. None rules that out, as for embeddings."""
    ensemble_outputs: Callable[[Row], Row] = dict
    """Picks the part of a prediction to average."""


class Model(Component):
    """A network and its losses. Annotated attributes are its options, and all other members have a default."""

    kind: ClassVar[str] = "model"
    inputs: ClassVar[tuple[str, ...]] = ("image",)
    """The fields of an example that the network reads, and that an export takes."""
    targets: ClassVar[tuple[str, ...]] = ()
    """The further fields that the losses read."""
    texts: ClassVar[tuple[str, ...]] = ()
    """The text fields that `encode` turns into inputs."""
    pictures: ClassVar[tuple[str, ...]] = ()
    """The predictions with a value for each pixel. They are mapped back through the transforms."""
    ragged: ClassVar[tuple[str, ...]] = ()
    """The fields whose length differs between examples. `closing_transforms` must give them a fixed one."""
    compares_examples: ClassVar[bool] = False
    """Whether an example's loss depends on the others in its batch, as a contrastive loss does.

    It is then evaluated on fixed groups of `batch_size`. Gradient accumulation and ensembles are refused.
    """
    accepts: ClassVar[Accepts] = Accepts()
    """Which settings of the `data` section it can use, such as class weights."""
    _facts: Facts = Facts()

    @property
    def facts(self) -> Facts:
        """Facts of the training data: `labels`, `counts`, `fields`, `class_weights`, `extra`, `studied`."""
        return self._facts

    def network(self, scope: Scope, inputs: Tensors) -> Any:
        """Computes a tensor, or a dict of tensors, from a batch of `inputs`. The batch is the first axis."""
        raise NotImplementedError

    def losses(self, outputs: Any, batch: Tensors) -> dict[str, Loss | tf.Tensor]:
        """Returns the terms whose sum is minimised, by name: each a [batch] tensor, or a weighted `Loss`.

        `outputs` are the network's, with floats in float32. `batch` holds the inputs and the targets.
        """
        raise NotImplementedError

    def predictions(self, outputs: Any) -> Tensors:
        """Turns the network's outputs into what metrics read and an export returns, each [batch, ...]."""
        return outputs if isinstance(outputs, dict) else {"outputs": outputs}

    def decide(self, prediction: Row) -> Row:
        """Post-processes one example's predictions in NumPy. Thresholds go here."""
        return prediction

    def metrics(self) -> list[Metric]:
        """Returns new metrics for one evaluation."""
        return []

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        """Writes the (example, prediction) pairs of `predict` to a file or folder. By default, as a table."""
        writers.write_table(output, ({"id": example["id"], **prediction} for example, prediction in results))

    def study(self, examples: Source, weights: Sequence[str]) -> dict[str, Any]:
        """Derives settings, such as a vocabulary, from the training examples and the warm start's paths.

        It is called once, when a run begins. The result must fit in JSON, and becomes `facts.studied`.
        """
        return {}

    def encode(self, example: Example) -> Example:
        """Preprocesses one example in Python, straight after it is read. Tokenising goes here."""
        return example

    def closing_transforms(self) -> list[Transform]:
        """Returns transforms that follow the configured ones, in training, evaluation and export."""
        return []

    def wrap_datasets(self, datasets: Datasets) -> Datasets:
        """Returns the data that the network reads. A model on frozen features replaces the images with those."""
        return datasets

    def signatures(self) -> dict[str, tuple[str, ...]]:
        """Returns the input fields of each signature of an export."""
        return {"serving_default": self.inputs}

    def assets(self) -> dict[str, str]:
        """Returns text files for an export's `assets.extra`, by name."""
        return {"labels.txt": "".join(f"{label}\n" for label in self.facts.labels)} if self.facts.labels else {}

    def export_spec(self) -> ExportSpec:
        """Returns the finer settings of the export and of ensembles."""
        return ExportSpec(ensemble_key=None if self.compares_examples else (type(self).predictions, self.facts.labels))


M = TypeVar("M", bound=Model)


def with_facts(model: M, facts: Facts) -> M:
    """Returns a copy of a configured model that knows its data."""
    bound = model.model_copy()
    bound._facts = facts
    return bound


def forward(model: Model, scope: Scope, batch: Tensors) -> Any:
    """Runs the network on its input fields, `image` and `image/...` alike. Float outputs become float32."""
    inputs = {name: rows for name, rows in batch.items() if {name, name.partition("/")[0]} & set(model.inputs)}
    if scope.run.training:
        outputs = model.network(scope, inputs)
    else:
        outputs = pad_batch_of_one(lambda padded: model.network(scope, padded), inputs)
    return tf.nest.map_structure(lambda x: tf.cast(x, tf.float32) if x.dtype.is_floating else x, outputs)


def loss_terms(model: Model, outputs: Any, batch: Tensors) -> dict[str, Loss]:
    """Returns the model's losses, each checked and with a weight for every example."""
    try:
        terms: dict[str, Any] = dict(model.losses(outputs, batch))
    except KeyError as error:
        error.add_note(f"A batch holds only the fields that {model.name} names in `inputs` and `targets`.")
        raise
    for name, term in terms.items():
        total, weight = term if isinstance(term, Loss) else (term, None)
        if total.shape.rank != 1:
            raise UserError(
                f"The loss '{name}' of {model.name} has shape {total.shape}; it needs one number per example."
            )
        terms[name] = Loss(total, tf.ones_like(total) if weight is None else tf.broadcast_to(weight, tf.shape(total)))
    return terms
