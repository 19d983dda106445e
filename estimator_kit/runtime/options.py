"""The `runtime` section: the devices and the precision with which a config runs."""

from typing import Any, Literal

from estimator_kit.config.options import NonNegative, Options, Positive, PositiveInt


class Tpu(Options):
    name: str = "local"
    """The TPU to train on; `local` on its own host."""
    evaluator_name: str | None = None
    """A second TPU that scores checkpoints. Without one, the host's CPU does."""
    zone: str | None = None
    project: str | None = None
    job_name: str | None = None
    iterations_per_loop: PositiveInt = 100
    """The steps that the TPU runs per call. It is lowered to a divisor of the save and evaluation intervals."""


class Runtime(Options):
    strategy: Literal["auto", "single", "mirrored", "multi_worker", "tpu"] = "auto"
    """`auto` chooses by `TF_CONFIG` and the local devices, without network access."""
    replicas: PositiveInt | None = None
    """The number of mirrored devices; by default all GPUs. Without a GPU, it splits the CPU."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is bfloat16 where the hardware has it. Weights, losses and evaluation stay in float32."""
    sync_batch_norm: bool = True
    """Computes batch statistics over all replicas. If false, each replica uses its own examples."""
    xla: bool = False
    """Compiles the train step. On a CPU, convolutions get slower."""
    use_tpu: bool = True
    """If false, `strategy: tpu` runs the TPU's code path on the CPU."""
    tpu: Tpu = Tpu()
    peer_timeout_seconds: Positive = 20.0
    """How long another task of the cluster may be unreachable before this one stops."""
    cache_gigabytes: NonNegative | None = None
    """Memory for decoded examples; by default a third of the total. A split that does not fit is streamed."""
    run_config: dict[str, Any] = {}
    """Further `RunConfig` arguments; `session_config` is a mapping of `ConfigProto` fields."""

    def conflicts(self) -> dict[str, str]:
        problems = {}
        if (self.replicas or 1) > 1 and self.strategy not in ("auto", "mirrored"):
            problems["replicas"] = f"needs strategy: mirrored, not {self.strategy}."
        if self.strategy == "tpu" and self.precision == "float16":
            problems["precision"] = "a TPU has no float16; use bfloat16."
        return problems
