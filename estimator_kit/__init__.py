"""A config-driven trainer on Google's `tf.estimator`. Importing the package does not load TensorFlow."""

import importlib
import os
import platform
from typing import Any

__version__ = "0.3.0"

os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # Estimator needs Keras 2, whoever imports TensorFlow next

_VERBS = (
    *("init", "train", "evaluate", "export", "predict", "average"),
    *("inspect", "analyze", "convert", "launch", "run", "schema"),
)
_MODULES = {verb: f"jobs.{verb}" for verb in _VERBS} | {
    "build": "jobs.train",
    "resolve_config": "jobs.config",
    "list_classes": "jobs.listing",
    "Predictor": "experiment.predictor",
    "check_conformance": "jobs.conformance",
    "Result": "training.manager",
    "register": "registry",
    "UserError": "errors",
    "Model": "model_fns.base",
    "Loss": "optimization.loss",
    "Metric": "metrics.base",
    "MeanOverExamples": "metrics.base",
    "call_keras": "networks.keras_models",
    "Encoder": "networks.encoder",
    "Data": "inputs.base",
    "HoldoutData": "inputs.holdout",
    "Prepared": "inputs.base",
    "Source": "inputs.source",
    **dict.fromkeys(("read_image", "decode_image", "page_count", "read_raster"), "inputs.formats.images"),
    "Location": "config.options",
    "Transform": "transforms.base",
}
"""The module that defines each public name. It is imported on first use."""
__all__ = list(_MODULES)


# The verbs `config` and `export` share their names with packages, which Python binds here at their first import only.
for _package in ("config", "export"):
    importlib.import_module(f"{__name__}.{_package}")
    del globals()[_package]


def __getattr__(name: str) -> Any:
    name = {"list": "list_classes", "config": "resolve_config"}.get(name, name)
    if name not in _MODULES:
        raise AttributeError(f"module 'estimator_kit' has no attribute '{name}'")
    if platform.machine() == "x86_64" and name != "run":  # someone else's program keeps TensorFlow's defaults
        # TensorFlow leaves oneDNN off on processors without VNNI, where it speeds convolutions up too.
        # This holds for 2.15 and 2.22. It cannot be set from `compat`, whose import already loads TensorFlow.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    return getattr(importlib.import_module(f"estimator_kit.{_MODULES[name]}"), name)
