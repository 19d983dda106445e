import base64
import io
import json

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image
from pycocotools import mask as coco_mask

import estimator_kit as kit
from estimator_kit.errors import UserError
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.masks import polygons, regions
from estimator_kit.inputs.masks.values import MaskValues
from tests.support import examples, save

SIZE = (12, 16)
IMAGE = np.zeros(SIZE, np.uint8)
SQUARE = [[2, 1, 6, 1, 6, 4, 2, 4]]
seeded = settings(derandomize=True, deadline=None)


def block(value=1, rows=slice(1, 4), columns=slice(2, 6)):
    mask = np.zeros(SIZE, np.uint8)
    mask[rows, columns] = value
    return mask


def read(root, **options):
    """Returns the class names, and the masks of each split by id."""
    prepared = kit.Data.model_validate({"class": "ImageMasks", "root": str(root), "holdout": 0, **options}).prepare()
    return prepared.labels, {
        split: {each["id"]: each["mask"][..., 0].tolist() for each in examples(source)}
        for split, source in prepared.splits.items()
    }


def coco(objects, names=("a.png",), size=SIZE):
    """`objects` are (image index, category id, segmentation)."""
    return {
        "images": [{"id": n, "file_name": name, "height": size[0], "width": size[1]} for n, name in enumerate(names)],
        "annotations": [{"image_id": n, "category_id": kind, "segmentation": shape} for n, kind, shape in objects],
        "categories": [{"id": 0, "name": "pets"}, {"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}],
    }


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def drawn(shape, size):
    (annotation,) = polygons.coco("test", coco([(0, 3, shape)], size=size)).annotations
    return annotation.regions[0].draw(size)


@pytest.mark.parametrize(
    ("images", "file", "name"),
    [
        ("{}", "{}/_annotations.coco.json", "{}.png"),
        ("{}2017", "annotations/instances_{}2017.json", "{}.png"),
        ("images/{}", "annotations/{}.json", "images\\{0}\\{0}.png"),
        ("images", "{}.json", "/home/someone/{}.png"),
    ],
)
def test_coco_files_are_found_for_each_split(tmp_path, images, file, name):
    for split, kind in [("train", 7), ("val", 3)]:
        save(tmp_path / images.format(split) / f"{split}.png", IMAGE)
        put(tmp_path / file.format(split), coco([(0, kind, SQUARE)], [name.format(split)]))
    labels, masks = read(tmp_path)
    assert labels == ["background", "cat", "dog"]
    assert {split: list(own.values()) for split, own in masks.items()} == {
        "train": [block(2).tolist()],
        "validation": [block(1).tolist()],
    }


def test_categories_by_name_or_number_and_images_without_objects(tmp_path):
    for name in "abc":
        save(tmp_path / f"images/{name}.png", IMAGE)
    put(tmp_path / "all.json", coco([(0, 3, SQUARE), (0, 7, [[4, 1, 6, 1, 6, 4, 4, 4]])], ["a.png", "b.png"]))
    right = block(columns=slice(4, 6)).astype(int)
    for options, expected in [
        ({}, block() + right),
        ({"classes": {"ground": 0, "dog": 1, "cat": 2}}, block(2) - right),
        ({"classes": {"ground": 0, "pet": ["Cat", 7]}}, block()),
        ({"void": "dog"}, block() - 2 * right),
    ]:
        assert read(tmp_path, **options)[1] == {"train": {"a": expected.tolist(), "b": IMAGE.tolist()}}
    with pytest.raises(UserError, match="does not explain the category 'dog'"):
        read(tmp_path, classes={"ground": 0, "cat": 3})


@seeded
@given(hnp.arrays(np.uint8, hnp.array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.integers(0, 1)))
def test_both_kinds_of_coco_runs(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    plain = np.diff([0, *edges, mask.size]).tolist()
    for counts in (plain, coco_mask.encode(np.asfortranarray(mask))["counts"].decode()):
        np.testing.assert_array_equal(drawn({"counts": counts, "size": list(mask.shape)}, mask.shape), mask)


@seeded
@given(st.lists(st.tuples(st.floats(-5, 20), st.floats(-5, 20)), min_size=3, max_size=8))
def test_a_polygon_covers_the_pixels_whose_centres_it_holds(points):
    hull = shapely.MultiPoint(points).convex_hull
    if hull.area > 1:
        rows, columns = np.indices(SIZE) + 0.5
        is_clear = shapely.distance(shapely.points(columns, rows), hull.exterior) > 0.5
        mask = drawn([np.ravel(hull.exterior.coords).tolist()], SIZE)
        np.testing.assert_array_equal(mask[is_clear], shapely.contains_xy(hull, columns, rows)[is_clear])


@seeded
@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.text("0123<PQo`z", max_size=9),
        lambda inner: st.lists(inner, max_size=8) | st.fixed_dictionaries({"counts": inner, "size": st.just([12, 16])}),
    )
)
def test_any_segmentation_is_drawn_or_explained(shape):
    try:
        (annotation,) = polygons.coco("test", coco([(0, 3, shape)])).annotations
        assert all(region.draw(SIZE).shape == SIZE for region in annotation.regions)
    except UserError as error:
        assert "test (annotation 0)" in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: coco([(0, 3, [[0, 0, 1e12, 0, 5, 5]])]), "coordinate"),
        (lambda: coco([(0, 3, [[0, 0, 9e5, 9e5] * 4])]), "pixels of outline"),
        (lambda: coco([(0, 3, [[1] * 200_002])]), "100,000 points"),
        (lambda: coco([(0, 3, SQUARE * 10_001)]), "10,000 polygons"),
        (lambda: coco([(0, 3, SQUARE)] * 20_001), "20,000 objects"),
        (lambda: coco([(0, 3, {"counts": [0, 10**10], "size": [10**5, 10**5]})]), "do not add up"),
        (lambda: coco([(0, 3, SQUARE)], size=(10**6, 10**6)), "but the image has 16x12"),
        (lambda: coco([(0, 9, SQUARE)]), "category_id 9"),
        (lambda: coco([(0, 3, [])]), "boxes are not enough"),
        (lambda: coco([(0, 3, SQUARE)], ["../../outside.png"]), "has no mask"),
        (lambda: "[" * 100_000, "nested too deeply"),
    ],
)
def test_limits_and_bad_coco_files(tmp_path, content, message):
    save(tmp_path / "data/images/a.png", IMAGE), save(tmp_path / "outside.png", IMAGE)
    put(tmp_path / "data/all.json", content())
    with pytest.raises(UserError, match=message):
        read(tmp_path / "data", masks="all.json")


