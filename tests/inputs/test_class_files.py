"""Masks with a file for each class. A cat marks pixel 1, a dog pixel 2 and a hedge pixel 3."""

import numpy as np
import pytest

from estimator_kit.errors import UserError
from estimator_kit.inputs.source import Facts
from tests.inputs.test_layouts import data, put_image, put_mask
from tests.support import examples, save

PIXELS = {"cat": 1, "dog": 2, "hedge": 3}
SHOWN = {1: ["cat", "dog"], 2: ["cat"], 3: ["cat", "hedge"], 4: ["dog"], 5: ["cat"]}


def write(root, mask, image="images/{n}.png", shown=SHOWN):
    for number, own in shown.items():
        put_image(root / image.format(n=number), number)
        for name in own:
            put_mask(root / mask.format(n=number, c=name, i=PIXELS[name]), PIXELS[name])


def marked(source, labels):
    """Returns the class of each pixel that is not background, by the image's number."""
    return {
        each["image"][0, 0, 0]: {pixel: labels[index] for pixel, index in enumerate(each["mask"].ravel()) if index}
        for each in examples(source)
    }


def read(root, split="train", **options):
    prepared = data(root, holdout=0, **options).prepare()
    return marked(prepared.splits[split], prepared.labels)


def expected(shown=SHOWN, **renamed):
    return {number: {PIXELS[name]: renamed.get(name, name) for name in own} for number, own in shown.items()}


@pytest.mark.parametrize("shown", [SHOWN, {1: ["cat"], 2: ["dog"], 3: ["cat"]}])
@pytest.mark.parametrize(
    "layout",
    [
        ("masks/{n}_{c}.png",),
        ("masks/{n}_{c}_mask.png",),
        ("masks/{n}_{c}_{n}.png",),
        ("images/{n}_{c}.png",),
        ("masks/{c}/{n}.png",),
        ("masks/{c}/{n}_mask.png",),
        ("masks/{n}/{c}.png",),
        ("x{n}/mask_{c}.png", "x{n}/image.png"),
        ("x{n}/masks/{c}.png", "x{n}/images/x{n}.png"),
        ("2. Segmentation/{i}. Any {c}/IDRiD_{n}_{c}.tif", "1. Original Images/IDRiD_{n}.jpg"),
    ],
)
def test_each_file_is_a_class(tmp_path, layout, shown):
    write(tmp_path, *layout, shown=shown)
    assert read(tmp_path) == expected(shown)


@pytest.mark.parametrize("shown", [SHOWN, dict.fromkeys([1, 2, 3], ("cat", "dog"))])
@pytest.mark.parametrize("mask", ["masks/{n}_{i}.png", "masks/{n}_label{i}.png"])
def test_numbers_that_do_not_count_objects_need_their_meaning(tmp_path, mask, shown):
    write(tmp_path, mask, shown=shown)
    with pytest.raises(UserError, match="classes or objects"):
        read(tmp_path)
    assert read(tmp_path, classes={"background": 0, "cat": "_1", "dog": "_2", "hedge": "_3"}) == expected(shown)
    assert read(tmp_path, classes={"background": 0, "any": 255}) == expected(shown, **dict.fromkeys(PIXELS, "any"))


def test_folders_beside_the_images_are_classes_on_request(tmp_path):
    write(tmp_path, "{c}_masks/{n}.png")
    with pytest.raises(UserError, match="if each folder is a class"):
        read(tmp_path)
    assert read(tmp_path, masks=".") == expected()


def test_options_choose_and_join_the_classes(tmp_path):
    write(tmp_path, "masks/{n}_{c}_mask.png")
    assert read(tmp_path, mask_suffix="_mask") == expected()
    classes = {"background": 0, "pet": ["cat", "dog"], "hedge": 2}
    assert read(tmp_path, classes=classes) == expected(cat="pet", dog="pet")
    joined = read(tmp_path, mask_suffix=[f"_{name}_mask" for name in PIXELS])
    assert joined == expected(**dict.fromkeys(PIXELS, "foreground"))
    with pytest.raises(UserError, match="several kinds.*data.classes"):
        read(tmp_path, classes={"background": 0, "thing": 255})


@pytest.mark.parametrize("options", [{}, {"classes": {"background": 0} | PIXELS}])
def test_data_with_one_of_the_classes_keeps_its_index(tmp_path, options):
    write(tmp_path, "train/masks/{c}/{n}.png", "train/images/{n}.png")
    write(tmp_path, "val/masks/{c}/{n}.png", "val/images/{n}.png", {6: ["dog"]})
    assert read(tmp_path, "validation", **options) == {6: {2: "dog"}}
    prepared = data(tmp_path, **options).prepare()
    facts = Facts(labels=prepared.labels, extra=prepared.extra)
    assert marked(data(tmp_path, **options).open_labelled(str(tmp_path / "val"), facts), facts.labels) == {
        6: {2: "dog"}
    }


def test_the_smaller_mask_covers_the_larger_and_near_copies_need_naming(tmp_path):
    for number in (1, 2):
        put_image(tmp_path / f"images/{number}.png", number)
        for name, count in {"cup": 2, "disc": 3}.items():
            red = (np.arange(32).reshape(4, 8, 1) < count) * np.array([255, 0, 0])
            save(tmp_path / f"masks/{number}_{name}.png", red.astype(np.uint8))
    with pytest.raises(UserError, match="mostly the same pixels.*data.classes"):
        read(tmp_path)
    assert read(tmp_path, classes={"background": 0, "cup": 1, "disc": 2})[1] == {0: "cup", 1: "cup", 2: "disc"}


@pytest.mark.parametrize(
    ("mask", "shown"),
    [
        ("masks/{n}_expert{i}.png", SHOWN),
        ("masks/{n}_expert{i}.png", {1: ["cat"], 2: ["dog"]}),
        ("masks/expert_{i}/{n}.png", SHOWN),
    ],
)
def test_numbered_kinds_are_classes_only_if_named(tmp_path, mask, shown):
    write(tmp_path, mask, shown=shown)
    with pytest.raises(UserError, match="several kinds"):
        read(tmp_path)
    classes = {"background": 0} | {name: f"expert{pixel}" for name, pixel in PIXELS.items()}
    assert read(tmp_path, classes=classes) == expected(shown)
