import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as hnp
from PIL import Image

from estimator_kit.errors import UserError
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.masks import run_length
from tests.support import save, write_pairs

MASK = np.array([[0, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]], np.uint8)
IMAGE = np.arange(12, dtype=np.uint8).reshape(4, 3) * 20


def splits(root, **options):
    return Data.model_validate({"class": "ImageMasks", "root": str(root), **options}).prepare().splits


def only(root, **options):
    (source,) = splits(root, holdout=0, **options).values()
    assert len(source) == 1
    return source.read(0)


def palette(indices, colours):
    picture = Image.fromarray(indices).convert("P")
    picture.putpalette(colours)
    return picture


@pytest.mark.parametrize(
    "pixels",
    [
        MASK,
        MASK * 255,
        MASK.astype(bool),
        MASK.astype(np.uint16) * 65535,
        np.stack([MASK * 255] * 3, -1),
        np.stack([np.full_like(MASK, 255)] * 3 + [MASK * 255], -1),
        palette(MASK, [0, 0, 0, 128, 0, 0]),
        palette(1 - MASK, [255, 255, 255, 0, 0, 0]),
    ],
    ids=["0-1", "0-255", "1-bit", "16-bit", "rgb", "alpha", "palette", "optimised"],
)
def test_binary_masks_in_any_form(tmp_path, pixels):
    save(tmp_path / "images/a.png", IMAGE)
    save(tmp_path / "masks/a.png", pixels)
    np.testing.assert_array_equal(only(tmp_path)["mask"][..., 0], MASK)


@pytest.mark.parametrize(
    "pixels", [IMAGE, np.stack([IMAGE] * 3 + [np.full_like(IMAGE, 255)], -1), IMAGE.astype(np.uint16) * 257]
)
def test_images_in_any_form_among_stray_files(tmp_path, pixels):
    save(tmp_path / "Images/A.JPG", pixels, format="PNG")
    save(tmp_path / "MASKS/a_mask.png", MASK)
    for stray in ("._A.JPG", "A.mat", "Thumbs.db"):
        (tmp_path / "Images" / stray).write_text("stray")
    np.testing.assert_array_equal(only(tmp_path)["image"], np.stack([IMAGE] * 3, -1))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    save(tmp_path / "images/a.png", np.rot90(IMAGE), exif=exif)
    save(tmp_path / "masks/a.png", MASK)
    np.testing.assert_array_equal(only(tmp_path)["image"][..., 0], IMAGE)


@pytest.mark.parametrize(("image", "masks"), [("a/images/a.png", "a/masks"), ("images/a.png", "masks/a")])
def test_one_mask_file_for_each_object(tmp_path, image, masks):
    save(tmp_path / image, IMAGE)
    for row in range(3):
        save(tmp_path / masks / f"{row}.png", MASK * (np.arange(4) == row)[:, None] * np.uint8(255))
    np.testing.assert_array_equal(only(tmp_path)["mask"][..., 0], MASK)


def test_classes_by_level_or_colour_with_void(tmp_path):
    levels = np.array([[1, 2, 3]] * 4, np.uint8)
    save(tmp_path / "images/a.png", IMAGE)
    save(tmp_path / "masks/a.png", levels)
    assert only(tmp_path, classes={"ground": 2, "pet": 1}, void=3)["mask"][0, :, 0].tolist() == [1, 0, -1]
    with pytest.raises(UserError, match=r"a\.png holds the values 1, 2, 3, and the config does not explain 2, 3"):
        only(tmp_path)
    save(tmp_path / "masks/a.png", np.array([[[0, 0, 0], [255, 128, 0], [0, 0, 9]]] * 4, np.uint8))
    classes = {"ground": "#000000", "blue": "#000009", "orange": "#FF8000"}
    assert only(tmp_path, classes=classes)["mask"][0, :, 0].tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    "table", ["id,rle_mask\na,2 2 5 2\n", "\ufeffRLE_Mask;ID\r\n\r\n2 2;a.png\r\n 5 2;a.png\r\n;\r\n"]
)
def test_masks_in_a_run_length_table(tmp_path, table):
    save(tmp_path / "images/a.png", IMAGE)
    (tmp_path / "train.csv").write_text(table)
    np.testing.assert_array_equal(only(tmp_path, masks="train.csv")["mask"][..., 0], MASK)


@given(hnp.arrays(bool, hnp.array_shapes(min_dims=2, max_dims=2)))
def test_run_lengths_count_down_the_columns_from_one(mask):
    runs = []
    for place, value in enumerate(
        [mask[row, column] for column in range(mask.shape[1]) for row in range(len(mask))], 1
    ):
        if value and runs and sum(runs[-1]) == place:
            runs[-1][1] += 1
        elif value:
            runs.append([place, 1])
    text = " ".join(f"{start} {length}" for start, length in runs)
    assert run_length.encode(mask) == text
    np.testing.assert_array_equal(run_length.decode(text, mask.shape, "test"), mask)


def test_splits_from_folders_globs_and_lists(tmp_path):
    write_pairs(tmp_path / "a/train", 3), write_pairs(tmp_path / "a/Val", 2)
    assert {name: len(source) for name, source in splits(tmp_path / "a").items()} == {"train": 3, "validation": 2}
    root = write_pairs(tmp_path / "b")
    for name, text in {
        "t1": "# comment\n0 cat 1\r\n\r\n1 dog 2",
        "t2": "2.png\n",
        "check": "3\n4",
        "leak": "0",
    }.items():
        (root / f"{name}.txt").write_text(text)
    found = splits(root, splits={"train": "t?.txt", "validation": ["check.txt"]})
    assert (found["train"].ids, found["validation"].ids) == (["0", "1", "2"], ["3", "4"])
    with pytest.raises(UserError, match="share .*0.png"):
        splits(root, splits={"train": "t1.txt", "validation": "leak.txt"})


def test_a_group_stays_on_one_side(tmp_path):
    root = write_pairs(tmp_path, 1)
    for name in (f"patient{patient}_{scan}" for patient in range(12) for scan in range(3)):
        for folder in ("images", "masks"):
            shutil.copy(root / folder / "0.png", root / folder / f"{name}.png")
    found = splits(root, group_by=r"^[^_]+")
    sides = [{name.split("_")[0] for name in source.ids} for source in found.values()]
    assert len(sides) == 2 and all(sides) and not sides[0] & sides[1]
