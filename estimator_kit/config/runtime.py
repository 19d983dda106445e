"""The `runtime` section: where and in what precision a config runs. None of it changes what the config means."""

from typing import Any, Literal

from estimator_kit.options import Count, NonNegative, Options, Positive


class Tpu(Options):
    name: str = "local"
    evaluator_name: str | None = None
    zone: str | None = None
    project: str | None = None
    job_name: str | None = None
    iterations_per_loop: Count = 100


class Runtime(Options):
    strategy: Literal["auto", "single", "mirrored", "multi_worker", "tpu"] = "auto"
    replicas: Count | None = None
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    sync_batch_norm: bool = True
    xla: bool = False
    use_tpu: bool = True
    tpu: Tpu = Tpu()
    peer_timeout_seconds: Positive = 20.0
    cache_gigabytes: NonNegative | None = None
    run_config: dict[str, Any] = {}

    def conflicts(self) -> dict[str, str]:
        found = {}
        if (self.replicas or 1) > 1 and self.strategy not in ("auto", "mirrored"):
            found["replicas"] = f"needs strategy: mirrored, not {self.strategy}."
        if self.strategy == "tpu" and self.precision == "float16":
            found["precision"] = "a TPU has no float16; use bfloat16."
        return found
