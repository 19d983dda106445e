"""Checks and environment settings that must precede the import of TensorFlow, on both 2.15 and 2.22."""

import contextlib
import importlib.metadata
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from types import ModuleType

from estimator_kit.errors import UserError

TESTED_RELEASES = ("2.15", "2.22")
ALLOW_UNTESTED = "ESTIMATOR_KIT_ALLOW_UNTESTED_TENSORFLOW"


def check_version(version: str) -> None:
    """Raises a `UserError` for an untested version of TensorFlow, unless the environment allows it."""
    if ".".join(version.split(".")[:2]) not in TESTED_RELEASES and not os.environ.get(ALLOW_UNTESTED):
        raise UserError(
            f"estimator_kit is tested on TensorFlow {' and '.join(TESTED_RELEASES)}, but {version} is installed. "
            f"Run: pip install 'tensorflow==2.22.*' 'tf-keras==2.22.*'. To try it anyway, set {ALLOW_UNTESTED}=1."
        )


@contextlib.contextmanager
def tensorflow_settings() -> Iterator[None]:
    """Wraps the first import of TensorFlow. A variable that the user has set keeps its value."""
    if loaded := sys.modules.get("tensorflow"):
        _require_unbound_keras(loaded)
    check_version(loaded.__version__ if loaded else importlib.metadata.version("tensorflow"))
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")  # tensorflow_hub imports it
    warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")  # tf.distribute causes it
    with contextlib.nullcontext() if is_verbose() else _capture_native_stderr():
        yield


def is_verbose() -> bool:
    """Whether TensorFlow's own messages are to be shown, as with `--verbose`."""
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0"


def _require_unbound_keras(tensorflow: ModuleType) -> None:
    """Refuses if the program has taken another Keras from `tf.keras`, which is loaded on first use.

    Importing `tensorflow_hub` loads it too, but the bridge can undo that.
    """
    bound = vars(vars(tensorflow)["keras"]).get("Model")
    bound_by_hub = "tensorflow_hub" in sys.modules and "tensorflow.keras" not in sys.modules
    if bound and not bound.__module__.startswith("tf_keras.") and not bound_by_hub:
        raise UserError(
            "tf.keras was used before estimator_kit was imported, and is bound to a Keras that Estimator cannot use. "
            "Import estimator_kit first, or set TF_USE_LEGACY_KERAS=1."
        )


@contextlib.contextmanager
def _capture_native_stderr() -> Iterator[None]:
    """Captures what C++ code writes to stderr, and prints it only if the block raises."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as captured, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except BaseException:
            captured.seek(0)
            real.write(captured.read())
            raise
        finally:
            os.dup2(real.fileno(), 2)
