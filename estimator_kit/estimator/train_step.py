"""One optimiser update: gradients, clipping, decay, statistics, averages, and last the step."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from estimator_kit.compat import tf, tf1
from estimator_kit.config import patterns
from estimator_kit.errors import UserError
from estimator_kit.estimator.gradients import Objective
from estimator_kit.estimator.warm_starter import WarmStarter
from estimator_kit.evaluation.scoring import Scorer
from estimator_kit.model_fns.base import Model
from estimator_kit.networks.replicas import Replicas
from estimator_kit.networks.scope import ForwardContext, Statistic, Weights, constant
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.loss_scale import LossScale
from estimator_kit.optimization.optimizers import Optimizer, VariableUpdate, assign, move_towards
from estimator_kit.optimization.timeline import Timeline
from estimator_kit.optimization.update import Update, averaging_rate
from estimator_kit.run_dir.tensors import MOVING_AVERAGE, TRAINING_STATE
from estimator_kit.transforms.base import Tensors

CONTROLS = ("estimator_kit", "controls")
"""The graph collection in which hooks find the `Controls`. A key that is no string stays out of meta graphs."""
_SETTLED = 1e6
"""The number of updates that warm-started statistics count as having had."""


@dataclass(frozen=True)
class Recipe:
    """The settings from which the train step and the specs are built."""

    seed: int
    batch_size: int
    timeline: Timeline
    log_steps: int
    optimizer: Optimizer
    learning_rate: LearningRate
    update: Update
    dtype: tf.DType
    sync_batch_norm: bool
    xla: bool
    warm_starter: WarmStarter | None = None
    new_scorer: Callable[[], Scorer] | None = None
    """Makes the scorer for a call of `Estimator.evaluate`."""
    on_tpu_estimator: bool = False
    summary_dir: str = ""
    """Where a TPU's host writes the scalars."""


@dataclass(frozen=True)
class Controls:
    """What a hook may read and set between steps."""

    network: dict[str, tf.Variable]
    multiplier: tf.Variable
    scalar_names: list[str]
    scalars: tf.Variable
    """The last step's losses, rate and gradient norm."""


