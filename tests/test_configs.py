"""Every shipped config that the conformance suite does not already run builds, and takes a step."""

import numpy as np
import pytest

import estimator_kit as kit
from tests.support import ROOT, save

STEP = [
    "train_steps=1",
    "batch_size=2",
    "export.checkpoint=none",
    "checkpoint.warm_start=null",
    "runtime.precision=float32",
]
NARROW = {
    "ResNet": "model.encoder={width: 4, units: [1, 1, 1, 1]}",
    "RevNet": "model.encoder={width: 4, units: [1, 1, 1, 1]}",
}
SEGMENTERS = [
    "resnetv2unet",
    "inception_resnet_unet",
    "efficientnet_unet",
    "pyramid",
    "hypercolumn",
    "deep_supervision",
    "gated_refinement",
]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SEGMENTERS)
def test_segmenter(name, run):
    settings = [*STEP, "data.generate=12", "data.transforms=[]", "export.checkpoint=best"]
    result = kit.train(ROOT / f"configs/{name}.yaml", run, settings + ["model.encoder.width=8"] * ("_unet" not in name))
    assert np.isfinite(result.metrics["loss"]) and result.export
    assert ("side" in (run / "train.log").read_text()) == (name in ("deep_supervision", "gated_refinement"))


@pytest.mark.parametrize(
    "name", ["resnetunet_tgs", pytest.param("full_scale/resnetunet_tgs", marks=pytest.mark.exhaustive)]
)
def test_the_tgs_layout_from_files_to_a_submission(name, tmp_path, run):
    for number in range(15):
        grey = np.random.RandomState(number).randint(0, 256, (101, 101, 1), np.uint8)
        save(tmp_path / f"{'train' if number < 12 else 'test'}/images/id{number}.png", grey.repeat(3, -1))
        salt = (
            (np.arange(101) < 50) * np.full((101, 1), 65535, np.uint16)
            if number % 2
            else np.zeros((101, 101), np.uint8)
        )
        if number < 12:
            save(tmp_path / f"train/masks/id{number}.png", salt)
    (tmp_path / "depths.csv").write_text("id,z\n")
    kit.train(ROOT / f"configs/{name}.yaml", run, [*STEP, f"data.root={tmp_path}", NARROW["ResNet"]])
    kit.predict(run, input=tmp_path / "test/images", output=tmp_path / "submission.csv")
    lines = (tmp_path / "submission.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["id", "id12", "id13", "id14"] and lines[0] == "id,rle_mask"


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "shards"
    return kit.convert(ROOT / "configs/supervised.yaml", ["data.generate=10"], output=folder).output


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "evaluation"),
    [
        ("supervised", None),
        ("rotation", "linear_eval"),
        ("exemplar", None),
        ("jigsaw", "linear_eval_patches"),
        ("relative_patch_location", None),
    ],
)
def test_imagenet_recipe(name, evaluation, shards, tmp_path):
    settings = [*STEP, f"data.root={shards}"]
    export = f"export.checkpoint={'best' if evaluation else 'none'}"
    result = kit.train(
        ROOT / f"configs/full_scale/{name}.yaml", tmp_path / "first", [*settings, NARROW["ResNet"], export]
    )
    if evaluation:
        settings.append(f"model.hub_module={result.model_dir}")
        result = kit.train(ROOT / f"configs/full_scale/{evaluation}.yaml", tmp_path / "second", settings)
    assert result.last_step == 1 and np.isfinite(result.metrics["loss"])
