"""Tiny stand-ins in the layouts of well-known data sets, read with only the root and the class values."""

import itertools
from collections import Counter

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.errors import UserError
from tests.inputs.test_layouts import NUMBERS, USUAL, classes, data, put_image, read, write
from tests.support import examples, save


@pytest.fixture(params=["", "download/data set"])
def folder(request, tmp_path):
    """The data's own folder, at or below the root, among what macOS and Windows leave behind."""
    own = tmp_path / request.param
    put_image(tmp_path / "__MACOSX/train/images/1.png", 99)
    for place in (own, own / "train"):
        place.mkdir(parents=True, exist_ok=True)
        for name in ("Thumbs.db", "desktop.ini", ".DS_Store", "._1.png"):
            (place / name).write_bytes(b"\xd0\xcf\0")
    return own


def write_with_values(folder, mask, values):
    """Image n has the last of `values` (void) at pixel 0, the second at pixel n and the first elsewhere."""
    write(folder, "{s}/0001TP_{n}.png", None)
    for split, name in USUAL.items():
        for number in NUMBERS[split]:
            indices = np.bincount([0, 0, number], minlength=32).reshape(4, 8)
            save(folder / mask.format(s=name, n=number), np.array(values, np.uint8)[indices])


def check_values(root, **options):
    splits = data(root, **options).prepare().splits
    for split, numbers in NUMBERS.items():
        found = {each["image"][0, 0, 0]: each["mask"].ravel().tolist() for each in examples(splits[split])}
        assert found == {number: [-1, *(int(pixel == number) for pixel in range(1, 32))] for number in numbers}


def test_segnet_tutorial(tmp_path, folder):
    write_with_values(folder, "{s}annot/0001TP_{n}.png", [0, 3, 11])
    for split, name in USUAL.items():
        line = "/SegNet/CamVid/{s}/0001TP_{n}.png /SegNet/CamVid/{s}annot/0001TP_{n}.png\n"
        (folder / f"{name}.txt").write_text("".join(line.format(s=name, n=number) for number in NUMBERS[split]))
    values = {"classes": {"sky": 0, "road": 3}, "void": 11}
    check_values(tmp_path, **values)
    check_values(folder, splits={split: f"{name}.txt" for split, name in USUAL.items()}, **values)


def test_colour_masks_beside_their_legend(tmp_path, folder):
    write_with_values(folder, "{s}_labels/0001TP_{n}_L.png", [(128, 128, 128), (128, 64, 128), (0, 0, 0)])
    (folder / "class_dict.csv").write_text("name,r,g,b\nSky,128,128,128\nRoad,128,64,128\nVoid,0,0,0\n")
    (folder / "label_colors.txt").write_text("128 128 128\tSky\n128 64 128\tRoad\n0 0 0\t\tVoid\n")
    check_values(tmp_path, classes={"Sky": "#808080", "Road": "#804080"}, void="#000000")
    with pytest.raises(UserError, match="#804080.*data.classes"):
        read(tmp_path)


def test_a_competition_with_masks_and_tables(tmp_path, folder):
    write(folder, "{s}/images/a{n}.png", None, {"train": "train", "test": "test"})
    for number in NUMBERS["train"]:
        save(folder / f"train/masks/a{number}.png", (np.arange(32).reshape(4, 8) == number).astype(np.uint16) * 65535)
    for name, header, split in [("train", "rle_mask", "train"), ("sample_submission", "rle_mask", "test")]:
        (folder / f"{name}.csv").write_text(f"id,{header}\n" + "".join(f"a{n},1 1\n" for n in NUMBERS[split]))
    (folder / "depths.csv").write_text("id,z\na1,300\na4,20\n")
    assert read(tmp_path) == {"train": NUMBERS["train"]}


def test_nnunet_without_test_labels(tmp_path):
    write(tmp_path, "imagesTr/a_{n}_0000.png", "labelsTr/a_{n}.png", {"train": ""})
    write(tmp_path, "imagesTs/a_{n}_0000.png", None, {"test": ""})
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "road": 1}}')
    assert read(tmp_path) == {"train": NUMBERS["train"]}


