"""`evaluate`: one checkpoint, or as the evaluator job, every checkpoint of a run."""

import logging

from estimator_kit.config.reading import Overrides
from estimator_kit.engine.experiment import Experiment
from estimator_kit.engine.steward import Result, Steward
from estimator_kit.engine.watching import Watcher
from estimator_kit.errors import UserError
from estimator_kit.report import evaluations
from estimator_kit.run_dir.directory import Folder, RunDir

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
    record, _ = Steward(Experiment.reopen(run, overrides, chosen)).evaluator.score(chosen, split)
    log.info("%s", evaluations.describe(record))
    return Result(record.step, record.metrics, examples=record.examples, capped=record.capped)
