import os
import random
import resource
import shutil
import signal
import time

import pytest

from estimator_kit.errors import Interrupted, KitError, UserError
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.runtime import hardware
from tests.support import (
    STALLING,
    TINY_UNET,
    assert_same,
    at,
    config_file,
    everything,
    finish,
    records,
    snapshot,
    start,
    train,
    wait_for,
    write_pairs,
)

FULL = [*STALLING, "update.moving_average=0.9", "train_steps=30", "learning_rate.schedule=Cosine"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    train(run := tmp_path_factory.mktemp("finished"), *FULL)
    return run


@pytest.fixture
def copy(finished, run):
    return shutil.copytree(finished, run)


def assert_equal_runs(left, right):
    assert_same(everything(left), everything(right))
    assert records(left) == records(right)


def test_signals_save_the_current_step_and_the_resume_is_exact(run, finished):
    for steps, number, saved in [(7, signal.SIGTERM, 7), (8, signal.SIGINT, 15)]:
        with pytest.raises(Interrupted, match="same command again") as caught:
            train(run, *FULL, at(steps, signal=int(number)))
        assert caught.value.exit_status == 128 + number and RunDir(run).checkpoints.steps()[-1] == saved
    assert RunDir(run).unscored() == [15]
    train(run, *FULL)
    assert_equal_runs(run, finished)


def test_a_keras_network_resumes_exactly(tmp_path):
    for name, steps in [("whole", 10), ("parts", 5), ("parts", 10)]:
        train(tmp_path / name, "model.in_keras=true", f"train_steps={steps}")
    assert_equal_runs(tmp_path / "whole", tmp_path / "parts")


def test_killed_trainers_end_with_the_same_run(tmp_path, run, finished):
    chance = random.Random(0)
    command = ["train", "--config", config_file(tmp_path), "--model_dir", run, *(f"--set={each}" for each in FULL)]
    for step in (5, 15):
        trainer = start(*command, "--set", at(0, pause=0.05))
        wait_for(lambda step=step: (run / f"model.ckpt-{step}.json").exists(), trainer)
        if step == 5:
            trainer.send_signal(signal.SIGSTOP)
            with pytest.raises(UserError, match="Another trainer"):
                train(run, *FULL)
        else:
            time.sleep(chance.uniform(0, 0.2))
        trainer.kill()
        finish(trainer, -signal.SIGKILL)
    train(run, *FULL)
    assert_equal_runs(run, finished)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
@pytest.mark.parametrize("harm", [flip, lambda path: os.truncate(path, 50), os.remove], ids=["flip", "cut", "gone"])
def test_a_damaged_checkpoint_is_set_aside_and_trained_again(copy, finished, harm, suffix):
    harm(copy / f"model.ckpt-30.{suffix}")
    train(copy, *FULL)
    assert_equal_runs(copy, finished)
    assert (copy / "set_aside/attempt-1/evals/30.json").exists() and list(copy.glob("set_aside/*/model.ckpt-30*"))
    assert "step 30 is damaged" in (copy / "train.log").read_text()


def test_a_lost_index_file_does_not_restart_the_run(copy):
    (copy / "checkpoint").unlink()
    train(copy, *FULL, "train_steps=35")
    assert "resuming at step 30" in (copy / "train.log").read_text()


@pytest.mark.parametrize("harm", [flip, os.remove])
def test_with_no_readable_checkpoint_it_refuses(copy, harm):
    for path in copy.glob("model.ckpt-*.data*" if harm is flip else "model.ckpt-*"):
        harm(path)
    before = snapshot(copy)
    with pytest.raises(UserError, match="no readable checkpoint"):
        train(copy, *FULL)
    assert snapshot(copy) == before


@pytest.mark.parametrize(
    ("step", "message"), [(7, "loss is nan at step 8"), (10, "head/kernel are not finite at step 10")]
)
def test_non_finite_values_stop_the_run_unsaved(run, step, message):
    with pytest.raises(KitError, match=message):
        train(run, at(step, poison="head/kernel"))
    assert RunDir(run).checkpoints.steps() == [5]


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, run):
    train(run, base=TINY_UNET)
    before = everything(run)

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = ["--config", config_file(tmp_path, TINY_UNET), "--model_dir", run, "--set", "train_steps=4"]
    _, err = finish(start("train", *arguments, preexec_fn=small_disk), 1)
    assert "Could not save step 4" in err and "Traceback" not in err and not list(run.glob("model.ckpt-4*"))
    assert_same(everything(run), before)


def test_a_finished_run_is_left_as_it_is(copy):
    before = snapshot(copy)
    assert train(copy, *FULL).last_step == 30 and snapshot(copy) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=1", "seed: 0 -> 1"),
        ("model.dropout=0", "model.dropout"),
        ("batch_size=4", "batch_size"),
        ("data.count=61", "data.count"),
        ("learning_rate.base=0.1", "No step is left"),
        ("train_steps=20", "No step is left"),
    ],
)
def test_an_edit_that_cannot_be_taken_is_refused_with_the_ways_out(copy, change, message):
    before = snapshot(copy)
    with pytest.raises(UserError, match=f"(?s){message}.*--fresh.*--model_dir.*warm_start"):
        train(copy, *FULL, change)
    assert snapshot(copy) == before


def test_a_longer_run_says_what_changed_and_what_the_rate_does(copy):
    assert train(copy, *FULL, "train_steps=40", "checkpoint.keep=2").last_step == 40
    log = (copy / "train.log").read_text()
    assert "train_steps: 30 -> 40" in log and "checkpoint.keep: 5 -> 2" in log and "goes on at 0.00183" in log


def test_moved_files_resume_and_changed_files_do_not(tmp_path, run):
    train(run, f"data.root={write_pairs(tmp_path / 'here')}", base=TINY_UNET)
    there = (tmp_path / "here").rename(tmp_path / "there")
    assert train(run, f"data.root={there}", base=TINY_UNET).last_step == 2
    shutil.copy(there / "masks/0.png", there / "masks/1.png")
    with pytest.raises(UserError, match="files of the split .* have changed"):
        train(run, f"data.root={there}", base=TINY_UNET)


def test_a_resume_keeps_the_precision_that_auto_chose(run, monkeypatch):
    for precision, steps in [("bfloat16", 5), ("float32", 10)]:
        monkeypatch.setattr(hardware, "fastest_precision", lambda on_tpu, precision=precision: precision)
        train(run, "runtime.precision=auto", f"train_steps={steps}")
    assert (run / "train.log").read_text().count("in bfloat16") == 2
