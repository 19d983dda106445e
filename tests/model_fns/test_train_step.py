import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.errors import UserError
from tests.support import TOY, assert_same, everything, records, train, weights

PLAIN = ["optimizer={class: SGD, momentum: 0}", "train_steps=1"]


@pytest.fixture(scope="module")
def initial(tmp_path_factory):
    train(run := tmp_path_factory.mktemp("initial"), "train_steps=0")
    return weights(run)


@pytest.fixture(scope="module")
def moved(tmp_path_factory, initial):
    train(run := tmp_path_factory.mktemp("moved"), *PLAIN)
    return {name: value - initial[name] for name, value in weights(run).items()}


def test_four_accumulated_batches_of_8_equal_one_of_32(tmp_path):
    common = ["model.norm=false", "train_steps=3", "optimizer.class=SGD", "update.l2=0.1"]
    train(tmp_path / "whole", *common, "batch_size=32")
    train(tmp_path / "parts", *common, "batch_size=8", "update.accumulate=4")
    assert_same(weights(tmp_path / "whole"), weights(tmp_path / "parts"), 1e-5)


def test_l2_multipliers_and_freezing_act_on_what_they_name(run, initial, moved):
    train(run, *PLAIN, "update.l2=0.5", "learning_rate.multipliers={head: 0.1}")
    change = {name: value - initial[name] for name, value in weights(run).items()}
    np.testing.assert_allclose(change["body/kernel"], moved["body/kernel"] - 0.025 * initial["body/kernel"], atol=1e-6)
    np.testing.assert_allclose(change["body/norm/gamma"], moved["body/norm/gamma"], atol=1e-6)
    np.testing.assert_allclose(change["head/bias"], 0.1 * moved["head/bias"], atol=1e-6)


def test_clipping_bounds_the_update(run, initial):
    train(run, *PLAIN, "update.clip_global_norm=0.01")
    change = [(value - initial[name]).ravel() for name, value in weights(run).items() if "moving" not in name]
    assert np.linalg.norm(np.concatenate(change)) == pytest.approx(0.05 * 0.01, rel=1e-3)


@pytest.mark.parametrize("in_keras", [False, True])
def test_a_frozen_part_keeps_its_weights_and_statistics(tmp_path, in_keras):
    train(tmp_path / "start", f"model.in_keras={in_keras}", "train_steps=0")
    train(tmp_path / "end", f"model.in_keras={in_keras}", "update.freeze=body")
    before, after = weights(tmp_path / "start"), weights(tmp_path / "end")
    assert {name for name in before if not np.array_equal(before[name], after[name])} == {"head/kernel", "head/bias"}


@pytest.mark.parametrize("key", ["update.freeze=bod", "update.no_decay=bod", "learning_rate.multipliers={bod: 2}"])
def test_a_pattern_that_matches_nothing_is_an_error(run, key):
    with pytest.raises(UserError, match="'bod' matches no variable. Did you mean 'body'"):
        train(run, key)


@pytest.mark.parametrize(("in_keras", "norm"), [(False, "body/norm"), (True, "body/batch_normalization")])
def test_statistics_are_right_after_a_short_run(run, in_keras, norm):
    train(run, f"model.in_keras={in_keras}", "data.shift=50", "learning_rate.base=0", "train_steps=10", "batch_size=40")
    found = weights(run)
    kernel = found["body/dense/kernel" if in_keras else "body/kernel"]
    np.testing.assert_allclose(found[f"{norm}/moving_mean"], 50 * kernel.sum(0), atol=0.5)
    np.testing.assert_allclose(found[f"{norm}/moving_variance"], (kernel**2).sum(0), rtol=0.5)


def test_moving_averages_warm_up_and_are_what_is_scored_and_served(run):
    settings = ["update.moving_average=0.999", "train_steps=3", "checkpoint.save_steps=1", "export.checkpoint=latest"]
    result = train(run, *settings)
    raw = [everything(run, step)["head/kernel"] for step in (1, 2, 3)]
    average = raw[0] + 10 / 11 * (raw[1] - raw[0])
    w = weights(run)
    np.testing.assert_allclose(w["head/kernel"], average + 10 / 12 * (raw[2] - average), atol=1e-6)

    def forward(x):
        hidden = (x @ w["body/kernel"] - w["body/norm/moving_mean"]) / np.sqrt(w["body/norm/moving_variance"] + 1e-5)
        return ((hidden * w["body/norm/gamma"] + w["body/norm/beta"]) @ w["head/kernel"] + w["head/bias"])[0]

    held = kit.Data.model_validate(TOY["data"]).prepare().splits["validation"]
    examples = [held.read(number) for number in range(len(held))]
    squares = [(forward(each["x"]) - each["y"]) ** 2 for each in examples]
    assert records(run)[-1].metrics["loss"] == pytest.approx(
        np.average(squares, weights=[e["weight"] for e in examples]), 1e-4
    )
    for predictor in (kit.Predictor(module=result.export), kit.Predictor(run, "latest")):
        assert predictor(x=np.ones(4))["outputs"] == pytest.approx(forward(np.ones(4)), abs=1e-4)


@pytest.mark.parametrize("setting", ["runtime.precision=bfloat16", "runtime.precision=float16", "runtime.xla=true"])
def test_other_precisions_and_xla_learn_too(run, setting):
    train(run, setting, "train_steps=60", "checkpoint.save_steps=60", "evaluation.at_start=true")
    first, last = (record.metrics["loss"] for record in records(run))
    assert last < first / 10
