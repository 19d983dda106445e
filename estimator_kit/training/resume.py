"""The rules by which a config may continue an existing run."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterable
from typing import Any

from estimator_kit.config import patterns
from estimator_kit.config.layered import flattened
from estimator_kit.errors import UserError, listing
from estimator_kit.evaluation.monitors import Monitors
from estimator_kit.run_dir import recovery, tensors
from estimator_kit.run_dir.directory import Checkpoint, RunDir
from estimator_kit.run_dir.records import Decision, EvalRecord

log = logging.getLogger(__name__)

_NEED_STEPS = ("train_steps", "epochs", "learning_rate", "runtime/precision", "hooks")
"""Keys that may change, but only while steps are left for them to act on."""
_FREE = (
    *("imports", "log_steps", "runtime", "export", "checkpoint/(save_|keep|max_unscored).*"),
    "evaluation/(mode|every_.*|at_start|batch_size|monitor|directions|early_stop)",
)
"""Keys that may always change."""


def config_changes(saved: dict[str, Any], current: dict[str, Any]) -> dict[str, str]:
    """Returns a line such as `seed: 0 -> 1` for each key that differs. A key is a path with slashes."""
    old, new = flattened(saved, "/"), flattened(current, "/")
    return {
        key: f"{key.replace('/', '.')}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}"
        for key in old | new
        if old.get(key) != new.get(key)
    }


def forbidden_changes(changes: dict[str, str], also_free: Iterable[str], is_capped: bool) -> list[str]:
    """Returns the changes that would mix two experiments in one run."""
    forbidden = [text for key, text in changes.items() if not patterns.matches([*_NEED_STEPS, *_FREE, *also_free], key)]
    if is_capped and "evaluation/batch_size" in changes:
        forbidden.append(f"{changes['evaluation/batch_size']} (with evaluation.max_batches, it changes what is scored)")
    return forbidden


def require_steps_left(path: str, changes: dict[str, str], step: int, total: int, stop: Decision | None) -> None:
    """Refuses a new duration, rate or precision if the run has no step left for it to act on."""
    idle = [text for key, text in changes.items() if patterns.matches(_NEED_STEPS, key)]
    if step > total or (idle and (step == total or stop)):
        state = f"is at step {step}; raise train_steps or epochs"
        state = f"stopped early ({stop.reason}); raise evaluation.early_stop.patience" if stop else state
        raise refusal(f"No step is left for these changes to act on. The run {state} to go on.", idle, path)


def refusal(heading: str, reasons: list[str], path: str) -> UserError:
    """Returns an error that lists the reasons, and the ways out."""
    return UserError(
        "\n  ".join([heading, *reasons])
        + "\nWays out: --fresh starts again and moves the old run aside; another --model_dir keeps both; "
        f"and there, --set checkpoint.warm_start.checkpoint_path={path} starts from this run's weights."
    )


def refresh_scores(run: RunDir, monitors: Monitors, evaluate: Callable[[Checkpoint], tuple[EvalRecord, Any]]) -> None:
    """Scores the best checkpoint again, after the code or the monitors have changed.

    If the monitored metrics are as recorded, its record gains any new ones. Otherwise all records are set aside,
    which makes the kept checkpoints due to be scored.
    """
    if not (old := run.best()) or tensors.damage(run.checkpoints.prefix(old.step)):
        return
    new, _ = evaluate(run.checkpoint(old.step))
    monitors.require_in(new.metrics)
    names = monitors.names
    if has_scores(run, names) and all(
        math.isclose(old.metrics[name], new.metrics[name], rel_tol=1e-3) for name in names
    ):
        run.write_record(dataclasses.replace(old, metrics=new.metrics | {name: old.metrics[name] for name in names}))
        return
    run.mark_done(False)
    aside = recovery.set_aside(run, [*run.steps_in("evals").values(), *run.steps_in("details").values()])
    log.warning(
        "%s is measured anew for the kept checkpoints. The old records are in %s.", listing(sorted(names)), aside
    )


def has_scores(run: RunDir, names: set[str]) -> bool:
    """Whether every record of the run has all these metrics."""
    return all(names <= record.metrics.keys() for record in run.eval_records())