def test_tiny_imagenet(tmp_path, folder):
    for number, name in enumerate(["n01", "n02"]):
        put_image(folder / f"train/{name}/images/{name}_0.JPEG", number)
        (folder / f"train/{name}/{name}_boxes.txt").write_text(f"{name}_0.JPEG\t0\t0\t3\t3\n")
        put_image(folder / f"val/images/val_{number}.JPEG", 10 + number)
    put_image(folder / "test/images/test_0.JPEG", 20)
    (folder / "words.txt").write_text("n01\tgoldfish\nn02\tfrog\n")
    with pytest.raises(UserError, match="no list beside them"):
        classes(tmp_path)
    (folder / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t0\t3\t3\nval_1.JPEG\tn01\t0\t0\t3\t3\n")
    assert classes(tmp_path) == {"train": [("n01", 0), ("n02", 1)], "validation": [("n01", 11), ("n02", 10)]}


def test_imagenette(tmp_path, folder):
    paths = ["train/n01/ILSVRC2012_val_1.JPEG", "train/n02/n02_1.JPEG", "val/n02/ILSVRC2012_val_2.JPEG"]
    for number, path in enumerate(paths):
        put_image(folder / path, number)
    rows = "".join(f"{path},n01,{path.startswith('val')}\n" for path in paths)
    (folder / "noisy_imagenette.csv").write_text(f"path,noisy_labels_5,is_valid\n{rows}")
    assert classes(tmp_path) == {"train": [("n01", 0), ("n02", 1)], "validation": [("n02", 2)]}


def test_grey_digits_with_only_train_and_test(tmp_path, folder):
    for number, name in enumerate(["train/0", "train/1", "test/0", "test/1"]):
        save(folder / name / "0.png", np.full((28, 28), number, np.uint8))
    assert classes(tmp_path) == {"train": [("0", 0), ("1", 1)], "test": [("0", 2), ("1", 3)]}


def photograph(seed):
    return np.random.RandomState(seed).randint(0, 255, (8, 8, 3), np.uint8)


def prepare(kind, root, **options):
    return kit.Data.model_validate({"class": kind, "root": str(root), "holdout": 0, **options}).prepare()


@pytest.mark.parametrize("mask", ["{}.png", "{}_mask.png"])
def test_class_folders_leave_out_masks_and_a_stray_picture(tmp_path, mask):
    for number in range(24):
        save(tmp_path / "ab"[number % 2] / f"{number}.jpg", photograph(number))
        save(tmp_path / "ab"[number % 2] / mask.format(number), np.eye(8, dtype=np.uint8) * 255)
    save(tmp_path / "overview.png", photograph(99))
    prepared = prepare("ImageFolders", tmp_path)
    assert set(prepared.splits["train"].ids) == {f"{'ab'[number % 2]}/{number}.jpg" for number in range(24)}
    assert Counter(prepared.skipped.values()) == {"the mask of another image": 24, "beside the class folders": 1}


def test_photographs_in_two_formats_are_not_taken_for_masks(tmp_path):
    for number, suffix in itertools.product(range(4), ("jpg", "png")):
        save(tmp_path / "ab"[number % 2] / f"{number}.{suffix}", photograph(number))
    assert len(prepare("ImageFolders", tmp_path).splits["train"]) == 8


def test_a_repository_whose_classes_lie_one_level_down_is_refused(tmp_path):
    for number in range(12):
        save(tmp_path / f"Dataset/{number % 3}/{number}.png", photograph(number))
    save(tmp_path / "Examples/1.png", photograph(99))
    with pytest.raises(UserError, match=r"or those in .*Dataset \(0, 1, 2\)"):
        prepare("ImageFolders", tmp_path)
    assert prepare("ImageFolders", tmp_path, splits={"train": "."}).labels == ["Dataset", "Examples"]


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("{}.bmp", "{}.png", {}),
        ("{}.png", "{}.bmp", {}),
        ("{}.bmp", "{}.png", {"image_suffix": ".bmp", "mask_suffix": ".png"}),
        ("raw/{:02}.tif", "labels/labels{:08}.png", {}),
    ],
)
def test_masks_that_differ_by_format_or_by_leading_zeros(tmp_path, image, mask, options):
    for number in range(4):
        save(tmp_path / image.format(number), photograph(number))
        save(tmp_path / mask.format(number), np.eye(8, k=number, dtype=np.uint8) * 255)
    found = examples(prepare("ImageMasks", tmp_path, **options).splits["train"])
    assert len(found) == 4
    for number, example in enumerate(found):
        assert np.array_equal(example["image"], photograph(number))
        assert np.array_equal(example["mask"][..., 0], np.eye(8, k=number))
        assert np.array_equal(kit.read_image(tmp_path / image.format(number)), photograph(number))