@pytest.mark.parametrize(("images", "labels"), [(".", "."), ("images", "images"), ("images", "annotations")])
def test_labelme_shapes(tmp_path, images, labels):
    patch = base64.b64encode(encode_png(np.ones((3, 4), np.uint8))).decode()
    shapes = {
        "a": {"label": "cat", "points": np.reshape(SQUARE, (4, 2)).tolist()},
        "b": {"label": "dog", "shape_type": "rectangle", "points": [[6, 4], [2, 1]]},
        "c": {"label": "cat", "shape_type": "mask", "points": [[2, 1], [5, 3]], "mask": patch},
        "d": {"label": "cat", "shape_type": "circle", "points": [[8, 6], [8, 7.3]]},
        "e": {"label": "nose", "shape_type": "point", "points": [[2, 1]]},
    }
    for name, shape in shapes.items():
        save(tmp_path / images / f"{name}.png", IMAGE)
        put(tmp_path / labels / f"{name}.json", {"shapes": [shape], "imagePath": "../../outside.png"})
    expected = [block(), block(2), block(), block(1, slice(5, 7), slice(7, 9)), IMAGE]
    assert read(tmp_path) == (
        ["background", "cat", "dog"],
        {"train": {name: mask.tolist() for name, mask in zip(shapes, expected, strict=True)}},
    )


@pytest.mark.parametrize("pattern", ["{split}/{kind}", "{kind}/{split}"])
def test_yolo_polygons(tmp_path, pattern):
    outline = " ".join(map(str, (np.reshape(SQUARE, (4, 2)) / SIZE[::-1]).ravel()))
    put(tmp_path / "data.yaml", "train: ../elsewhere\nnames: [dog, cat]")
    for split in ("train", "val", "test"):
        for name in "ab":
            save(tmp_path / pattern.format(split=split, kind="images") / f"{name}.png", IMAGE)
    for number, split in enumerate(["train", "val"]):
        put(labels := tmp_path / pattern.format(split=split, kind="labels") / "a.txt", f"{number} {outline}\n")
    names, masks = read(tmp_path)
    assert names == ["background", "cat", "dog"]
    assert {split: list(own.values()) for split, own in masks.items()} == {
        "train": [block(2).tolist(), IMAGE.tolist()],
        "validation": [block(1).tolist(), IMAGE.tolist()],
    }
    for text, message in [("0 .5 .5 .1 .1", "this is a box"), ("0 0 0 9e9 0 1 1", "is not YOLO's")]:
        put(labels, text)
        with pytest.raises(UserError, match=message):
            read(tmp_path)


