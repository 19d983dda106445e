import json
import os
import re
import signal

import pytest

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import load_config
from estimator_kit.experiment.experiment import resolve
from estimator_kit.networks.replicas import StrategyReplicas
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.runtime import strategy
from estimator_kit.runtime.local_cluster import free_addresses
from estimator_kit.runtime.strategy import choose_strategy
from tests.runtime.clusters import OPEN_PORTS
from tests.support import STALLING, TOY, assert_same, at, config_file, finish, records, start, train, wait_for, weights

FULL = [*STALLING, "update.moving_average=0.9", "update.clip_global_norm=1"]


@pytest.mark.parametrize("more", ["seed=0", "update.accumulate=3", "model.in_keras=true"])
def test_two_mirrored_replicas_equal_one_device(tmp_path, more):
    common = [*FULL, more, "optimizer.class=SGD"]
    train(tmp_path / "one", *common)
    train(tmp_path / "two", *common, "runtime.replicas=2", "train_steps=10")
    train(tmp_path / "two", *common, "runtime.replicas=2")
    assert_same(weights(tmp_path / "one"), weights(tmp_path / "two"), 1e-4)


def test_warm_start_and_unsynchronised_batch_norm_under_mirrored(tmp_path):
    source = train(tmp_path / "source", "train_steps=5")
    common = [
        "runtime.replicas=2",
        f"checkpoint.warm_start.checkpoint_path={source.model_dir}",
        "evaluation.at_start=true",
    ]
    for synchronised in (True, False):
        train(tmp_path / str(synchronised), *common, f"runtime.sync_batch_norm={synchronised}", "train_steps=2")
    synced, apart = records(tmp_path / "True"), records(tmp_path / "False")
    assert synced[0].metrics == apart[0].metrics == source.metrics and synced[1].metrics != apart[1].metrics


def test_gathering_passes_gradients_between_replicas():
    with tf.Graph().as_default():
        strategy = tf.compat.v1.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"], tf.distribute.ReductionToOneDevice())

        def step():
            replicas = StrategyReplicas()
            rows = tf.reshape(tf.cast(replicas.index, tf.float32) + 1, [1])
            gathered = replicas.gather(rows)
            return gathered, tf.gradients(tf.reduce_sum(gathered * [10, 100]), rows)[0]

        results = strategy.experimental_local_results(strategy.run(step))
        found = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"CPU": 2})).run(results)
    assert [[part.tolist() for part in replica] for replica in found] == [[[1, 2], [20]], [[1, 2], [200]]]


def test_tpu_estimator_on_a_cpu_equals_one_device(tmp_path):
    train(tmp_path / "one", *FULL, "evaluation.batch_size=5")
    train(tmp_path / "tpu", *FULL, "evaluation.batch_size=5", "runtime={strategy: tpu, use_tpu: false}")
    assert_same(weights(tmp_path / "one"), weights(tmp_path / "tpu"), 1e-5)
    for one, tpu in zip(records(tmp_path / "one"), records(tmp_path / "tpu"), strict=True):
        assert tpu.metrics == pytest.approx(one.metrics, abs=1e-5) and tpu.examples == one.examples
    events = [
        event for path in (tmp_path / "tpu/tpu").iterdir() for event in tf.compat.v1.train.summary_iterator(str(path))
    ]
    assert "gradient_norm" in {value.tag for event in events for value in event.summary.value}


@pytest.mark.parametrize(
    ("setting", "tf_config", "message"),
    [
        ("runtime.replicas=3", "", "does not divide among 3"),
        ("runtime.strategy=multi_worker", "", "needs a TF_CONFIG"),
        ("seed=0", "{broken", "TF_CONFIG must be JSON"),
    ],
)
def test_impossible_runtimes_are_refused(run, monkeypatch, setting, tf_config, message):
    monkeypatch.setenv("TF_CONFIG", tf_config or "{}")
    with pytest.raises(UserError, match=message):
        train(run, setting)


def test_two_worker_processes_equal_one_device(tmp_path, run):
    settings = [*FULL, "checkpoint.save_seconds=1e-3", "evaluation.every_steps=5"]
    train(tmp_path / "one", *settings)
    assert kit.launch(config_file(tmp_path), run, settings, workers=2, open_ports=OPEN_PORTS)["last_step"] == 20
    assert_same(weights(tmp_path / "one"), weights(run), 1e-4)
    assert 19 in RunDir(run).checkpoints.steps() and not list(run.glob("tmp*"))


@pytest.mark.exhaustive
def test_a_cluster_survives_the_death_of_a_worker(tmp_path, run):
    settings = [*STALLING, "train_steps=300", "checkpoint.save_steps=20", "export.checkpoint=best", at(0, pause=0.03)]
    settings.append("runtime.peer_timeout_seconds=5")
    chief, worker, evaluator = free_addresses(3)
    jobs = {"chief": [chief], "worker": [worker], "evaluator": [evaluator]}
    command = ["train", "--config", config_file(tmp_path), "--model_dir", run, *(f"--set={each}" for each in settings)]
    tasks = {
        role: start(
            *command,
            env=os.environ | {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": role} | {"index": 0}})},
        )
        for role in jobs
    }
    wait_for((run / "evals/20.json").exists, tasks["chief"])
    tasks["worker"].kill()
    for role, task in tasks.items():
        _, err = finish(task, -signal.SIGKILL if role == "worker" else 1)
        assert role == "worker" or re.search("Restart all tasks", err)

    result = kit.launch(config_file(tmp_path), run, settings, workers=2, evaluator=True, open_ports=OPEN_PORTS)
    assert [record.step for record in records(run)] == list(range(20, 301, 20))
    assert records(run)[-1].learning_rate < 0.03 and tf.saved_model.contains_saved_model(result["export"])


def test_auto_takes_a_local_tpu_and_its_precision(run, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["stand-in"] * (kind == "TPU"))
    experiment = resolve(load_config(TOY, ["runtime.precision=auto"]), RunDir(run))
    assert choose_strategy(experiment.config.runtime, experiment.cluster) == "tpu"
    assert experiment.backend.recipe.dtype == tf.bfloat16


def test_a_tpu_that_is_found_automatically_is_evaluated_on_the_second_one(monkeypatch):
    runtime = load_config(TOY, ["runtime.tpu.evaluator_name=second"]).runtime
    assert strategy.evaluation_placement(runtime).strategy == "single"
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a chip"] if kind == "TPU" else [])
    assert strategy.evaluation_placement(runtime) == strategy.Placement("tpu", "second")
