"""Scores checkpoints of a model class, reusing its graphs and sessions from one checkpoint to the next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.evaluation.scoring import InverseTransform, Scorer, Scores, rows_to_score
from estimator_kit.inputs.base import TRAIN
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.loader import Arrays, Loaded, Loader
from estimator_kit.inputs.pipeline import INDEX, batch_specs
from estimator_kit.inputs.source import Example, Source
from estimator_kit.metrics.base import Metric, Row
from estimator_kit.model_fns.base import Model, forward
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.run_dir import tensors
from estimator_kit.runtime import hardware


class Inference:
    """A float32 graph and session for examples with the given specs. With `serving`, it computes as an export does."""

    def __init__(self, model: Model, specs: dict[str, tf.TensorSpec], serving: bool) -> None:
        self.specs, self.serving, weights = specs, serving, Weights(restored=True)
        with tf.Graph().as_default() as graph:
            self._batch = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in batch_specs(specs).items()}
            outputs = forward(model, Scope(weights, ForwardContext(serving=serving)), self._batch)
            self._rows = rows_to_score(model, outputs, self._batch, with_losses=not serving)
            self._initial_values = {name: variable.initial_value for name, variable in weights.variables.items()}
            self._initialize = tf.group([variable.initializer for variable in weights.variables.values()])
        self._variables, self._unused = weights.variables, model.export_spec().unused_variables if serving else ()
        self._session = tf1.Session(graph=graph, config=hardware.session_config())

    def restore(self, prefix: str) -> None:
        values = tensors.weights_for(self._variables, prefix, self._unused)
        self._session.run(self._initialize, {tensor: values[name] for name, tensor in self._initial_values.items()})

    def __call__(self, batch: Arrays) -> Arrays:
        return self._session.run(self._rows, {tensor: batch[name] for name, tensor in self._batch.items()})

    def over(self, loader: Loader, batch_size: int) -> Iterator[tuple[dict[int, Loaded], Arrays]]:
        """Yields each batch of examples, by index, with its `rows_to_score`."""
        for batch in loader.batches(batch_size):
            yield batch, self(loader.stack(batch.values()) | {INDEX: np.array(list(batch))})


class Evaluator:
    """Scores checkpoints. `group_size` is the batch on which a loss that compares examples is computed."""

    def __init__(self, model: Model, datasets: Datasets, group_size: int) -> None:
        self.datasets, self.inverse_transform = datasets, InverseTransform(model, datasets.chain)
        self._model, self._group_size = model, group_size
        self._built: list[Inference] = []

    def score(self, prefix: str, split: str, extra_metrics: Sequence[Metric] = ()) -> Scores:
        """Feeds every example of a split through a checkpoint, into the model's metrics and any extra ones."""
        loader, scorer = self.datasets.evaluation(split), self.new_scorer(split, lambda step: prefix, extra_metrics)
        for batch, rows in self.inference(prefix, loader.specs).over(loader, self.datasets.eval_batch_size):
            scorer.update(rows, [each.example for each in batch.values()])
        return scorer.scores()

    def new_scorer(self, split: str, prefix_of: Callable[[int], str], extra_metrics: Sequence[Metric] = ()) -> Scorer:
        """Returns a scorer for one evaluation. `prefix_of` finds the checkpoint by the step that it holds."""

        def example_at(index: int) -> Example:
            return self.datasets.evaluation(split)[index].example

        scorer = Scorer(self._model, self.inverse_transform, example_at, self._group_size, extra_metrics)
        for metric in scorer.metrics:
            metric.run = _ScoredRun(self, lambda: prefix_of(scorer.step))
        return scorer

    def inference(self, prefix: str, specs: dict[str, tf.TensorSpec], serving: bool = False) -> Inference:
        """Returns a graph for such examples, with a checkpoint's weights. Known sizes make a faster one."""
        for each in self._built:
            if each.serving == serving and all(specs[name].is_subtype_of(spec) for name, spec in each.specs.items()):
                break
        else:
            self._built.append(each := Inference(self._model, specs, serving))
        each.restore(prefix)
        return each


@dataclass(frozen=True)
class _ScoredRun:
    """Implements `metrics.base.Run`."""

    evaluator: Evaluator
    prefix: Callable[[], str]

    def training_examples(self) -> Iterator[Row]:
        loader = self.evaluator.datasets.evaluation(TRAIN, capped=False)
        return (loader[index].example for index in range(len(loader)))

    def training_predictions(self) -> Iterator[tuple[Row, Row]]:
        return self._over(self.evaluator.datasets.evaluation(TRAIN, capped=False))

    def predictions(self, examples: Sequence[Row]) -> list[Row]:
        datasets = self.evaluator.datasets
        source = Source(list(map(str, range(len(examples)))), lambda index: dict(examples[index]))
        pairs = self._over(datasets.load(source.map(datasets.encode), datasets.chain))
        return [row for _, row in sorted(pairs, key=lambda pair: int(pair[0]["id"]))]

    def _over(self, loader: Loader) -> Iterator[tuple[Row, Row]]:
        inference = self.evaluator.inference(self.prefix(), loader.specs)
        for batch, rows in inference.over(loader, self.evaluator.datasets.eval_batch_size):
            examples = (each.example for each in batch.values())
            yield from zip(examples, self.evaluator.inverse_transform(rows), strict=True)
