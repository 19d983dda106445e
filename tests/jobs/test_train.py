import json
import pathlib
import re
import shutil
import signal

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit import cli, files, registry
from estimator_kit.compat import tf
from estimator_kit.errors import KitError, UserError
from estimator_kit.experiment import facts
from estimator_kit.experiment.config import load_config
from estimator_kit.networks import layers
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.lock import has_trainer
from tests.support import (
    STALLING,
    TINY_UNET,
    TOY,
    config_file,
    examples,
    finish,
    records,
    save,
    snapshot,
    start,
    train,
    weights,
    write_pairs,
)


def test_the_command_trains_quietly_and_prints_one_json_object(tmp_path):
    out, err = finish(
        start("train", "--config", config_file(tmp_path), "--set", "export.checkpoint=best", "--json", cwd=tmp_path)
    )
    result, run = json.loads(out), tmp_path / "runs/config"
    best = min(records(run), key=lambda record: record.metrics["loss"])
    assert (result["step"], result["metrics"], result["last_step"]) == (best.step, best.metrics, 20)
    assert result["export"] == str(run / f"export/hub/{best.step}")
    assert err.startswith("Training Line") and "examples/s" in err and "tensorflow" not in err.lower()
    assert "gradient_norm" in (run / "train.log").read_text() and (run / "TRAINING_IS_DONE").exists()
    assert not [*run.glob("*.meta"), *run.glob("graph.pbtxt")]
    events = [event for path in run.glob("events*") for event in tf.compat.v1.train.summary_iterator(str(path))]
    assert {value.tag for event in events for value in event.summary.value} >= {
        "loss",
        "loss/square",
        "learning_rate",
        "gradient_norm",
    }


def test_the_built_objects_work_under_stock_train_and_evaluate(run):
    metrics, _ = tf.estimator.train_and_evaluate(*kit.build(TOY, run, ["evaluation.batch_size=7", "train_steps=10"]))
    assert [record.step for record in records(run)] == [5, 10] and RunDir(run).is_done()
    assert {name: metrics[name] for name in ("loss", "error", "constant")} == pytest.approx(
        records(run)[-1].metrics, 1e-5
    )
    assert train(run, "train_steps=15").last_step == 15  # the lock was released


def test_evaluation_is_the_same_at_any_batch_size_and_changes_nothing(run):
    train(run, "data.generate=80", "data.transforms=[{class: Pad, size: 64}]", base=TINY_UNET)
    before, (record,) = snapshot(run), records(run)
    assert record.examples == RunDir(run).manifest()["facts"]["counts"]["validation"] > 7
    for size in (1, 7, 64):
        result = kit.evaluate(run, overrides={"evaluation.batch_size": size})
        assert result.metrics == pytest.approx(record.metrics, abs=1e-5) and result.examples == record.examples
    assert kit.evaluate(run, split="train").examples == 80 - record.examples
    capped = kit.evaluate(run, overrides=["evaluation.max_batches=1"])
    assert (capped.examples, capped.capped, snapshot(run)) == (4, True, before)


def spoil_by(kind, root):
    match kind:
        case "missing folder":
            shutil.rmtree(root)
            return root
        case "empty folder":
            shutil.rmtree(root), root.mkdir()
            return root
        case "no mask":
            (root / "masks/3.png").unlink()
            return root / "images/3.png"
        case "other size":
            save(root / "masks/3.png", np.zeros((5, 5), np.uint8))
            return root / "masks/3.png"
    (root / "images/3.png").write_bytes((root / "images/3.png").read_bytes()[:60])
    return root / "images/3.png"


@pytest.mark.parametrize("kind", ["missing folder", "empty folder", "no mask", "other size", "undecodable"])
def test_bad_data_exits_2_names_the_file_and_leaves_the_run(tmp_path, run, capsys, kind):
    train(run, "train_steps=1")
    before, culprit = snapshot(run), spoil_by(kind, write_pairs(tmp_path / "data", 30))
    arguments = [
        "--config",
        config_file(tmp_path, TINY_UNET),
        "--model_dir",
        run,
        "--set",
        f"data.root={tmp_path}/data",
    ]
    assert cli.main(["train", "--fresh", *map(str, arguments)]) == 2
    assert str(culprit) in capsys.readouterr().err and snapshot(run) == before


def test_a_bad_file_in_streamed_data_is_named_too(tmp_path, run):
    root = write_pairs(tmp_path / "data", 60)
    (root / "images/11.png").write_text("text")
    with pytest.raises(UserError, match="11.png"):
        train(run, f"data.root={root}", "runtime.cache_gigabytes=0", "train_steps=20", base=TINY_UNET)


