"""Decides whether a config, its code and its data may continue the run in a directory."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterable

import numpy as np
from pydantic import ValidationError

from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.config import patterns
from estimator_kit.config.layered import flattened
from estimator_kit.config.reading import read_layers
from estimator_kit.errors import UserError, listing
from estimator_kit.estimator.probe import Probe, probe_changes
from estimator_kit.experiment.config import Config
from estimator_kit.experiment.experiment import Experiment, relocation_of, saved_settings
from estimator_kit.inputs.source import Facts, is_same
from estimator_kit.run_dir import recovery, tensors
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.records import Decision

log = logging.getLogger(__name__)

_NEED_STEPS = ("train_steps", "epochs", "learning_rate", "runtime/precision", "hooks")
"""Keys that may change, but only while steps are left for them to act on."""
_FREE = (
    *("imports", "log_steps", "runtime", "export", "checkpoint/(save_|keep|max_unscored).*"),
    "evaluation/(mode|every_.*|at_start|batch_size|monitor|directions|early_stop)",
)
"""Keys that may always change."""


def check_resume(experiment: Experiment, probe: Probe | None, step: int) -> bool:
    """Refuses a config, code or data that cannot continue the run from `step`. Returns whether anything changed."""
    run, config, saved = experiment.run, experiment.config, Facts(**experiment.run.manifest()["facts"])
    changes = _config_changes(experiment)
    free = [f"{key}/{name}" for key in ("data", "model") for name in getattr(getattr(config, key), "locations", ())]
    free += [] if config.checkpoint.warm_start else ["checkpoint/warm_start"]
    reasons = _forbidden_changes(changes, free, bool(config.evaluation.max_batches))
    reasons = reasons or _code_changes(experiment, probe, step) or _warm_start_changes(experiment, step)
    if not reasons and (reasons := experiment.datasets.changes_since(saved, run.repair_file)):
        reasons = [*(text for key, text in changes.items() if key.startswith("data/")), *reasons]
    if reasons:
        raise _refusal(f"{run.path} holds a run that this config cannot continue:", reasons, run.path)

    can_decide = run.is_done() and has_scores(run, experiment.rules.monitors.names)
    stop = experiment.rules.decide(run.eval_records()).stop if can_decide else None
    _require_steps_left(run.path, changes, step, experiment.timeline.total_steps, stop)
    for text in changes.values():
        log.info("Changed: %s", text)
    if changes.keys() & {"train_steps", "epochs"}:
        _explain_rate(experiment, step)
    now = experiment.model.facts.fingerprints
    return bool(changes) or not all(is_same(each, saved.fingerprints.get(split)) for split, each in now.items())


def _config_changes(experiment: Experiment) -> dict[str, str]:
    """Returns a line such as `seed: 0 -> 1` for each changed key, but for paths that have moved with the project."""
    run, saved = experiment.run, saved_settings(experiment.run)
    with contextlib.suppress(ValidationError):  # options that are newer than the run get their defaults
        saved = Config.model_validate(saved).plain(brief=True)
    old, new = flattened(saved, "/"), flattened(experiment.config.plain(brief=True), "/")
    as_written, candidates = flattened(read_layers(run.config_file)[0], "/"), relocation_of(run).candidates
    moved = {key for key, path in as_written.items() if isinstance(path, str) and new.get(key) in candidates(path)}
    changed = [key for key in old | new if old.get(key) != new.get(key) and key not in moved]
    return {key: f"{key.replace('/', '.')}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}" for key in changed}


def _code_changes(experiment: Experiment, probe: Probe | None, step: int) -> list[str]:
    """Compares the probe with the saved one, or else its variables with the checkpoint's."""
    if not probe:
        return []
    if saved := experiment.run.manifest().get("probe"):
        changes = probe_changes(saved, probe)
        return changes and [*changes, "(if it reads absl flags, pass the same ones as before)"]
    with tensors.opened(experiment.run.checkpoints.prefix(step)) as reader:
        shapes = reader.get_variable_to_shape_map()
    differing = [name for name, shape in probe["variables"].items() if shapes.get(name) != shape]
    return [f"the code has changed the variables {listing(differing)}"] if differing else []


