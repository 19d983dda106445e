"""Edited code, changed data and moved projects: what still resumes, and what is refused."""

import json
import shutil
import sys

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit import cli
from estimator_kit.inputs import source
from estimator_kit.inputs.order import examples_at
from estimator_kit.run_dir.directory import RunDir
from tests.support import CONFIGS, TINY_UNET, config_file, finish, records, snapshot, start, train, write_pairs

CODE = """
import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.networks import layers

class Size(kit.MeanOverExamples):
    names = ("size",)
    def score(self, example, prediction):
        return (abs(float(prediction["y"])),)

@kit.register
class Edited(kit.Model):
    def network(self, scope, inputs):  # a comment
        x = layers.dropout(scope, tf.reduce_mean(inputs["image"], [1, 2]) / 255, 0.1)
        return {"y": layers.dense(scope / "line", x, 1)[:, 0]}
    def losses(self, outputs, batch):
        return {"square": tf.square(outputs["y"] - 1)}
    def metrics(self):
        return []

def input_fn():
    return tf.data.Dataset.from_tensors(({"x": tf.ones([4, 3])}, tf.ones([4, 1]))).repeat(30)

def model_fn(features, labels, mode):  # a comment
    v1 = tf.compat.v1
    loss = tf.reduce_mean(tf.square(v1.layers.dense(features["x"] / 255, 1, name="line") - labels))
    step = v1.train.GradientDescentOptimizer(0.1).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)
"""
COMMON = {"train_steps": 4, "checkpoint": {"save_steps": 2}, "export": {"checkpoint": "none"}}
KINDS = {
    "class": {"imports": ["edited.py"], "model": "Edited", "data": {"class": "ImageFolders", "generate": 24}},
    "function": {
        "model": {"class": "ModelFn", "function": "edited.py:model_fn"},
        "data": {"class": "InputFn", "train": "edited.py:input_fn", "eval": "edited.py:input_fn"},
    },
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """`project(kind, old, new)` writes the code with that edit, unloads it, and returns a config."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def edit(kind, old="", new=""):
        assert old in CODE
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        (tmp_path / "edited.py").write_text(CODE.replace(old, new) if old else CODE)
        return COMMON | KINDS[kind]

    yield edit
    sys.modules.pop("edited", None)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        *[(kind, " / 255", "", "code has changed the") for kind in KINDS],
        *[(kind, '"line"', '"other"', "changed the variables line/") for kind in KINDS],
        ("class", "0.1)\n        return", "0.6)\n        return", "training output 'y'"),
        ("class", '["y"] - 1', '["y"] - 2', "loss 'square'"),
    ],
)
def test_an_edit_to_the_network_is_refused_before_anything_is_written(project, run, kind, old, new, message):
    kit.train(project(kind), run)
    before, config = snapshot(run), project(kind, old, new)
    for steps in (4, 8):
        with pytest.raises(kit.UserError, match=f"(?s){message}.*--fresh"):
            kit.train(config, run, [f"train_steps={steps}"])
    for verb in (kit.evaluate, kit.export):
        with pytest.raises(kit.UserError, match="no longer computes"):
            verb(run)
    assert snapshot(run) == before


@pytest.mark.parametrize("kind", KINDS)
def test_an_edited_comment_resumes(project, run, kind):
    kit.train(project(kind), run)
    assert kit.train(project(kind, "a comment", "another"), run, ["train_steps=6"]).last_step == 6
    assert [record.step for record in records(run)] == [2, 4, 6]


def test_a_new_metric_is_reported_and_can_become_the_monitor(project, run):
    first = kit.train(project("class"), run)
    config = project("class", "return []", "return [Size()]")
    again = kit.train(config, run)
    assert again.metrics == first.metrics | {"size": kit.evaluate(run).metrics["size"]}
    kit.train(config, run, ["evaluation.monitor=size", "train_steps=6"])
    assert [record.step for record in records(run) if "size" in record.metrics] == [2, 4, 6]


def test_scores_that_an_older_release_measured_differently_are_not_compared_with_new_ones(run):
    train(run, "train_steps=10")
    manifest, record = (json.loads((run / name).read_text()) for name in ("run.json", "evals/5.json"))
    del manifest["code"]
    (run / "run.json").write_text(json.dumps(manifest))
    (run / "evals/5.json").write_text(json.dumps(record | {"metrics": record["metrics"] | {"loss": 1e-9}}))
    assert train(run).step > 5 and records(run)[0].metrics == record["metrics"]


def test_an_input_that_runs_dry_is_an_error(project, run):
    with pytest.raises(kit.UserError, match="input ended at step 30 of 40"):
        kit.train(project("function"), run, ["train_steps=40", "checkpoint.save_steps=20"])
    assert not RunDir(run).is_done() and RunDir(run).checkpoints.steps() == [20, 30]


@pytest.mark.parametrize("as_released", [False, True])
def test_a_moved_project_resumes_and_predicts(tmp_path, as_released):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    (old / "edited.py").write_text(CODE)
    pictures = shutil.copytree(kit.Data.model_validate(KINDS["class"]["data"]).folder(), old / "pictures")
    small = ["batch_size=4", "train_steps=2", "evaluation.every_steps=2", "learning_rate.warmup_steps=0"]
    kit.train(
        CONFIGS / "supervised.yaml",
        old / "base",
        [*small, f"data.root={pictures}", "model.encoder={units: [1], width: 4}"],
    )
    config_file(old, COMMON | KINDS["class"] | {"data": {"class": "ImageFolders", "root": "pictures"}})
    models = {"own": [], "linear": ["--set", "model={class: LinearEval, hub_module: base}"]}
    for name, more in models.items():
        finish(start("train", "--config", "config.yaml", "--model_dir", name, *more, cwd=old))
        manifest = json.loads((old / name / "run.json").read_text())
        (old / name / "run.json").write_text(json.dumps(manifest | ({"model_dir": None} if as_released else {})))
    old.rename(new)
    for name, more in models.items():
        finish(start("predict", "--model_dir", new / name, "--input", new / "pictures", "--output", new / "p.csv"))
        _, err = finish(
            start("train", "--config=config.yaml", f"--model_dir={name}", *more, "--set=train_steps=6", cwd=new)
        )
        assert "resuming at step 4" in err


STREAMED = ["runtime.cache_gigabytes=0", "data.holdout=0", "train_steps=15", "checkpoint.save_steps=99"]


@pytest.mark.parametrize("repair", ["replace", "remove", "replace and edit another"])
def test_a_bad_streamed_file_saves_first_and_its_repair_is_taken(tmp_path, run, repair):
    root = write_pairs(tmp_path / "data", 60)
    name = sorted(map(str, range(60)))[examples_at(np.array([29]), 60, seed=0)[0]]  # of step 8
    bad, good = root / f"images/{name}.png", (root / f"images/{name}.png").read_bytes()
    bad.write_text("text")
    with pytest.raises(kit.UserError, match=f"{name}.png.*again to go on"):
        train(run, f"data.root={root}", *STREAMED, base=TINY_UNET)
    assert RunDir(run).checkpoints.steps() == [7]
    bad.write_bytes(good)
    if repair == "remove":
        bad.unlink(), (root / f"masks/{name}.png").unlink()
    if repair.endswith("another"):
        shutil.copy(root / "masks/0.png", root / "masks/1.png")
        with pytest.raises(kit.UserError, match="have changed"):
            train(run, f"data.root={root}", *STREAMED, base=TINY_UNET)
        return
    assert train(run, f"data.root={root}", *STREAMED, base=TINY_UNET).last_step == 15
    assert "resuming at step 7" in (run / "train.log").read_text()


def test_evaluate_refuses_a_changed_split_unless_it_is_named(tmp_path, run):
    root = write_pairs(tmp_path / "data", 30)
    train(run, f"data.root={root}", base=TINY_UNET)
    assert kit.evaluate(run).same_data
    for number in range(15):
        (root / f"images/{number}.png").unlink()
    for verb in (kit.evaluate, kit.analyze):
        with pytest.raises(kit.UserError, match="have changed since training"):
            verb(run)
    assert not kit.evaluate(run, overrides=[f"data.root={root}"]).same_data


@pytest.mark.parametrize("flag", ["--model_dir", "--split", "--checkpoint"])
def test_a_repeated_flag_is_refused(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["evaluate", "--model_dir=a", f"{flag}=b", f"{flag}=c"])
    assert f"{flag} is given twice" in capsys.readouterr().err


def test_a_label_edited_late_in_a_table_among_many_images_changes_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "HASHED_BYTES", 1000)
    paths = [tmp_path / name for name in ("labels.csv", *(f"{number}.png" for number in range(99)))]
    found = []
    for label in "35":
        for path in paths:
            path.write_text("a.png,1\n" * 50 + f"z.png,{label}\n" if path.suffix == ".csv" else "pixels")
        found += source.fingerprints({"train": kit.Source([], dict, list(map(str, paths)))}).values()
    assert found[0][:32] == found[1][:32] and found[0] != found[1]