def test_data_and_model_that_do_not_fit_are_reported(run):
    with pytest.raises(UserError, match="model.class ResnetUnet needs .* data.class Points have no image, mask"):
        train(run, "model.class=ResnetUnet")
    with pytest.raises(UserError, match="no metric 'eror'. Did you mean 'error'"):
        train(run, "evaluation.monitor=eror")


def test_plateau_decay_and_early_stop_steer_an_inline_run(run):
    result = train(
        run, *STALLING, "train_steps=100", "evaluation.early_stop={monitor: constant, patience: 5}", "checkpoint.keep=1"
    )
    assert [record.learning_rate for record in records(run)] == pytest.approx([0.05] * 3 + [0.025] * 2 + [0.0125])
    assert result.last_step == 30 and RunDir(run).checkpoints.steps() == sorted({result.step, 30})
    log = (run / "train.log").read_text()
    assert "Plateau at step 15: constant has not improved on 1 (step 5) for 2" in log and "Early stop at step 30" in log


def test_without_validation_data_the_last_checkpoint_is_the_result(run):
    result = train(run, "data.holdout=0", "epochs=1.5")
    assert (result.step, result.metrics, records(run)) == (12, {}, [])


def test_timer_checkpoints_are_not_scored(run):
    train(run, "checkpoint.save_seconds=1e-9", "evaluation.every_steps=4", "train_steps=6", "checkpoint.keep=9")
    assert RunDir(run).checkpoints.steps()[-6:] == [1, 2, 3, 4, 5, 6] and [each.step for each in records(run)] == [4, 6]


def test_dry_run_and_fresh(run):
    result = train(run, dry_run=True)
    assert (
        result.last_step == 2
        and result.metrics
        and not run.exists()
        and tf.saved_model.contains_saved_model(result.export)
    )
    shutil.rmtree(result.model_dir)
    train(run, "train_steps=5")
    with pytest.raises(UserError, match="matches no variable"):
        train(run, "update.freeze=nothing", fresh=True)
    assert train(run, "train_steps=3", "seed=1", fresh=True).last_step == 3
    assert RunDir(f"{run}.old-1").checkpoints.steps() == [5]


@pytest.mark.parametrize("fresh", [False, True])
def test_a_folder_that_is_no_run_keeps_its_files(tmp_path, fresh):
    before = config_file(tmp_path).read_text()
    with pytest.raises(UserError, match="could replace its config.yaml"):
        train(tmp_path, fresh=fresh)
    assert (tmp_path / "config.yaml").read_text() == before


def test_pruning_and_fresh_leave_the_users_files(run):
    run.mkdir()
    own = [run / name for name in ("notes.txt", "model.ckpt-5.tar.gz")]
    for path in own:
        path.write_text("mine")
    train(run, "checkpoint.keep=1")
    assert all(path.exists() for path in own)
    with pytest.raises(UserError, match="would move the warm start's source"):
        train(run, f"checkpoint.warm_start.checkpoint_path={run}", fresh=True)
    train(run, "train_steps=1", fresh=True)
    assert own[0].exists()


def test_profile_and_run_config(run):
    train(run, "runtime.run_config={save_summary_steps: 1}", profile=True)
    assert "MatMul" in (run / "train.log").read_text() and list(run.glob("plugins/profile/*/*.xplane.pb"))
    config = kit.build(TOY, run, ["runtime.run_config={session_config: {log_device_placement: true}}"]).estimator.config
    assert config.session_config.log_device_placement
    with pytest.raises(UserError, match="Set checkpoint.keep instead"):
        train(run / "other", "runtime.run_config={keep_checkpoint_max: 1}")


def test_a_run_on_a_remote_file_system(tmp_path):
    run = f"ram://{tmp_path.name}/run"
    train(run, "train_steps=10", "checkpoint.keep=1")
    result = train(run, "checkpoint.keep=1", "export.checkpoint=best")
    assert [record.step for record in records(run)] == [5, 10, 15, 20]
    assert kit.evaluate(run).metrics == result.metrics and "saved_model.pb" in files.names_in(result.export)


def test_averaged_checkpoints_can_be_scored_and_exported(run):
    train(run)
    kit.average(run, last=2)
    np.testing.assert_allclose(
        2 * weights(run, "average")["head/kernel"],
        weights(run, 15)["head/kernel"] + weights(run, 20)["head/kernel"],
        1e-6,
    )
    assert kit.evaluate(run, "average").metrics["loss"] not in [record.metrics["loss"] for record in records(run)]
    assert kit.export(run, "average").export == str(run / "export/hub/average")


