"""`analyze`."""

import logging
from dataclasses import dataclass

from estimator_kit import files
from estimator_kit.config.reading import Overrides
from estimator_kit.errors import UserError
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.inputs.formats import writers
from estimator_kit.jobs.evaluate import check_data
from estimator_kit.model_fns.segmentation.metrics import ImageIou, ThresholdSearch
from estimator_kit.model_fns.segmentation.segmenter import ResnetUnet
from estimator_kit.report import terminal
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.training.manager import Steward

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analysis:
    step: int
    settings: dict[str, float]
    metrics: dict[str, float]
    scores: str
    """The table of each image's scores."""


def analyze(model_dir: Folder, checkpoint: str | int = "best", overrides: Overrides = ()) -> Analysis:
    """Finds a checkpoint's best threshold and minimum area, which `evaluate`, `predict` and its export then use."""
    run = RunDir(model_dir)
    chosen, experiment = run.pin(checkpoint), Experiment.reopen(run, overrides)
    if not (isinstance(experiment.model, ResnetUnet) and experiment.model.is_binary):
        raise UserError(
            "analyze is for segmenters of two classes; "
            f"{run.path} has {experiment.model.name} of {len(experiment.facts.labels)}."
        )
    check_data(experiment, experiment.config.evaluation.split, overrides)
    search = ThresholdSearch()
    record, _ = Steward(experiment).evaluator.score(chosen, also=[search])
    scores = search.scores()
    aim = ImageIou.names.index("mean_iou" if experiment.monitors.best.name == "mean_iou" else "map_iou")
    threshold, area = max(scores, key=lambda pair: scores[pair][:, aim].mean())
    settings = {"model.threshold": threshold, "model.min_area": area}
    metrics = dict(zip(ImageIou.names, scores[threshold, area].mean(0).tolist(), strict=True))

    rows = sorted(zip(search.ids, scores[threshold, area].tolist(), strict=True), key=lambda row: row[1][::-1])
    table = run / f"analysis/{chosen.name}.csv"
    writers.write_table(table, ({"id": name, "map_iou": own[0], "iou": own[1]} for name, own in rows))
    files.write_json(run / f"analysis/{chosen.name}.json", {"settings": settings, "metrics": metrics})
    if described := modules.description(run.export_folder(chosen.name)):
        described["config"]["model"] |= {"threshold": threshold, "min_area": area}
        files.write_json(f"{run.export_folder(chosen.name)}/{modules.DESCRIPTION}", described)

    title = f"Step {chosen.step}: threshold {threshold}, minimum area {area} pixels. Each image's scores: {table}"
    log.info(
        "%s",
        terminal.table(
            title, ["metric", "before", "after"], [(name, record.metrics[name], metrics[name]) for name in metrics]
        ),
    )
    return Analysis(chosen.step, settings, metrics, table)
