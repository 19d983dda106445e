import json

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.source import Facts
from tests.support import examples, save


def write(root, tables, images=("images/0.png", "images/1.png", "images/2.png")):
    """The n-th image has the grey level n. In a table, `/ ` ends a line."""
    for level, name in enumerate(images):
        save(root / name, np.full((2, 2, 3), level, np.uint8))
    for name, text in ({"labels.csv": tables} if isinstance(tables, str) else tables).items():
        (root / name).write_text(text.replace("/ ", "\n"))
    return root


def table(root, **options):
    return kit.Data.model_validate({"class": "ImageTable", "root": str(root), "holdout": 0, **options})


def read(source, field="label"):
    return {int(row["image"][0, 0, 0]): np.asarray(row[field]).tolist() for row in examples(source)}


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("image,label/ 0.png,b/ 1.png,a/ 2.png,b", ["a", "b"]),
        ("Kind,ID/ b,0/ a,1/ b,2", ["a", "b"]),
        (",id,filename,Label,class_name,size/ 0,7,0.png,0,b,3/ 1,8,1.png,1,a,4/ 2,9,2.png,0,b,5", ["a", "b"]),
        ("filename, a, b/ 0.png, 0, 1/ 1.png, 1, 0/ 2.png, 0, 1", ["a", "b"]),
        ("images/0.png photo/ images/1.png label/ images/2.png photo", ["label", "photo"]),
        ("0.png,label/ 1.png,image/ 2.png,label", ["image", "label"]),
        ("id,label/ 0,10.0/ 1,9/ 2,10", ["9", "10"]),
        ("id,label/ 0,hot dog/ 1,dog/ 2,hot dog", ["dog", "hot dog"]),
    ],
)
def test_single_labels(tmp_path, text, classes):
    data = table(write(tmp_path, text)).prepare()
    assert data.labels == classes and read(data.splits["train"]) == {0: 1, 1: 0, 2: 1}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image_name,tags/ 0,a b/ 1,b/ 2,", {}),
        ("id,label/ 0,a|b/ 1,b/ 2,", {}),
        ("id,label/ 0,\"['a', 'b']\"/ 1,['b']/ 2,[]", {}),
        ("id,a,b/ 0,1,1/ 1,-1,1/ 2,-1,-1", {}),
        ("id,label/ 0,a/ 0,b/ 1,b/ 2,", {"target": "labels"}),
        ("id,label/ 0,a+b/ 1,b/ 2,", {"label_separator": "+"}),
    ],
)
def test_several_labels(tmp_path, text, options):
    data = table(write(tmp_path, text), **options).prepare()
    assert data.labels == ["a", "b"] and read(data.splits["train"], "labels") == {0: [1, 1], 1: [0, 1], 2: [0, 0]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,age/ 0,10/ 1,20/ 2,60", [[10], [20], [60]]),
        ("id,label/ 0,0.5/ 1,-2/ 2,1e2", [[0.5], [-2], [100]]),
        ("id;score/ 0;0,5/ 1;2/ 2;1,25", [[0.5], [2], [1.25]]),
        ("id,x,y/ 0,1,2/ 1,3,4/ 2,5,6", [[1, 2], [3, 4], [5, 6]]),
    ],
)
def test_numbers(tmp_path, text, expected):
    data = table(write(tmp_path, text)).prepare()
    assert read(data.splits["train"], "values") == dict(enumerate(expected))
    assert data.extra["values"]["mean"] == pytest.approx(np.mean(expected, axis=0))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,level/ 0,0/ 1,1/ 2,2", "classes or quantities"),
        ("id,labels/ 0,red fox/ 1,red deer/ 2,owl", "one label in each cell or several"),
        ("id,age,sex/ 0,3,f/ 1,4,m/ 2,5,f", "which of the columns age, sex"),
        ("id,size/ 0,0.5/ 1,n.a./ 2,1.5", "labels.csv:3: .* needs a number"),
        ('id,price/ 0,"1,200"/ 1,30/ 2,40', "labels.csv:2: .* needs a number"),
        ("id,label/ 0,a/ 0,b", "labels.csv:3: .* another label"),
        ("id,label/ 0,a/ 8,b/ 9,b", "(?s)no image 8.*no image 9"),
        ("id,label/ 0,a/ ../x.png,b", "lies outside"),
        ("id,label,split/ 0,a,0/ 1,b,1", "no 'train' split, only 0, 1"),
    ],
)
def test_two_meanings_and_bad_rows_are_refused(tmp_path, text, cause):
    with pytest.raises(kit.UserError, match=cause):
        table(write(tmp_path, text)).prepare()


@pytest.mark.parametrize(
    "tables",
    [
        {"all.csv": "path,label,Split/ train/0,a,Train/ train/1,b,Train/ val/0,b,val/ test/0,,test"},
        {"Training_set.csv": "id,label/ 0,a/ 1,b", "val_labels.csv": "id,label/ 0,b", "Testing_set.csv": "id/ 0"},
        {"train/_classes.csv": "file,a,b/ 0.png,1,0/ 1.png,0,1", "val/_classes.csv": "file,b,a/ 0.png,1,0"},
    ],
)
def test_the_users_splits_are_kept(tmp_path, tables):
    write(tmp_path, tables, ["train/0.png", "train/1.png", "val/0.png", "test/0.png"])
    splits = table(tmp_path, holdout=None).prepare().splits
    assert {name: read(source) for name, source in splits.items()} == {"train": {0: 0, 1: 1}, "validation": {2: 1}}