def _warm_start_changes(experiment: Experiment, step: int) -> list[str]:
    """Refuses to reuse a 0-step run if its warm-start source has changed, since its scores describe the old weights."""
    if step or experiment.timeline.total_steps or not experiment.config.checkpoint.warm_start:
        return []
    saved = tensors.evaluated_weights(experiment.run.checkpoints.prefix(0))
    with contextlib.suppress(UserError):  # the source may be gone
        plan = experiment.warm_start_plan({name: value.shape for name, value in saved.items()})
        if not all(np.array_equal(saved[name], plan.value(name).astype(saved[name].dtype)) for name in plan.loaded):
            return ["checkpoint.warm_start: the source's weights have changed since this run scored them"]
    return []


def _explain_rate(experiment: Experiment, step: int) -> None:
    note, timeline = experiment.run.checkpoints.note(step), experiment.timeline
    if note.learning_rate is not None:
        rate = eagerly(lambda: float(experiment.config.learning_rate.at(tf.constant(step), timeline)))
        message = "The schedule now spans %d steps: the rate was %.3g at step %d, and goes on at %.3g."
        log.info(message, timeline.total_steps, note.learning_rate, step, rate * note.multiplier)


def _forbidden_changes(changes: dict[str, str], also_free: Iterable[str], is_capped: bool) -> list[str]:
    """Returns the changes that would mix two experiments in one run."""
    forbidden = [text for key, text in changes.items() if not patterns.matches([*_NEED_STEPS, *_FREE, *also_free], key)]
    if is_capped and "evaluation/batch_size" in changes:
        forbidden.append(f"{changes['evaluation/batch_size']} (with evaluation.max_batches, it changes what is scored)")
    return forbidden


def _require_steps_left(path: str, changes: dict[str, str], step: int, total: int, stop: Decision | None) -> None:
    """Refuses a new duration, rate or precision if the run has no step left for it to act on."""
    idle = [text for key, text in changes.items() if patterns.matches(_NEED_STEPS, key)]
    if step > total or (idle and (step == total or stop)):
        state = f"is at step {step}; raise train_steps or epochs"
        state = f"stopped early ({stop.reason}); raise evaluation.early_stop.patience" if stop else state
        raise _refusal(f"No step is left for these changes to act on. The run {state} to go on.", idle, path)


def _refusal(heading: str, reasons: list[str], path: str) -> UserError:
    """Returns an error that lists the reasons, and the ways out."""
    return UserError(
        "\n  ".join([heading, *reasons])
        + "\nWays out: --fresh starts again and moves the old run aside; another --model_dir keeps both; "
        f"and there, --set checkpoint.warm_start.checkpoint_path={path} starts from this run's weights."
    )


def refresh_scores(experiment: Experiment) -> None:
    """Scores the best checkpoint again, after the code or the monitors have changed.

    If the monitored metrics are as recorded, its record gains any new ones. Otherwise all records are set aside,
    which makes the kept checkpoints due to be scored.
    """
    run, names = experiment.run, experiment.rules.monitors.names
    if not (old := run.best()) or tensors.damage(run.checkpoints.prefix(old.step)):
        return
    new, _ = experiment.evaluate(run.checkpoint(old.step))
    experiment.rules.monitors.require_in(new.metrics)
    agree = (math.isclose(old.metrics[name], new.metrics[name], rel_tol=1e-3) for name in names)
    if has_scores(run, names) and all(agree):
        run.write_record(dataclasses.replace(old, metrics=new.metrics | {name: old.metrics[name] for name in names}))
        return
    run.mark_done(False)
    aside = recovery.set_aside(run, [*run.steps_in("evals").values(), *run.steps_in("details").values()])
    run.eval_records()  # forgets the cached ones, before an evaluator job writes others of the same names
    log.warning(
        "%s is measured anew for the kept checkpoints. The old records are in %s.", listing(sorted(names)), aside
    )


def has_scores(run: RunDir, names: set[str]) -> bool:
    """Whether every record of the run has all these metrics."""
    return all(names <= record.metrics.keys() for record in run.eval_records())
