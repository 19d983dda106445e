import json
import os
import subprocess

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from tests.support import ROOT, config_file, finish, records, start, train

PROGRAM = str(ROOT / "tests/jobs/program_of_2019.py")
OWN = {
    "model": {"class": "ModelFn", "function": f"{PROGRAM}:model_fn", "params": {"rate": 0.05}},
    "data": {"class": "InputFn", **{split: f"{PROGRAM}:{split}_fn" for split in ("train", "eval", "predict")}},
    "batch_size": 16,
    "train_steps": 8,
    "checkpoint": {"save_steps": 4},
    "evaluation": {"monitor": "accuracy"},
}


def test_unchanged_functions_get_the_kits_jobs(tmp_path, run):
    plain = json.loads(finish(start("run", PROGRAM, tmp_path, 8))[0])
    result = train(run, f"model.serving_input_fn={PROGRAM}:serving_fn", "evaluation.mode=external", base=OWN)
    best = kit.evaluate(run, watch=True)
    assert records(run)[-1].metrics["loss"] == pytest.approx(plain[0], 1e-5) and plain[1] < np.log(2)
    assert best.metrics["accuracy"] == max(record.metrics["accuracy"] for record in records(run))

    x = np.array([[3, 3, 3], [-3, -3, -3]], np.float32)
    assert result.export is None and result.unscored == 2
    module = tf.saved_model.load(best.export)
    assert module.signatures["serving_default"](x=tf.constant(x), kind=tf.constant([0, 1], tf.int64))[
        "label"
    ].numpy().tolist() == [1, 0]
    np.save(tmp_path / "x.npy", x)
    kit.predict(run, input=tmp_path / "x.npy", output=tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "label\n1\n0\n"

    warm = train(tmp_path / "warm", f"checkpoint.warm_start.checkpoint_path={run}", "train_steps=0", base=OWN)
    assert warm.metrics == best.metrics and warm.export is None


@pytest.mark.parametrize(
    "setting",
    [
        "optimizer.class=SGD",
        "learning_rate.plateau={}",
        "update.freeze=a",
        "runtime.precision=bfloat16",
        "epochs=1",
        "export.checkpoint=every",
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(setting):
    with pytest.raises(UserError, match="cannot take effect|needs the number of examples"):
        kit.config(OWN, [setting])


@pytest.mark.skipif("ESTIMATOR_KIT_OTHER_PYTHON" not in os.environ, reason="needs the Python of the 2.15.1 stack")
def test_both_stacks_give_the_same_losses_and_share_checkpoints(tmp_path):
    def native(folder, steps):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("TF")}
        command = [os.environ["ESTIMATOR_KIT_OTHER_PYTHON"], PROGRAM, str(tmp_path / folder), str(steps)]
        return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)

    def bridged(folder, steps):
        return json.loads(finish(start("run", PROGRAM, tmp_path / folder, steps))[0])

    assert bridged("new", 8) == pytest.approx(native("moved", 8), 1e-5)
    assert bridged("moved", 16) == pytest.approx(native("new", 16), 1e-5)


STRIDED = """
import tensorflow.compat.v1 as tf

def input_fn():
    return tf.data.Dataset.from_tensors(tf.random.stateless_normal([4, 32, 32, 3], [0, 0])).repeat()

def model_fn(features, mode):
    kernel = tf.get_variable("kernel", [1, 1, 3, 64])
    loss = tf.reduce_mean(tf.nn.conv2d(features, kernel, [1, 2, 2, 1], "SAME") ** 2)
    by_hand = tf.reduce_mean(tf.tensordot(features[:, ::2, ::2], kernel[0, 0], 1) ** 2)
    pairs = zip(*(tf.gradients(each, [kernel, features]) for each in (loss, by_hand)))
    with tf.control_dependencies([tf.debugging.assert_near(*pair, atol=1e-6) for pair in pairs]):
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.assign_add(tf.train.get_global_step(), 1))
"""


def test_a_users_strided_convolution_has_the_right_gradient_with_avx2(tmp_path):
    (tmp_path / "strided.py").write_text(STRIDED)
    config = {
        "model": {"class": "ModelFn", "function": "strided:model_fn"},
        "data": {"class": "InputFn", "train": "strided:input_fn"},
        "train_steps": 20,
    }
    avx2 = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    _, err = finish(start("train", "--config", config_file(tmp_path, config), cwd=tmp_path, env=avx2))
    assert "Done at step 20" in err
