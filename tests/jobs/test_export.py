import subprocess
import sys

import numpy as np
import pytest
import tensorflow_hub as hub
from PIL import Image

import estimator_kit as kit
from estimator_kit.compat import keras, tf
from estimator_kit.errors import KitError, UserError
from estimator_kit.export.serving import Serving
from tests.support import TINY_UNET, save, train, write_pairs


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = write_pairs(tmp_path_factory.mktemp("data"), 12)
    settings = [f"data.root={root}", "data.transforms=[{class: Resize, size: 16}]", "export.checkpoint=best"]
    return root, train(tmp_path_factory.mktemp("run"), *settings, base=TINY_UNET)


def test_the_module_takes_raw_images_without_the_kit(trained):
    _, result = trained
    code = (
        "import sys, numpy as np, tensorflow as tf\n"
        "module, pixels = tf.saved_model.load(sys.argv[1]), np.full((1, 9, 7, 3), 200, np.uint8)\n"
        "served = module.signatures['serving_default'](image=tf.cast(pixels, tf.float32))['probabilities']\n"
        "assert served.shape == (1, 9, 7, 1) and np.array_equal(served, module(pixels)['probabilities'])\n"
        "assert 'estimator_kit' not in sys.modules; print(served.numpy().sum())"
    )
    done = subprocess.run([sys.executable, "-c", code, result.export], capture_output=True, text=True)
    expected = kit.Predictor(result.model_dir)(image=np.full((9, 7, 3), 200))["probabilities"].sum()
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(expected, 1e-4)


def test_the_module_can_be_fine_tuned_in_keras(trained):
    layer = hub.KerasLayer(trained[1].export, trainable=True, output_key="probabilities")
    model, images = keras.Sequential([layer]), np.random.RandomState(0).uniform(0, 255, (4, 8, 8, 3)).astype(np.float32)
    before = [variable.numpy() for variable in layer.weights]
    model.compile("sgd", "mse")
    model.fit(images, np.ones((4, 8, 8, 1)), verbose=0)
    same = [each.name for each, old in zip(layer.weights, before, strict=True) if np.array_equal(each, old)]
    assert sorted(same) == ["encoder/input/deviation:0", "encoder/input/mean:0"]


def test_a_module_that_differs_is_not_published(trained, tmp_path, monkeypatch):
    load = Serving.load

    def load_wrongly(self, prefix):
        load(self, prefix)
        self._weights.variables["decoder/logits/bias"].assign_add(tf.ones(4))

    monkeypatch.setattr(Serving, "load", load_wrongly)
    with pytest.raises(KitError, match="not published"):
        kit.export(trained[1].model_dir, output=tmp_path / "module")
    assert not list(tmp_path.iterdir())


def test_written_masks_score_what_evaluate_reports(trained, tmp_path):
    root, result = trained
    settings = ["model.threshold=0.45"]
    kit.predict(module=result.export, input=root, output=tmp_path / "masks", overrides=settings)
    kit.predict(result.model_dir, input=root / "images", output=tmp_path / "masks.csv", overrides=settings)
    pairs = [[np.asarray(Image.open(folder / f"masks/{n}.png")) > 0 for folder in (root, tmp_path)] for n in range(12)]
    reported = kit.evaluate(result.model_dir, overrides=[*settings, "data.holdout=0"], split="train").metrics[
        "mean_iou"
    ]
    assert 0 < reported == pytest.approx(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))
    as_truth = [*settings, "data.holdout=0", f"data.masks={tmp_path}/masks.csv"]
    assert kit.evaluate(result.model_dir, overrides=as_truth, split="train").metrics["mean_iou"] == 1


def test_outputs_never_replace_other_files(trained):
    root, result = trained
    with pytest.raises(UserError, match="did not write"):
        kit.export(result.model_dir, output=root)
    for folder in ("images", "masks"):
        with pytest.raises(UserError, match="holds your data|did not write"):
            kit.predict(module=result.export, input=root, output=root / folder)


def test_nested_inputs_are_safe_and_a_bad_place_is_explained(trained, tmp_path):
    root, result = trained
    for name in ("a/1.png", "b/2.png"):
        save(tmp_path / name, np.zeros((8, 8), np.uint8))
    for source, target in [(tmp_path, tmp_path), (f"{root}/images/*.png", root / "masks")]:
        with pytest.raises(UserError, match="holds your data|did not write"):
            kit.predict(module=result.export, input=source, output=target)
    with pytest.raises(UserError, match="did not write"):
        kit.predict(module=result.export, input=tmp_path / "a", output=tmp_path / "b/2.png")
    with pytest.raises(UserError, match="Cannot write to"):
        kit.export(result.model_dir, output=tmp_path / "b/2.png/module")
