"""Each image holds its own number, and each mask marks the pixel with that index, so a wrong pair shows."""

import os
import unicodedata

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.layout.unused import unused_files
from estimator_kit.inputs.source import Facts
from tests.support import examples, save

NUMBERS = {"train": [1, 2, 10, 11], "validation": [3, 12], "test": [4, 13]}
USUAL = {"train": "train", "validation": "val", "test": "test"}
LONG = {"train": "Training", "validation": "Validation", "test": "Testing"}


def put_image(path, number):
    save(path, np.full((4, 8), number, np.uint8), format="PNG")


def put_mask(path, number):
    save(path, (np.arange(32).reshape(4, 8) == number).astype(np.uint8) * 255, format="PNG")


def write(root, image, mask, spellings=USUAL, decoys=(), numbers=NUMBERS):
    """`{s}` in a pattern is the split's name and `{n}` the number. Decoys are wrong masks."""
    for split, spelling in spellings.items():
        for number in numbers[split]:
            put_image(root / image.format(s=spelling, n=number), number)
            if mask:
                put_mask(root / mask.format(s=spelling, n=number), number)
            for decoy in decoys:
                put_mask(root / decoy.format(s=spelling, n=number), 31)
    return {split: numbers[split] for split in spellings}


def data(root, kind="ImageMasks", **options):
    return kit.Data.model_validate({"class": kind, "root": str(root), **options})


def read(root, **options):
    """Returns the numbers in each split, after checking that each image has its own mask."""
    found = {}
    for split, source in data(root, holdout=0, **options).prepare().splits.items():
        pairs = [(each["image"][0, 0, 0], np.flatnonzero(each["mask"]).tolist()) for each in examples(source)]
        assert all(marked == [number] for number, marked in pairs)
        found[split] = sorted(number for number, _ in pairs)
    return found


def unused(root, kind="ImageMasks", **options):
    own = data(root, kind, **options)
    return unused_files(own, own.prepare())


