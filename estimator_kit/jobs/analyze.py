"""The verb `analyze`."""

import logging
from dataclasses import dataclass

from estimator_kit import files
from estimator_kit.config.reading import Overrides
from estimator_kit.errors import UserError, listing
from estimator_kit.experiment.experiment import reopen
from estimator_kit.inputs.formats import writers
from estimator_kit.jobs.evaluate import check_data
from estimator_kit.report import terminal
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import Folder, RunDir

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analysis:
    step: int
    settings: dict[str, float]
    metrics: dict[str, float]
    scores: str
    """The path of the table of each image's scores."""


def analyze(model_dir: Folder, checkpoint: str | int = "best", overrides: Overrides = ()) -> Analysis:
    """Finds a checkpoint's best threshold and minimum area, which `evaluate`, `predict` and its export then use.

    The model supplies the search, as a metric from its method `threshold_search`.
    """
    run = RunDir(model_dir)
    chosen = run.pin(checkpoint)
    experiment = reopen(run, overrides, chosen)
    if not (search := getattr(model := experiment.model, "threshold_search", lambda: None)()):
        raise UserError(
            f"analyze is for segmenters of two classes; {run.path} has {model.name} of {len(model.facts.labels)}."
        )
    check_data(experiment, experiment.config.evaluation.splits[0], overrides)
    record, _ = experiment.evaluate(chosen, extra_metrics=[search])
    options, metrics, rows = search.best(experiment.rules.monitors.best.name)

    settings = {f"model.{name}": value for name, value in options.items()}
    writers.write_table(table := run / f"analysis/{chosen.name}.csv", rows)
    files.write_json(run / f"analysis/{chosen.name}.json", {"settings": settings, "metrics": metrics})
    if described := modules.description(run.export_folder(chosen.name)):
        described["config"]["model"] |= options
        files.write_json(f"{run.export_folder(chosen.name)}/{modules.DESCRIPTION}", described)
    found = listing(f"{name} {value}" for name, value in options.items())
    title = f"Step {chosen.step}: {found}. Each image's scores: {table}"
    changes = [(name, record.metrics[name], value) for name, value in metrics.items()]
    log.info("%s", terminal.table(title, ["metric", "before", "after"], changes))
    return Analysis(chosen.step, settings, metrics, table)
