import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.pretrained import sources
from estimator_kit.run_dir import tensors
from tests.support import TINY_UNET, TOY, everything, records, train, weights


def warm(path, **more):
    return f"checkpoint.warm_start={json.dumps({'checkpoint_path': str(path), **more})}"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(tmp_path_factory.mktemp("source"), "update.moving_average=0.9", "export.checkpoint=best")


@pytest.mark.parametrize("kind", ["run", "module", "prefix"])
def test_a_warm_started_run_gives_the_sources_metrics_before_its_first_step(source, run, kind):
    path = {"run": source.model_dir, "module": source.export, "prefix": f"{source.model_dir}/model.ckpt-{source.step}"}[
        kind
    ]
    train(run, warm(path), "seed=1", "update.moving_average=0.5", "evaluation.at_start=true", "train_steps=1")
    assert records(run)[0].metrics == source.metrics
    start = everything(run, 0)
    assert start["global_step"] == 0 and not start["training/mean/head/kernel"].any()
    np.testing.assert_array_equal(start["head/kernel"], start["head/kernel/moving_average"])


def test_a_resume_needs_neither_source_nor_map(source, tmp_path, run):
    copy = shutil.copytree(source.model_dir, tmp_path / "copy")
    (copy / "map.json").write_text('\ufeff{\n\t"head/kernel:0": "head/kernel:0"\n}')
    setting = warm(copy, var_map=str(copy / "map.json"), var_init="head|body", exclude="body/norm")
    train(run, setting, "train_steps=5")
    report = json.loads((run / "warm_start.json").read_text())
    assert len(report["loaded"]) == 3 and len(report["initial"]) == 4 and sorted(report["initial"]) == report["unused"]
    shutil.rmtree(copy)
    assert train(run, setting).last_step == 20


def test_object_based_checkpoints_go_by_variable_name_or_path(tmp_path, run):
    kernel, bias = tf.Variable(tf.ones([8, 1]), name="old/w"), tf.Variable([7.0], name="old/b")
    prefix = tf.train.Checkpoint(layer=tf.train.Checkpoint(kernel=kernel, bias=bias)).save(tmp_path / "old/ckpt")
    train(
        run, warm(prefix, var_init="head", var_map={"head/kernel": "old/w", "head/(b.*)": r"layer/\1"}), "train_steps=0"
    )
    assert weights(run)["head/kernel"].sum() == 8 and weights(run)["head/bias"] == 7


def test_every_mismatch_is_listed_with_shapes_and_near_names(tmp_path, run):
    tensors.write(
        str(tmp_path / "old"), {"head/kernel": np.ones((8, 2), np.float32), "head/biases": np.ones(1, np.float32)}
    )
    with pytest.raises(UserError) as caught:
        train(run, warm(tmp_path / "old", var_init=["head", "bodi"]))
    for expected in [
        "'bodi' matches no variable",
        "[8, 1], but the source's head/kernel has [8, 2]",
        "Nearest: head/biases [1]",
    ]:
        assert expected in str(caught.value)
    assert not (run / "run.json").exists()


def torch_resnet(random, second_unit=False):
    """One block of ResNet weights under torchvision's names."""
    shapes = {"conv1": (4, 3, 7, 7), "layer1.0.conv1": (4, 4, 3, 3), "layer1.0.conv2": (4, 4, 3, 3), "fc": (9, 4)}
    values = {f"{name}.weight": random.randn(*shape) for name, shape in shapes.items()}
    for norm in ("bn1", "layer1.0.bn1", "layer1.0.bn2", *["layer1.1.bn1"] * second_unit):
        values |= {f"{norm}.{leaf}": random.rand(4) for leaf in ("weight", "bias", "running_mean", "running_var")}
    return values


def test_pytorch_resnets_need_only_their_name(tmp_path, run, monkeypatch):
    values = {name: value.astype(np.float16) for name, value in torch_resnet(np.random.RandomState(0)).items()}
    save_file(values, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"pretrained_cfg": {"mean": [0.1, 0.2, 0.4], "std": [1, 1, 2]}}')
    monkeypatch.setattr(sources, "_download", lambda handle, name, required=True: str(tmp_path / name))
    settings = [warm("hf://owner/resnet"), "model.encoder.units=[1]", "train_steps=0"]
    train(run, *settings, base=TINY_UNET)
    found = weights(run)
    assert found["encoder/stem/conv/kernel"][5, 2, 1, 3] == values["conv1.weight"][3, 1, 5, 2]
    np.testing.assert_array_equal(
        found["encoder/block1/unit0/norm2/moving_variance"], values["layer1.0.bn2.running_var"]
    )
    np.testing.assert_allclose(
        [found["encoder/input/mean"], found["encoder/input/deviation"]], [[25.5, 51, 102], [255, 255, 510]]
    )
    assert kit.inspect(config=TINY_UNET, overrides=settings)["warm_start"]["unused"] == ["fc.weight"]
    rescaled = [*settings, "data.transforms=[Rescale]", "model.encoder.normalization=none"]
    assert "encoder/input/mean" in kit.inspect(config=TINY_UNET, overrides=rescaled)["warm_start"]["initial"]
    save_file(torch_resnet(np.random.RandomState(0), second_unit=True), tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="deeper network"):
        kit.inspect(config=TINY_UNET, overrides=settings)


def test_a_square_linear_layer_is_transposed_and_bfloat16_is_read(tmp_path, run):
    stored = np.arange(32).reshape(8, 4).astype(tf.bfloat16.as_numpy_dtype)
    save_file({"fc.weight": stored}, tmp_path / "w.safetensors")
    train(
        run,
        warm(tmp_path / "w.safetensors", var_init="body/kernel", var_map={"body/kernel": "fc.weight"}),
        "train_steps=0",
    )
    np.testing.assert_array_equal(weights(run)["body/kernel"], np.arange(32).reshape(8, 4).T)


def test_inspect_lists_the_same_variables_for_config_run_and_module(source, tmp_path):
    expected = kit.inspect(config=TOY)["variables"]
    assert expected["body/kernel"] == [4, 8] and "body/kernel" in str(kit.inspect(source.export))
    assert kit.inspect(source.model_dir)["variables"] == kit.inspect(source.export)["variables"] == expected
    kit.inspect(config=TINY_UNET, batches=tmp_path / "sheet.png")
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 10
    with pytest.raises(UserError, match="pickle"):
        kit.inspect(tmp_path / "weights.pth")
