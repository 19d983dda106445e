"""What the classifier and the pretext tasks share: an encoder whose endpoints are exported."""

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
    """An encoder and a dense layer. Its export takes single images, and returns every endpoint."""

    encoder: Encoder = Field("resnet18", validate_default=True)

    @property
    def logit_count(self) -> int:
        raise NotImplementedError

    def task(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        """logits: [batch, logit_count], or [batch, pictures, logit_count] for a stack -> what the losses read."""
        return {"logits": logits}

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        shape = dimensions(inputs["image"])
        endpoints = self.encoder(scope / "encoder", tf.reshape(inputs["image"], [-1, *shape[-3:]]))
        endpoints |= self.encoder.vectors(scope / "encoder", list(endpoints.values())[-1])
        endpoints["logits"] = dense(scope / "logits", endpoints["pre_logits"], self.logit_count)
        if scope.run.serving:
            return endpoints
        return self.task(scope, tf.reshape(endpoints["logits"], [*shape[:-3], self.logit_count]))

    def export_spec(self) -> ExportSpec:
        return ExportSpec(single_images=True)

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        writers.write_table(output, ({"id": example["id"], "embedding": row["pre_logits"]} for example, row in results))
