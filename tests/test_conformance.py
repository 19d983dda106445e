"""Every registered model, through the shipped config that uses it, shrunk to run in seconds."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit import registry
from estimator_kit.compat import tf, tf1
from estimator_kit.config.reading import read_layers
from estimator_kit.estimator.input_fns import training_input
from estimator_kit.estimator.train_step import TrainStep
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.experiment.loading import load_config
from estimator_kit.networks.replicas import Replicas
from estimator_kit.run_dir.directory import RunDir
from tests.support import ROOT, assert_same, everything, weights

SHRINK = [
    *("data.generate=20", "batch_size=4", "train_steps=2", "checkpoint.save_steps=1", "checkpoint.warm_start=null"),
    *(
        "evaluation.every_steps=2",
        "runtime.precision=float32",
        "learning_rate={base: 1e-3, warmup_steps: 0, schedule: Constant}",
    ),
    *("optimizer={class: SGD}", "export.checkpoint=none"),
]
SMALL_ENCODER = "model.encoder={class: ResNet, depth: 10, units: [1, 1], width: 4, stem: standard, block_strides: null}"
MODELS = sorted(
    name
    for name, model in registry.registered("model").items()
    if model.__module__.startswith("estimator_kit") and not model.trains_itself
)


def shipped_config(model):
    configs = sorted((ROOT / "configs").glob("*.yaml"), key=lambda path: len(path.name))
    path = next((path for path in configs if read_layers(path)[0]["model"]["class"] == model), None)
    assert path, f"{model} needs a config under configs/"
    return path


def settings_for(model, scratch):
    path = shipped_config(model)
    if "hub_module" in registry.lookup("model", model).model_fields:
        config, settings = settings_for("Supervised", scratch)
        return path, [
            *SHRINK,
            f"model.hub_module={kit.train(config, scratch, [*settings, 'export.checkpoint=best']).export}",
        ]
    options = registry.lookup("model", model).model_fields
    return path, SHRINK + [SMALL_ENCODER] * ("encoder" in options) + ["model.grid=32"] * ("grid" in options)


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in MODELS])
def case(request, tmp_path_factory):
    path, settings = settings_for(request.param, tmp_path_factory.mktemp("module"))
    run = tmp_path_factory.mktemp(request.param)
    return path, settings, run, kit.train(path, run, [*settings, "export.checkpoint=best"])


@pytest.fixture(scope="module")
def initial(case, tmp_path_factory):
    run = tmp_path_factory.mktemp("initial")
    kit.train(case[0], run, [*case[1], "train_steps=0", "evaluation.mode=none"])
    return weights(run)


def update_errors(initial, expected, found):
    """|found - expected| / |expected - initial| for each variable.

    An update that is zero but for rounding is measured against 1% of the largest of its kind, trained or statistic.
    """
    assert initial.keys() == expected.keys() == found.keys()
    sizes = {name: np.linalg.norm(expected[name] - initial[name]) for name in initial}
    errors = {}
    for name, size in sizes.items():
        largest = max(each for other, each in sizes.items() if ("/moving_" in other) == ("/moving_" in name))
        assert largest > 0
        errors[name] = np.linalg.norm(found[name] - expected[name]) / max(size, largest / 100)
    return errors


def test_it_resumes_exactly_scores_at_any_batch_size_and_predicts(case, tmp_path):
    path, settings, run, result = case
    assert np.isfinite(list(result.metrics.values())).all()
    for steps in (1, 2):
        kit.train(path, tmp_path / "parts", [*settings, f"train_steps={steps}", "evaluation.mode=none"])
    assert_same(everything(run), everything(tmp_path / "parts"))
    assert kit.evaluate(run, overrides=["evaluation.batch_size=3"]).metrics == pytest.approx(result.metrics, abs=1e-5)
    folder = load_config(path, settings).data.folder()
    assert kit.predict(module=result.export, input=folder, output=tmp_path / "out").examples == 20
    assert list((tmp_path / "out").iterdir())


@pytest.mark.exhaustive
@pytest.mark.parametrize("runtime", ["{replicas: 2}", "{strategy: tpu, use_tpu: false}"])
def test_other_runtimes_give_one_devices_update(case, initial, tmp_path, runtime):
    path, settings, run, result = case
    other = kit.train(path, tmp_path, [*settings, f"runtime={runtime}"])
    errors = update_errors(initial, weights(run), weights(tmp_path))
    assert max(errors.values()) < 0.05, errors
    assert other.metrics["loss"] == pytest.approx(result.metrics["loss"], 1e-3) and other.examples == result.examples


@pytest.mark.exhaustive
def test_bfloat16_gives_nearly_float32s_update(case, initial, tmp_path):
    path, settings, run, result = case
    other = kit.train(path, tmp_path, [*settings, "runtime.precision=bfloat16"])
    errors = update_errors(initial, weights(run), weights(tmp_path))
    # Rounding flips ReLUs and maxima, so single variables are far off. A missing or doubled update has an error of 1.
    assert 0 < np.median(list(errors.values())) < 0.25 and max(errors.values()) < 0.75, errors
    assert other.metrics["loss"] == pytest.approx(result.metrics["loss"], 0.2)


@pytest.mark.exhaustive
def test_its_step_compiles_under_xla_with_static_shapes(case, tmp_path):
    experiment = Experiment(load_config(*case[:2]), RunDir(tmp_path))
    with tf.Graph().as_default():
        step = tf1.train.create_global_step()
        batch = tf1.data.make_one_shot_iterator(training_input(experiment)()).get_next()
        assert all(rows.shape.is_fully_defined() for rows in batch.values())

        @tf.function(jit_compile=True, autograph=False)
        def compiled(batch):
            return TrainStep(experiment.model, batch, experiment.recipe(), Replicas(), static_shapes=True).loss

        loss = compiled(batch)
        with tf1.Session() as session:
            session.run([tf1.global_variables_initializer(), tf1.local_variables_initializer()])
            assert np.isfinite(session.run(loss)) and session.run(step) == 1


class GraphBuilt(Exception):
    pass


@contextlib.contextmanager
def stand_in_tpu(graphs):
    """Eight cores that exist only as metadata. Building a session hands over the graph instead."""
    cpu = tf1.Session().list_devices()[:1]
    metadata = tf.tpu.experimental.TPUSystemMetadata(
        num_cores=8, num_hosts=1, num_of_cores_per_host=8, topology=None, devices=cpu
    )

    def no_session(*args, **kwargs):
        graphs.append(tf1.get_default_graph())
        raise GraphBuilt

    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver", return_value=None),
        mock.patch("tensorflow.python.tpu.tpu_system_metadata._query_tpu_system_metadata", return_value=metadata),
        mock.patch("tensorflow.python.training.monitored_session.ChiefSessionCreator.create_session", no_session),
        pytest.raises(GraphBuilt),
    ):
        yield


@pytest.mark.exhaustive
def test_its_tpu_graphs_build(case, tmp_path):
    path, settings, run, _ = case
    on_tpu, graphs = (
        ["runtime={strategy: tpu, precision: auto, tpu: {evaluator_name: second}}", "evaluation.batch_size=16"],
        [],
    )
    with stand_in_tpu(graphs):
        kit.train(path, tmp_path, [*settings, *on_tpu, "batch_size=16"])
    with stand_in_tpu(graphs):
        kit.evaluate(run, overrides=on_tpu)
    definitions = [graph.as_graph_def() for graph in graphs]
    nodes = [[*each.node, *(node for body in each.library.function for node in body.node_def)] for each in definitions]
    training, evaluation = ({node.op for node in each} for each in nodes)
    assert {"TPUReplicateMetadata", "CrossReplicaSum", "OutfeedEnqueueTuple"} <= training
    assert {"TPUReplicateMetadata", "OutfeedEnqueueTuple"} <= evaluation
    assert any(node.op == "Cast" and node.attr["DstT"].type == tf.bfloat16.as_datatype_enum for node in nodes[0])