WITH_SPLITS = {
    "above": ("{s}/images/{n}.png", "{s}/masks/{n}.png"),
    "inside": ("images/{s}/{n}.png", "masks/{s}/{n}.png"),
    "inside images only": ("images/{s}/{n}.png", "masks/{n}.png"),
    "inside masks only": ("images/{n}.png", "masks/{s}/{n}.png"),
    "beside masks only": ("images/{n}.png", "{s}_masks/{n}.png"),
    "below cities": ("images/bonn/{s}/{n}.png", "masks/bonn/{s}/{n}.png"),
    "wrapped": ("lung_segmentation/v1/{s}/img/{n}.png", "lung_segmentation/v1/{s}/label/{n}.png"),
    "segnet": ("{s}/{n}.png", "{s}annot/{n}.png"),
    "labels beside": ("{s}/{n}.png", "{s}_labels/{n}_L.png"),
    "both named": ("{s}_images/{n}.png", "{s}_masks/{n}.png"),
    "masks in the split": ("{s}/{n}.png", "{s}/masks/{n}.png"),
    "carvana": ("{s}/car_{n}.jpg", "{s}_masks/car_{n}_mask.gif"),
    "ade20k": ("images/{s}/ADE_{s}_{n}.jpg", "annotations/{s}/ADE_{s}_{n}.png", LONG),
    "mmseg": ("img_dir/{s}/{n}.jpg", "ann_dir/{s}/{n}.png"),
    "coco-stuff": ("images/{s}2017/{n}.jpg", "annotations/{s}2017/{n}.png"),
    "nnunet": ("images{s}/a_{n}_0000.png", "labels{s}/a_{n}.png", {"train": "Tr", "test": "Ts"}),
    "glas": ("Warwick QU/{s}_{n}.bmp", "Warwick QU/{s}_{n}_anno.bmp", USUAL | {"test": "testA"}),
    "in file names": ("images/{n}_{s}.png", "masks/{n}_{s}.png"),
    "x and y": ("x_{s}/{n}.png", "y_{s}/{n}.png"),
    "x and y inside": ("{s}/X/{n}.png", "{s}/Y/{n}.png"),
    "duts": ("DUTS-{s}/DUTS-{s}-Image/{n}.jpg", "DUTS-{s}/DUTS-{s}-Mask/{n}.png", {"train": "TR", "test": "TE"}),
    "numbered": (
        "1. Original Images/{s} Set/{n}.jpg",
        "2. All Segmentation Groundtruths/{s} Set/{n}.tif",
        {"train": "a. Training", "test": "b. Testing"},
    ),
    "roboflow": ("{s}/{n}_jpg.rf.ab.jpg", "{s}/{n}_jpg.rf.ab_mask.png", USUAL | {"validation": "valid"}),
    "deepglobe": ("{s}/{n}_sat.jpg", "{s}/{n}_mask.png"),
    "polyps": ("{s}Dataset/image/{n}.png", "{s}Dataset/masks/{n}.png", {"train": "Train", "test": "Test"}),
    "bowl": ("stage1_{s}/x{n}/images/x{n}.png", "stage1_{s}/x{n}/masks/abc.png"),
    "loveda": ("{s}/area{n}/images_png/1.png", "{s}/area{n}/masks_png/1.png"),
    "cityscapes": (
        "leftImg8bit/{s}/bonn/bonn_{n}_leftImg8bit.png",
        "gtFine/{s}/bonn/bonn_{n}_gtFine_labelIds.png",
        USUAL,
        ["gtFine/{s}/bonn/bonn_{n}_gtFine_color.png", "gtFine/{s}/bonn/bonn_{n}_gtFine_instanceIds.png"],
    ),
    "cityscapes unzipped": (
        "leftImg8bit_trainvaltest/leftImg8bit/{s}/bonn/bonn_{n}_leftImg8bit.png",
        "gtFine_trainvaltest/gtFine/{s}/bonn/bonn_{n}_gtFine_labelIds.png",
    ),
    "drive": (
        "{s}/images/{n}_{s}.tif",
        "{s}/1st_manual/{n}_manual1.gif",
        {"train": "training", "test": "test"},
        ["{s}/mask/{n}_{s}_mask.gif", "{s}/2nd_manual/{n}_manual2.gif"],
    ),
    "isic 2017": (
        "ISIC-2017_{s}_Data/ISIC_{n}.jpg",
        "ISIC-2017_{s}_Part1_GroundTruth/ISIC_{n}_segmentation.png",
        LONG,
        ["ISIC-2017_{s}_Data/ISIC_{n}_superpixels.png"],
    ),
    "isic 2018": (
        "ISIC2018_Task1-2_{s}_Input/ISIC_{n}.jpg",
        "ISIC2018_Task1_{s}_GroundTruth/ISIC_{n}_segmentation.png",
        LONG,
    ),
}
WITHOUT_SPLITS = {
    "kvasir": ("Kvasir-SEG/images/{n}.jpg", "Kvasir-SEG/masks/{n}.jpg"),
    "suffix": ("images/lesion_{n}.jpg", "masks/lesion_{n}_segmentation.png"),
    "suffixes": ("images/{n}_image.png", "masks/{n}-gt.png"),
    "no separator": ("images/{n}.png", "masks/{n}mask.png"),
    "extension kept": ("images/{n}.jpg", "masks/{n}.jpg.png"),
    "prefixes": ("images/img_{n}.png", "masks/mask_{n}.png"),
    "prefixes in one folder": ("image{n}.png", "label{n}.png"),
    "unusual images": ("xrays/{n}.png", "Ground Truth/{n}.png"),
    "flat masks": ("images/p{n}/{n}.png", "masks/{n}.png"),
    "trimaps": ("images/{n}.jpg", "annotations/trimaps/{n}.png"),
    "lgg": ("kaggle_3m/TCGA_{n}/TCGA_{n}_1.tif", "kaggle_3m/TCGA_{n}/TCGA_{n}_1_mask.tif"),
    "busi": ("Dataset_BUSI_with_GT/benign/benign ({n}).png", "Dataset_BUSI_with_GT/benign/benign ({n})_mask.png"),
    "folder each": ("case{n}/image.png", "case{n}/mask.png"),
    "numbered folders": ("train_{n}/images/a.png", "train_{n}/masks/a.png"),
    "image suffix in one folder": ("{n}_img.png", "{n}.png"),
    "twins": ("Imgs/{n}.jpg", "Imgs/{n}.png"),
    "unusual suffix": ("{n}.png", "{n}_vessels.png"),
    "accents": (unicodedata.normalize("NFD", "images/é{n}.png"), "masks/É{n}.png"),
    "other encoding": (os.fsdecode(b"images/\xe9{n}.png"), os.fsdecode(b"masks/\xe9{n}_mask.png")),
}


