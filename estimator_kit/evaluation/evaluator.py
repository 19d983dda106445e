"""Scores checkpoints in a graph and a session that are built once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from estimator_kit.experiment.experiment import Experiment
from estimator_kit.metrics.base import Section
from estimator_kit.run_dir.directory import Checkpoint
from estimator_kit.run_dir.records import EvalRecord


class Scores(NamedTuple):
    metrics: dict[str, float]
    examples: int | None
    details: list[Section]


class Evaluator:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    def score(
        self, checkpoint: Checkpoint, split: str | None = None, also: Sequence[Any] = ()
    ) -> tuple[EvalRecord, list[Section]]:
        """`also` lists further metrics to feed."""
        experiment = self._experiment
        split = split or experiment.config.evaluation.split
        metrics, examples, details = self._scores(checkpoint.prefix, split, also)
        note, limit = experiment.run.checkpoints.note(checkpoint.step), experiment.evaluation_limit
        whole = len(experiment.data.splits.get(split, ()))
        capped = bool(limit and (limit < whole or not whole))
        return EvalRecord(
            checkpoint.step, metrics, examples, note.learning_rate, note.multiplier, split, capped
        ), details

    def _scores(self, prefix: str, split: str, also: Sequence[Any]) -> Scores:
        scorer = self._experiment.score(prefix, split, also)
        return Scores(scorer.result(), scorer.examples, scorer.details())
