"""Every registered model, through the shipped config that uses it, shrunk to run in seconds."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit import registry
from estimator_kit.compat import tf, tf1
from estimator_kit.config.reading import read_layers
from estimator_kit.estimator.train_step import TrainStep
from estimator_kit.experiment.config import load_config
from estimator_kit.experiment.experiment import resolve
from estimator_kit.jobs.conformance import Suite
from estimator_kit.networks import layers
from estimator_kit.networks.replicas import Replicas
from estimator_kit.run_dir.directory import RunDir
from tests.support import ROOT, TOY

SHRINK = ["data.generate=20", "checkpoint.warm_start=null"]
SMALL_ENCODER = "model.encoder={class: ResNet, depth: 10, units: [1, 1], width: 4, stem: standard, block_strides: null}"
MODELS = sorted(
    name
    for name, model in registry.registered("model").items()
    if model.__module__.startswith("estimator_kit.model_fns")
)


def shipped_config(model):
    configs = sorted((ROOT / "configs").glob("*.yaml"), key=lambda path: len(path.name))
    path = next((path for path in configs if read_layers(path)[0]["model"]["class"] == model), None)
    assert path, f"{model} needs a config under configs/"
    return path


def settings_for(model, scratch):
    path = shipped_config(model)
    if "hub_module" in registry.lookup("model", model).model_fields:
        source = Suite(*settings_for("Supervised", scratch), str(scratch))
        source.check("export")
        return path, [*SHRINK, f"model.hub_module={scratch}/reference"]
    options = registry.lookup("model", model).model_fields
    return path, SHRINK + [SMALL_ENCODER] * ("encoder" in options) + ["model.grid=32"] * ("grid" in options)


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in MODELS])
def suite(request, tmp_path_factory):
    return Suite(*settings_for(request.param, tmp_path_factory.mktemp("module")), str(tmp_path_factory.mktemp("suite")))


def test_it_exports_resumes_exactly_scores_at_any_batch_size_and_predicts(suite, tmp_path):
    for name in ("export", "resume", "batch_size"):
        suite.check(name)
    assert np.isfinite(list(suite.reference.metrics.values())).all()
    folder, module = (
        load_config(suite.config, suite.overrides).data.folder(),
        f"{suite.reference.model_dir}/export/hub/2",
    )
    assert kit.predict(module=module, input=folder, output=tmp_path / "out").examples == 20
    assert list((tmp_path / "out").glob("[!.]*"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("runtime", ["mirrored", "tpu_estimator"])
def test_other_runtimes_give_one_devices_update(suite, runtime):
    suite.check(runtime)


@pytest.mark.exhaustive
def test_bfloat16_gives_nearly_float32s_update(suite, tmp_path):
    """Built-in models are held to tighter limits than the suite's."""
    other = kit.train(suite.config, tmp_path, [*suite.overrides, "runtime.precision=bfloat16"])
    errors = suite.update_errors(other)
    assert 0 < np.median(list(errors.values())) < 0.25 and max(errors.values()) < 0.75, errors
    assert other.metrics["loss"] == pytest.approx(suite.reference.metrics["loss"], 0.2)


@kit.register
class Careless(kit.Model):
    """Its noise is stateful, and it centres each batch by hand."""

    inputs, targets = ("x",), ("y",)

    def network(self, scope, inputs):
        x = inputs["x"] - tf.reduce_mean(inputs["x"], 0)
        return layers.dense(scope / "line", x + tf.random.normal(tf.shape(x)) * float(scope.run.training), 1)[:, 0]

    def losses(self, outputs, batch):
        return {"square": tf.square(outputs - batch["y"])}


def test_one_call_passes_a_sound_class_and_names_the_faults_of_a_careless_one():
    kit.check_conformance(TOY)
    with pytest.raises(kit.UserError) as caught:
        kit.check_conformance(TOY, ["model=Careless"], checks=["resume", "batch_size", "mirrored"])
    for fault in ("resume: These differ: line/bias", "batch_size: These differ: loss", "mirrored: Other updates"):
        assert fault in str(caught.value)


@pytest.mark.exhaustive
def test_its_step_compiles_under_xla_with_static_shapes(suite, tmp_path):
    experiment = resolve(load_config(suite.config, suite.overrides), RunDir(tmp_path))
    with tf.Graph().as_default():
        step = tf1.train.create_global_step()
        batch = tf1.data.make_one_shot_iterator(experiment.backend.train_input()()).get_next()
        assert all(rows.shape.is_fully_defined() for rows in batch.values())

        @tf.function(jit_compile=True, autograph=False)
        def compiled(batch):
            return TrainStep(experiment.model, batch, experiment.backend.recipe, Replicas(), static_shapes=True).loss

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
def test_its_tpu_graphs_build(suite, tmp_path):
    path, settings, run = suite.config, suite.overrides, suite.reference.model_dir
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
