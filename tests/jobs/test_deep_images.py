"""Deep values and any number of channels, from the files to an export."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import estimator_kit as kit
from tests.support import TINY_UNET, save, train, weights

EXPORTING = ["export.checkpoint=best", "evaluation.every_steps=2"]


def levels(index, bands):
    values = np.random.RandomState(index).randint(0, 256, (24, 24, bands))
    values[:2] = np.array([0, 255])[:, None, None]
    return values


def write_tiles(root, bands, gain=4, offset=100):
    (root / "images").mkdir(parents=True)
    for index in range(8):
        stored = (levels(index, bands) * gain + offset).astype(np.uint16)
        tifffile.imwrite(root / f"images/{index}.tif", stored, photometric="minisblack", planarconfig="contig")
        save(root / f"masks/{index}.png", (levels(index, bands)[..., 0] > 127).astype(np.uint8))
    return f"data={{class: ImageMasks, root: {root}}}"


def unet(run, *overrides):
    return train(run, *overrides, base=TINY_UNET | {"data": {}})


def saved_range(run):
    return json.loads((run / "run.json").read_text())["facts"]["pixels"]["range"]


def probabilities(predictor, image):
    return predictor(image=image)["probabilities"]


def test_a_run_its_export_and_its_records_share_one_range(tmp_path, run):
    bands = 2
    data = write_tiles(tmp_path / "data", bands)
    result, path = unet(run, data, *EXPORTING), tmp_path / "data/images/0.tif"
    assert saved_range(run) == [100, 1120] and "data:image/" in (run / "report.html").read_text()
    exported = kit.Predictor(module=result.export)
    expected = exported(image=levels(0, bands).astype(np.uint8))
    for image in (tifffile.imread(path), tifffile.imread(path).astype(float), kit.read_image(str(path))):
        np.testing.assert_allclose(probabilities(exported, image), expected["probabilities"], atol=1e-5)
    kit.predict(module=result.export, input=path, output=tmp_path / "out")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out/0.png")) > 0, expected["mask"].squeeze())

    kit.convert(TINY_UNET | {"data": {}}, [data], output=tmp_path / "records")
    records = [f"data={{class: Records, root: {tmp_path}/records}}"]
    unet(tmp_path / "from_records", *records, "train_steps=0")
    assert saved_range(tmp_path / "from_records") == [100, 1120]
    with pytest.raises(kit.UserError, match="convert again"):
        unet(tmp_path / "other", *records, "data.pixels.range=[0, 9]")


def test_new_labelled_data_and_other_records_are_read_in_the_runs_range(tmp_path, run):
    data, base = write_tiles(tmp_path / "data", 3), TINY_UNET | {"data": {}}
    for name, limits in [("own", [100, 1120]), ("wide", [0, 4095])]:
        kit.convert(base, [data, "data.holdout=0", f"data.pixels.range={limits}"], output=tmp_path / name)
    unet(run, f"data={{class: Records, root: {tmp_path}/own, holdout: 0}}")
    expected = kit.evaluate(run, "latest", split="train").metrics["loss"]
    for name in ("data", "wide"):
        assert kit.evaluate(run, "latest", input=tmp_path / name).metrics["loss"] == pytest.approx(expected, rel=1e-4)


def test_each_member_of_an_ensemble_keeps_its_range(tmp_path):
    data, runs = write_tiles(tmp_path / "data", 3), [tmp_path / "a", tmp_path / "b"]
    for run, limits in zip(runs, ([0, 600], [300, 2000]), strict=True):
        unet(run, data, f"data.pixels.range={limits}")
    image = tifffile.imread(tmp_path / "data/images/0.tif")
    alone = [probabilities(kit.Predictor(run), image) for run in runs]
    np.testing.assert_allclose(probabilities(kit.Predictor(runs), image), np.mean(alone, 0), atol=1e-5)


def test_a_run_that_saved_no_format_resumes_at_its_scale(tmp_path, run):
    for index in range(6):
        save(tmp_path / f"data/images/{index}.png", levels(index, 1)[..., 0].astype(np.uint16) * 4)
        save(tmp_path / f"data/masks/{index}.png", np.eye(24, dtype=np.uint8))
    data = f"data={{class: ImageMasks, root: {tmp_path}/data}}"
    unet(run, data, "data.pixels.range=[0, 65535]")  # as such runs were scaled
    manifest, config = json.loads((run / "run.json").read_text()), kit.config(run / "config.yaml")
    del manifest["facts"]["pixels"], config["data"]["pixels"]
    (run / "run.json").write_text(json.dumps(manifest))
    (run / "config.yaml").write_text(json.dumps(config))
    assert unet(run, data, "train_steps=4").step == 4 and saved_range(run) is None


def test_rgb_weights_start_a_network_of_five_channels(tmp_path):
    train(tmp_path / "rgb", base=TINY_UNET)
    start = f"checkpoint.warm_start.checkpoint_path={tmp_path}/rgb"
    unet(tmp_path / "five", write_tiles(tmp_path / "data", 5), start, "train_steps=0")
    rgb, five = weights(tmp_path / "rgb"), weights(tmp_path / "five")
    expected = rgb["encoder/stem/conv/kernel"][:, :, [0, 1, 2, 0, 1]] / np.array([2, 2, 1, 2, 2])[:, None]
    np.testing.assert_allclose(five["encoder/stem/conv/kernel"], expected, rtol=1e-6)
    np.testing.assert_array_equal(five["encoder/input/mean"], rgb["encoder/input/mean"][[0, 1, 2, 0, 1]])


@pytest.mark.parametrize("transform", ["RandomSaturation", "DepthChannels", "{class: InceptionPreprocess, size: 16}"])
def test_a_transform_that_needs_rgb_is_named(tmp_path, run, transform):
    name = transform.removeprefix("{class: ").partition(",")[0]
    with pytest.raises(kit.UserError, match=f"{name} needs RGB images, and these have 4"):
        unet(run, write_tiles(tmp_path / "data", 4), f"data.transforms=[{transform}]")
