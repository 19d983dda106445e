"""Builds Google's Estimator, with its `RunConfig`, `TrainSpec` and `EvalSpec`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from google.protobuf import json_format

from estimator_kit import importing
from estimator_kit.compat import tf, tf1
from estimator_kit.engine import hardware
from estimator_kit.engine.experiment import Experiment
from estimator_kit.engine.training_graph import SAVER
from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs import pipeline
from estimator_kit.inputs.base import TRAIN
from estimator_kit.model_fns.specs import RECIPE

_OWNED_BY_THE_KIT = {
    "model_dir": "--model_dir",
    "save_checkpoints_steps": "checkpoint.save_steps",
    "save_checkpoints_secs": "checkpoint.save_seconds",
    "keep_checkpoint_max": "checkpoint.keep",
    "keep_checkpoint_every_n_hours": "checkpoint.keep_every_hours",
    "tf_random_seed": "seed",
    **dict.fromkeys(("train_distribute", "eval_distribute", "experimental_distribute"), "runtime.strategy"),
}


class Built(NamedTuple):
    """The arguments of `tf.estimator.train_and_evaluate`."""

    estimator: Any
    train_spec: Any
    eval_spec: Any


def build_estimator(experiment: Experiment, hooks: Sequence[Any] = ()) -> Built:
    model, recipe = experiment.model, experiment.recipe()

    def model_fn(features: Any, labels: Any, mode: str, params: dict[str, Any]) -> Any:
        spec = model.model_fn(features, labels, mode, {**params, RECIPE: recipe})
        if getattr(getattr(spec, "scaffold", None), "saver", None):
            tf1.add_to_collection(SAVER, spec.scaffold.saver)
        return spec

    steps = max(1, experiment.timeline.total_steps)  # Estimator refuses 0; the supervisor stops such a run
    return Built(
        tf.estimator.Estimator(model_fn, config=_run_config(experiment)),
        tf.estimator.TrainSpec(_training_input(experiment), steps, [*hooks, *_own_hooks(experiment)]),
        tf.estimator.EvalSpec(_evaluation_input(experiment), steps=None, start_delay_secs=0, throttle_secs=0),
    )


def _run_config(experiment: Experiment) -> Any:
    settings = dict(experiment.config.runtime.run_config)
    allowed = inspect.signature(tf.estimator.RunConfig.__init__).parameters.keys() - {"self", *_OWNED_BY_THE_KIT}
    for key in settings.keys() - allowed:
        advice = f"Set {_OWNED_BY_THE_KIT[key]} instead." if key in _OWNED_BY_THE_KIT else suggest(key, allowed)
        raise UserError(f"runtime.run_config.{key} cannot be set. {advice}")
    session = hardware.session_config()
    try:
        json_format.ParseDict(settings.pop("session_config", {}), session)
        defaults = {"save_summary_steps": 0, "log_step_count_steps": None, "checkpoint_save_graph_def": False}
        return tf.estimator.RunConfig(
            model_dir=experiment.run.path,
            tf_random_seed=experiment.config.seed,
            save_checkpoints_secs=600,  # for a caller who trains without the TrainSpec's hooks
            keep_checkpoint_max=experiment.config.checkpoint.keep,
            session_config=session,
            **defaults | settings,
        )
    except (ValueError, TypeError, json_format.ParseError) as error:
        raise UserError(f"runtime.run_config: {error}") from None


def _own_hooks(experiment: Experiment) -> list[Any]:
    hooks = []
    for entry in experiment.config.hooks:
        make = importing.resolve(entry.function)
        try:
            inspect.signature(make).bind(**entry.arguments)
        except TypeError as error:
            raise UserError(f"hooks: the arguments do not fit {entry.function}: {error}.") from None
        hooks.append(make(**entry.arguments))
        if not isinstance(hooks[-1], tf1.train.SessionRunHook):
            raise UserError(f"hooks: {entry.function} gave {hooks[-1]!r}, which is no tf.estimator.SessionRunHook.")
    return hooks


def _training_input(experiment: Experiment) -> Callable[..., Any]:
    def input_fn() -> tf.data.Dataset:
        config = experiment.config
        first_step = max(experiment.run.checkpoints.steps(), default=0)
        stream = pipeline.Stream(config.seed, first_step, config.batch_size, config.update.accumulate)
        return pipeline.training_batches(experiment.loader(TRAIN, training=True), experiment.chain.split()[1], stream)

    return input_fn


def _evaluation_input(experiment: Experiment) -> Callable[..., Any]:
    def input_fn() -> tf.data.Dataset:
        loader = experiment.loader(experiment.config.evaluation.split)
        return pipeline.evaluation_batches(loader, experiment.evaluation_batch_size)

    return input_fn
