"""ALIGN: a dual encoder for images and text, trained with a contrastive loss."""

import math
from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, PositiveInt, Strings
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import ExportSpec
from estimator_kit.model_fns.text.retrieval import EmbeddingAccuracy, Retrieval
from estimator_kit.model_fns.text.text_model import TextModel
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.global_batch import all_gather, global_batch
from estimator_kit.networks.layers import dense, dimensions
from estimator_kit.networks.scope import Scope, constant
from estimator_kit.optimization.loss import cross_entropy
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors

_MIN_TEMP, _MAX_TEMP = 0.01, 10.0


@register
class Align(TextModel):
    """Embeds images and captions in one space, by a contrastive loss with negatives from the whole global batch."""

    inputs = ("image", "tokens")
    texts = ("caption",)
    compares_examples = True

    encoder: Encoder = Field("EfficientNet", validate_default=True)
    """The image encoder."""
    embed_dim: PositiveInt = 640
    """The size of the image and text embeddings."""
    temperature: Annotated[float, Field(gt=_MIN_TEMP, lt=_MAX_TEMP)] = 0.07
    """The initial value of the learned softmax temperature, which stays between 0.01 and 10."""
    label_smoothing: BelowOne = 0.1
    """The label smoothing of the contrastive loss."""
    prompts: Strings = ["{}"]
    """Templates for zero-shot classification, with `{}` for the class name. Their embeddings are averaged."""
    neighbours: PositiveInt = 1
    """The number of nearest training images that vote in `knn_accuracy`."""

    def conflicts(self) -> dict[str, str]:
        is_valid = self.prompts and all("{}" in prompt for prompt in self.prompts)
        return {} if is_valid else {"prompts": "each needs {} where the class's name goes, in quotes."}

    def encode(self, example: Example) -> Example:
        """Tokenises the caption. An example with a label and no caption uses the first prompt as its caption."""
        if "caption" not in example and "label" in example:
            example = example | {"caption": self._prompts_for(self.facts.labels[example["label"]])[0]}
        if "caption" not in example:
            return example
        tokenizer = self.tokenizer
        ids = [tokenizer.start, *tokenizer(example["caption"])[: self.max_length - 2], tokenizer.end]
        return example | {"tokens": np.array(ids + [tokenizer.padding] * (self.max_length - len(ids)), np.int32)}

    def _prompts_for(self, label: str) -> list[str]:
        return [prompt.replace("{}", label.replace("_", " ")) for prompt in self.prompts]

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        """Computes unit-length `image_embedding` and `text_embedding`, each [batch, embed_dim].

        `inputs` may hold only `image` or only `tokens`, as in an export's signatures. Then only that embedding is
        computed.
        """
        vectors = {}
        if "image" in inputs:
            vectors["image"] = self.encoder.summary(scope / "encoder", inputs["image"])
        if "tokens" in inputs:
            vectors["text"] = self.hidden_states(scope, inputs["tokens"], 0)[-1]
        embeddings = {}
        for name, vector in vectors.items():
            projected = dense(scope / f"{name}_projection", tf.cast(vector, tf.float32), self.embed_dim)
            embeddings[f"{name}_embedding"] = tf.math.l2_normalize(projected, -1)
        # A sigmoid keeps the log temperature in range. Clipping would have no gradient at the bounds.
        start = math.log(math.log(self.temperature / _MIN_TEMP) / math.log(_MAX_TEMP / self.temperature))
        temperature = _MIN_TEMP * (_MAX_TEMP / _MIN_TEMP) ** tf.sigmoid(
            scope.variable("temperature", [], constant(start))
        )
        rows = dimensions(next(iter(embeddings.values())))[0]
        return all_gather(scope, embeddings) | {"temperature": tf.fill([rows], temperature)}

    def losses(self, outputs: Tensors, batch: Tensors) -> Tensors:
        def contrastive_loss(queries: str, candidates: str) -> tf.Tensor:
            gathered, indices = global_batch(outputs, candidates)
            logits = tf.matmul(outputs[queries] / outputs["temperature"][:, None], gathered, transpose_b=True)
            return cross_entropy(logits, indices, self.label_smoothing)

        return {
            "image_to_text": contrastive_loss("image_embedding", "text_embedding"),
            "text_to_image": contrastive_loss("text_embedding", "image_embedding"),
        }

    def decide(self, prediction: Row) -> Row:
        if not {"image_embedding", "text_embedding"} <= prediction.keys():
            return prediction
        return {**prediction, "similarity": prediction["image_embedding"] @ prediction["text_embedding"]}

    def metrics(self) -> list[Metric]:
        prompts = [self._prompts_for(label) for label in self.facts.labels]
        return [Retrieval(), EmbeddingAccuracy(prompts, self.neighbours)] if prompts else [Retrieval()]

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return {"serving_default": ("image",), "image": ("image",), "text": ("tokens",)}

    def export_spec(self) -> ExportSpec:
        return ExportSpec(adjustable=("prompts", "neighbours"))

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        columns = ("id", "caption", "similarity", "image_embedding", "text_embedding")
        rows = ({**example, **prediction} for example, prediction in results)
        writers.write_table(output, ({name: row[name] for name in columns if name in row} for row in rows))
