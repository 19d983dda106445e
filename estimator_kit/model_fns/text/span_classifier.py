"""Gives a span of text a label, from BERT's output where the span starts."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne
from estimator_kit.errors import UserError
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats.writers import write_labels
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import Accepts
from estimator_kit.model_fns.text.label_scores import FrequentErrors, LabelScores
from estimator_kit.model_fns.text.text_model import TextModel
from estimator_kit.networks.layers import dense
from estimator_kit.networks.scope import Scope, normal
from estimator_kit.optimization.loss import Loss, class_loss
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


def _layer_choice(value: Any) -> Any:
    if value not in ("last", -1, "avg", "concat") and not (type(value) is int and value > 0):
        raise ValueError(f"{value!r} is not allowed. Choose last, avg, concat or a layer's number, from 1.")
    return "last" if value == -1 else value


@register
class SpanClassifier(TextModel):
    """Classifies a span in its context. The span always starts in the middle of the sequence, where BERT is read."""

    inputs = ("tokens",)
    targets = ("label",)
    texts = ("left", "span", "right")
    accepts = Accepts(class_weights=True)

    replace_span: str | None = None
    """A piece of the vocabulary, such as '[unused1]' in quotes, that stands in for every span."""
    output_layer: Annotated[int | Literal["last", "avg", "concat"], BeforeValidator(_layer_choice)] = "last"
    """Or a layer's number from 1, the mean of all layers, or all side by side."""
    label_smoothing: BelowOne = 0.0

    def encoding(self) -> tuple[Any, ...]:
        return *super().encoding(), self.replace_span

    def encode(self, example: Example) -> Example:
        if "tokens" in example:
            self._check_tokens(np.asarray(example["tokens"]), example.get("place", "The example"))
            return example
        if "span" not in example:
            return example
        tokenizer, centre = self.tokenizer, self.max_length // 2
        if self.replace_span:
            span = [tokenizer.id_of(self.replace_span)]
        elif example["span"].strip():
            span = tokenizer(example["span"]) or [tokenizer.unknown]
        else:
            raise UserError(f"{example.get('place', 'span')}: the span is empty. Fill it, or set model.replace_span.")
        left = tokenizer(example.get("left", ""))[1 - centre :]
        rest = [*(span + tokenizer(example.get("right", "")))[: self.max_length - centre - 1], tokenizer.end]
        tokens = np.full(self.max_length, tokenizer.padding, np.int32)
        tokens[0], tokens[centre - len(left) : centre + len(rest)] = tokenizer.start, left + rest
        return example | {"tokens": tokens}

    def _check_tokens(self, tokens: np.ndarray, place: str) -> None:
        """Records do not say how they were encoded, so all that shows in the ids is checked."""
        tokenizer, centre = self.tokenizer, self.max_length // 2
        if tokens.shape != (self.max_length,):
            raise UserError(f"{place} has {tokens.size} tokens, but model.max_length is {self.max_length}.")
        is_framed = tokens[0] == tokenizer.start and tokenizer.end in tokens and tokens[centre] != tokenizer.padding
        if not is_framed or tokens.min() < 0 or tokens.max() >= self.architecture.pieces:
            raise UserError(f"{place} was not encoded with this model's vocabulary, with the span in the middle.")
        if self.replace_span and tokens[centre] != tokenizer.id_of(self.replace_span):
            raise UserError(f"{place} was not encoded with model.replace_span: '{self.replace_span}'.")

    def network(self, scope: Scope, inputs: Tensors) -> tf.Tensor:
        """tokens: [batch, max_length] -> logits: [batch, classes]."""
        depth = self.output_layer if isinstance(self.output_layer, int) else None
        if depth and depth > self.architecture.layers:
            raise UserError(f"model.output_layer: {depth} is past BERT's {self.architecture.layers} layers.")
        layers = self.read_at(scope, inputs["tokens"], self.max_length // 2, depth)
        if self.output_layer == "avg":
            vector = tf.add_n(layers) / len(layers)
        else:
            vector = tf.concat(layers, -1) if self.output_layer == "concat" else layers[-1]
        return dense(scope / "logits", vector, len(self.facts.labels), initializer=normal(0.02))

    def losses(self, outputs: tf.Tensor, batch: Tensors) -> dict[str, Loss]:
        return {"cross_entropy": class_loss(outputs, batch["label"], self.facts.class_weights, self.label_smoothing)}

    def predictions(self, outputs: tf.Tensor) -> Tensors:
        return {"probabilities": tf.nn.softmax(outputs)}

    def metrics(self) -> list[Metric]:
        return [LabelScores(self.facts.labels), FrequentErrors(self.facts.labels)]

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        write_labels(output, results, self.facts, "span")
