"""Storage that fails for a while, signals at bad moments, and paths that TensorFlow misreads."""

import builtins
import errno
import os
import re
import shutil
import signal
import threading

import pytest

import estimator_kit as kit
from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.errors import Interrupted, KitError
from estimator_kit.estimator.graph import TrainingGraph
from estimator_kit.report.events import read_scalars
from estimator_kit.run_dir import lock
from estimator_kit.run_dir.directory import RunDir
from tests.support import TOY, at, config_file, finish, records, snapshot, start, train

EXTERNAL = ["evaluation.mode=external", "checkpoint.keep=1"]


@pytest.fixture
def outage(monkeypatch):
    """`outage(pattern, times)` makes that many reads, renames and saves of matching paths fail."""
    state = {"pattern": "$^", "left": 0}

    def failing(owner, name, error, position=0):
        real = getattr(owner, name)

        def call(*arguments, **options):
            if state["left"] and re.search(state["pattern"], str(arguments[position])):
                state["left"] -= 1
                raise error
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    unavailable = tf.errors.UnavailableError(None, None, "the request timed out")
    failing(builtins, "open", OSError(errno.EACCES, "Permission denied"))
    failing(tf.compat.v1.train, "NewCheckpointReader", unavailable)
    failing(files.gfile, "rename", unavailable, 1)
    failing(TrainingGraph, "save", unavailable, 2)
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    return lambda pattern, times: state.update(pattern=pattern, left=times)


@pytest.mark.parametrize("pattern", [r"ckpt-10$", r"ckpt-5\.json", "run.json"])
def test_an_outage_stops_a_resume_with_nothing_lost_and_a_short_one_is_outwaited(run, outage, pattern):
    train(run, *EXTERNAL, "train_steps=10")
    outage(pattern, 10**6)
    with pytest.raises(files.StorageDown, match="again once the storage works") as caught:
        train(run, *EXTERNAL)
    assert caught.value.exit_status == 1 and not (run / "set_aside").exists()
    assert RunDir(run).checkpoints.steps()[:2] == [5, 10]
    outage(pattern, 2)
    train(run, *EXTERNAL)
    assert RunDir(run).unscored() == [5, 10, 15, 20] and not (run / "set_aside").exists()


@pytest.mark.parametrize("pattern", [r"ckpt-10$", r"evals/10\.json", "/checkpoint$"])
def test_a_write_is_tried_again(run, outage, pattern):
    outage(pattern, 2)
    train(run)
    assert [record.step for record in records(run)] == [5, 10, 15, 20]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_further_signals_during_a_save_do_not_cost_the_checkpoint(run, monkeypatch, number):
    save = TrainingGraph.save

    def save_under_fire(*arguments):
        save(*arguments)
        os.kill(os.getpid(), number)

    monkeypatch.setattr(TrainingGraph, "save", save_under_fire)
    with pytest.raises(Interrupted, match="Step 3 is saved"):
        train(run, at(3, signal=int(number)))
    assert RunDir(run).checkpoints.steps() == [3]


def test_training_goes_on_without_stderr(tmp_path, run):
    trainer = start("train", "--config", config_file(tmp_path), "--model_dir", run)
    trainer.stderr.close()
    assert trainer.wait(240) == 0 and "Done at step 20" in (run / "train.log").read_text()


def test_a_trainer_whose_lease_was_taken_stops_and_leaves_the_new_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    save, lease = TrainingGraph.save, tmp_path / lock.LOCK_FILE

    def lose_the_lease(*arguments):
        save(*arguments)
        for _ in range(3):  # a renewal may be under way
            lease.write_text("another trainer")
            threading.Event().wait(0.1)

    monkeypatch.setattr(TrainingGraph, "save", lose_the_lease)
    with pytest.raises(lock.LockLost):
        train(f"file://{tmp_path}")
    assert lease.read_text() == "another trainer" and RunDir(tmp_path).checkpoints.steps() == [5]
    assert not records(tmp_path)


