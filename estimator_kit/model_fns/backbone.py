"""The base class of the image classifier and the pretext tasks."""

from collections.abc import Iterable

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import ExportSpec, Model
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import dense, dimensions
from estimator_kit.networks.scope import Scope
from estimator_kit.transforms.base import Tensors


class Backbone(Model):
    """An encoder followed by a dense layer. Its export takes single images, and returns all of its endpoints."""

    encoder: Encoder = Field("resnet18", validate_default=True)
    """The image encoder."""

    @property
    def logit_count(self) -> int:
        """The number of outputs of the dense layer."""
        raise NotImplementedError

    def task_outputs(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        """Turns the dense layer's output into the tensors that `losses` reads. An export leaves this out.

        Args:
            scope: Holds the variables of a task-specific head.
            logits: [batch, logit_count], or [batch, images, logit_count] if each example is a stack of images.
        """
        return {"logits": logits}

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        shape = dimensions(inputs["image"])
        endpoints = self.encoder(scope / "encoder", tf.reshape(inputs["image"], [-1, *shape[-3:]]))
        endpoints |= self.encoder.vectors(scope / "encoder", list(endpoints.values())[-1])
        endpoints["logits"] = dense(scope / "logits", endpoints["pre_logits"], self.logit_count)
        if scope.run.serving:
            return endpoints
        return self.task_outputs(scope, tf.reshape(endpoints["logits"], [*shape[:-3], self.logit_count]))

    def export_spec(self) -> ExportSpec:
        return ExportSpec(single_images=True)

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        """Writes a table of each image's `id` and `embedding`, which is the endpoint `pre_logits`."""
        writers.write_table(output, ({"id": example["id"], "embedding": row["pre_logits"]} for example, row in results))
