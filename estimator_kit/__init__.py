"""A config-driven trainer on Google's `tf.estimator`. Importing the package does not load TensorFlow."""

import importlib
import os
import platform
from typing import Any

__version__ = "0.3.0"

os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # Estimator needs Keras 2, whoever imports TensorFlow next

_VERBS = ("init", "evaluate", "export", "predict", "average", "inspect", "analyze", "convert", "launch", "run")
_PUBLIC = {f"jobs.{verb}": [verb] for verb in _VERBS} | {
    "jobs.train": ["train", "build"],
    "jobs.schema": ["schema"],
    "jobs.config": ["resolve_config"],
    "jobs.listing": ["list_classes"],
    "jobs.conformance": ["check_conformance"],
    "experiment.predictor": ["Predictor"],
    "training.manager": ["Result"],
    "registry": ["register"],
    "errors": ["UserError"],
    "model_fns.base": ["Model", "Accepts", "ExportSpec"],
    "optimization.loss": ["Loss"],
    "metrics.base": ["Metric", "MeanOverExamples", "Table", "Gallery"],
    "networks.keras_models": ["call_keras"],
    "networks.encoder": ["Encoder"],
    "inputs.base": ["Data", "Prepared"],
    "inputs.holdout": ["HoldoutData"],
    "inputs.source": ["Source"],
    "inputs.formats.images": ["read_image", "decode_image", "page_count", "read_raster"],
    "config.options": ["Location"],
    "transforms.base": ["Transform"],
}
"""The public names, by the module that defines them. A module is imported when one of its names is first used."""
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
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