def test_a_table_to_predict_for_needs_no_labels(tmp_path):
    write(tmp_path, {"test.csv": "id/ 0"}, ["train/0.png", "test/0.png"])
    (row,) = examples(table(tmp_path).open(str(tmp_path / "test.csv"), Facts()))
    assert row["id"] == "0" and row["image"][0, 0, 0] == 1


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    folder=st.sampled_from(["", "images/", "data/JPEGImages/", "part_{}/"]),
    name=st.sampled_from(["{}", "{}.png", "{}.PNG", "./{}.png"]),
    extra=st.lists(st.sets(st.sampled_from(["ab", "c d", "é"])), max_size=4),
)
def test_each_image_keeps_its_labels_wherever_it_lies(tmp_path_factory, folder, name, extra):
    labels = [{"ab", "c d", "é"}, *extra]
    lines = [json.dumps({"labels": sorted(own), "file": name.format(f"v1.{n}")}) for n, own in enumerate(labels)]
    images = [f"{folder.format(n % 2)}v1.{n}.png" for n in range(len(labels))]
    data = table(write(tmp_path_factory.mktemp("table"), {"t.jsonl": "\n".join(lines)}, images)).prepare()
    found = read(data.splits["train"], "labels")
    assert [{data.labels[index] for index in np.flatnonzero(found[n])} for n in range(len(labels))] == labels


def test_new_data_may_lack_the_column_of_a_class(tmp_path):
    trained = table(write(tmp_path / "old", "file,a,b,c/ 0,1,0,0/ 1,0,1,0/ 2,0,0,1"))
    prepared = trained.prepare()
    new = write(tmp_path / "new", "file,c,b,split/ 0,1,0,test/ 1,0,1,test")
    assert read(trained.open_labelled(str(new), Facts(labels=prepared.labels, extra=prepared.extra))) == {0: 2, 1: 1}


def test_splits_may_name_the_folders_of_tables(tmp_path):
    write(
        tmp_path,
        {"day/t.csv": "id,label/ 0,a/ 1,b", "night/t.csv": "id,label/ 0,b"},
        ["day/0.png", "day/1.png", "night/0.png"],
    )
    assert read(table(tmp_path, splits={"train": "day", "night": "night"}).prepare().splits["night"]) == {2: 1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label/ 0.png,a/ 1.png/ 2.png,b,c"),
        ("labels.csv", "file,label/ 0.png,a/ 1.png,/ 2.png,"),
        ("labels.csv", "file,label/ 0.png,a/ ,b/ ,b"),
        ("labels.csv", "file,x,y/ 0.png,1.5,2/ 1.png,?,2/ 2.png,1,"),
        ("labels.jsonl", '{"file": "0.png", "label": "a"}/ / {"file"/ []'),
    ],
)
def test_all_malformed_rows_are_named_at_once(tmp_path, name, text):
    with pytest.raises(kit.UserError, match=f"(?s){name}:3.*{name}:4"):
        table(write(tmp_path, {name: text})).prepare()


@pytest.mark.parametrize("column", ["image", "img", "jpg"])
def test_images_embedded_in_parquet(tmp_path, column):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["dog", "cat"]}}}})}
    (tmp_path / "data").mkdir()
    parts = {"train-00000-of-00002": range(7), "train-00001-of-00002": range(7, 9), "test-00000-of-00001": [9]}
    for name, levels in parts.items():
        images = [encode_png(np.full((2, 2), level, np.uint8)) for level in levels]
        cells = images if column == "jpg" else [{"bytes": image, "path": None} for image in images]
        content = pyarrow.table({"label": [level % 2 if level < 9 else -1 for level in levels], column: cells})
        path = f"{tmp_path}/data/{name}.parquet"
        pyarrow.parquet.write_table(content.replace_schema_metadata(metadata), path, row_group_size=3)
    data = table(tmp_path).prepare()
    assert data.labels == ["cat", "dog"] and list(data.splits) == ["train"] and not data.splits["train"].originals
    assert read(data.splits["train"].take(range(8, -1, -1))) == {level: 1 - level % 2 for level in range(9)}
    opened = table(tmp_path).open(path, Facts())
    assert list(opened.ids) == [f"{name}.parquet#{column}:1"] and opened.read(0)["image"].max() == 9


def test_ids_that_a_spreadsheet_stripped_of_leading_zeros(tmp_path):
    write(tmp_path, "id,class label/ 0,1/ 7,2/ 10,3", ["000.png", "007.png", "010.png"])
    assert read(table(tmp_path).prepare().splits["train"]) == {0: 0, 1: 1, 2: 2}


def test_a_workbook_is_refused_by_name(tmp_path):
    with pytest.raises(kit.UserError, match="labels.xlsx is a workbook"):
        table(write(tmp_path, {"labels.xlsx": "PK"})).prepare()
