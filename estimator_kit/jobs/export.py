"""`export`."""

import logging
import os

from estimator_kit.config.options import absolute
from estimator_kit.config.reading import Overrides
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.training.manager import Result, Steward

log = logging.getLogger(__name__)


def export(
    model_dir: Folder, checkpoint: str | int = "best", overrides: Overrides = (), *, output: Folder | None = None
) -> Result:
    """Writes a checkpoint as a TF-Hub module: to `output`, or to `export/hub/STEP` in the run."""
    run = RunDir(model_dir)
    chosen = run.pin(checkpoint)
    exporter = Steward(Experiment.reopen(run, overrides, chosen)).exporter
    folder = exporter.export(chosen, absolute(os.fspath(output)).rstrip("/") if output else None)
    log.info("Exported step %d to %s", chosen.step, folder)
    return Result(chosen.step, export=folder)
