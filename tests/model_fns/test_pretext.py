import functools
import http.server
import itertools
import shutil
import threading
import types

import numpy as np
import pytest
import tensorflow_hub as hub
from hypothesis import given
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.metrics.base import in_top
from estimator_kit.model_fns.linear_eval import features
from estimator_kit.model_fns.linear_eval.metrics import NearestNeighbours
from estimator_kit.model_fns.linear_eval.pooling import pool_to
from estimator_kit.model_fns.pretext.exemplar import semi_hard_triplets
from estimator_kit.model_fns.pretext.multiple_choice import distant_permutations
from tests.support import ROOT, assert_same, examples, save, weights

SMALL = [
    "data.generate=40",
    "batch_size=8",
    "train_steps=4",
    "learning_rate.warmup_steps=0",
    "runtime.precision=float32",
]


def linear_eval(run, module, *overrides):
    settings = [*SMALL, f"model.hub_module={module}", "export.checkpoint=none", *overrides]
    return kit.train(ROOT / "configs/linear_eval.yaml", run, settings)


@given(st.integers(0, 99), st.integers(2, 4), st.integers(2, 3))
def test_triplet_loss_agrees_with_loops(seed, images, views):
    vectors = np.random.RandomState(seed).randn(images, views, 5).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    hinges = []
    for image, (anchor, other) in itertools.product(range(images), itertools.permutations(range(views), 2)):
        distances = ((vectors - vectors[image, anchor]) ** 2).sum(-1)
        positive, negatives = distances[image, other], np.delete(distances, image, 0).ravel()
        hinges.append(max(0, 0.5 + positive - min(negatives[negatives > positive], default=negatives.max())))
    total, weight = semi_hard_triplets(tf.constant(vectors), tf.constant(vectors), tf.range(len(vectors)), 0.5)
    assert np.sum(total) / (images * float(weight)) == pytest.approx(np.mean(hinges), abs=1e-5)


def test_jigsaw_permutations_lie_far_apart():
    chosen = distant_permutations(100)
    assert (np.sort(chosen) == np.arange(9)).all()
    assert min((a != b).sum() for a, b in itertools.combinations(chosen, 2)) >= 6


@pytest.mark.parametrize(("channels", "side"), [(256, 6), (512, 4), (1024, 3), (2048, 2)])
def test_pooling_meets_its_budget_and_keeps_the_border(channels, side):
    x = np.zeros((1, 7, 7, channels), np.float32)
    x[0, 6, 6] = 1
    assert pool_to(tf.constant(x), 9000, "adaptive_max").shape == (1, side * side * channels)
    assert all(
        np.max(pool_to(tf.constant(x), 9000, mode)) > 0 for mode in ("adaptive_max", "adaptive_avg", "max", "avg")
    )


def test_equal_scores_are_no_free_hit_and_neighbours_vote():
    assert [in_top(np.zeros(4), label, 1) for label in range(4)] == [True, False, False, False]
    metric = NearestNeighbours("x", 3)
    training = [{"x": [1, 0.1 * n], "label": 0} for n in range(3)] + [{"x": [-1, 0], "label": 1}] * 2000
    metric.run = types.SimpleNamespace(training_examples=lambda: training)
    for x, label in [([5, 0], 0), ([-2, 1], 1), ([1, 1], 1)]:
        metric.update({"x": x, "label": label}, {})
    assert metric.result() == {"knn_accuracy": 2 / 3}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.transforms=[]", "Rotation needs one Rotations"),
        ("data.transforms=[Rotations, Standardize]", "normalised twice"),
        ("data.transforms=[Rescale, RandomBrightness, Rotations]", "put it before Rescale"),
    ],
)
def test_transforms_that_do_not_suit_the_task_are_refused(setting, message):
    with pytest.raises(UserError, match=message):
        kit.config(ROOT / "configs/rotation.yaml", [setting])


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    encoder = "model.encoder={units: [1, 1], width: 4}"
    return kit.train(ROOT / "configs/rotation.yaml", tmp_path_factory.mktemp("rotation"), [*SMALL, encoder])


def test_an_export_gives_every_endpoint_for_raw_pictures(pretrained):
    outputs = hub.KerasLayer(pretrained.export, trainable=True)(np.zeros((1, 50, 70, 3), np.float32), training=True)
    shapes = {"block1": (1, 32, 32, 4), "block2": (1, 16, 16, 8), "pre_logits": (1, 8), "logits": (1, 4)}
    assert {name: tuple(value.shape) for name, value in outputs.items()} == shapes


