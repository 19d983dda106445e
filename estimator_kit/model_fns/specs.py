"""The one `model_fn`: a model class, in any mode, as an `EstimatorSpec`."""

from typing import TYPE_CHECKING, Any

from estimator_kit.compat import tf, tf1
from estimator_kit.model_fns import scoring
from estimator_kit.model_fns.loss import forward
from estimator_kit.model_fns.recipe import Recipe
from estimator_kit.model_fns.train_step import TrainStep
from estimator_kit.networks.replicas import StrategyReplicas
from estimator_kit.networks.scope import Pass, Scope, Weights
from estimator_kit.run_dir.tensors import AVERAGE
from estimator_kit.transforms.base import Tensors

if TYPE_CHECKING:
    from estimator_kit.model_fns.base import Model

RECIPE = "estimator_kit_recipe"
"""The key of the `Recipe` in Estimator's `params`."""


def estimator_spec(model: "Model", batch: Tensors, mode: str, params: dict[str, Any]) -> Any:
    recipe: Recipe = params[RECIPE]
    if mode == tf.estimator.ModeKeys.TRAIN:
        replicas = StrategyReplicas()
        step = TrainStep(model, batch, recipe, replicas, static_shapes=recipe.xla)
        return tf.estimator.EstimatorSpec(
            mode,
            loss=step.loss / replicas.count,  # Estimator adds up the replicas' losses
            train_op=step.op,
            scaffold=_scaffold(step.saved),
        )

    weights = Weights(restored=True)
    outputs = forward(model, Scope(weights, Pass()), batch)
    suffix = "" if recipe.update.moving_average is None else AVERAGE
    restored = {name + suffix: variable for name, variable in weights.variables.items()}
    scaffold = _scaffold(restored | {"global_step": tf1.train.get_or_create_global_step()})
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions=model.predictions(outputs), scaffold=scaffold)
    loss, metric_ops = scoring.as_metric_ops(recipe.new_scorer(), scoring.rows_to_score(model, outputs, batch))
    return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metric_ops, scaffold=scaffold)


def _scaffold(variables: dict[str, tf.Variable]) -> Any:
    # Restoring sets every variable, so Estimator's search for unset ones would only slow the start.
    nothing_missing = tf.constant([], tf.string)
    return tf1.train.Scaffold(
        saver=tf1.train.Saver(variables, save_relative_paths=True),
        ready_op=nothing_missing,
        ready_for_local_init_op=nothing_missing,
    )
