import json
import os

import pytest

import estimator_kit as kit
from estimator_kit.errors import KitError, UserError
from estimator_kit.run_dir.directory import RunDir
from tests.support import STALLING, at, finish, records, start, train, wait_for

EXTERNAL = ["evaluation.mode=external", "checkpoint.keep=2"]


def test_a_slow_evaluator_scores_everything_steers_the_trainer_and_exits(run):
    evaluator = start(
        "evaluate", "--model_dir", run, "--watch", "--json", env=os.environ | {"TOY_EVALUATION_SECONDS": "0.3"}
    )
    assert "Waiting for a trainer" in evaluator.stderr.readline()
    stop = "evaluation.early_stop={monitor: constant, patience: 8}"
    last = train(
        run, *EXTERNAL, *STALLING, stop, "train_steps=5000", "checkpoint.max_unscored=999", at(0, pause=0.02)
    ).last_step
    result = json.loads(finish(evaluator)[0])
    assert [record.step for record in records(run)] == sorted({*range(5, last, 5), last}) and last < 5000
    rates = [record.learning_rate for record in records(run)]
    assert rates[0] == pytest.approx(0.05) and sorted(set(rates))[-2] == pytest.approx(0.025)
    assert len(RunDir(run).checkpoints.steps()) <= 3 and result["step"] == RunDir(run).best().step


def test_a_killed_evaluator_carries_on_and_exports_every_checkpoint(run):
    train(run, *EXTERNAL, "export.checkpoint=every", "train_steps=15")
    evaluator = start("evaluate", "--model_dir", run, "--watch", env=os.environ | {"TOY_EVALUATION_SECONDS": "1"})
    wait_for((run / "evals/5.json").exists, evaluator)
    evaluator.kill()
    finish(evaluator, -9)
    written = (run / "evals/5.json").stat().st_mtime_ns
    with pytest.raises(UserError, match="must score what the trainer"):
        kit.evaluate(run, watch=True, overrides=["data.shift=1"])
    kit.evaluate(run, watch=True)
    assert [record.step for record in records(run)] == [5, 10, 15] == RunDir(run).exported_steps()
    assert (run / "evals/5.json").stat().st_mtime_ns == written


def test_without_an_evaluator_disk_use_stays_bounded(run):
    train(run, *EXTERNAL, "checkpoint.max_unscored=3", "train_steps=30")
    assert RunDir(run).checkpoints.steps() == [20, 25, 30]
    assert "Dropped the checkpoint of step 15 unscored" in (run / "train.log").read_text()


def test_the_evaluator_gives_up_at_its_timeout(run):
    with pytest.raises(KitError, match="Gave up after 0.1 s of waiting for a trainer"):
        kit.evaluate(run, watch=True, timeout=0.1)


def test_the_trainer_names_no_winner_while_checkpoints_wait(run):
    train(run, *EXTERNAL, "train_steps=10")
    kit.evaluate(run, watch=True)
    result = train(run, *EXTERNAL, "export.checkpoint=best")
    assert (result.step, result.metrics, result.export, result.unscored) == (20, {}, None, 2)
    assert "best checkpoint" not in (run / "report.html").read_text()
    assert kit.evaluate(run, watch=True) == train(run, *EXTERNAL, "export.checkpoint=best")


def test_an_evaluator_leaves_the_scoring_to_an_inline_trainer(run):
    evaluator = start("evaluate", "--model_dir", run, "--watch", "--json")
    assert "Waiting for a trainer" in evaluator.stderr.readline()
    os.environ["TOY_EVALUATION_SECONDS"] = "0.7"
    try:
        result = train(run)
    finally:
        del os.environ["TOY_EVALUATION_SECONDS"]
    out, err = finish(evaluator)
    assert json.loads(out)["metrics"] == result.metrics and "on 'validation'" not in err
