import csv
import logging
import os

import numpy as np
import pytest
from PIL import Image

import estimator_kit as kit
from tests.support import TINY_UNET, TOY, save, train

OLD = os.fsdecode(b"caf\xe9")
"""As an archive from Windows leaves it."""
PIXELS = np.arange(64, dtype=np.uint8).reshape(8, 8)


def rows(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_class_folders_that_are_not_utf_8_reach_the_export_and_its_predictions(tmp_path):
    root = tmp_path / OLD
    for number in range(8):
        save(root / ["tea", OLD][number % 2] / f"{OLD}{number}.png", PIXELS + number)
    model = {"class": "Supervised", "encoder": TINY_UNET["model"]["encoder"]}
    config = TINY_UNET | {"model": model, "data": {"class": "ImageFolders", "root": str(root)}}
    result = train(tmp_path / "run", "export.checkpoint=best", base=config)
    kit.predict(module=result.export, input=root, output=tmp_path / "labels.csv")
    written = rows(tmp_path / "labels.csv")
    assert written[0]["id"] == "caf\\xe9/caf\\xe91.png" and len(written) == 8
    assert {row["label"] for row in written} <= {"caf\\xe9", "tea"}


def test_masks_are_written_for_a_table_with_classes_and_for_such_names(tmp_path, caplog):
    root, run = tmp_path / "data", tmp_path / "run"
    for name in ["a", "b", "c", OLD]:
        save(root / f"train_images/{name}.png", PIXELS)
    save(root / f"test_images/{OLD}/{OLD}.png", PIXELS)
    (root / "train.csv").write_text(
        "ImageId,ClassId,EncodedPixels\n" + "".join(f"{name}.png,3,1 4\n{name}.png,4,9 4\n" for name in "abc")
    )
    with caplog.at_level(logging.WARNING, "estimator_kit"):
        train(run, base=TINY_UNET | {"data": {"class": "ImageMasks", "root": str(root)}})
    assert "1 in a test split without labels" in caplog.text
    kit.predict(run, input=root / "test_images", output=tmp_path / "masks")
    assert set(np.unique(Image.open(tmp_path / f"masks/{OLD}/{OLD}.png"))) <= {0, 1, 2}
    kit.predict(run, input=root / "test_images", output=tmp_path / "masks.csv")
    assert [row["class"] for row in rows(tmp_path / "masks.csv")] == ["3", "4"]


def test_a_run_directory_whose_name_is_not_utf_8_is_refused(tmp_path):
    with pytest.raises(kit.UserError, match="needs a name in UTF-8"):
        kit.train(TOY, tmp_path / os.fsdecode(b"caf\xe9"))
    assert not os.listdir(tmp_path)
