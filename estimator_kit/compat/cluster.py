"""Connects Estimator to `tf.distribute` clusters. TensorFlow 2.22 needs it; 2.15 has its own.

Estimator imports this module as `tensorflow.python.distribute.estimator_training`, and calls its five public functions.
"""

import copy
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import distribute_coordinator, distribute_coordinator_context

_INDEPENDENT = distribute_coordinator.CoordinatorMode.INDEPENDENT_WORKER


def init_run_config(config: Any, tf_config: dict[str, Any]) -> None:
    """Completes a `RunConfig` that was given a strategy."""
    if bundle := config._experimental_distribute:
        if bundle.remote_cluster:
            raise NotImplementedError("remote_cluster needs TensorFlow 2.15. Give each task a TF_CONFIG instead.")
        config._train_distribute = config._train_distribute or bundle.train_distribute
        config._eval_distribute = config._eval_distribute or bundle.eval_distribute
    jobs = tf_config.get("cluster", {})
    if jobs and "master" not in jobs and config._train_distribute:
        config._init_distributed_setting_from_environment_var({})  # each task learns its place when it starts
        config._distribute_coordinator_mode = _INDEPENDENT
        config._cluster_spec = tf.train.ClusterSpec(jobs)
    else:
        config._distribute_coordinator_mode = None
        config._init_distributed_setting_from_environment_var(tf_config)
        config._maybe_overwrite_session_config_for_distributed_training()


def should_run_distribute_coordinator(config: Any) -> bool:
    return getattr(config, "_distribute_coordinator_mode", None) == _INDEPENDENT


def train_and_evaluate(estimator: Any, train_spec: Any, eval_spec: Any, executor_class: Any) -> None:
    """Does the work of the task that `TF_CONFIG` names."""

    def train(strategy: Any) -> None:
        task = _for_this_task(estimator, "_train", strategy)
        task.train(train_spec.input_fn, hooks=list(train_spec.hooks), max_steps=train_spec.max_steps)

    def evaluate(strategy: Any) -> None:
        executor_class(_for_this_task(estimator, "_eval", strategy), train_spec, eval_spec).run_evaluator()

    config = estimator.config
    with tf.Graph().as_default():  # in eager mode, the strategy would look for its peers among the local devices
        distribute_coordinator.run_distribute_coordinator(
            train,
            config.train_distribute,
            evaluate,
            config.eval_distribute,
            mode=_INDEPENDENT,
            session_config=config.session_config,
        )


def estimator_train(estimator: Any, train: Callable[..., Any], hooks: Any) -> None:
    raise ValueError("In a cluster, start each task with tf.estimator.train_and_evaluate, not Estimator.train.")


def estimator_evaluate(estimator: Any, evaluate: Callable[..., Any], hooks: Any) -> None:
    raise ValueError("In a cluster, start each task with tf.estimator.train_and_evaluate, not Estimator.evaluate.")


def _for_this_task(estimator: Any, purpose: str, strategy: Any) -> Any:
    """Returns a copy of the Estimator that is configured as this task, and starts no further coordinator."""
    context = distribute_coordinator_context.get_current_worker_context()
    task = copy.copy(estimator)
    task._config = config = copy.copy(estimator.config)
    setattr(task, f"{purpose}_distribution", strategy)
    setattr(config, f"{purpose}_distribute", strategy)

    evaluator = context.task_type == "evaluator"
    jobs = {} if evaluator else context.cluster_spec.as_dict()
    chiefs, workers = len(jobs.get("chief", ())), len(jobs.get("worker", ()))
    config._distribute_coordinator_mode = None
    config._service = None
    config._cluster_spec = tf.train.ClusterSpec(jobs)
    config._task_type, config._task_id, config._is_chief = context.task_type, context.task_id, context.is_chief
    config._master = config._evaluation_master = context.master_target
    config._num_ps_replicas, config._num_worker_replicas = len(jobs.get("ps", ())), chiefs + workers
    config._global_id_in_cluster = {"chief": 0, "worker": chiefs + (context.task_id or 0)}.get(context.task_type)
    return task