class TrainStep:
    """Builds one training step. `op` runs it, `loss` is its loss, and `saved` are the variables of a checkpoint."""

    def __init__(self, model: Model, batch: Tensors, recipe: Recipe, replicas: Replicas, static_shapes: bool) -> None:
        self._recipe, self._weights = recipe, Weights(recipe.seed)
        global_step = tf1.train.get_global_step()
        self._step = tf.identity(global_step)
        run = ForwardContext(
            training=True,
            dtype=recipe.dtype,
            static_shapes=static_shapes,
            replicas=replicas,
            sync_batch_norm=recipe.sync_batch_norm,
            is_frozen=recipe.update.is_frozen,
            step_seed=self._step + (recipe.seed << 32),
        )
        objective = Objective(model, self._weights, run, batch)
        self._network = dict(self._weights.variables)
        trained = self._trained()
        averages = self._make_averages()
        initialized = self._network | {name + MOVING_AVERAGE: each for name, each in averages.items()}
        loaded = recipe.warm_starter(initialized) if recipe.warm_starter else ()

        loss_scale = LossScale(self._state) if recipe.dtype == tf.float16 else None
        found = objective.gradients(trained, recipe.update.accumulate, loss_scale.value if loss_scale else None)
        gradients, losses = dict(found.by_variable), dict(found.losses)
        self.loss = tf.add_n(list(losses.values()))
        if (penalty := recipe.update.l2_penalty({name: trained[name] for name in gradients})) is not None:
            losses["l2"] = penalty
            l2_gradients = tf.gradients(penalty, [trained[name] for name in gradients])
            for name, l2_gradient in zip(found.by_variable, l2_gradients, strict=True):
                gradients[name] = gradients[name] if l2_gradient is None else gradients[name] + l2_gradient

        multiplier = self._state("plateau_multiplier", 1.0)
        rate = recipe.learning_rate.at(self._step, recipe.timeline) * multiplier
        norm = tf.linalg.global_norm(list(gradients.values()))
        updates = self._variable_updates(gradients, rate)
        ages = self._state("statistics_age", [_SETTLED * (name in loaded) for name in self._statistic_names()])

        def update() -> tf.Operation:
            changes = [_constrained(trained[name], recipe.optimizer.apply(each)) for name, each in updates.items()]
            return tf.group(*changes, *self._learn_statistics(found.statistics, ages))

        # A weight that changed while the backward pass still held it would be copied first.
        with tf.control_dependencies([self.loss, norm]):
            updated = loss_scale.unless_overflow(norm, update) if loss_scale else update()
        scalars = {"loss": self.loss, **{f"loss/{name}": term for name, term in losses.items()}}
        scalars |= {"learning_rate": rate, "gradient_norm": norm}
        with tf.init_scope():
            local = {"trainable": False, "collections": [tf1.GraphKeys.LOCAL_VARIABLES], "use_resource": True}
            last_scalars = tf1.Variable(lambda: tf.zeros(len(scalars)), name="scalars", **local)
            tf1.add_to_collection(CONTROLS, Controls(self._network, multiplier, list(scalars), last_scalars))
        bookkeeping = [assign(last_scalars, tf.stack(list(scalars.values()))), *self._average(averages, after=updated)]
        self.scalars, self.number = scalars, self._step + 1
        with tf.control_dependencies([updated, *bookkeeping]):
            self.op = tf.raw_ops.AssignAddVariableOp(resource=global_step.handle, value=tf.constant(1, tf.int64))
        self.saved = self._weights.variables | {"global_step": global_step}

    def _trained(self) -> dict[str, tf.Variable]:
        update, rate = self._recipe.update, self._recipe.learning_rate
        used = {"update.freeze": update.freeze, "update.no_decay": update.no_decay, "update.l2": update.l2}
        patterns.require_matches({**used, "learning_rate.multipliers": rate.multipliers}, self._network)
        trained = {name: each for name, each in self._weights.trainable().items() if not update.is_frozen(name)}
        if not trained:
            raise UserError(f"update.freeze: {update.freeze} leaves no variable to train.")
        return trained

    def _state(self, name: str, initial: float | list[float], shape: list[int] | None = None) -> tf.Variable:
        if shape is None:
            shape = [len(initial)] if isinstance(initial, list) else []
        return self._weights.get(TRAINING_STATE + name, shape, constant(initial), trainable=False)

    def _variable_updates(self, gradients: Tensors, rate: tf.Tensor) -> dict[str, VariableUpdate]:
        recipe, count, updates = self._recipe, tf.cast(self._step + 1, tf.float32), {}
        for name, gradient in zip(gradients, recipe.update.clip(list(gradients.values())), strict=True):
            variable, factor = self._network[name], recipe.learning_rate.variable_factor(name)
            slots = [self._state(f"{slot}/{name}", 0.0, variable.shape) for slot in recipe.optimizer.slots]
            own_rate, decays = rate if factor == 1 else rate * factor, recipe.update.decays(name, variable)
            updates[name] = VariableUpdate(variable, gradient, slots, own_rate, count, decays)
        return updates

    def _statistic_names(self) -> list[str]:
        return [name for name in self._network if name.endswith(("/moving_mean", "/moving_variance"))]

    def _learn_statistics(self, statistics: dict[str, Statistic], ages: tf.Variable) -> list[tf.Operation]:
        """Updates the batch-norm statistics. New ones use `averaging_rate`'s warm-up, and warm-started ones skip it."""
        if not statistics:
            return []
        names = self._statistic_names()
        momenta = tf.constant([statistics[name].momentum if name in statistics else 1.0 for name in names])
        by_age = tf.unstack(averaging_rate(momenta, ages + tf.cast(self._step, tf.float32)))
        fractions = dict(zip(names, by_age, strict=True))
        return [
            move_towards(self._network[name], statistic.value, fractions.get(name, 1 - statistic.momentum))
            for name, statistic in statistics.items()
        ]

    def _make_averages(self) -> dict[str, tf.Variable]:
        if self._recipe.update.moving_average is None:
            return {}
        return {
            name: self._weights.get(name + MOVING_AVERAGE, each.shape, lambda *_, of=each: of.initial_value, False)
            for name, each in self._network.items()
        }

    def _average(self, averages: dict[str, tf.Variable], after: tf.Operation) -> Collection[tf.Operation]:
        if self._recipe.update.moving_average is None:
            return []
        fraction = averaging_rate(self._recipe.update.moving_average, self._step)
        names = [name for name in self._network if not self._recipe.update.is_frozen(name)]
        return [move_towards(averages[name], _read(self._network[name], after), fraction) for name in names]


def _constrained(variable: tf.Variable, update: tf.Operation) -> tf.Operation:
    """Follows an update with the variable's constraint, such as a Keras layer's `kernel_constraint`."""
    if variable.constraint is None:
        return update
    return assign(variable, variable.constraint(_read(variable, after=update)))


def _read(variable: tf.Variable, after: tf.Operation) -> tf.Tensor:
    with tf.control_dependencies([after]):
        return tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