@pytest.mark.parametrize("layout", WITH_SPLITS)
def test_splits_and_masks_are_found_with_no_options(tmp_path, layout):
    expected = write(tmp_path, *WITH_SPLITS[layout])
    assert read(tmp_path) == expected


@pytest.mark.parametrize("layout", WITHOUT_SPLITS)
def test_masks_are_found_with_no_options(tmp_path, layout):
    expected = write(tmp_path, *WITHOUT_SPLITS[layout], {"train": ""})
    assert read(tmp_path) == expected


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("segnet", {"images": "train", "masks": "trainannot"}),
        ("segnet", {"splits": USUAL}),
        ("both named", {"images": "train_images", "masks": "train_masks"}),
        ("above", {"images": "train/images", "masks": "train/masks"}),
        ("inside", {"images": "images/train", "masks": "masks/train"}),
        ("inside", {"splits": {split: f"images/{name}" for split, name in USUAL.items()}}),
        ("cityscapes", {"images": "leftImg8bit", "masks": "gtFine", "mask_suffix": "_labelIds"}),
        ("cityscapes", {"splits": {split: f"leftImg8bit/{name}/*" for split, name in USUAL.items()}}),
        ("glas", {"splits": {split: f"*/{name}*.bmp" for split, name in USUAL.items()}}),
        ("duts", {"splits": {"train": "DUTS-TR", "test": "DUTS-TE"}}),
        ("drive", {"masks": "1st_manual"}),
        ("deepglobe", {"images": ".", "masks": "."}),
    ],
)
def test_options_that_name_the_folders_keep_the_splits(tmp_path, layout, options):
    expected = write(tmp_path, *WITH_SPLITS[layout])
    assert read(tmp_path, **options) == expected


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    shape=st.sampled_from(["{s}/FOLDER", "FOLDER/{s}", "{s}_FOLDER", "FOLDER-{s}", "data/FOLDER/{s}/a"]),
    image=st.tuples(st.sampled_from(["images", "Img", "JPEGImages"]), st.sampled_from(["", "_rgb", "-sat"])),
    mask=st.tuples(st.sampled_from(["masks", "Labels", "gt"]), st.sampled_from(["", "_mask", "-seg", "_m", ".gt"])),
    stem=st.sampled_from(["{n}", "a_{n}", "a_1_{n}", "scan ({n})", "é.{n}"]),
    spellings=st.sampled_from([USUAL, LONG, {"train": "TRAIN", "validation": "dev"}]),
    own=st.permutations(range(31)),
    counts=st.tuples(*[st.integers(1, 5)] * 3),
)
def test_any_usual_layout_gives_each_image_its_mask_and_split(
    tmp_path_factory, shape, image, mask, stem, spellings, own, counts
):
    root = tmp_path_factory.mktemp("layout")
    numbers = {split: sorted(own[5 * index :][: counts[index]]) for index, split in enumerate(USUAL)}
    patterns = [f"{shape.replace('FOLDER', folder)}/{stem}{suffix}.png" for folder, suffix in (image, mask)]
    expected = write(root, *patterns, spellings, numbers=numbers)
    assert read(root) == expected
    assert unused(root, holdout=0) == {}


