"""Every shipped config that the conformance suite does not already run builds, and takes a step."""

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.inputs.formats.images import encode_png
from tests.support import ROOT, save, write_records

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
QUICK_DATA = ["data={generate: 12, masks: masks, splits: null, classes: null}", "evaluation.monitor=loss"]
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


def records_for(name, folder):
    """The settings that give a published recipe a few generated records, and a small network."""
    random = np.random.RandomState(0)
    if name == "span_classifier":
        return ["data.generate=20"]
    if name.startswith("align"):
        for split in ("train", "validation"):
            (folder / split).mkdir()
            pictures = [encode_png(pixels) for pixels in random.randint(0, 256, (3, 9, 9, 3), np.uint8)]
            write_records(folder / split / "0.tfrecord", [{"jpg": [each], "txt": [b"some noise"]} for each in pictures])
        small = "model={encoder: {variant: 0}, bert: {layers: 1, width: 64, vocabulary: null}}"
        return [f"data.root={folder}", small, "data.transforms.1.size=64"]
    frame = {
        "lidars/points_xyz": random.uniform(-2, 2, 90).tolist(),
        "lidars/points_feature": random.uniform(size=60).tolist(),
        "objects/box": [1.0, 0.0, 0.0, 4.0, 2.0, 1.5, 0.0] * 2,
        "objects/label": [1, 2],
        **dict.fromkeys(("objects/combined_difficulty_level", "objects/num_points"), [1, 1]),
    }
    for split in ("train", "valid"):
        write_records(folder / f"{split}-0", [frame] * 2)
    return [f"data.root={folder}", "model={grid: 32, cylinder_grid: 16, max_points: 64, point_width: 8, head_width: 8}"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name", ["span_classifier", "align_cc3m", "align_coyo", "pillars_vehicle", "pillars_pedestrian"]
)
def test_text_and_lidar_recipe(name, tmp_path, run):
    result = kit.train(ROOT / f"configs/full_scale/{name}.yaml", run, [*STEP, *records_for(name, tmp_path)])
    assert result.last_step == 1 and np.isfinite(result.metrics["loss"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["quick_nuclei", "quick_pets"])
def test_quick_recipe(name, run):
    result = kit.train(ROOT / f"configs/{name}.yaml", run, [*STEP, *QUICK_DATA])
    assert result.last_step == 1 and np.isfinite(result.metrics["loss"])
