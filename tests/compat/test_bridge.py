import importlib
import os
import subprocess
import sys

import pytest

from estimator_kit.compat import keras, loading, tf
from estimator_kit.errors import UserError
from tests.support import TOY


@pytest.mark.parametrize(
    "name",
    [
        "tensorflow.estimator",
        "tensorflow.compat.v1.estimator",
        "tensorflow.compat.v2.estimator",
        "tensorflow.compat.v1.compat.v1.estimator",
    ],
)
def test_every_usual_import_gives_googles_estimator(name):
    assert importlib.import_module(name).Estimator.__module__ == "tensorflow_estimator.python.estimator.estimator"


def test_tpu_estimator_is_the_same_class_by_import_and_by_attribute():
    from tensorflow.compat.v1.estimator.tpu import TPUEstimator

    assert TPUEstimator is tf.compat.v1.estimator.tpu.TPUEstimator
    assert tf.keras.layers.Dense is keras.layers.Dense


def test_an_untested_version_is_refused_with_the_fix():
    loading.check_version("2.22.1")
    with pytest.raises(UserError, match=r"2\.19\.0 is installed.*pip install"):
        loading.check_version("2.19.0")


@pytest.mark.skipif(tf.__version__.startswith("2.15"), reason="2.15 has TPU embeddings")
def test_tpu_embeddings_say_that_they_are_gone():
    with pytest.raises(NotImplementedError, match="need TensorFlow 2.15"):
        tf.compat.v1.estimator.tpu.experimental.EmbeddingConfigSpec(
            optimization_parameters=importlib.import_module("tensorflow.python.tpu.tpu_embedding").AdamParameters(0.1)
        )


def run_python(code):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


@pytest.mark.skipif(tf.__version__.startswith("2.15"), reason="2.15 has no Keras 3")
def test_the_bridge_may_come_after_tensorflow_but_not_after_keras():
    done = run_python(
        "import tensorflow as tf, estimator_kit.compat\n"
        "from tensorflow.keras.layers import Dense\n"
        "print(Dense.__module__, tf.estimator.Estimator.__name__)"
    )
    assert done.stdout.startswith("tf_keras."), done.stderr
    done = run_python("import tensorflow as tf; tf.keras.layers.Dense; import estimator_kit.compat")
    assert "tf.keras was used before" in done.stderr


@pytest.mark.parametrize("imports", ["estimator_kit as kit, tensorflow_hub", "tensorflow_hub, estimator_kit as kit"])
def test_tensorflow_hub_may_be_imported_before_or_after_the_kit(imports, run):
    done = run_python(
        f"import {imports}, tensorflow as tf\n"
        f"result = kit.train({TOY}, '{run}', ['model.in_keras=true', 'train_steps=1', 'export.checkpoint=best'])\n"
        "kit.Predictor(result.model_dir)(x=[0.0] * 4)\n"
        "tf.keras.Sequential([tensorflow_hub.KerasLayer(result.export)])(tf.zeros([1, 4]))\n"
        "print(tf.keras.Model.__module__, tensorflow_hub.KerasLayer.__base__.__module__)"
    )
    assert done.stdout.count("tf_keras.") == 2, done.stderr
