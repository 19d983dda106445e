"""Clusters of every shape train, are scored and end."""

import json
import os

import pytest

import estimator_kit as kit
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.runtime.local_cluster import free_addresses
from tests.support import TOY, assert_same, at, config_file, finish, records, start, train, wait_for, weights

exhaustive = pytest.mark.exhaustive
SGD = ["optimizer.class=SGD", "learning_rate.base=0.005"]


def tf_configs(roles, unlisted=()):
    """A `TF_CONFIG` for each task. Those that are `unlisted` are not in `cluster`."""
    jobs, tasks = {}, []
    for role, address in zip(roles, free_addresses(len(roles)), strict=True):
        tasks.append({"type": role, "index": len(jobs.setdefault(role, []))})
        jobs[role].append(address)
    tasks += [{"type": role, "index": 0} for role in unlisted]
    return [json.dumps({"cluster": jobs, "task": task}) for task in tasks]


def start_tasks(folder, run, configs, *flags):
    command = ["train", "--json", "--config", config_file(folder), "--model_dir", run, *flags]
    return [start(*command, env=os.environ | {"TF_CONFIG": each}) for each in configs]


@pytest.mark.parametrize(
    ("roles", "setting"),
    [
        (["worker"], "seed=0"),
        (["worker"], "runtime.strategy=multi_worker"),
        (["chief"], "seed=0"),
        (["chief", "evaluator"], "seed=0"),
        (["worker", "evaluator"], "runtime.replicas=2"),
        (["chief", "evaluator"], "runtime={strategy: tpu, use_tpu: false}"),
    ],
)
def test_a_cluster_with_one_trainer(tmp_path, run, monkeypatch, roles, setting):
    alone = train(tmp_path / "alone", *SGD)
    for tf_config in tf_configs(roles):
        monkeypatch.setenv("TF_CONFIG", tf_config)
        result = train(run, *SGD, setting)
        assert os.environ["TF_CONFIG"] == tf_config
    assert result.metrics == pytest.approx(alone.metrics, abs=1e-3)
    assert_same(weights(tmp_path / "alone"), weights(run), 1e-4)


def test_a_built_estimator_knows_that_it_is_the_evaluator(run, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_configs(["worker", "evaluator"])[1])
    assert kit.build(TOY, run).estimator.config.task_type == "evaluator"


@pytest.mark.parametrize(
    ("roles", "unlisted"),
    [
        (["chief", "evaluator"], []),
        pytest.param(["worker", "worker"], [], marks=exhaustive),
        pytest.param(["worker", "worker", "evaluator"], [], marks=exhaustive),
        pytest.param(["worker"], ["evaluator"], marks=exhaustive),
    ],
)
def test_tasks_replace_an_old_run_and_end(tmp_path, run, roles, unlisted):
    train(tmp_path / "alone", *SGD)
    train(run)
    flags = ["--fresh", *(f"--set={each}" for each in [*SGD, at(0, pause=0.3)])]
    flags += ["--set=evaluation.mode=external"] if unlisted else []
    for task in start_tasks(tmp_path, run, tf_configs(roles, unlisted), *flags):
        assert json.loads(finish(task)[0])["last_step"] == 20
    assert RunDir(run).is_done() and [record.step for record in records(run)] == [5, 10, 15, 20]
    assert_same(weights(tmp_path / "alone"), weights(run), 1e-4)


@exhaustive
def test_the_evaluator_ends_when_the_only_trainer_dies(tmp_path, run):
    flags = ["--set=train_steps=100000", "--set=runtime.peer_timeout_seconds=2", f"--set={at(0, pause=0.2)}"]
    chief, evaluator = start_tasks(tmp_path, run, tf_configs(["chief", "evaluator"]), *flags)
    wait_for((run / "evals/15.json").exists, evaluator)
    chief.kill()
    assert "Restart all tasks" in finish(evaluator, 1)[1]
