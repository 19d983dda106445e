"""`evaluate`: one checkpoint, or as the evaluator job, every checkpoint of a run."""

import logging

from estimator_kit.config.reading import Overrides, read_layers
from estimator_kit.errors import UserError
from estimator_kit.evaluation.watcher import Watcher
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.report import evaluations
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.training.manager import Result, Steward

log = logging.getLogger(__name__)


def evaluate(
    model_dir: Folder,
    checkpoint: str | int = "best",
    overrides: Overrides = (),
    *,
    split: str | None = None,
    watch: bool = False,
    timeout: float | None = None,
) -> Result:
    """Scores one checkpoint, which changes nothing in the run. With `watch`, follows the run until it is done."""
    run = RunDir(model_dir)
    if watch:
        if split or checkpoint != "best":
            raise UserError(
                "--watch scores every scheduled checkpoint on evaluation.split; drop --split and --checkpoint."
            )
        return Watcher(run, overrides, timeout).follow()
    if timeout is not None:
        raise UserError("--timeout needs --watch.")
    chosen = run.pin(checkpoint)
    experiment = Experiment.reopen(run, overrides, chosen)
    same_data = check_data(experiment, split or experiment.config.evaluation.split, overrides)
    record, _ = Steward(experiment).evaluator.score(chosen, split)
    log.info("%s", evaluations.describe(record))
    return Result(record.step, record.metrics, examples=record.examples, capped=record.capped, same_data=same_data)


def check_data(experiment: Experiment, split: str, overrides: Overrides) -> bool:
    """Returns whether a split is as it was in training. Refuses one that is not, unless the overrides ask for it."""
    if experiment.has_same_data(split):
        return True
    counts = f"{experiment.facts.counts[split]:,} examples then, {len(experiment.source(split)):,} now"
    if "data" not in read_layers({}, overrides)[0]:
        raise UserError(
            f"The files of the split '{split}' have changed since training ({counts}), so its score would not compare "
            "with the run's. To score them as they are now, name them: --set data.root=FOLDER."
        )
    log.info("The split '%s' is not the one that the run was trained with (%s).", split, counts)
    return False
