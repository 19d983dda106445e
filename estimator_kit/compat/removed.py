"""Stubs for TPU modules that Estimator imports and that TensorFlow 2.22 no longer has."""

import os
import types
from typing import Any

_FEATURES = {
    "tensorflow.python.tpu.session_support": "The TPU worker watchdog and graceful shutdown",
    "tensorflow.python.tpu.tpu_embedding": "TPU embedding columns",
    "tensorflow.python.tpu.tpu_embedding_gradient": "TPU embedding columns",
}


def modules() -> dict[str, types.ModuleType]:
    """Returns the stubs by module name. Any name can be imported from one, but calling it raises."""
    os.environ.setdefault("TF_TPU_GRACEFUL_SHUTDOWN_MODE", "")  # TPUEstimator then never calls session_support
    return {name: _RemovedModule(name, feature) for name, feature in _FEATURES.items()}


class _RemovedModule(types.ModuleType):
    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise NotImplementedError(f"{self.__doc__} ({name}) need TensorFlow 2.15; later releases lack the code.")

        setattr(self, name, type(name, (), {"__init__": refuse}))
        return getattr(self, name)
