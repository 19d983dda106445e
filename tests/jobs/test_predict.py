import csv
import html

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import estimator_kit as kit
from tests.support import TINY_UNET, save, train

NAMES = ["<img src=x>", *(f"image{number}" for number in range(11))]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Images of mixed sizes whose bright pixels are the mask."""
    root = tmp_path_factory.mktemp("data")
    for number, name in enumerate(NAMES):
        image = np.random.RandomState(number).randint(0, 256, (4 + number % 3, 5), np.uint8).repeat(4, 0).repeat(4, 1)
        save(root / f"images/{name}.png", image)
        save(root / f"masks/{name}.png", (image > 127).astype(np.uint8))
        save(root / f"thirds/{name}.png", image // 86 + 1)
    return root


@pytest.fixture(scope="module")
def trained(root, tmp_path_factory):
    settings = [
        f"data.root={root}",
        "data.holdout=0",
        "evaluation.split=train",
        "train_steps=20",
        "checkpoint.save_steps=10",
    ]
    return train(
        tmp_path_factory.mktemp("run"), *settings, "learning_rate.base=0.02", "export.checkpoint=best", base=TINY_UNET
    )


def read(folder):
    return [np.asarray(Image.open(folder / f"{name}.png")) for name in NAMES]


def test_predict_uses_what_analyze_found_and_scores_as_it_said(root, trained, tmp_path):
    found = kit.analyze(trained.model_dir)
    assert found.metrics["map_iou"] >= trained.metrics["map_iou"] and found.settings["model.threshold"] != 0.5
    assert kit.evaluate(trained.model_dir).metrics["mean_iou"] == pytest.approx(found.metrics["mean_iou"])
    kit.predict(module=trained.export, input=root / "images", output=tmp_path)
    ious = [
        ((a > 0) & (b > 0)).sum() / ((a > 0) | (b > 0)).sum()
        for a, b in zip(read(root / "masks"), read(tmp_path), strict=True)
    ]
    with open(found.scores) as table:
        assert {row["id"]: float(row["iou"]) for row in csv.DictReader(table)} == pytest.approx(
            dict(zip(NAMES, ious, strict=True))
        )


def test_flips_ensembles_tiles_and_minimum_area(trained):
    image = np.random.RandomState(0).uniform(0, 255, (192, 176, 3))

    def chances(*settings, checkpoint=20, image=image):
        return kit.Predictor(trained.model_dir, checkpoint, settings)(image=image)["probabilities"]

    plain = chances()
    np.testing.assert_allclose(
        chances("model.flip_average=true"), (plain + chances(image=image[:, ::-1])[:, ::-1]) / 2, atol=1e-5
    )
    np.testing.assert_allclose(chances(checkpoint=[10, 20]), (plain + chances(checkpoint=10)) / 2, atol=1e-5)
    np.testing.assert_allclose(chances("model.tile=128", "model.tile_overlap=64"), plain, atol=0.02)
    assert not kit.Predictor(module=trained.export, overrides=["model.min_area=99999"])(image=image)["mask"].any()


def test_a_gate_blanks_what_it_takes_for_empty(root, trained, tmp_path):
    for threshold in (0, 1):
        gate = train(
            tmp_path / f"gate{threshold}",
            f"data.root={root}",
            "model={class: EmptyMask, encoder: {class: VGG, units: [1], width: 2, dense_units: 0}}",
            f"model.threshold={threshold}",
            base=TINY_UNET,
        )
        kit.predict(module=trained.export, gate=gate.model_dir, input=root, output=tmp_path / "out")
        assert any(mask.any() for mask in read(tmp_path / "out")) == bool(threshold)


def test_several_classes_are_written_with_the_datas_own_values(root, run, tmp_path):
    classes = ["data.masks=thirds", "data.classes={dark: 1, grey: 2, light: 3}", "data.class_weights={grey: 2}"]
    train(
        run,
        f"data.root={root}",
        *classes,
        "train_steps=20",
        "checkpoint.save_steps=20",
        "learning_rate.base=0.02",
        base=TINY_UNET,
    )
    kit.predict(run, input=root / "images", output=tmp_path / "out")
    truth, found = (
        np.concatenate([mask.ravel() for mask in read(folder)]) for folder in (root / "thirds", tmp_path / "out")
    )
    expected = [
        ((truth == value) & (found == value)).sum() / ((truth == value) | (found == value)).sum() for value in (1, 2, 3)
    ]
    metrics = kit.evaluate(run, overrides=["data.holdout=0"], split="train").metrics
    assert (metrics["class_mean_iou"], metrics["iou_light"]) == pytest.approx((np.mean(expected), expected[2]))


def test_the_report_shows_the_worst_images_and_keeps_names_as_text(trained):
    with open(f"{trained.model_dir}/report.html") as file:
        page = file.read()
    assert html.escape(NAMES[0]) in page and NAMES[0] not in page
    assert page.count("data:image/png") == 12 and "best checkpoint" in page and 'src="http' not in page


def test_tensorboard_gets_pictures_and_hyperparameters(trained):
    run, evaluation = (EventAccumulator(f"{trained.model_dir}/{folder}").Reload() for folder in ("", "eval"))
    (content,) = run.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(content).hparams["model.class"].string_value == "ResnetUnet"
    picture = evaluation.Images("The worst images")[-1]
    assert picture.encoded_image_string.startswith(b"\x89PNG") and "loss" in evaluation.Tags()["scalars"]


@pytest.mark.parametrize("image", ["path.png", np.zeros([8, 8, 4])])
def test_a_predictor_names_an_input_that_does_not_fit(trained, image):
    with pytest.raises(kit.UserError, match=r"image: expected numbers of shape \(None, None, 3\)"):
        kit.Predictor(trained.model_dir)(image=image)
