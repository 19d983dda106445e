"""Exact evaluation: every example once, whatever the batch size."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.host import host_function
from estimator_kit.inputs.loader import Arrays
from estimator_kit.inputs.pipeline import INDEX
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Gallery, Metric, Row, Section
from estimator_kit.metrics.samples import Samples
from estimator_kit.model_fns.base import Model, loss_terms
from estimator_kit.transforms.base import INPUT_SIZES, Chain, Tensors

_PREDICTION, _TOTAL, _WEIGHT, _OUTPUT, _FIELD = "prediction/", "total/", "weight/", "output/", "field/"


class Scores(NamedTuple):
    """The outcome of one evaluation."""

    metrics: dict[str, float]
    examples: int | None
    details: list[Section]


def rows_to_score(model: Model, outputs: Any, batch: Tensors, with_losses: bool = True) -> Tensors:
    """Collects the tensors that a `Scorer` needs of a batch, each [batch, ...]."""
    rows = {name: batch[name] for name in (INDEX, INPUT_SIZES)} | _prefixed(_PREDICTION, model.predictions(outputs))
    if not with_losses:
        return rows
    if model.compares_examples:
        model.losses(outputs, read := _Watched(batch))
        named = outputs if isinstance(outputs, dict) else {"": outputs}
        fields = {name: batch[name] for name in sorted(read.names | (batch.keys() & model.targets))}
        return rows | _prefixed(_OUTPUT, named) | _prefixed(_FIELD, fields)
    return rows | _loss_rows(model, outputs, batch)


class _Watched(dict[str, Any]):
    """A batch that notes which fields are read, so that only those are kept for a whole split."""

    def __init__(self, batch: Tensors) -> None:
        super().__init__(batch)
        self.names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.names.add(name)
        return super().__getitem__(name)


def _loss_rows(model: Model, outputs: Any, batch: Tensors) -> Tensors:
    terms = loss_terms(model, outputs, batch).items()
    return {_TOTAL + name: term.total for name, term in terms} | {_WEIGHT + name: term.weight for name, term in terms}


def batch_loss(rows: Tensors) -> tf.Tensor:
    """Computes one batch's loss on the device, without its padding. It is 0 for a loss that compares examples."""
    real = tf.cast(rows[INDEX] >= 0, tf.float32)
    terms = [
        tf.math.divide_no_nan(tf.reduce_sum(real * total), tf.reduce_sum(real * rows[_WEIGHT + name]))
        for name, total in _strip_prefix(_TOTAL, rows).items()
    ]
    return sum(terms, tf.zeros([]))


class InverseTransform:
    """Splits a batch into examples' predictions, each on its original image's pixels."""

    def __init__(self, model: Model, chain: Chain) -> None:
        self._pictures = model.pictures if chain.changes() else ()
        specs = {"picture": tf.TensorSpec([None] * 3), INPUT_SIZES: tf.TensorSpec([len(chain.transforms), 2], tf.int32)}
        if self._pictures:
            self._undo = host_function(lambda row: chain.undo(row["picture"], row[INPUT_SIZES]), specs)

    def __call__(self, rows: Arrays) -> Iterator[Row]:
        predictions = _strip_prefix(_PREDICTION, rows)
        for row, sizes in enumerate(rows[INPUT_SIZES]):
            found = {name: values[row] for name, values in predictions.items()}
            pictures = [name for name in self._pictures if name in found]
            yield found | {name: self._undo({"picture": found[name], INPUT_SIZES: sizes}) for name in pictures}


