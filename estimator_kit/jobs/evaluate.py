"""The verb `evaluate`: one checkpoint, or as the evaluator job, every checkpoint of a run."""

import functools
import logging
from typing import Any

from estimator_kit.config.options import absolute
from estimator_kit.config.reading import Overrides, as_overrides, read_layers
from estimator_kit.errors import UserError, listing
from estimator_kit.evaluation.watcher import Watcher
from estimator_kit.experiment.experiment import Experiment, reopen
from estimator_kit.inputs.base import Prepared
from estimator_kit.inputs.formats.conversion import in_format, paging
from estimator_kit.inputs.layout.unused import describe, unused_files
from estimator_kit.report import evaluations
from estimator_kit.report.log_file import LogFile
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.run_dir.tensors import DamagedCheckpoint
from estimator_kit.runtime import hardware
from estimator_kit.runtime.signals import Signals
from estimator_kit.training.manager import CheckpointManager, Result

log = logging.getLogger(__name__)


def evaluate(
    model_dir: Folder,
    checkpoint: str | int = "best",
    overrides: Overrides = (),
    *,
    split: str | None = None,
    input: Folder | None = None,
    watch: bool = False,
    timeout: float | None = None,
) -> Result:
    """Scores one checkpoint, which changes nothing in the run; or runs the evaluator job.

    Args:
        model_dir: The run directory.
        checkpoint: "best", "latest", "average" or a step.
        overrides: Changes to the run's saved config, as in `train`.
        split: The split to score; by default `evaluation.split`.
        input: New labelled data to score in full instead, in a layout that the run's data class reads.
        watch: Scores every scheduled checkpoint as it appears, until training is done.
        timeout: With `watch`, how many seconds to wait for the next checkpoint.

    Returns:
        The `Result` of the checkpoint; with `watch`, of the run.
    """
    run = RunDir(model_dir)
    if input is not None and (split or watch):
        raise UserError("--input scores all of the new data once; drop --split and --watch.")
    if watch:
        if split or checkpoint != "best":
            raise UserError(
                "--watch scores every scheduled checkpoint on evaluation.split; drop --split and --checkpoint."
            )
        return watch_run(run, overrides, timeout)
    if timeout is not None:
        raise UserError("--timeout needs --watch.")
    chosen = run.pin(checkpoint)
    if input is None:
        experiment = reopen(run, overrides, chosen)
        splits = [split] if split else experiment.config.evaluation.splits
        same_data = False not in [check_data(experiment, each, overrides) for each in splits]
    else:
        experiment = reopen(run, ["evaluation.max_batches=null", *as_overrides(overrides)], chosen)
        split, same_data = "input", False
        _add_split(experiment, split, absolute(input))
    record, _ = experiment.evaluate(chosen, split)
    log.info("%s", evaluations.describe(record))
    return Result(record.step, record.metrics, examples=record.examples, capped=record.capped, same_data=same_data)


def _add_split(experiment: Experiment, split: str, path: str) -> None:
    """Makes the labelled data at `path` a split of the experiment."""
    data, facts = experiment.config.data, experiment.model.facts
    pixels = facts.pixels.updated(data.pixels)
    with paging(pixels):
        source = data.open_labelled(path, facts)
    if not len(source):
        raise UserError(f"--input: {path} holds no examples.")
    for line in describe(
        unused_files(data.model_copy(update={"root": path, "splits": None}), Prepared({split: source}))
    ):
        log.info("Files not used: %s", line)
    experiment.datasets.extra_splits[split] = in_format(source, pixels)


def check_data(experiment: Experiment, split: str, overrides: Overrides) -> bool:
    """Returns whether a split is as it was in training. Refuses one that is not, unless the overrides ask for it."""
    datasets = experiment.datasets
    if datasets.is_unchanged(split, experiment.run.repair_file):
        return True
    counts = f"{datasets.facts.counts[split]:,} examples then, {len(datasets.source(split)):,} now"
    if "data" not in read_layers({}, overrides)[0]:
        raise UserError(
            f"The files of the split '{split}' have changed since training ({counts}), or how they are read, "
            "so its score would not compare with the run's. "
            "To score them as they are now, name them: --set data.root=FOLDER."
        )
    log.info("The split '%s' is not the one that the run was trained with (%s).", split, counts)
    return False


def watch_run(
    run: RunDir, overrides: Overrides, timeout: float | None, expected: dict[str, Any] | None = None
) -> Result:
    """Runs the evaluator job: scores each scheduled checkpoint once, until training is done."""

    @functools.lru_cache(maxsize=1)
    def current(saved_files: tuple[bytes, ...]) -> tuple[Experiment, CheckpointManager]:
        experiment = _reopen_as_trained(RunDir(run.path), overrides)  # again whenever a resume has edited the config
        return experiment, experiment.checkpoint_manager()

    watcher = Watcher(run, timeout)
    hardware.reuse_freed_memory()
    with Signals("Run the same command again to carry on.").handled(), LogFile().collecting() as log_file:
        current(watcher.wait_for_run(expected))
        log_file.open(run / "evaluate.log")
        for step in watcher.steps():
            experiment, checkpoints = current(watcher.wait_for_run())
            try:
                with experiment.accepting_repairs():
                    checkpoints.score(step)
                checkpoints.decide()
                if not (run.unscored() or run.is_done()):
                    checkpoints.export_while_training(step)
            except DamagedCheckpoint as error:
                watcher.skip(step, error)
        _, checkpoints = current(watcher.wait_for_run())
        checkpoints.prune()
        checkpoints.write_report(result := checkpoints.export_result())
        checkpoints.close()
        log.info("Training is done and no checkpoint waits. Result: step %d.", result.step)
    return result


def _reopen_as_trained(run: RunDir, overrides: Overrides) -> Experiment:
    """Refuses overrides and data that change the scores, since these records steer the trainer."""
    experiment, trained = reopen(run, overrides), reopen(run)
    splits = trained.config.evaluation.splits
    if trained.evaluation_mode == "none":
        raise UserError(
            f"{run.path} schedules no evaluations. Train with evaluation.mode: external and validation data."
        )
    seen = [
        (each.model.plain(), each.datasets.chain, each.datasets.eval_limit, each.config.evaluation.split)
        + (each.rules.monitors, each.config.checkpoint)
        for each in (experiment, trained)
    ]
    if seen[0] != seen[1] or not all(experiment.datasets.is_unchanged(each, run.repair_file) for each in splits):
        raise UserError(
            "--watch must score what the trainer was configured with, but the model, the transforms "
            f"or the files of {listing(splits)} differ. To score other data, run evaluate without --watch."
        )
    return experiment