def test_export_outlives_the_pruning_of_its_checkpoint(run, tmp_path, monkeypatch):
    train(run, "train_steps=10")
    RunDir(run).mark_done(False)
    tuning = RunDir.tuning

    def prune_meanwhile(self, name):
        self.checkpoints.remove(10)
        return tuning(self, name)

    monkeypatch.setattr(RunDir, "tuning", prune_meanwhile)
    assert kit.export(run, "latest", output=tmp_path / "module").step == 10
    assert tf.saved_model.contains_saved_model(str(tmp_path / "module"))


def test_a_restarted_evaluator_prunes_its_old_exports_but_not_the_users(run):
    settings = [*EXTERNAL, "export.checkpoint=latest"]
    for turn in range(3):
        with pytest.raises(Interrupted):
            train(run, *settings, at(5, signal=int(signal.SIGTERM)))
        if turn == 0:
            kit.export(run, "latest")
        with pytest.raises(KitError, match="Gave up"):
            kit.evaluate(run, watch=True, timeout=0)
    assert RunDir(run).exported_steps() == [5, 15]


def test_quick_evaluations_all_reach_tensorboard_and_read_few_records(run, monkeypatch):
    reads, read_json = [], files.read_json
    monkeypatch.setattr(files, "read_json", lambda path: reads.append(path) or read_json(path))
    train(run, "checkpoint={save_steps: 1, keep: 1}", "train_steps=60")
    assert list(read_scalars(f"{run}/eval")["loss"]) == list(range(1, 61)) and len(os.listdir(run / "eval")) == 1
    assert sum("evals" in path for path in reads) < 20 * 60


def test_brackets_in_the_run_directory(tmp_path):
    run = tmp_path / "lr=[0.1]"
    train(run, "train_steps=5")
    result = train(run, "export.checkpoint=best")
    assert result.last_step == 20 and kit.evaluate(run).metrics == result.metrics
    assert kit.Predictor(module=result.export)(x=[1, 2, 3, 4]) == kit.Predictor(run)(x=[1, 2, 3, 4])
    warm = train(tmp_path / "warm", f"checkpoint.warm_start.checkpoint_path='{run}'", "train_steps=0")
    assert warm.metrics == result.metrics


@pytest.mark.parametrize(
    "call",
    [
        lambda run: train("s3://bucket/run"),
        lambda run: kit.evaluate("s3://bucket/run"),
        lambda run: kit.config("s3://bucket/config.yaml"),
        lambda run: kit.convert(TOY, output="s3://bucket/shards"),
        lambda run: kit.Predictor(module="s3://bucket/module"),
        lambda run: train(run, "data={class: ImageFolders, root: 's3://bucket/data'}"),
        lambda run: train(run, "checkpoint.warm_start.checkpoint_path=s3://bucket/weights"),
    ],
)
def test_an_unknown_scheme_is_explained(call, run):
    with pytest.raises(kit.UserError, match="no file system for s3://"):
        call(run)


def test_a_read_only_run_is_explained_and_exports_elsewhere(run, tmp_path):
    train(run)
    before, prefix = snapshot(run), []
    if os.geteuid() == 0:  # root ignores permissions, unless it gives up that capability
        if not shutil.which("setpriv"):
            pytest.skip("needs setpriv to make permissions apply to root")
        prefix = ["setpriv", "--bounding-set=-dac_override"]
    run.chmod(0o555)
    for verb in ("export", "average"):
        _, err = finish(start(verb, "--model_dir", run, prefix=prefix), 2)
        assert "Cannot write to" in err and "Traceback" not in err
    finish(start("export", "--model_dir", run, "--output", tmp_path / "module", prefix=prefix))
    run.chmod(0o755)
    assert snapshot(run) == before


def test_an_evaluator_that_catches_up_exports_the_best_of_its_backlog(run):
    with pytest.raises(Interrupted):
        train(
            run, *EXTERNAL, "evaluation.monitor=constant", "export.checkpoint=best", at(16, signal=int(signal.SIGTERM))
        )
    with pytest.raises(KitError, match="Gave up"):
        kit.evaluate(run, watch=True, timeout=0)
    assert len(RunDir(run).eval_records()) == 3 and RunDir(run).exported_steps() == [5]
