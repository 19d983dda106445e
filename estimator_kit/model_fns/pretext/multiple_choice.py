"""Pretext tasks that pose each image as several multiple-choice questions: rotation, jigsaw, patch location."""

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


class _MultipleChoice(Backbone):
    def questions(self, scope: Scope, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[batch, pictures, logit_count] -> scores: [batch, questions, choices], answers: [questions]."""
        raise NotImplementedError

    def task(self, scope: Scope, logits: tf.Tensor) -> Tensors:
        scores, answers = self.questions(scope, logits)
        return {"scores": scores, "answers": tf.broadcast_to(answers, dimensions(scores)[:2])}

    def losses(self, outputs: Tensors, batch: Tensors) -> Tensors:
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(outputs["answers"], outputs["scores"])
        return {"cross_entropy": tf.reduce_mean(entropy, 1)}

    def predictions(self, outputs: Tensors) -> Tensors:
        if "scores" not in outputs:
            return outputs
        finite = tf.reduce_all(tf.math.is_finite(outputs["scores"]), -1)
        return {
            "choices": tf.where(finite, tf.argmax(outputs["scores"], -1, tf.int32), NO_CLASS),
            "answers": outputs["answers"],
        }

    def metrics(self) -> list[Metric]:
        return [TaskAccuracy()]


@register
class Rotation(_MultipleChoice):
    """Tells by which quarter turn an image was rotated."""

    accepts = Accepts(stacks=("Rotations",))

    @property
    def logit_count(self) -> int:
        return 4

    def questions(self, scope: Scope, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return logits, tf.range(4)


class _PatchTask(_MultipleChoice):
    """Each patch is embedded once; a head, which is not exported, reads the embeddings in some order."""

    accepts = Accepts(stacks=("Patches",))

    embed_dim: PositiveInt = 1000
    head_units: PositiveInt = 4096
    head_dropout: BelowOne = 0.5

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
        """embeddings: [batch, patches, embed_dim]; orders: [questions, patches in a question]."""
        if embeddings.shape[1] != 9:
            raise UserError(f"data.transforms: {self.name} needs Patches with per_side: 3.")
        x = tf.reshape(tf.gather(embeddings, orders, axis=1), [-1, orders.shape[0], orders.shape[1] * self.embed_dim])
        x = dense(scope / "head/hidden", x, self.head_units, None, normal(0.005))
        x = dropout(scope / "head", tf.nn.relu(batch_norm(scope / "head/norm", x)), self.head_dropout)
        return dense(scope / "head/scores", x, choices, initializer=normal(0.005))


@register
class RelativePatchLocation(_PatchTask):
    """Tells where each of eight patches lies relative to the central one."""

    def questions(self, scope: Scope, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pairs = tf.constant([[neighbour, 4] for neighbour in range(9) if neighbour != 4])
        return self._head(scope, logits, pairs, 8), tf.range(8)


@register
class Jigsaw(_PatchTask):
    """Tells which permutation shuffled nine patches. A step asks about `per_step` of them; evaluation, about all."""

    permutations: Annotated[int, Field(ge=2, le=1000)] = 100
    per_step: PositiveInt = 8

    def questions(self, scope: Scope, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        asked = tf.range(self.permutations)
        if scope.run.training:
            draw = tf.random.stateless_uniform([self.permutations], scope.seed())
            asked = tf.math.top_k(draw, min(self.per_step, self.permutations)).indices
        orders = tf.gather(distant_permutations(self.permutations), asked)
        return self._head(scope, logits, orders, self.permutations), asked


@functools.cache
def distant_permutations(count: int) -> np.ndarray:
    """[count, 9]: each in turn is the farthest, by Hamming distance, from its nearest forerunner, then from all."""
    digits = itertools.chain.from_iterable(itertools.permutations(range(9)))
    every = np.fromiter(digits, np.int8).reshape(-1, 9).T.copy()
    nearest, total, chosen = np.full(math.factorial(9), 9, np.int32), np.zeros(math.factorial(9), np.int32), [0]
    while len(chosen) < count:
        distances = (every != every[:, chosen[-1], None]).sum(0, dtype=np.int8)
        nearest, total = np.minimum(nearest, distances), total + distances
        chosen.append(int(np.argmax(nearest * 10_000 + total)))
    return every.T[chosen].astype(np.int32)


class TaskAccuracy(MeanOverExamples):
    """The share of an example's puzzles that the model solved: `choices` against `answers`."""

    names = ("accuracy",)

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        return (np.mean(prediction["choices"] == prediction["answers"]),)
