import json

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.source import Facts
from tests.support import examples, save, write_records

ROWS = ['d1\tT1\tcat\tthe "\tTom\t" purrs', "d1\tT2\tdog\t\tRex\t", "d2\tT1\tcat\tsee \tKit\t run"]


def spans(root, train=ROWS, **options):
    for name, rows in [("train", train), ("dev", ROWS)]:
        (root / f"{name}.tsv").write_bytes(rows if isinstance(rows, bytes) else "\n".join(rows).encode())
    return kit.Data.model_validate({"class": "Spans", "root": str(root), **options})


def texts(source):
    return [(row["id"], row.get("label"), row["left"], row["span"], row["right"]) for row in examples(source)]


@pytest.mark.parametrize(
    "content",
    [ROWS, ("\ufeff" + "\r\n\r\n".join(ROWS) + "\r\n\t\t\r\n").encode(), ["doc\tid\tLabel\tLeft\tSpan\tRight", *ROWS]],
)
def test_spans_keep_quotes_and_empty_contexts_however_they_are_saved(tmp_path, content):
    data = spans(tmp_path, content).prepare()
    assert data.labels == ["cat", "dog"]
    expected = [
        ("d1:T1", 0, 'the "', "Tom", '" purrs'),
        ("d1:T2", 1, "", "Rex", ""),
        ("d2:T1", 0, "see ", "Kit", " run"),
    ]
    assert texts(data.splits["train"]) == expected


def test_a_labels_file_gives_the_order_in_any_letter_case(tmp_path):
    (tmp_path / "Labels.txt").write_text("Dog \n\nCAT\n")
    data = spans(tmp_path).prepare()
    assert data.labels == ["Dog", "CAT"] and [row[1] for row in texts(data.splits["train"])] == [1, 0, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("d3\tT1\tcat\tleft\tspan", "train.tsv:4: 5 tab-separated"),
        ("d3\tT1\tcot\ta\tb\tc", "train.tsv:4: .*'cot'.*'cat'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    with pytest.raises(kit.UserError, match=message):
        spans(tmp_path, [*ROWS, row]).prepare()


@pytest.mark.parametrize("row", ["a\tb\tc", "7\ta\tb\tc", "7\ta\tb\tc\t?"])
def test_rows_to_predict_need_no_label_wherever_it_was(tmp_path, row):
    (tmp_path / "new.tsv").write_text(row)
    data = spans(tmp_path, text_column=1, label_column=-1)
    assert texts(data.open(str(tmp_path / "new.tsv"), Facts(extra={"columns": 5})))[0][2:] == ("a", "b", "c")


def test_a_hold_out_keeps_the_spans_of_one_text_together(tmp_path):
    rows = [f"{n}\t{row}" for n in range(30) for row in (f"x\t\tA{n}\t and B", f"y\tA{n} and \tB\t")]
    (tmp_path / "train.tsv").write_text("\n".join(rows))
    splits = kit.Data.model_validate({"class": "Spans", "root": str(tmp_path)}).prepare().splits
    assert not set(splits["train"].ids) & set(splits["validation"].ids)


def captions(root, **options):
    return kit.Data.model_validate({"class": "Captions", "root": str(root), **options}).prepare()


@pytest.mark.parametrize("form", ["csv", "tsv", "coco", "records"])
def test_a_hold_out_never_separates_the_captions_of_an_image(tmp_path, form):
    pictures = [np.full((4, 4, 3), number, np.uint8) for number in range(20)]
    pairs = [(number, f"text {number}, take {take}") for number in range(20) for take in range(3)]
    for number, pixels in enumerate(pictures):
        save(tmp_path / f"{'train2017' if form == 'coco' else 'images'}/{number}.png", pixels)
    if form == "coco":
        images = [{"id": number, "file_name": f"{number}.png"} for number in range(20)]
        annotations = [{"image_id": number, "caption": f" {text}\n"} for number, text in pairs]
        (tmp_path / "annotations").mkdir()
        content = json.dumps({"images": images, "annotations": annotations})
        (tmp_path / "annotations/captions_train2017.json").write_text(content)
    elif form == "records":
        rows = [{"jpg": [encode_png(pictures[number])], "txt": [text.encode()]} for number, text in pairs]
        write_records(tmp_path / "00000.tfrecord", rows)
    else:
        gap = "," if form == "csv" else "\t"
        lines = [f"Caption{gap}Image", *(f'"{text}"{gap}images\\{number}.png' for number, text in pairs)]
        (tmp_path / f"captions.{form}").write_text("\r\n".join(lines))
    train, held = (
        [(row["image"][0, 0, 0], row["caption"]) for row in examples(source)]
        for source in captions(tmp_path).splits.values()
    )
    assert sorted(train + held) == sorted(pairs)
    assert not {number for number, _ in train} & {number for number, _ in held}


@pytest.mark.parametrize(("row", "message"), [("b.png,x", "no image b.png"), ("a.png,", "empty"), ("a.png", "1 cells")])
def test_a_bad_caption_row_is_named(tmp_path, row, message):
    save(tmp_path / "a.png", np.zeros((2, 2), np.uint8))
    (tmp_path / "captions.csv").write_text(f"image,caption\na.png,fine\n{row}\n")
    with pytest.raises(kit.UserError, match=f"captions.csv:3: .*{message}"):
        captions(tmp_path)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a\t\ty\tz\t", "b\tx\ty\tz\t"], "Every row ends in a tab"),
        (["a\t\ty\tz", "b\t\ty\tz", "b.\t\ty\tz"], "train.tsv:3: is the label 'b.' the same as 'b'"),
        (["a\t\ty\tz", "b\t\ty\tz", "ｂ\t\ty\tz"], "train.tsv:3: is the label 'ｂ' the same as 'b'"),
    ],
)
def test_forms_that_would_make_false_classes_are_refused(rows, cause, tmp_path):
    (tmp_path / "train.tsv").write_text("\n".join(rows))
    with pytest.raises(kit.UserError, match=cause):
        kit.Data.model_validate({"class": "Spans", "root": str(tmp_path), "holdout": 0}).prepare()


def test_an_accent_saved_apart_from_its_letter_makes_no_new_class(tmp_path):
    (tmp_path / "train.tsv").write_text("cafe\u0301\t\ty\tz\ncaf\u00e9\t\ty\tz\ntea\t\ty\tz\n")
    data = kit.Data.model_validate({"class": "Spans", "root": str(tmp_path), "holdout": 0}).prepare()
    assert data.labels == ["caf\u00e9", "tea"] and [row["label"] for row in examples(data.splits["train"])] == [0, 0, 1]
