"""Pretext tasks that are classification problems: rotation, jigsaw and relative patch location."""

import functools
import itertools
import math
from typing import Annotated

import numpy as np
from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, PositiveInt
from estimator_kit.errors import UserError
from estimator_kit.metrics.base import NO_CLASS, MeanOverExamples, Metric, Row
from estimator_kit.model_fns.backbone import Backbone
from estimator_kit.model_fns.base import Accepts, ExportSpec
from estimator_kit.networks.layers import batch_norm, dense, dimensions, dropout
from estimator_kit.networks.scope import Scope, normal
from estimator_kit.registry import register
from estimator_kit.transforms.base import Tensors


def _questions(scores: tf.Tensor, answers: tf.Tensor) -> Tensors:
    """Returns a task's outputs from its logits, [batch, questions, choices], and labels, [questions]."""
    return {"scores": scores, "answers": tf.broadcast_to(answers, dimensions(scores)[:2])}


class _MultipleChoice(Backbone):
    """A task that makes several classification questions from each image. `task_outputs` returns `_questions`."""

    def losses(self, outputs: Tensors, batch: Tensors) -> Tensors:
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(outputs["answers"], outputs["scores"])
        return {"cross_entropy": tf.reduce_mean(entropy, 1)}

    def predictions(self, outputs: Tensors) -> Tensors:
        if "scores" not in outputs:
            return outputs
        finite = tf.reduce_all(tf.math.is_finite(outputs["scores"]), -1)
        choices = tf.where(finite, tf.argmax(outputs["scores"], -1, tf.int32), NO_CLASS)
        return {"choices": choices, "answers": outputs["answers"]}

    def metrics(self) -> list[Metric]:
        return [TaskAccuracy()]


@register
class Rotation(_MultipleChoice):
    """Predicts whether an image was rotated by 0, 90, 180 or 270 degrees."""

    accepts = Accepts(stacks=("Rotations",))

    @property
    def logit_count(self) -> int:
        return 4

    def task_outputs(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        return _questions(logits, tf.range(4))


class _PatchTask(_MultipleChoice):
    """A task on 3x3 patches. Each is embedded once, and an MLP head classifies concatenations of the embeddings."""

    accepts = Accepts(stacks=("Patches",))

    embed_dim: PositiveInt = 1000
    """The size of each patch's embedding."""
    head_units: PositiveInt = 4096
    """The hidden units of the classification head, which is not exported."""
    head_dropout: BelowOne = 0.5
    """The dropout rate in that head."""

    def conflicts(self) -> dict[str, str]:
        if getattr(self.encoder, "dense_units", 0):
            return {"encoder.dense_units": "must be 0: a patch task's export takes pictures of any size."}
        return {}

    @property
    def logit_count(self) -> int:
        return self.embed_dim

    def export_spec(self) -> ExportSpec:
        return ExportSpec(single_images=True, unused_variables=("head/",))

    def _head(self, scope: Scope, embeddings: tf.Tensor, orders: tf.Tensor, choices: int) -> tf.Tensor:
        """Classifies ordered groups of patches.

        Args:
            scope: The variables go into its scope `head`.
            embeddings: [batch, 9, embed_dim].
            orders: The patch indices of each question, [questions, patches per question].
            choices: The number of classes.

        Returns:
            Logits: [batch, questions, choices].
        """
        if embeddings.shape[1] != 9:
            raise UserError(f"data.transforms: {self.name} needs Patches with per_side: 3.")
        x = tf.reshape(tf.gather(embeddings, orders, axis=1), [-1, orders.shape[0], orders.shape[1] * self.embed_dim])
        x = dense(scope / "head/hidden", x, self.head_units, None, normal(0.005))
        x = dropout(scope / "head", tf.nn.relu(batch_norm(scope / "head/norm", x)), self.head_dropout)
        return dense(scope / "head/scores", x, choices, initializer=normal(0.005))


@register
class RelativePatchLocation(_PatchTask):
    """Predicts the position of each of eight patches relative to the central one."""

    def task_outputs(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        pairs = tf.constant([[neighbour, 4] for neighbour in range(9) if neighbour != 4])
        return _questions(self._head(scope, logits, pairs, 8), tf.range(8))


@register
class Jigsaw(_PatchTask):
    """Predicts which of a fixed set of permutations shuffled an image's nine patches."""

    permutations: Annotated[int, Field(ge=2, le=1000)] = 100
    """The size of that set, and so the number of classes."""
    per_step: PositiveInt = 8
    """How many random permutations each training step applies to every image. Evaluation applies all."""

    def task_outputs(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        indices = tf.range(self.permutations)
        if scope.run.training:
            draw = tf.random.stateless_uniform([self.permutations], scope.seed())
            indices = tf.math.top_k(draw, min(self.per_step, self.permutations)).indices
        orders = tf.gather(distant_permutations(self.permutations), indices)
        return _questions(self._head(scope, logits, orders, self.permutations), indices)


@functools.cache
def distant_permutations(count: int) -> np.ndarray:
    """Returns `count` permutations of 0 to 8 that are far apart in Hamming distance: [count, 9].

    It starts from the identity, and greedily adds the one with the largest minimum distance to those chosen. The total
    distance breaks ties.
    """
    digits = itertools.chain.from_iterable(itertools.permutations(range(9)))
    candidates = np.fromiter(digits, np.int8).reshape(-1, 9).T.copy()
    nearest, total, chosen = np.full(math.factorial(9), 9, np.int32), np.zeros(math.factorial(9), np.int32), [0]
    while len(chosen) < count:
        distances = (candidates != candidates[:, chosen[-1], None]).sum(0, dtype=np.int8)
        nearest, total = np.minimum(nearest, distances), total + distances
        chosen.append(int(np.argmax(nearest * 10_000 + total)))
    return candidates.T[chosen].astype(np.int32)


class TaskAccuracy(MeanOverExamples):
    """The fraction of an image's questions that are answered correctly, averaged over images."""

    names = ("accuracy",)

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        return (np.mean(prediction["choices"] == prediction["answers"]),)
