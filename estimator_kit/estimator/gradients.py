"""The forward and backward pass of one step, over all its accumulated batches and replicas."""

from dataclasses import dataclass, replace
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.inputs.pipeline import SEED
from estimator_kit.model_fns.base import Model, forward, loss_terms
from estimator_kit.networks.scope import ForwardContext, Scope, Statistic, Weights
from estimator_kit.optimization.loss import Loss
from estimator_kit.transforms.base import Tensors


@dataclass(frozen=True)
class Gradients:
    by_variable: Tensors
    losses: Tensors
    statistics: dict[str, Statistic]


class Objective:
    """The loss of one step. Constructing it runs the network forward, which creates the variables."""

    def __init__(self, model: Model, weights: Weights, run: ForwardContext, batch: Tensors) -> None:
        self._model, self._weights, self._run, self._batch = model, weights, run, batch
        self._whole = self._forward(batch)
        terms = self._whole[1]
        sums = run.replicas.sum([tf.stop_gradient(tf.reduce_sum(term.weight)) for term in terms.values()])
        self._total_weights = dict(zip(terms, sums, strict=True))

    def gradients(self, variables: dict[str, tf.Variable], parts: int, scale: tf.Tensor | None) -> Gradients:
        """Computes the gradients, accumulated over `parts` of the batch and summed over replicas.

        With several parts, the pass over the whole batch supplies only the losses' weights, and never runs.
        """
        if parts == 1:
            gradients, losses, values = self._backward(*self._whole, variables, scale, 1)
        else:
            gradients, losses, values = self._accumulate(variables, parts, scale)
        shared = self._run.replicas.sum(tf.nest.flatten([gradients, losses]), differentiable=False)
        gradients, losses = tf.nest.pack_sequence_as([gradients, losses], shared)
        if not self._run.sync_batch_norm:
            totals = self._run.replicas.sum(list(values.values())) if values else []
            values = {name: total / self._run.replicas.count for name, total in zip(values, totals, strict=True)}
        return Gradients(
            {name: gradient if scale is None else gradient / scale for name, gradient in gradients.items()},
            losses,
            {name: replace(each, value=values[name]) for name, each in self._whole[0].mean_statistics().items()},
        )

    def _forward(self, batch: Tensors) -> tuple[ForwardContext, dict[str, Loss]]:
        run = replace(self._run, example_seeds=batch[SEED], statistics={}, penalties=[], regularizers=set(), draws=[])
        return run, loss_terms(self._model, forward(self._model, Scope(self._weights, run), batch), batch)

    def _backward(
        self, run: ForwardContext, terms: dict[str, Loss], variables: dict[str, tf.Variable], scale: Any, parts: int
    ) -> tuple[Tensors, Tensors, Tensors]:
        """Returns one part's contribution to the gradients, the losses and the batch statistics."""
        losses = {
            name: tf.math.divide_no_nan(tf.reduce_sum(term.total), self._total_weights[name])
            for name, term in terms.items()
        }
        if run.penalties:
            penalties = [tf.cast(tf.reduce_sum(penalty), tf.float32) for penalty in run.penalties]
            losses["regularization"] = tf.add_n(penalties) / (parts * run.replicas.count)
        found = tf.gradients(tf.add_n(list(losses.values())), list(variables.values()), grad_ys=scale)
        pairs = zip(variables, found, strict=True)
        gradients = {name: tf.convert_to_tensor(gradient) for name, gradient in pairs if gradient is not None}
        statistics = run.mean_statistics().items()
        return gradients, losses, {name: each.value if parts == 1 else each.value / parts for name, each in statistics}

    def _accumulate(self, variables: dict[str, tf.Variable], parts: int, scale: Any) -> Any:
        split = {name: tf.reshape(rows, [parts, -1, *rows.shape[1:]]) for name, rows in self._batch.items()}

        def contribution(part: tf.Tensor) -> Any:
            batch = {name: tf.gather(rows, part) for name, rows in split.items()}
            return self._backward(*self._forward(batch), variables, scale, parts)

        def add(part: tf.Tensor, sums: Any) -> tuple[tf.Tensor, Any]:
            with tf.control_dependencies(tf.nest.flatten(sums)):  # one part's activations in memory at a time
                part = tf.identity(part)
            more = contribution(part)
            return part + 1, tf.nest.map_structure(lambda old, new: tf.ensure_shape(old + new, old.shape), sums, more)

        state = tf.constant(1), contribution(tf.constant(0))
        if self._run.replicas.count == 1 and parts > 2:
            with tf.control_dependencies(tf.nest.flatten(state)):
                return tf.while_loop(lambda part, sums: part < parts, add, state, parallel_iterations=1)[1]
        for _ in range(parts - 1):  # tf.distribute cannot sum over replicas inside a loop
            state = add(*state)
        return state[1]