def test_lists_of_ids_are_splits(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    write(root, "JPEGImages/{n}.jpg", "SegmentationClass/{n}.png", decoys=["SegmentationObject/{n}.png"])
    put_image(root / "JPEGImages/20.jpg", 20)
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    for name, text in {"train": "1\n2", "val": "JPEGImages/3.jpg", "trainval": "1\n2\n3", "test": "20"}.items():
        (root / f"ImageSets/Segmentation/{name}.txt").write_text(text)
    assert read(tmp_path) == {"train": [1, 2], "validation": [3]}


def test_splits_may_repeat_names_but_not_share_a_mask(tmp_path):
    for number, split in enumerate(["train", "val"]):
        put_image(tmp_path / f"a/images/{split}/0.png", number), put_mask(tmp_path / f"a/masks/{split}/0.png", number)
        put_image(tmp_path / f"b/images/{split}/0.png", number), put_mask(tmp_path / "b/masks/0.png", number)
    assert read(tmp_path / "a") == {"train": [0], "validation": [1]}
    with pytest.raises(UserError, match="would both get the mask"):
        read(tmp_path / "b")


def test_a_validation_folder_beside_the_data_is_kept_and_a_test_folder_gets_no_foreign_masks(tmp_path):
    write(tmp_path, "images/{n}.png", "masks/{n}.png", {"train": ""})
    write(tmp_path, "val/images/{n}.png", "val/masks/{n}.png", {"validation": ""})
    put_image(tmp_path / "test/images/1.png", 9)
    assert read(tmp_path) == {split: NUMBERS[split] for split in ("train", "validation")}


@pytest.mark.parametrize("names", [("a_mask", "a_mask_1", "a_mask_2"), ("a_0", "a_1", "a_2")])
def test_several_masks_of_an_image_are_joined(tmp_path, names):
    put_image(tmp_path / "images/a.png", 0)
    for number, name in enumerate(names):
        put_mask(tmp_path / f"masks/{name}.png", number)
    assert np.flatnonzero(data(tmp_path, holdout=0).prepare().splits["train"].read(0)["mask"]).tolist() == [0, 1, 2]


def test_what_is_ambiguous_is_refused_with_its_option(tmp_path):
    train = {"train": ""}
    expected = write(tmp_path / "a", "{n}.jpg", "{n}_1stHO.png", train, ["{n}_2ndHO.png"])
    with pytest.raises(UserError, match="several kinds.*data.mask_suffix"):
        read(tmp_path / "a")
    assert read(tmp_path / "a", mask_suffix="_1stHO") == expected
    write(tmp_path / "b", "images/{n}.png", "labels/{n}.png", train, ["gt/{n}.png"])
    with pytest.raises(UserError, match="several places.*data.masks"):
        read(tmp_path / "b")
    assert read(tmp_path / "b", masks="labels") == expected
    write(tmp_path / "d", "images/{n}_rgb.png", "masks/{n}_mask.png", train, ["images/{n}_nir.png"])
    assert read(tmp_path / "d", image_suffix="_rgb") == expected
    write(tmp_path / "c", "{s}/images/{n}.png", "{s}/masks/{n}.png", {"train": "fit", "test": "check"})
    with pytest.raises(UserError, match="If they are splits"):
        read(tmp_path / "c")


@pytest.mark.parametrize("name", ["F/{n}.png", "FHand/Spain_{n}_FHand.png", "{s}/F/{n}.png"])
def test_two_folders_of_images_are_refused_with_their_option(tmp_path, name):
    image, mask, other = (name.replace("F", folder) for folder in ("S2", "Label", "S1"))
    expected = write(tmp_path, image, mask, {"train": "train"}, [other])
    with pytest.raises(UserError, match="several folders of images.*S1.*S2.*data.images"):
        read(tmp_path)
    assert read(tmp_path, images=image.split("/")[-2]) == expected


def test_an_image_without_its_mask_never_gets_another(tmp_path):
    write(tmp_path, "images/{n}.png", "masks/{n}.png", {"train": ""})
    put_image(tmp_path / "images/5.png", 5)
    for name in ("50", "5_b", "5_1"):
        put_mask(tmp_path / f"masks/{name}.png", 31)
    with pytest.raises(UserError, match=r"5\.png has no mask"):
        read(tmp_path)
    assert read(tmp_path, missing_masks="skip") == {"train": NUMBERS["train"]}
    assert not data(tmp_path, missing_masks="empty", holdout=0).prepare().splits["train"].read(4)["mask"].any()


@pytest.mark.parametrize("layout", ["lgg", "suffix", "folder each"])
def test_predict_takes_no_mask_for_an_image(tmp_path, layout):
    write(tmp_path, *WITHOUT_SPLITS[layout], {"train": ""})
    source = data(tmp_path).open(str(tmp_path), Facts())
    assert sorted(each["image"][0, 0, 0] for each in examples(source)) == NUMBERS["train"]


def test_each_folder_is_listed_once_and_a_loop_of_links_ends(tmp_path, monkeypatch):
    write(tmp_path, *WITH_SPLITS["cityscapes"])
    (tmp_path / "gtFine/train/again").symlink_to(tmp_path)
    listed, entries = [], folders.entries
    monkeypatch.setattr(folders, "entries", lambda folder: listed.append(folder) or entries(folder))
    assert read(tmp_path) == NUMBERS
    assert len(listed) == len(set(listed))


def classes(root, **options):
    prepared = data(root, "ImageFolders", holdout=0, **options).prepare()
    return {
        split: sorted((prepared.labels[each["label"]], each["image"][0, 0, 0]) for each in examples(source))
        for split, source in prepared.splits.items()
    }


@pytest.mark.parametrize("spellings", [USUAL, LONG])
@pytest.mark.parametrize(
    "folder",
    ["{s}/C", "C/{s}", "pets/{s}/C", "{s}_set/C", "seg_{s}/seg_{s}/C", "images/{s}/C/deep"],
)
def test_a_split_is_never_taken_for_a_class(tmp_path, folder, spellings):
    for number, name in enumerate(["cat", "dog"]):
        write(
            tmp_path,
            folder.replace("C", name) + "/{n}.png",
            None,
            spellings,
            numbers={split: [own[number]] for split, own in NUMBERS.items()},
        )
    assert classes(tmp_path) == {split: [("cat", own[0]), ("dog", own[1])] for split, own in NUMBERS.items()}


def test_a_class_is_not_taken_for_a_split(tmp_path):
    labels = ["bullet_train", "flag_te", "flag_tr", "test_tube", "train", "train_station"]
    for name in labels:
        put_image(tmp_path / name / "0.png", 0)
    assert classes(tmp_path) == {"train": [(name, 0) for name in labels]}
    put_image(tmp_path / "test/0.png", 0)
    with pytest.raises(UserError, match="if 'train' is a class"):
        classes(tmp_path)


def test_splits_in_file_names_can_be_ignored(tmp_path):
    write(tmp_path / "a", *WITH_SPLITS["glas"])
    assert read(tmp_path / "a", splits={"train": "."}) == {"train": [1, 2, 3, 4, 10, 11, 12, 13]}
    for number, name in enumerate(["cat/train_1", "dog/train_2", "dog/val_1", "dog/stray"]):
        put_image(tmp_path / f"b/{name}.png", number)
    assert classes(tmp_path / "b") == {"train": [("cat", 0), ("dog", 1)], "validation": [("dog", 2)]}
    assert list(unused(tmp_path / "b", "ImageFolders").values()) == [["dog/stray.png"]]
    assert len(classes(tmp_path / "b", splits={"train": "."})["train"]) == 4
    for name in ("train", "test_tube"):
        put_image(tmp_path / f"c/{name}/{name}_1.png", 0)
    assert classes(tmp_path / "c") == {"train": [("test_tube", 0), ("train", 0)]}


def test_a_split_among_the_class_folders(tmp_path):
    for number, name in enumerate(["cat", "dog", "val/dog", "test/unknown"]):
        put_image(tmp_path / name / "0.png", number)
    assert classes(tmp_path) == {"train": [("cat", 0), ("dog", 1)], "validation": [("dog", 2)]}


def test_class_folders_in_any_encoding_and_either_unicode_form(tmp_path):
    for number, name in enumerate(["train/cafe\u0301", os.fsdecode(b"train/th\xe9"), "val/caf\u00e9"]):
        put_image(tmp_path / name / "0.png", number)
    assert classes(tmp_path) == {"train": [("cafe\u0301", 0), ("th\\xe9", 1)], "validation": [("cafe\u0301", 2)]}


@pytest.mark.parametrize("field", ["label", "y"])
def test_stratify_works_for_a_data_class_of_your_own(field):
    source = kit.Source([str(n) for n in range(100)], lambda n: {"x": 0.5, field: int(n < 10)})
    for seed in range(5):
        held = kit.HoldoutData(stratify=True, split_seed=seed).hold_out({"train": source})["validation"]
        assert sorted(each[field] for each in examples(held)) == [0] * 18 + [1] * 2
    with pytest.raises(UserError, match="data.stratify needs"):
        kit.HoldoutData(stratify=True).hold_out({"train": kit.Source(["a", "b"], lambda n: {"x": 0.5})})


def test_unused_files_are_counted_with_their_reasons(tmp_path):
    write(tmp_path, "{s}/images/{n}.png", "{s}/masks/{n}.png", {"train": "train"})
    for name in ("train/masks/9.png", "train/labels/1.png", "test/images/1.png", "extra/1.png", ".cache/1.png"):
        put_mask(tmp_path / name, 0)
    for name in ("train/images/7.heic", "val.txt"):
        (tmp_path / name).write_text("1")
    assert unused(tmp_path) == {
        "among the masks, but not the mask of any image that is used": ["train/masks/9.png"],
        "in another folder of masks (see data.masks)": ["train/labels/1.png"],
        "in a test split without labels, which is left for predict": ["test/images/1.png"],
        "in other folders": ["extra/1.png"],
        "with a suffix that is not read": ["train/images/7.heic"],
        "named after a split, but not read (see data.splits)": ["val.txt"],
    }