RUNS = "26 3 38 3 50 3 62 3"


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        (f"ImageId,EncodedPixels\na.png,{RUNS}\nb.png,\n", ["foreground"]),
        (f"img,rle_mask\na.png,{RUNS}\nb.png,-1\n", ["foreground"]),
        (f"ImageId,ClassId,EncodedPixels\na.png,2,{RUNS}\n", ["2"]),
        (f"ImageId_ClassId,EncodedPixels\na.png_1,\na.png_2,{RUNS}\nb.png_1,\n", ["2"]),
        (f"id,class,segmentation\na,large_bowel,{RUNS}\nb,stomach,\n", ["large_bowel"]),
    ],
)
def test_run_length_tables_under_their_usual_columns(tmp_path, table, labels):
    for name in ("train_images/a", "train_images/b", "test_images/a"):
        save(tmp_path / f"{name}.png", IMAGE)
    put(tmp_path / "train.csv", table), put(tmp_path / "sample_submission.csv", table)
    assert read(tmp_path) == (["background", *labels], {"train": {"a": block().tolist(), "b": IMAGE.tolist()}})


def test_run_length_classes_other_columns_and_rows(tmp_path):
    save(tmp_path / "images/a.png", IMAGE)
    put(tmp_path / "t.csv", f"picture,kind,pixels\na,10,{RUNS}\na,9,1 1\n")
    with pytest.raises(UserError, match="data.id_column"):
        read(tmp_path, masks="t.csv")
    labels, masks = read(tmp_path, masks="t.csv", id_column="picture", runs_column="pixels", class_column="kind")
    assert labels == ["background", "9", "10"] and masks["train"]["a"] == (block(2) + block(1, 0, 0)).tolist()
    put(tmp_path / "t.csv", "img,rle_mask\na," + " ".join(f"{16 * row + 3} 4" for row in range(1, 11)))
    assert read(tmp_path)[1]["train"]["a"] == block(1, slice(1, 11)).tolist()


def decoded(tmp_path, picture, suffix="png", **options):
    save(path := tmp_path / f"mask.{suffix}", picture)
    return MaskValues(**options).decode(path.read_bytes(), "mask").tolist()


def test_a_grey_palette_is_read_by_level_unless_only_its_indices_are_explained(tmp_path):
    classes = {"ground": [0], "cat": [1], "dog": [2]}
    assert decoded(tmp_path, block(2), "gif", classes=classes) == block(2).tolist()
    for colours in ([0, 0, 0, 128, 128, 128, 255, 255, 255], [0, 0, 0, 128, 0, 0, 1, 1, 1]):
        picture = Image.fromarray(block(2))
        picture.putpalette(colours)
        assert decoded(tmp_path, picture, classes=classes, void=(255,)) == block(2).tolist()


@pytest.mark.parametrize("paint", [(255,), (255, 255, 255), (255, 0, 0)])
def test_soft_alpha_goes_by_the_threshold(tmp_path, paint):
    alpha = np.maximum(block(200), block(10, slice(0, 6), slice(0, 8)))
    picture = np.dstack([*(np.full(SIZE, each, np.uint8) for each in paint), alpha])
    assert decoded(tmp_path, picture, threshold=127) == block().tolist()
    assert decoded(tmp_path, picture, threshold=5) == (alpha > 0).tolist()


def test_the_noise_of_jpeg_is_removed_but_no_third_level(tmp_path):
    assert decoded(tmp_path, np.dstack([block(255)] * 3), "jpg") == block().tolist()
    with pytest.raises(UserError, match="does not explain"):
        decoded(tmp_path, block(255) + block(128, slice(6, 12)), "jpg")


@pytest.mark.parametrize(
    ("mask", "options"),
    [(block(), {"mask_threshold": 127}), (block(255), {"void": 255}), (block() + 1, {"mask_threshold": 0})],
)
def test_settings_that_leave_one_class_are_refused(tmp_path, mask, options):
    save(tmp_path / "images/a.png", IMAGE), save(tmp_path / "masks/a.png", mask)
    with pytest.raises(UserError, match=f"Every pixel of the 1 training masks.*data.{next(iter(options))}"):
        read(tmp_path, **options)


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_large_object_does_not_erase_a_small_one_unless_the_order_is_deliberate(is_ordered):
    annotation, classes = regions.Annotation("a.json", "a", is_ordered=is_ordered), {}
    for index, (name, start, end) in enumerate([("window", 2, 4), ("door", 6, 10), ("wall", 0, 7)], 1):
        inside = (np.arange(10) >= start) & (np.arange(10) < end)
        annotation.add(regions.Region(name, regions.Category(name), lambda size, inside=inside: inside[None]))
        classes[regions.Category(name)] = index
    window = 3 if is_ordered else 1
    assert annotation.draw((1, 10), classes).tolist() == [[3, 3, window, window, 3, 3, 3, 2, 2, 2]]


@pytest.mark.parametrize(
    "values",
    [{}, {"threshold": 127}, {"threshold": 0}, {"classes": {"a": [0], "b": [255]}}, {"classes": {"a": [0], "b": [1]}}],
)
def test_white_in_a_mask_of_one_bit_is_foreground(values):
    Image.fromarray(np.eye(3, dtype=bool)).save(content := io.BytesIO(), "PNG")
    assert np.array_equal(MaskValues(**values).decode(content.getvalue(), "mask.png"), np.eye(3))
