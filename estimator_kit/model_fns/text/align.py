"""ALIGN: images and captions in one space, by a contrastive loss."""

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
from estimator_kit.networks.global_batch import GlobalBatch, all_gather
from estimator_kit.networks.layers import dense, dimensions
from estimator_kit.networks.scope import Scope, constant
from estimator_kit.optimization.loss import cross_entropy
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors

COLDEST, HOTTEST = 0.01, 10.0


@register
class Align(TextModel):
    """Pulls each image and its caption together, against all other pairs of the global batch."""

    inputs = ("image", "tokens")
    texts = ("caption",)
    compares_examples = True

    encoder: Encoder = Field("EfficientNet", validate_default=True)
    embed_dim: PositiveInt = 640
    temperature: Annotated[float, Field(gt=COLDEST, lt=HOTTEST)] = 0.07
    """Where the learned temperature starts. It stays between 0.01 and 10."""
    label_smoothing: BelowOne = 0.1
    prompts: Strings = ["{}"]
    """Texts with `{}` for a class's name. Zero-shot classification compares an image with their mean embedding."""
    neighbours: PositiveInt = 1
    """The training images that vote in `knn_accuracy`."""

    def conflicts(self) -> dict[str, str]:
        is_sound = self.prompts and all("{}" in prompt for prompt in self.prompts)
        return {} if is_sound else {"prompts": "each needs {} where the class's name goes, in quotes."}

    def encode(self, example: Example) -> Example:
        """An image with a class and no caption takes the first prompt as one."""
        if "caption" not in example and "label" in example:
            example = example | {"caption": self._prompts_for(self.facts.labels[example["label"]])[0]}
        if "caption" not in example:
            return example
        tokenizer = self.tokenizer
        pieces = [tokenizer.start, *tokenizer(example["caption"])[: self.max_length - 2], tokenizer.end]
        return example | {"tokens": np.array(pieces + [tokenizer.padding] * (self.max_length - len(pieces)), np.int32)}

    def _prompts_for(self, label: str) -> list[str]:
        return [prompt.replace("{}", label.replace("_", " ")) for prompt in self.prompts]

    def network(self, scope: Scope, inputs: Tensors) -> Tensors:
        """An export's signatures give one of the two inputs. Embeddings are [batch, embed_dim], of length 1."""
        vectors = {}
        if "image" in inputs:
            vectors["image"] = self.encoder.summary(scope / "encoder", inputs["image"])
        if "tokens" in inputs:
            vectors["text"] = self.read_at(scope, inputs["tokens"], 0)[-1]
        embeddings = {
            f"{name}_embedding": tf.math.l2_normalize(
                dense(scope / f"{name}_projection", tf.cast(vector, tf.float32), self.embed_dim), -1
            )
            for name, vector in vectors.items()
        }
        # A sigmoid bounds the logarithm. Unlike clipping, it leaves a gradient that leads back from a bound.
        start = math.log(math.log(self.temperature / COLDEST) / math.log(HOTTEST / self.temperature))
        temperature = COLDEST * (HOTTEST / COLDEST) ** tf.sigmoid(scope.variable("temperature", [], constant(start)))
        rows = dimensions(next(iter(embeddings.values())))[0]
        return all_gather(scope, embeddings) | {"temperature": tf.fill([rows], temperature)}

    def losses(self, outputs: Tensors, batch: Tensors) -> Tensors:
        def direction(queries: str, candidates: str) -> tf.Tensor:
            everyone = GlobalBatch.of(outputs, candidates)
            logits = tf.matmul(outputs[queries] / outputs["temperature"][:, None], everyone.rows, transpose_b=True)
            return cross_entropy(logits, everyone.own_indices, self.label_smoothing)

        return {
            "image_to_text": direction("image_embedding", "text_embedding"),
            "text_to_image": direction("text_embedding", "image_embedding"),
        }

    def decide(self, prediction: Row) -> Row:
        if not {"image_embedding", "text_embedding"} <= prediction.keys():
            return prediction
        return {**prediction, "similarity": prediction["image_embedding"] @ prediction["text_embedding"]}

    def metrics(self) -> list[Metric]:
        prompts = [self._prompts_for(label) for label in self.facts.labels]
        return [Retrieval(), *([EmbeddingAccuracy(prompts, self.neighbours)] if prompts else [])]

    def signatures(self) -> dict[str, tuple[str, ...]]:
        return {"serving_default": ("image",), "image": ("image",), "text": ("tokens",)}

    def export_spec(self) -> ExportSpec:
        return ExportSpec(adjustable=("prompts", "neighbours"))

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        def line(example: Example, row: Row) -> Row:
            both = {**example, **row}
            names = ("id", "caption", "similarity", "image_embedding", "text_embedding")
            return {name: both[name] for name in names if name in both}

        writers.write_table(output, (line(*pair) for pair in results))