class Scorer:
    """Feeds a model's metrics, and adds up its losses in float64.

    A loss that compares examples is computed afterwards, on consecutive groups of `group_size`.
    """

    def __init__(
        self,
        model: Model,
        inverse_transform: InverseTransform,
        example_at: Callable[[int], Example],
        group_size: int,
        extra_metrics: Sequence[Metric] = (),
    ) -> None:
        self._model, self._inverse_transform = model, inverse_transform
        self._example_at, self._group_size = example_at, group_size
        self.metrics, self._samples = [*model.metrics(), *extra_metrics], Samples(model.facts.labels)
        self._sums: dict[str, float] = defaultdict(float)
        self._outputs: dict[int, Arrays] = {}
        self._group_losses: Callable[[Arrays], Arrays] | None = None
        self.examples = 0
        self.step = 0
        """The checkpoint's step, which is set when `Estimator.evaluate` has chosen the checkpoint."""

    @property
    def metric_names(self) -> list[str]:
        return [name for metric in self.metrics for name in metric.names]

    def update(self, rows: Arrays, examples: Sequence[Example] = ()) -> None:
        """Adds a batch's `rows_to_score`. Without its `examples`, they are looked up by index."""
        real = rows[INDEX] >= 0
        rows = rows if real.all() else {name: values[real] for name, values in rows.items()}
        self._add_losses(rows, self._sums)
        self.examples += len(rows[INDEX])
        for row, (index, prediction) in enumerate(zip(rows[INDEX], self._inverse_transform(rows), strict=True)):
            example, decided = examples[row] if examples else self._example_at(index), self._model.decide(prediction)
            for metric in (*self.metrics, self._samples):
                metric.update(example, decided)
            if self._model.compares_examples:
                kept = (name for name in rows if name.startswith((_OUTPUT, _FIELD)))
                self._outputs[index] = {name: rows[name][row].copy() for name in kept}

    def losses(self) -> dict[str, float]:
        sums = self._compare_in_groups() if self._outputs else self._sums
        terms = {name: total / (sums[_WEIGHT + name] or 1) for name, total in _strip_prefix(_TOTAL, sums).items()}
        return {"loss": sum(terms.values()), **(_prefixed("loss/", terms) if len(terms) > 1 else {})}

    def result(self) -> dict[str, float]:
        return self.losses() | {name: value for metric in self.metrics for name, value in metric.result().items()}

    def scores(self) -> Scores:
        details = [section for metric in self.metrics for section in metric.details()]
        if not any(isinstance(each, Gallery) and each.pictures for each in details):
            details += self._samples.details()
        return Scores(self.result(), self.examples, details)

    @staticmethod
    def _add_losses(rows: Arrays, sums: dict[str, float]) -> None:
        for name, values in rows.items():
            if name.startswith((_TOTAL, _WEIGHT)):
                sums[name] += float(values.sum(dtype=np.float64))

    def _compare_in_groups(self) -> dict[str, float]:
        outputs = [self._outputs[index] for index in sorted(self._outputs)]
        specs = {name: tf.TensorSpec([None, *value.shape], value.dtype) for name, value in outputs[0].items()}

        def losses(group: Tensors) -> Tensors:
            named = _strip_prefix(_OUTPUT, group)
            return _loss_rows(self._model, named.get("", named), _strip_prefix(_FIELD, group))

        self._group_losses = self._group_losses or host_function(losses, specs)
        sums: dict[str, float] = defaultdict(float)
        for start in range(0, len(outputs), self._group_size):
            group = outputs[start : start + self._group_size]
            batch = {name: np.stack([each[name] for each in group]) for name in specs}
            self._add_losses(self._group_losses(batch), sums)
        return sums


def as_metric_ops(scorer: Scorer, rows: Tensors) -> tuple[tf.Tensor, dict[str, tuple[tf.Tensor, tf.Tensor]]]:
    """Returns the loss and `eval_metric_ops` with which `Estimator.evaluate` reports what the scorer does.

    Estimator takes the plain mean of the batches' losses. So each batch gives the amount that moves
    that mean to the exact loss so far.
    """
    reported: list[float] = []

    def update(*values: np.ndarray) -> np.float32:
        scorer.update({name: value.copy() for name, value in zip(rows, values, strict=True)})
        reported.append((len(reported) + 1) * scorer.losses()["loss"] - sum(reported))
        return np.float32(reported[-1])

    def results(step: np.ndarray) -> np.ndarray:
        scorer.step = int(step)
        found = scorer.result()
        return np.array([found[name] for name in scorer.metric_names], np.float32)

    loss = tf.reshape(tf.numpy_function(update, list(rows.values()), tf.float32), [])
    values = tf.numpy_function(results, [tf.convert_to_tensor(tf1.train.get_global_step())], tf.float32)
    return loss, {name: (values[index], loss) for index, name in enumerate(scorer.metric_names)}


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}


def _strip_prefix(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
