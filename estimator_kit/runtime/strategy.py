"""Chooses a runtime, and makes its `RunConfig`."""

import contextlib
import inspect
import math
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.workarounds import single_process_tf_config
from estimator_kit.errors import UserError, suggest
from estimator_kit.runtime import hardware
from estimator_kit.runtime.cluster import Cluster
from estimator_kit.runtime.options import Runtime, Tpu

_OWNED_BY_THE_KIT = {
    "model_dir": "--model_dir",
    "save_checkpoints_steps": "checkpoint.save_steps",
    "save_checkpoints_secs": "checkpoint.save_seconds",
    "keep_checkpoint_max": "checkpoint.keep",
    "keep_checkpoint_every_n_hours": "checkpoint.keep_every_hours",
    "tf_random_seed": "seed",
    **dict.fromkeys(("train_distribute", "eval_distribute", "experimental_distribute"), "runtime.strategy"),
}


@dataclass(frozen=True)
class Placement:
    """Where one Estimator runs."""

    strategy: str = "single"
    tpu_name: str | None = None
    """None runs the TPU's code path on the CPU."""
    intervals: tuple[int | None, ...] = ()
    """The numbers of steps after which a TPU must hand control back."""
    keep: int = 5
    """The checkpoints that stock Estimator keeps, for a caller who trains without the kit's hook."""


def choose_strategy(runtime: Runtime, cluster: Cluster) -> str:
    """Resolves `runtime.strategy`, from `TF_CONFIG` and this machine's devices alone."""
    if len(cluster.trainers) > 1:
        if runtime.strategy not in ("auto", "multi_worker") or runtime.replicas:
            raise UserError(
                "TF_CONFIG names several trainers: set runtime.strategy to auto or multi_worker, "
                "without runtime.replicas."
            )
        return "multi_worker"
    if runtime.strategy == "multi_worker" and not cluster.trainers:
        raise UserError("runtime.strategy: multi_worker needs a TF_CONFIG with a cluster. Try: estimator-kit launch")
    if runtime.strategy not in ("auto", "multi_worker"):
        return runtime.strategy
    if wants_tpu(runtime):
        return "tpu"
    return "mirrored" if len(_local_devices(runtime.replicas)) > 1 else "single"


def wants_tpu(runtime: Runtime) -> bool:
    return runtime.strategy == "tpu" or (runtime.strategy == "auto" and bool(tf.config.list_physical_devices("TPU")))


def evaluation_placement(runtime: Runtime) -> Placement:
    """Chooses where checkpoints are scored. The training TPU is busy, so it takes a second one, or the host."""
    if wants_tpu(runtime) and (runtime.tpu.evaluator_name or not runtime.use_tpu):
        return Placement("tpu", runtime.tpu.evaluator_name if runtime.use_tpu else None)
    return Placement()


def _local_devices(replicas: int | None) -> list[str]:
    gpus = len(tf.config.list_physical_devices("GPU"))
    if replicas and 0 < gpus < replicas:
        raise UserError(f"runtime.replicas: {replicas} is more than the {gpus} GPUs here.")
    return [f"/device:{'GPU' if gpus else 'CPU'}:{number}" for number in range(replicas or gpus or 1)]


def run_config(
    runtime: Runtime, model_dir: str, placement: Placement, seed: int, one_op_at_a_time: bool, summary_steps: int
) -> Any:
    """Builds Estimator's `RunConfig`, with the user's `runtime.run_config` on top."""
    own = dict(runtime.run_config)
    allowed = inspect.signature(tf.estimator.RunConfig.__init__).parameters.keys() - {"self", *_OWNED_BY_THE_KIT}
    for key in own.keys() - allowed:
        advice = f"Set {_OWNED_BY_THE_KIT[key]} instead." if key in _OWNED_BY_THE_KIT else suggest(key, allowed)
        raise UserError(f"runtime.run_config.{key} cannot be set. {advice}")
    session = hardware.session_config(one_op_at_a_time)
    settings = {
        "model_dir": model_dir,
        "tf_random_seed": seed,
        "session_config": session,
        "save_summary_steps": summary_steps,
        "log_step_count_steps": None,
        "checkpoint_save_graph_def": False,
        "keep_checkpoint_max": placement.keep,
        # For a caller who trains without the TrainSpec's hooks. The other runtimes would save beside the hook.
        "save_checkpoints_secs": 600 if placement.strategy in ("single", "mirrored") else None,
        "train_distribute": _strategy(placement.strategy, runtime.replicas, session),
    }
    try:
        json_format.ParseDict(own.pop("session_config", {}), session)
        in_cluster = placement.strategy == "multi_worker"
        is_evaluator = Cluster.from_environment().role == "evaluator"
        with contextlib.nullcontext() if in_cluster else single_process_tf_config(is_evaluator):
            if placement.strategy == "tpu":
                return tf1.estimator.tpu.RunConfig(**_tpu_settings(runtime.tpu, placement), **settings | own)
            return tf.estimator.RunConfig(**settings | own)
    except (ValueError, TypeError, json_format.ParseError) as error:
        raise UserError(f"runtime: {error}") from None


def _strategy(name: str, replicas: int | None, session: Any) -> Any:
    with tf.Graph().as_default():  # made in eager mode, a strategy would start servers of its own
        if name == "multi_worker":
            return tf1.distribute.experimental.MultiWorkerMirroredStrategy()
        if name != "mirrored":
            return None
        devices = _local_devices(replicas)
        if "GPU" in devices[0]:
            return tf1.distribute.MirroredStrategy(devices)
        session.device_count["CPU"] = len(devices)
        return tf1.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def _tpu_settings(tpu: Tpu, placement: Placement) -> dict[str, Any]:
    api = tf1.estimator.tpu
    period = math.gcd(*filter(None, placement.intervals)) or tpu.iterations_per_loop
    loop = next(steps for steps in range(tpu.iterations_per_loop, 0, -1) if period % steps == 0)
    return {
        "cluster": placement.tpu_name
        and tf.distribute.cluster_resolver.TPUClusterResolver(placement.tpu_name, tpu.zone, tpu.project),
        "tpu_config": api.TPUConfig(
            iterations_per_loop=loop,
            tpu_job_name=tpu.job_name,
            per_host_input_for_training=api.InputPipelineConfig.PER_HOST_V2,
            eval_training_input_configuration=api.InputPipelineConfig.PER_HOST_V1,
        ),
    }
