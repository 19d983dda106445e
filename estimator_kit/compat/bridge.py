"""Makes `tensorflow-estimator` 2.15 work on TensorFlow 2.22, by restoring the modules and names that it relies on.

On both versions, it also makes `tf.keras` refer to `tf_keras`.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import itertools
import os
import sys
import types
from typing import Any

import tensorflow as tf
from absl import flags
from tensorflow.python.trackable import autotrackable
from tensorflow.python.util import deprecation, module_wrapper, tf_export

from estimator_kit.compat import cluster, loading

_API = "tensorflow_estimator.python.estimator.api._{}.estimator"
_REMOVED = {
    "tensorflow.python.tpu.session_support": "The TPU worker watchdog and graceful shutdown",
    "tensorflow.python.tpu.tpu_embedding": "TPU embedding columns",
    "tensorflow.python.tpu.tpu_embedding_gradient": "TPU embedding columns",
}
"""The TPU modules that Estimator imports and that TensorFlow 2.22 no longer has, with the feature of each."""


def install() -> None:
    """Applies the patches. Call it once, right after TensorFlow is imported."""
    if not loading.is_verbose():
        deprecation._PRINT_DEPRECATION_WARNINGS = False
        module_wrapper._PER_MODULE_WARNING_LIMIT = 0
    _prefer_tf_keras()
    _rebind_after_hub()
    _keep_verbosity_unset()
    if tf.__version__.startswith("2.15."):
        return
    _restore_export_names()
    _provide("tensorflow.python.distribute.estimator_training", cluster)
    os.environ.setdefault("TF_TPU_GRACEFUL_SHUTDOWN_MODE", "")  # TPUEstimator then never calls session_support
    for name, feature in _REMOVED.items():
        _provide(name, _RemovedModule(name, feature))
    _publish_estimator()


def _prefer_tf_keras() -> None:
    """Makes `from tensorflow.keras import ...` give `tf_keras` even if TensorFlow loaded first."""
    root = os.path.dirname(importlib.import_module("tf_keras").__file__ or "")
    for name, version in [("tensorflow", "_v2"), ("tensorflow.compat.v1", "_v1"), ("tensorflow.compat.v2", "_v2")]:
        importlib.import_module(name).__path__.insert(0, os.path.join(root, "api", version))


def _rebind_after_hub() -> None:
    """Points `tf.keras` at `tf_keras` if importing `tensorflow_hub` has bound it to another Keras."""
    if hub := sys.modules.get("tensorflow_hub"):
        tf.keras = importlib.import_module("tf_keras.api._v2.keras")
        if not hub.KerasLayer.__base__.__module__.startswith("tf_keras."):  # on 2.15, it extends the `keras` package
            vars(hub)["KerasLayer"] = importlib.reload(hub.keras_layer).KerasLayer


def _keep_verbosity_unset() -> None:
    """On 2.15 and 2.22, saving a model sets absl's verbosity and sets it back, after which it looks chosen."""
    list_children = autotrackable.AutoTrackable._trackable_children

    def _trackable_children(*arguments: Any, **options: Any) -> Any:
        is_default = flags.FLAGS["verbosity"].using_default_value
        try:
            return list_children(*arguments, **options)
        finally:
            flags.FLAGS["verbosity"].using_default_value = is_default

    autotrackable.AutoTrackable._trackable_children = _trackable_children


def _restore_export_names() -> None:
    """Restores the API name "estimator", under which Estimator's decorators export its symbols."""
    tf_export.ESTIMATOR_API_NAME = "estimator"
    for table, suffix in [(tf_export.API_ATTRS, ""), (tf_export.API_ATTRS_V1, "_v1")]:
        table["estimator"] = tf_export._Attributes(f"_estimator_api_names{suffix}", f"_estimator_api_constants{suffix}")
    other_names = tf_export.get_v1_names

    def get_v1_names(symbol: Any) -> list[str]:
        return [*other_names(symbol), *getattr(symbol, "__dict__", {}).get("_estimator_api_names_v1", ())]

    tf_export.get_v1_names = get_v1_names


def _provide(name: str, module: types.ModuleType) -> None:
    parent, _, child = name.rpartition(".")
    sys.modules[name] = module
    setattr(importlib.import_module(parent), child, module)


def _publish_estimator() -> None:
    """Sets `estimator` on `tf`, `tf.compat.v1`, `tf.compat.v2.compat.v1` and the like."""
    aliases = {"tensorflow.python.estimator": "tensorflow_estimator.python.estimator"}
    for versions in itertools.chain.from_iterable(itertools.product(("v1", "v2"), repeat=n) for n in range(3)):
        suffix = "".join(f".compat.{version}" for version in versions)
        api = _API.format(versions[-1] if versions else "v2")
        aliases[f"tensorflow{suffix}.estimator"] = api
        # An attribute and an import statement reach two different copies of each compat module.
        for package in {"tensorflow", "tensorflow._api.v2" if versions else "tensorflow"}:
            setattr(importlib.import_module(package + suffix), "estimator", importlib.import_module(api))  # noqa: B010
    sys.meta_path.insert(0, _AliasFinder(aliases))


class _AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Resolves the import of an old module name, or of its submodules, to the module's new name."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self._aliases = aliases

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        for old, new in self._aliases.items():
            if f"{name}.".startswith(f"{old}."):
                real = new + name.removeprefix(old)
                if real in sys.modules or importlib.util.find_spec(real):
                    return importlib.machinery.ModuleSpec(name, self, loader_state=real)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


class _RemovedModule(types.ModuleType):
    """A stub from which any name can be imported. Calling it raises."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise NotImplementedError(f"{self.__doc__} ({name}) need TensorFlow 2.15; later releases lack the code.")

        setattr(self, name, type(name, (), {"__init__": refuse}))
        return getattr(self, name)
