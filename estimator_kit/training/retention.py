"""Decides which checkpoints a run keeps, and deletes the others."""

import logging
from collections.abc import Collection, Sequence

from estimator_kit import files
from estimator_kit.errors import listing
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.records import CheckpointInfo, Monitor
from estimator_kit.training.options import Checkpointing

log = logging.getLogger(__name__)


def retained(
    checkpoints: Sequence[CheckpointInfo], rule: Checkpointing, best_step: int | None, unscored: Collection[int]
) -> set[int]:
    """Returns the steps to keep, of checkpoints that are given oldest first."""
    steps = [checkpoint.step for checkpoint in checkpoints]
    kept = {
        *steps[-rule.keep :],
        *sorted(unscored)[-rule.max_unscored :],
        *(step for step in steps if step == best_step),
    }
    if hours := rule.keep_every_hours:
        kept |= {*{each.saved_at // (3600 * hours): each.step for each in reversed(checkpoints)}.values()}
    return kept


def prune(run: RunDir, rule: Checkpointing, monitor: Monitor) -> None:
    """Deletes the checkpoints that are not `retained`."""
    # Read in this order, a checkpoint that the evaluator scores meanwhile is unscored or a candidate for best.
    steps, unscored, best = run.checkpoints.steps(), run.unscored(), run.best(monitor)
    kept = retained(list(map(run.checkpoints.note, steps)), rule, best.step if best else None, unscored)
    if dropped := [step for step in unscored if step not in kept]:
        log.warning(
            "Dropped the checkpoint of step %s unscored: more than %d (checkpoint.max_unscored) wait for an evaluator.",
            listing(dropped),
            rule.max_unscored,
        )
    run.require_lock()
    for step in set(steps) - kept:
        run.checkpoints.remove(step)
        files.retried(files.remove)(run / f"details/{step}.json")
    run.checkpoints.write_index()
