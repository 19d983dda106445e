import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import estimator_kit as kit
from estimator_kit.inputs.formats.pixel_survey import prepare_in_format
from estimator_kit.inputs.source import Facts
from tests.support import examples


def prepared(kind, root, **options):
    return kit.Data.model_validate({"class": kind, "root": str(root), **options}).prepare()


def write_stack(path, pages):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.array(pages, np.uint8), photometric="minisblack")


def write_volumes(root, count, pages=6):
    """Page `n` of all has the level `n`, and a mask that is foreground in row `n % 20` alone."""
    for volume in range(count):
        levels = range(volume * pages, (volume + 1) * pages)
        write_stack(root / f"images/v{volume}.tif", [np.full((20, 24), level) for level in levels])
        write_stack(root / f"masks/v{volume}.tif", [np.eye(20)[:, [level % 20] * 24] for level in levels])


def test_each_page_is_an_example_with_its_mask_and_a_stack_stays_in_one_split(tmp_path):
    write_volumes(tmp_path, 5)
    levels = {}
    for split, source in prepared("ImageMasks", tmp_path).splits.items():
        levels[split] = [int(example["image"][0, 0, 0]) for example in examples(source)]
        assert [example["mask"][:, 0, 0].argmax() for example in examples(source)] == [n % 20 for n in levels[split]]
    assert sorted(levels["train"] + levels["validation"]) == list(range(30))
    assert {n // 6 for n in levels["train"]}.isdisjoint(n // 6 for n in levels["validation"])
    opened = kit.Data.model_validate({"class": "ImageMasks", "root": "."}).open(f"{tmp_path}/images/v1.tif", Facts())
    assert opened.ids[2] == "v1#page0002" and opened.read(2)["image"].max() == 8


def test_a_single_stack_holds_out_runs_of_pages(tmp_path):
    write_volumes(tmp_path, 1, pages=30)
    held = [int(name[-4:]) for name in prepared("ImageMasks", tmp_path).splits["validation"].ids]
    assert held and len(held) == 3 * len({page // 3 for page in held})


def test_a_mask_with_fewer_pages_is_refused(tmp_path):
    write_volumes(tmp_path, 2)
    write_stack(tmp_path / "masks/v1.tif", np.zeros((5, 20, 24)))
    with pytest.raises(kit.UserError, match="v1.tif has 6 page.*has 5"):
        prepared("ImageMasks", tmp_path)


@pytest.mark.parametrize("kind", ["ImageFolders", "ImageTable"])
def test_each_page_has_its_stacks_label(tmp_path, kind):
    names = [f"{'ab'[index % 2]}/{index}.tif" for index in range(6)]
    for index, name in enumerate(names):
        write_stack(tmp_path / name, np.full((5, 20, 24), index % 2))
    (tmp_path / "train.csv").write_text("image,label\n" + "".join(f"{name},{name[0]}\n" for name in names))
    found = [each for source in prepared(kind, tmp_path, stratify=True).splits.values() for each in examples(source)]
    assert len(found) == 30 and all(example["label"] == example["image"].max() for example in found)


def write_turned(root, orientation, drawn_on, tag_mask=False):
    """An image that is white in one corner, where its mask is foreground."""
    stored, exif = np.zeros((6, 8), np.uint8), Image.Exif()
    stored[:2, :3], exif[274] = 255, orientation
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    Image.fromarray(stored).save(root / "images/a.png", exif=exif)
    mask = stored if drawn_on == "stored" else np.asarray(ImageOps.exif_transpose(Image.open(root / "images/a.png")))
    Image.fromarray(mask).save(root / "masks/a.png", **({"exif": exif} if tag_mask else {}))


def is_aligned(root, **options):
    example = prepared("ImageMasks", root, holdout=0, **options).splits["train"].read(0)
    return np.array_equal(example["mask"][..., 0], example["image"][..., 0] // 255)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("drawn_on", ["shown", "stored"])
def test_a_mask_that_exif_could_misalign_needs_the_option(tmp_path, orientation, drawn_on):
    write_turned(tmp_path, orientation, drawn_on)
    assert is_aligned(tmp_path, masks_drawn_on=drawn_on)
    if orientation > 4 and drawn_on == "shown":  # its size tells
        assert is_aligned(tmp_path)
    else:
        with pytest.raises(kit.UserError, match="EXIF.*masks_drawn_on: stored.*or shown"):
            is_aligned(tmp_path)


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_with_its_own_orientation_needs_no_option(tmp_path, orientation):
    write_turned(tmp_path, orientation, "stored", tag_mask=True)
    assert is_aligned(tmp_path)


def test_a_signed_mask_may_have_a_negative_void(tmp_path):
    write_stack(tmp_path / "images/a.tif", np.zeros((1, 3)))
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "masks/a.tif", np.array([[0, -9999, 1]], np.int16))
    source = prepared("ImageMasks", tmp_path, holdout=0, void=-9999).splits["train"]
    assert source.read(0)["mask"].ravel().tolist() == [0, -1, 1]


def test_pages_may_be_bands(tmp_path):
    write_volumes(tmp_path, 1)
    write_stack(tmp_path / "masks/v0.tif", np.eye(20, 24))
    options = {"class": "ImageMasks", "root": str(tmp_path), "holdout": 0}
    with pytest.raises(kit.UserError, match="data.pixels.pages: bands"):
        prepare_in_format(kit.Data.model_validate(options))
    source = prepare_in_format(kit.Data.model_validate(options | {"pixels": {"pages": "bands"}})).splits["train"]
    assert list(source.ids) == ["v0"] and source.read(0)["image"][0, 0].tolist() == list(range(6))


def test_a_stack_is_refused_where_one_image_is_expected_unless_the_run_saved_no_format(tmp_path):
    write_stack(tmp_path / "a.tif", [np.full((20, 24), level) for level in (7, 8)])
    (tmp_path / "captions.csv").write_text("image,caption\na.tif,cells")
    data = kit.Data.model_validate({"class": "Captions", "root": str(tmp_path), "holdout": 0})
    for read in (lambda: kit.read_image(f"{tmp_path}/a.tif"), lambda: prepare_in_format(data).splits["train"].read(0)):
        with pytest.raises(kit.UserError, match="a.tif is a stack of 2 pages.*pages: bands.*`page`"):
            read()
    assert (prepare_in_format(data, Facts().pixels).splits["train"].read(0)["image"] == 7).all()


def test_a_stack_under_another_suffix_is_refused_and_not_cut_to_one_page(tmp_path):
    tifffile.imwrite(tmp_path / "volume.png", np.zeros((5, 8, 8), np.uint8), photometric="minisblack")
    source = kit.Data.model_validate({"class": "ImageFolders", "root": str(tmp_path), "holdout": 0}).prepare()
    with pytest.raises(kit.UserError, match="volume.png"):
        source.splits["train"].read(0)
