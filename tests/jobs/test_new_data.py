"""`inspect` on a config's data, and `evaluate --input`."""

import json
import shutil

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit import cli
from estimator_kit.inputs.source import Facts, describe_fields
from tests.support import TINY_UNET, config_file, examples, save, write_pairs

CLASSIFIER = TINY_UNET | {"model": TINY_UNET["model"] | {"class": "Supervised"}}


def classifier(root):
    """Four images of a, one of b and one of c to train on, and one of a to validate on."""
    for level, name in enumerate(["a/0", "a/1", "a/2", "a/3", "b/4", "c/5"]):
        save(root / f"train/{name}.png", np.full((8, 8 + level), 10 + level, np.uint8))
    save(root / "val/a/copy.bmp", np.full((8, 9), 11, np.uint8))
    return CLASSIFIER | {"data": {"class": "ImageFolders", "root": str(root)}}


def test_inspect_describes_all_the_data(tmp_path):
    settings = classifier(tmp_path)
    (tmp_path / "notes.doc").write_text("")
    found = kit.inspect(config=settings)
    data, train = found["data"], found["data"]["splits"]["train"]
    assert train["examples"] == 6 and train["class_shares"] == pytest.approx({"a": 4 / 6, "b": 1 / 6, "c": 1 / 6})
    assert train["fields"]["image"] == {"min_shape": [8, 8, 3], "max_shape": [8, 13, 3], "min": 10, "max": 15}
    assert data["duplicates"] == {"count": 1, "pairs": [{"train": "train/a/1.png", "validation": "val/a/copy.bmp"}]}
    assert list(data["unused"].values()) == [["notes.doc"]] and not data["bad"]
    assert "8 x 8..13 x 3" in str(found) and "66.7%" in str(found)


@pytest.mark.parametrize("numbers", [[0, 7, 29], [1, 2]], ids=["sampled", "not_sampled"])
def test_inspect_lists_every_bad_file(tmp_path, capsys, numbers):
    write_pairs(tmp_path / "data", 30)
    bad = [tmp_path / f"data/{'masks' if number % 2 else 'images'}/{number}.png" for number in numbers]
    for path in bad:
        path.write_bytes(path.read_bytes()[:50])
    settings = TINY_UNET | {"data": {"class": "ImageMasks", "root": str(tmp_path / "data"), "holdout": 0}}
    assert cli.main(["inspect", "--config", str(config_file(tmp_path, settings)), "--json"]) == 2
    out, err = capsys.readouterr()
    assert sorted(int(each["id"]) for each in json.loads(out)["data"]["bad"]) == numbers
    assert all(str(path) in err for path in bad)


def test_new_data_is_scored_whole_with_the_runs_classes(tmp_path):
    kit.train(classifier(tmp_path / "data"), tmp_path / "run", ["evaluation.max_batches=1"])
    shutil.rmtree(tmp_path / "data")
    for index in range(7):
        save(tmp_path / f"new/c/{index}.png", np.full((8, 8), 99, np.uint8))
    result = kit.evaluate(tmp_path / "run", input=tmp_path / "new")
    probabilities = kit.Predictor(tmp_path / "run")(image=np.full((8, 8, 3), 99, np.uint8))["probabilities"]
    assert result.examples == 7 and not (result.capped or result.same_data)
    assert result.metrics["loss"] == pytest.approx(-np.log(probabilities[2]), 1e-4)
    (tmp_path / "new/c").rename(tmp_path / "new/d")
    with pytest.raises(kit.UserError, match="no class 'd'"):
        kit.evaluate(tmp_path / "run", input=tmp_path / "new")


@pytest.mark.parametrize("name", ["ImageFolders", "ImageTable", "ImageMasks", "Captions", "Spans", "Kitti"])
def test_every_data_class_opens_all_of_its_own_folder_with_labels(name):
    data = kit.Data.model_validate({"class": name, "generate": 10})
    prepared = data.prepare()
    expected = [row for source in prepared.splits.values() for row in examples(source)]
    facts = Facts(labels=prepared.labels, extra=prepared.extra, fields=describe_fields(expected[:1]))
    found = examples(data.open_labelled(data.folder(), facts))

    def contents(rows):
        return sorted([(key, np.asarray(row[key]).tobytes()) for key in sorted(row) if key != "id"] for row in rows)

    assert contents(found) == contents(expected)


def test_new_deep_images_are_scaled_by_the_runs_range(tmp_path):
    for index in range(6):
        pixels = np.random.RandomState(index).randint(0, 1024, (8, 8)).astype(np.uint16)
        save(tmp_path / f"data/{'train' if index < 4 else 'val'}/{'ab'[index % 2]}/{index}.png", pixels)
    settings = CLASSIFIER | {"data": {"class": "ImageFolders", "root": str(tmp_path / "data")}}
    trained = kit.train(settings, tmp_path / "run")
    assert kit.evaluate(tmp_path / "run", input=tmp_path / "data/val").metrics == pytest.approx(trained.metrics)


def test_inspect_reports_data_that_cannot_be_listed(tmp_path):
    (tmp_path / "labels.csv").write_text("image,label\n1.png,a\n2.png,b\n3.png,b")
    (tmp_path / "3.png").write_text("no image")
    with pytest.raises(kit.UserError) as raised:
        kit.inspect(config=CLASSIFIER | {"data": {"class": "ImageTable", "root": str(tmp_path)}})
    missing, damaged = (each["error"] for each in raised.value.result["data"]["bad"])
    assert "1.png" in missing and "2.png" in missing and "3.png" in damaged and damaged in str(raised.value)


def test_new_annotations_get_the_runs_class_indices(tmp_path):
    save(tmp_path / "images/0.png", np.zeros((8, 8), np.uint8))
    coco = {
        "images": [{"id": 0, "file_name": "0.png", "height": 8, "width": 8}],
        "categories": [{"id": 1, "name": "dog"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 1, "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]]}],
    }
    (tmp_path / "annotations.json").write_text(json.dumps(coco))
    data = kit.Data.model_validate({"class": "ImageMasks", "root": "gone"})
    (row,) = examples(data.open_labelled(str(tmp_path), Facts(labels=["background", "cat", "dog"])))
    assert row["mask"][1, 1] == 2 and row["mask"][7, 7] == 0
