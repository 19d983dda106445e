"""Decides whether a config may continue the run that is in its directory."""

import contextlib
import logging
from typing import Any

import numpy as np
from pydantic import ValidationError

from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.config import patterns
from estimator_kit.config.layered import flattened
from estimator_kit.config.reading import read_layers
from estimator_kit.errors import UserError, listing
from estimator_kit.estimator.probe import changes as probe_changes
from estimator_kit.experiment.config import Config
from estimator_kit.experiment.experiment import Experiment, relocation_of, saved_settings
from estimator_kit.inputs import repair
from estimator_kit.run_dir import tensors
from estimator_kit.training.manager import Steward

log = logging.getLogger(__name__)

_STEERING = ("train_steps", "epochs", "learning_rate", "runtime/precision", "hooks")
"""Keys that may change, but only while steps are left for them to act on."""
_FREE = (
    *("imports", "log_steps", "runtime", "export"),
    *(
        "checkpoint/(save_|keep|max_unscored).*",
        "evaluation/(mode|every_.*|at_start|batch_size|monitor|directions|early_stop)",
    ),
)
_WAYS_OUT = (
    "Ways out: --fresh starts again and moves the old run aside; another --model_dir keeps both; "
    "and there, --set checkpoint.warm_start.checkpoint_path={} starts from this run's weights."
)


def check_resume(experiment: Experiment, steward: Steward, probe: dict[str, Any] | None, step: int) -> bool:
    """Refuses what would mix two experiments in one run, and says what else changed. True if anything did."""
    run, config = experiment.run, experiment.config
    manifest = run.manifest()
    settings, relocation = saved_settings(run), relocation_of(run)
    with contextlib.suppress(ValidationError):  # options that are newer than the run get their defaults
        settings = Config.model_validate(settings).plain(brief=True)
    saved = flattened(settings, "/")
    current, written = flattened(config.plain(brief=True), "/"), flattened(read_layers(run.config_file)[0], "/")
    moved = {key for key, value in written.items() if isinstance(value, str) and current.get(key) != value}
    moved = {key for key in moved if current.get(key) in relocation.candidates(written[key])}
    changes = _changes(saved | {key: current[key] for key in moved}, current)
    free = [*_FREE, "model/hub_module", *(f"data/{name}" for name in config.data.locations)]
    if config.checkpoint.warm_start is None:
        free.append("checkpoint/warm_start")
    refused = [text for key, text in changes.items() if not patterns.matches([*_STEERING, *free], key)]
    if config.evaluation.max_batches and "evaluation/batch_size" in changes:
        refused.append(f"{changes['evaluation/batch_size']} (with evaluation.max_batches, it changes what is scored)")
    refused = refused or (probe_changes(manifest["probe"], probe) if "probe" in manifest else [])
    refused = (
        refused
        or _variable_changes(experiment, probe, step)
        or _data_changes(experiment, manifest["facts"], changes)
        or _source_changes(experiment, step)
    )
    if refused:
        raise _refusal(f"{run.path} holds a run that this config cannot continue:", refused, run.path)

    if config.runtime.precision == saved["runtime/precision"]:
        experiment.precision = manifest["precision"]
    total = experiment.timeline.total_steps
    monitored = {monitor.name for monitor in vars(experiment.monitors).values()}
    can_decide = run.is_done() and all(monitored <= record.metrics.keys() for record in run.eval_records())
    stop = steward.verdict().stop if can_decide else None
    idle = [text for key, text in changes.items() if patterns.matches(_STEERING, key)]
    if step > total or (idle and (step == total or stop)):
        state = (
            f"stopped early ({stop.reason}); raise evaluation.early_stop.patience"
            if stop
            else f"is at step {step}; raise train_steps or epochs"
        )
        raise _refusal(f"No step is left for these changes to act on. The run {state} to go on.", idle, run.path)
    for text in changes.values():
        log.info("Changed: %s", text)
    if changes.keys() & {"train_steps", "epochs"}:
        _explain_rate(experiment, step)
    repaired = experiment.facts.fingerprints != manifest["facts"]["fingerprints"]
    return bool(changes or repaired)


def _refusal(heading: str, reasons: list[str], path: str) -> UserError:
    return UserError("\n  ".join([heading, *reasons]) + "\n" + _WAYS_OUT.format(path))


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    return {
        key: f"{key.replace('/', '.')}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}"
        for key in old | new
        if old.get(key) != new.get(key)
    }


def _data_changes(experiment: Experiment, saved: dict[str, Any], changes: dict[str, str]) -> list[str]:
    facts = experiment.facts
    if facts.extra.get("front") != saved["extra"].get("front"):
        return ["model: the frozen module has changed"]
    if facts.labels != saved["labels"]:
        return [f"data: the classes were {listing(saved['labels'])} and are now {listing(facts.labels)}"]
    kinds = {
        name: (field["dtype"], facts.fields[name].dtype)
        for name, field in saved["fields"].items()
        if name in facts.fields
    }
    if retyped := [
        f"data: '{name}' was read as {old}, and is {new}" for name, (old, new) in kinds.items() if old != new
    ]:
        return retyped
    differing = [
        f"data: the files of the split '{split}' have changed "
        f"({saved['counts'].get(split, 0)} examples then, {facts.counts.get(split, 0)} now)"
        for split in saved["fingerprints"] | facts.fingerprints
        if saved["fingerprints"].get(split) != facts.fingerprints.get(split)
    ]
    if differing and repair.is_repair(experiment.run, experiment.data.splits):
        log.info("The bad example that stopped the run has been repaired or removed.")
        return []
    return differing and [*(text for key, text in changes.items() if key.startswith("data/")), *differing]


def _variable_changes(experiment: Experiment, probe: dict[str, Any] | None, step: int) -> list[str]:
    """Compares the code's variables with the checkpoint's, for a run that was saved without a probe."""
    if not probe or "probe" in experiment.run.manifest():
        return []
    with tensors.opened(experiment.run.checkpoints.prefix(step)) as reader:
        saved = reader.get_variable_to_shape_map()
    differing = [name for name, shape in probe["variables"].items() if saved.get(name) != shape]
    return [f"the code has changed the variables {listing(differing)}"] if differing else []


def _source_changes(experiment: Experiment, step: int) -> list[str]:
    """A run of no steps is there to score its warm start, so its result must not outlive that."""
    if step or experiment.timeline.total_steps or not experiment.config.checkpoint.warm_start:
        return []
    saved = tensors.evaluated_weights(experiment.run.checkpoints.prefix(0))
    with contextlib.suppress(UserError):  # the source may be gone
        plan = experiment.warm_start_plan({name: value.shape for name, value in saved.items()})
        if not all(np.array_equal(saved[name], plan.value(name).astype(saved[name].dtype)) for name in plan.loaded):
            return ["checkpoint.warm_start: the source's weights have changed since this run scored them"]
    return []


def _explain_rate(experiment: Experiment, step: int) -> None:
    note = experiment.run.checkpoints.note(step)
    if note.learning_rate is not None:
        rate = eagerly(lambda: float(experiment.config.learning_rate.at(tf.constant(step), experiment.timeline)))
        log.info(
            "The schedule now spans %d steps: the rate was %.3g at step %d, and goes on at %.3g.",
            experiment.timeline.total_steps,
            note.learning_rate,
            step,
            rate * note.multiplier,
        )