def test_features_in_memory_on_disk_and_afresh_train_alike(pretrained, tmp_path, monkeypatch):
    calls, extract = [], features.FeatureDatasets._extract
    monkeypatch.setattr(
        features.FeatureDatasets, "_extract", lambda self, batch: calls.append(len(batch)) or extract(self, batch)
    )
    result = linear_eval(tmp_path / "memory", pretrained.model_dir, "train_steps=12")
    assert sum(calls) == 40 and result.metrics["top1_accuracy"] == max(
        v for k, v in result.metrics.items() if "top1_accuracy_" in k
    )
    for name, setting in [("disk", "runtime.cache_gigabytes=0"), ("fresh", "model.fresh_augmentation=true")]:
        linear_eval(tmp_path / name, pretrained.export, "train_steps=12", setting)
        assert_same(weights(tmp_path / "memory"), weights(tmp_path / name), 1e-3)
    calls.clear()
    linear_eval(tmp_path / "again", pretrained.export, "runtime.cache_gigabytes=0")
    assert not calls
    linear_eval(tmp_path / "other", pretrained.export, "runtime.cache_gigabytes=0", "data.generate=41")
    assert sum(calls) == 41


def test_a_foreign_module_needs_its_input_range_and_must_not_change(tmp_path, run):
    def write_module(factor):
        module = tf.Module()
        module.factor = tf.Variable(factor)
        module.__call__ = tf.function(
            lambda x: module.factor * tf.reduce_mean(x, [1, 2]), [tf.TensorSpec([None, 32, 32, 3])]
        )
        shutil.rmtree(tmp_path / "module", ignore_errors=True)
        tf.saved_model.save(module, str(tmp_path / "module"))

    write_module(1.0)
    with pytest.raises(UserError, match="input_range is needed"):
        linear_eval(run, tmp_path / "module")
    result = linear_eval(
        run, tmp_path / "module", "model.input_range=[0, 1]", "model.head=mlp", "export.checkpoint=best"
    )
    assert 0.2 < weights(run)["default/standardize/moving_mean"].mean() < 0.8
    write_module(2.0)
    with pytest.raises(UserError, match="no longer the one"):
        kit.evaluate(run)
    save(tmp_path / "new/=sum.png", np.zeros((9, 9), np.uint8))
    kit.predict(module=result.export, input=tmp_path / "new", output=tmp_path / "labels.csv")
    assert files.read_text(str(tmp_path / "labels.csv")).startswith("id,label,probability\n'=sum.png,")


@pytest.mark.parametrize("which", ["every", "average"])
def test_every_export_answers_with_the_endpoint_that_was_scored(pretrained, run, which):
    settings = [
        "train_steps=120",
        "checkpoint.save_steps=60",
        "learning_rate.base=0.01",
        "data.holdout=0.4",
        "data.generate=300",
    ]
    settings.append("model.endpoints=[block2, logits]")
    result = linear_eval(run, pretrained.export, *settings, "export.checkpoint=every")
    if which == "average":
        kit.average(run)
        result = types.SimpleNamespace(export=kit.export(run, which).export, metrics=kit.evaluate(run, which).metrics)
    held = kit.Data.model_validate(kit.config(run / "config.yaml")["data"]).prepare().splits["validation"]
    module = tf.saved_model.load(result.export)
    hits = [np.argmax(module(row["image"][None])["probabilities"]) == row["label"] for row in examples(held)]
    assert np.mean(hits) == result.metrics["top1_accuracy"] > result.metrics["top1_accuracy_logits"]


def test_a_module_that_returns_a_list_is_read_from_a_url(tmp_path, run, monkeypatch):
    module = tf.Module()
    module.__call__ = tf.function(lambda x: [tf.reduce_mean(x, [1, 2]), x], [tf.TensorSpec([None, 32, 32, 3])])
    tf.saved_model.save(module, str(tmp_path / "module"))
    shutil.make_archive(tmp_path / "served/module", "gztar", tmp_path / "module")
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path / "hub"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        result = linear_eval(run, f"{url}/module.tar.gz", "model.input_range=[0, 1]")
        with pytest.raises(UserError, match="Cannot open the module"):
            linear_eval(tmp_path / "other", f"{url}/absent.tar.gz", "model.input_range=[0, 1]")
        server.shutdown()
    assert {"top1_accuracy_output_0", "top1_accuracy_output_1"} <= result.metrics.keys()


def test_embeddings_are_not_averaged(pretrained):
    with pytest.raises(UserError, match="embeddings .* do not line up"):
        kit.Predictor([pretrained.model_dir], module=pretrained.export)
