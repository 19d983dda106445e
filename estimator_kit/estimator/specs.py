"""The `model_fn` of every model class: its graph in each mode, as an `EstimatorSpec` or a `TPUEstimatorSpec`."""

import contextlib
from typing import Any

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.checkpoints import saver_for
from estimator_kit.estimator.train_step import Recipe, TrainStep
from estimator_kit.evaluation import scoring
from estimator_kit.inputs.pipeline import REPLICA
from estimator_kit.model_fns.base import Model, forward
from estimator_kit.networks.replicas import StrategyReplicas, TpuReplicas
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.run_dir.tensors import MOVING_AVERAGE
from estimator_kit.transforms.base import Tensors

_MODES = tf.estimator.ModeKeys


def estimator_spec(model: Model, batch: Tensors, mode: str, recipe: Recipe, tpu_context: Any) -> Any:
    """Builds the graph of one mode. `batch` holds the targets too."""
    for_tpu = recipe.on_tpu_estimator
    if mode == _MODES.TRAIN:
        variables, parts = _training(model, batch, recipe, for_tpu, tpu_context)
    else:
        variables, parts = _inference(model, batch, recipe, for_tpu, mode)
    if for_tpu:
        return tf1.estimator.tpu.TPUEstimatorSpec(mode, scaffold_fn=lambda: _scaffold(variables), **parts)
    return tf.estimator.EstimatorSpec(mode, scaffold=_scaffold(variables), **parts)


def _training(model: Model, batch: Tensors, recipe: Recipe, for_tpu: bool, tpu: Any) -> tuple[dict, dict]:
    replicas = TpuReplicas(tpu.num_replicas, batch[REPLICA][0]) if tpu else StrategyReplicas()
    compiled = tf.xla.experimental.jit_scope() if recipe.xla and not tpu else contextlib.nullcontext()
    with compiled:
        step = TrainStep(model, batch, recipe, replicas, static_shapes=for_tpu or recipe.xla)
    if for_tpu:
        host_call = _summaries(step, recipe.summary_dir, recipe.log_steps)
        return step.saved, {"loss": step.loss, "train_op": step.op, "host_call": host_call}
    return step.saved, {"loss": step.loss / replicas.count, "train_op": step.op}  # Estimator sums replicas' losses


def _inference(model: Model, batch: Tensors, recipe: Recipe, for_tpu: bool, mode: str) -> tuple[dict, dict]:
    weights = Weights(restored=True)
    outputs = forward(model, Scope(weights, ForwardContext(static_shapes=for_tpu)), batch)
    suffix = "" if recipe.update.moving_average is None else MOVING_AVERAGE
    variables = {name + suffix: variable for name, variable in weights.variables.items()}
    variables["global_step"] = tf1.train.get_or_create_global_step()
    if mode == _MODES.PREDICT:
        return variables, {"predictions": model.predictions(outputs)}
    rows, new_scorer = scoring.rows_to_score(model, outputs, batch), recipe.new_scorer
    assert new_scorer
    if not for_tpu:
        loss, metric_ops = scoring.as_metric_ops(new_scorer(), rows)
        return variables, {"loss": loss, "eval_metric_ops": metric_ops}

    def on_host(**rows: tf.Tensor) -> dict[str, Any]:
        loss, metric_ops = scoring.as_metric_ops(new_scorer(), rows)
        return metric_ops | {"exact_loss": tf1.metrics.mean(loss)}

    return variables, {"loss": scoring.batch_loss(rows), "eval_metrics": (on_host, rows)}


def _summaries(step: TrainStep, folder: str, every: int) -> tuple[Any, Tensors]:
    """Returns a `host_call` that logs the steps which a TPU takes between two calls of a hook."""

    def write(step: tf.Tensor, **scalars: tf.Tensor) -> list[tf.Operation]:
        number = tf.cast(step[0], tf.int64)
        with tf.summary.create_file_writer(folder).as_default(), tf.summary.record_if(tf.equal(number % every, 0)):
            return [tf.summary.scalar(name, values[0], number) for name, values in scalars.items()]

    values = {"step": tf.cast(step.number, tf.int32), **step.scalars}
    return write, {name: tf.reshape(value, [1]) for name, value in values.items()}


def _scaffold(variables: dict[str, tf.Variable]) -> Any:
    saver = saver_for(variables)
    if tf.distribute.has_strategy():
        return tf1.train.Scaffold(saver=saver)
    # Restoring sets every variable, so Estimator's search for unset ones would only slow the start.
    nothing_missing = tf.constant([], tf.string)
    return tf1.train.Scaffold(saver=saver, ready_op=nothing_missing, ready_for_local_init_op=nothing_missing)