@kit.register
class Rows(kit.Data):
    def prepare(self):
        rows = [{"x": np.ones(4), "y": 0.7 if number == 50 else 0, "weight": 1.0} for number in range(60)]
        return kit.Prepared(dict.fromkeys(("train", "validation"), kit.Source(list(map(str, rows)), rows.__getitem__)))


def test_one_fraction_among_integers_is_kept_or_refused_but_never_cut(tmp_path, monkeypatch):
    result = train(tmp_path / "kept", "data=Rows", "train_steps=0")
    guess = kit.Predictor(result.model_dir)(x=np.ones(4))["outputs"]
    assert result.metrics["loss"] == pytest.approx((59 * guess**2 + (guess - 0.7) ** 2) / 60, 1e-5)
    monkeypatch.setattr(facts, "_SCANNED_BYTES", 0)
    with pytest.raises(UserError, match="holds 0.7, but the field is int32"):
        train(tmp_path / "refused", "data=Rows")


@kit.register
class Pairs(kit.Model):
    inputs, targets, compares_examples = ("x",), ("y",), True

    def network(self, scope, inputs):
        return layers.dense(scope / "line", inputs["x"], 1)[:, 0]

    def losses(self, outputs, batch):
        error = outputs - batch["y"] + batch["x"][:, 0]
        return {"pairs": tf.reduce_mean(tf.square(error[:, None] - error), 1)}


def test_a_loss_that_compares_examples_gets_its_batch_in_evaluation(run):
    result = train(run, "model=Pairs", "batch_size=64", "train_steps=0", "evaluation.batch_size=3")
    held = examples(kit.Data.model_validate(TOY["data"]).prepare().splits["validation"])
    errors = np.array([row["x"] @ weights(run)["line/kernel"][:, 0] - row["y"] + row["x"][0] for row in held])
    assert result.metrics["loss"] == pytest.approx(2 * errors.var(), 1e-5)


def test_a_loop_of_ones_own_that_fails_releases_the_lock_and_the_signals(run):
    handler, built = signal.getsignal(signal.SIGTERM), kit.build(TOY, run, ["learning_rate.base=1e30"])
    with pytest.raises(KitError, match="training stopped"):
        tf.estimator.train_and_evaluate(*built)
    assert signal.getsignal(signal.SIGTERM) == handler and not has_trainer(str(run))


def test_several_splits_are_scored_under_their_names(run):
    result = train(run, "evaluation.split=[validation, train]")
    alone = {split: kit.evaluate(run, split=split).metrics for split in ("validation", "train")}
    assert alone["train"]["loss"] != alone["validation"]["loss"]
    expected = alone["validation"] | {f"train/{name}": value for name, value in alone["train"].items()}
    assert result.metrics == kit.evaluate(run).metrics == pytest.approx(expected)
    with pytest.raises(UserError, match="no split 'rain'"):
        train(run / "other", "evaluation.split=[validation, rain]")


def test_own_classes_may_use_paths_and_numpy_numbers_and_an_empty_source_is_named(run, tmp_path):
    class Counted(kit.Metric):
        names = ("count",)

        def update(self, example, prediction):
            pass

        def result(self):
            return {"count": 1.0}

        def details(self):
            return [kit.Table("Counts", ["a", "b"], np.array([[7001, 7002]]))]

    @kit.register
    class CountedLine(registry.lookup("model", load_config(TOY).model.name)):
        def metrics(self):
            return [Counted()]

    @kit.register
    class Listed(kit.HoldoutData):
        root: kit.Location

        def prepare(self):
            paths = sorted(pathlib.Path(self.root).glob("*.row"))
            example = {"x": np.ones(4), "y": 1.0, "weight": 1.0}
            return kit.Prepared(self.hold_out({"train": kit.Source([p.stem for p in paths], lambda _: example, paths)}))

    (folder := tmp_path / "rows").mkdir()
    config = TOY | {"model": "CountedLine", "data": {"class": "Listed", "root": str(folder)}, "train_steps": 1}
    with pytest.raises(UserError, match="The split 'train' is empty"):
        kit.train(config, run)
    for number in range(10):
        (folder / f"{number}.row").touch()
    kit.train(config, run)
    assert re.search(r"7,?002", (run / "report.html").read_text())
