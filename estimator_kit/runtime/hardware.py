"""Defaults that depend on the machine."""

import ctypes
import platform
from pathlib import Path
from typing import Any

import psutil

from estimator_kit.compat import tf, tf1

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def fastest_precision(on_tpu: bool = False) -> str:
    """Returns "bfloat16" if the hardware supports it natively, and otherwise "float32", which is faster there."""
    if gpus := tf.config.list_physical_devices("GPU"):
        native = all(
            tf.config.experimental.get_device_details(gpu).get("compute_capability", (0,)) >= (8,) for gpu in gpus
        )
    else:
        native = on_tpu or any(flag in _read("/proc/cpuinfo") for flag in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


def cache_budget() -> float:
    """Returns the bytes available for decoded examples: a third of the memory, or of the container's limit."""
    limits = [_read(f"/sys/fs/cgroup/{name}").strip() for name in ("memory.max", "memory/memory.limit_in_bytes")]
    return min(psutil.virtual_memory().total, *[int(limit) for limit in limits if limit.isdecimal()], 2**62) / 3


def session_config(one_op_at_a_time: bool = True) -> Any:
    """Returns the session's `ConfigProto`. On a CPU, ops run one at a time by default, since each uses all cores."""
    config = tf1.ConfigProto(allow_soft_placement=True)
    config.gpu_options.allow_growth = True
    if one_op_at_a_time and not tf.config.list_physical_devices("GPU"):
        config.inter_op_parallelism_threads = -1  # in the calling thread
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # it takes seconds, and no step gains
    return config


def reuse_freed_memory() -> None:
    """Makes glibc keep freed memory. Otherwise every step pays again for the page faults of its large tensors."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in [(_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)]:
            ctypes.CDLL(None).mallopt(option, value)


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""
