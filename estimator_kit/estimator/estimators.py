"""Builds Google's Estimator or TPUEstimator, with its `TrainSpec` and `EvalSpec`."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.checkpoints import whole_variables
from estimator_kit.compat.paths import literal
from estimator_kit.config import importing
from estimator_kit.errors import UserError
from estimator_kit.estimator import input_fns
from estimator_kit.estimator.graph import SAVER
from estimator_kit.estimator.probe import first_batch
from estimator_kit.estimator.recipe import Recipe
from estimator_kit.estimator.specs import RECIPE
from estimator_kit.estimator.warm_starter import WarmStarter
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.runtime import strategy
from estimator_kit.runtime.strategy import Placement
from estimator_kit.training.intervals import Intervals


class Built(NamedTuple):
    """The arguments of `tf.estimator.train_and_evaluate`."""

    estimator: Any
    train_spec: Any
    eval_spec: Any


def build_estimator(experiment: Experiment, hooks: Sequence[Any], starter: WarmStarter | None) -> Built:
    runtime, cadence, split = experiment.config.runtime, Intervals.of(experiment), experiment.config.evaluation.split
    tpu_name = runtime.tpu.name if runtime.use_tpu else None
    placement = Placement(experiment.strategy, tpu_name, (cadence.save_steps, cadence.evaluate_steps))
    steps = max(1, experiment.timeline.total_steps)  # Estimator refuses 0; the supervisor stops such a run
    eval_steps = input_fns.evaluation_steps(experiment, split) if split in experiment.facts.counts else None
    return Built(
        make_estimator(experiment, experiment.run.path, placement, experiment.recipe(), starter),
        tf.estimator.TrainSpec(input_fns.training_input(experiment), steps, [*_own_hooks(experiment), *hooks]),
        tf.estimator.EvalSpec(
            input_fns.evaluation_input(experiment, split), eval_steps, start_delay_secs=0, throttle_secs=0
        ),
    )


def make_estimator(
    experiment: Experiment, model_dir: str, placement: Placement, recipe: Recipe, starter: WarmStarter | None = None
) -> Any:
    config, model, log_steps = experiment.config, experiment.model, Intervals.of(experiment).log_steps
    recipe = dataclasses.replace(
        recipe, warm_start=starter or recipe.warm_start, summaries=(f"{model_dir}/tpu", log_steps)
    )

    def model_fn(features: Any, labels: Any, mode: str, params: dict[str, Any], config: Any) -> Any:
        plain = tf.autograph.experimental.do_not_convert(model.model_fn)  # a strategy would have it rewritten, slowly
        spec = plain(features, labels, mode, {**params, RECIPE: recipe, "estimator_kit_run_config": config})
        if hasattr(spec, "as_estimator_spec") and placement.strategy != "tpu":
            spec = spec.as_estimator_spec()
        if starter and mode == tf.estimator.ModeKeys.TRAIN and starter.plan is None:
            starter(whole_variables())
        return _noting_saver(spec)

    run_config = strategy.run_config(config, literal(model_dir), placement, log_steps if model.has_own_model_fn else 0)
    common = {"config": run_config, "warm_start_from": starter and starter.estimator_settings}
    if placement.strategy != "tpu":
        return tf.estimator.Estimator(
            model_fn, params={"batch_size": config.batch_size} | model.estimator_params(), **common
        )
    return tf1.estimator.tpu.TPUEstimator(
        model_fn,
        params={"estimator_kit_tpu": True} | model.estimator_params(),
        use_tpu=placement.tpu_name is not None,
        train_batch_size=experiment.timeline.examples_per_step,
        eval_batch_size=experiment.evaluation_batch_size,
        predict_batch_size=experiment.evaluation_batch_size,
        export_to_tpu=False,
        **common,
    )


def rehearse(estimator: Any, input_fn: Any) -> tf.Graph:
    """Builds the training graph, and runs nothing."""
    mode = tf.estimator.ModeKeys.TRAIN
    with tf.Graph().as_default() as graph:
        tf1.train.create_global_step()
        estimator.model_fn(*first_batch(estimator, input_fn), mode, estimator.config)
    return graph


def _noting_saver(spec: Any) -> Any:
    """Estimator shows hooks no scaffold, so its saver goes into a collection."""

    def note(scaffold: Any) -> Any:
        if scaffold.saver:
            tf1.add_to_collection(SAVER, scaffold.saver)
        return scaffold

    if getattr(spec, "scaffold", None):
        note(spec.scaffold)
    if make_scaffold := getattr(spec, "scaffold_fn", None):
        fields = spec._asdict() | {"scaffold_fn": lambda: note(make_scaffold())}
        return type(spec)(**fields)
    return spec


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
