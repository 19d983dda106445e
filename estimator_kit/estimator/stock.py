"""Evaluation and export by Estimator's own methods: for a user's `model_fn`, and for evaluation on a TPU."""

import dataclasses
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.checkpoints import drop_asset_folders
from estimator_kit.compat.host import eagerly
from estimator_kit.compat.paths import literal_prefix
from estimator_kit.config import importing
from estimator_kit.errors import UserError
from estimator_kit.estimator import input_fns
from estimator_kit.estimator.estimators import make_estimator
from estimator_kit.evaluation.evaluator import Evaluator, Scores
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.export.saved_model import Exporter
from estimator_kit.run_dir import modules, tensors
from estimator_kit.run_dir.directory import Checkpoint
from estimator_kit.runtime.strategy import Placement


class StockEvaluator(Evaluator):
    """It rebuilds the graph for every checkpoint."""

    def __init__(self, experiment: Experiment, placement: Placement) -> None:
        super().__init__(experiment)
        self._placement = placement

    def _scores(self, prefix: str, split: str, also: Sequence[Any]) -> Scores:
        experiment = self._experiment
        if problem := tensors.damage(prefix):
            raise tensors.DamagedCheckpoint(prefix, problem)
        if split not in experiment.config.data.input_functions():
            experiment.loaders.scored(split)
        scorer = experiment.new_scorer(split, prefix)
        scorer.metrics += also
        recipe = dataclasses.replace(experiment.recipe(), new_scorer=lambda: scorer)
        input_fn, steps = input_fns.evaluation_input(experiment, split), input_fns.evaluation_steps(experiment, split)
        with tempfile.TemporaryDirectory() as scratch:  # Estimator writes summaries, which the steward does for the run
            estimator = make_estimator(experiment, scratch, self._placement, recipe)
            found = eagerly(lambda: estimator.evaluate(input_fn, steps, checkpoint_path=literal_prefix(prefix)))
        if scorer.examples:
            return Scores(scorer.result(), scorer.examples, scorer.details())
        numbers = {
            name: value for name, value in found.items() if isinstance(value, np.number) and name != "global_step"
        }
        return Scores({name: float(value) for name, value in numbers.items()}, None, [])


class StockExporter(Exporter):
    def _write(self, checkpoint: Checkpoint, folder: str, metrics: dict[str, float] | None) -> dict[str, Any]:
        if not (serving_input := self._experiment.model.serving_input()):
            raise UserError(
                "A model with its own model_fn is exported through model.serving_input_fn, which is not set."
            )
        with tempfile.TemporaryDirectory() as scratch:
            estimator = make_estimator(self._experiment, scratch, Placement(), self._experiment.recipe())
            written = os.fsdecode(
                estimator.export_saved_model(
                    f"{folder}/new", serving_input, checkpoint_path=literal_prefix(checkpoint.prefix)
                )
            )
        files.move(written, folder)
        files.remove(f"{folder}/new")
        drop_asset_folders(os.path.join(folder, modules.GRAPH))
        tf.saved_model.load(folder)
        return {"variables": []}


def tools_for(experiment: Experiment) -> tuple[Evaluator, Exporter]:
    """The evaluator and the exporter that suit an experiment."""
    runtime, own = experiment.config.runtime, experiment.model.has_own_model_fn
    evaluator = Evaluator(experiment)
    # The training TPU is busy, so a real one evaluates only if there is a second.
    if runtime.strategy == "tpu" and (runtime.tpu.evaluator_name or not runtime.use_tpu):
        evaluator = StockEvaluator(
            experiment, Placement("tpu", runtime.tpu.evaluator_name if runtime.use_tpu else None)
        )
    elif own:
        evaluator = StockEvaluator(experiment, Placement())
    return evaluator, (StockExporter if own else Exporter)(experiment)


def predictions_of_own_model_fn(experiment: Experiment, checkpoint: Checkpoint, path: str) -> Any:
    """Yields the rows of `Estimator.predict`."""
    if not (own := experiment.config.data.input_functions().get("predict")):
        raise UserError(
            "A model with its own model_fn predicts through the input function data.predict, which is not set."
        )

    def input_fn(params: dict[str, Any], config: Any) -> Any:
        return importing.call_with(
            own, {"params": params | {"input": path}, "config": config, "mode": tf.estimator.ModeKeys.PREDICT}
        )

    with tempfile.TemporaryDirectory() as scratch:
        estimator = make_estimator(experiment, scratch, Placement(), experiment.recipe())
        for row in estimator.predict(input_fn, checkpoint_path=literal_prefix(checkpoint.prefix)):
            yield row if isinstance(row, dict) else {"outputs": row}
