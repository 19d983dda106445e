"""Compares an experiment with the run in its directory, by the rules in `training/resume.py`."""

import contextlib
import logging

import numpy as np
from pydantic import ValidationError

from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.config.layered import flattened
from estimator_kit.config.reading import read_layers
from estimator_kit.errors import UserError, listing
from estimator_kit.estimator.probe import Probe, probe_changes
from estimator_kit.experiment.config import Config
from estimator_kit.experiment.experiment import Experiment, relocation_of, saved_settings
from estimator_kit.inputs.source import Facts, is_same
from estimator_kit.run_dir import tensors
from estimator_kit.training import resume

log = logging.getLogger(__name__)


def check_resume(experiment: Experiment, probe: Probe | None, step: int) -> bool:
    """Refuses a config, code or data that cannot continue the run from `step`. Returns whether anything changed."""
    run, config, saved = experiment.run, experiment.config, Facts(**experiment.run.manifest()["facts"])
    changes = _config_changes(experiment)
    free = [f"{key}/{name}" for key in ("data", "model") for name in getattr(getattr(config, key), "locations", ())]
    free += [] if config.checkpoint.warm_start else ["checkpoint/warm_start"]
    reasons = resume.forbidden_changes(changes, free, bool(config.evaluation.max_batches))
    reasons = reasons or _code_changes(experiment, probe, step) or _warm_start_changes(experiment, step)
    if not reasons and (reasons := experiment.datasets.changes_since(saved, run.repair_file)):
        reasons = [*(text for key, text in changes.items() if key.startswith("data/")), *reasons]
    if reasons:
        raise resume.refusal(f"{run.path} holds a run that this config cannot continue:", reasons, run.path)

    can_decide = run.is_done() and resume.has_scores(run, experiment.rules.monitors.names)
    stop = experiment.rules.decide(run.eval_records()).stop if can_decide else None
    resume.require_steps_left(run.path, changes, step, experiment.timeline.total_steps, stop)
    for text in changes.values():
        log.info("Changed: %s", text)
    if changes.keys() & {"train_steps", "epochs"}:
        _explain_rate(experiment, step)
    now = experiment.model.facts.fingerprints
    return bool(changes) or not all(is_same(each, saved.fingerprints.get(split)) for split, each in now.items())


def _config_changes(experiment: Experiment) -> dict[str, str]:
    """Returns the changes since the saved config, apart from paths that have moved with the project."""
    run, saved, current = experiment.run, saved_settings(experiment.run), experiment.config.plain(brief=True)
    with contextlib.suppress(ValidationError):  # options that are newer than the run get their defaults
        saved = Config.model_validate(saved).plain(brief=True)
    old = flattened(read_layers(run.config_file)[0], "/")
    new = flattened(current, "/")
    candidates = relocation_of(run).candidates
    moved = {key for key, path in old.items() if isinstance(path, str) and new.get(key) in candidates(path)}
    return {key: text for key, text in resume.config_changes(saved, current).items() if key not in moved}


def _code_changes(experiment: Experiment, probe: Probe | None, step: int) -> list[str]:
    """Compares the probe with the saved one, or else its variables with the checkpoint's."""
    if not probe:
        return []
    if saved := experiment.run.manifest().get("probe"):
        return probe_changes(saved, probe)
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
