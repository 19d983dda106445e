"""Captions in tar shards, beside their images, and in tables of other tools."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit.inputs.formats import tars
from estimator_kit.inputs.formats.images import encode_png
from tests.support import examples, save, write_records

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
PAIRS = [(level, f"grey {level}") for level in range(3)]


def grey(level):
    return np.full((2, 2, 3), level, np.uint8)


def members(levels=range(3), prefix=""):
    pairs = [[(f"{prefix}{n}.png", encode_png(grey(n))), (f"{prefix}{n}.txt", b"grey %d" % n)] for n in levels]
    return [member for pair in pairs for member in pair]


def tar(contents):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in contents:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def splits(root, **options):
    return kit.Data.model_validate({"class": "Captions", "root": str(root), "holdout": 0, **options}).prepare().splits


def pairs(root, split="train"):
    return sorted((row["image"][0, 0, 0], row["caption"]) for row in examples(splits(root)[split]))


@seeded
@given(prefix=st.sampled_from(["", "./", "a.b/", "../../", "/top/", "é" * 90]), order=st.permutations(range(6)))
def test_a_tar_gives_its_pairs_in_any_order_of_members(tmp_path_factory, prefix, order):
    root = tmp_path_factory.mktemp("tar")
    (root / "0.tar").write_bytes(tar([("0.json", b"{}"), *(members(prefix=prefix)[index] for index in order)]))
    assert pairs(root) == PAIRS
    assert not any(".." in name or "#/" in name for name in splits(root)["train"].ids)


@seeded
@given(length=st.integers(1, len(tar(members()).rstrip(b"\0"))))
def test_a_tar_that_is_cut_short_is_refused(tmp_path_factory, length):
    root = tmp_path_factory.mktemp("cut")
    (root / "0.tar").write_bytes(tar(members())[:length])
    with pytest.raises(kit.UserError, match="0.tar is cut short"):
        splits(root)


def test_links_incomplete_samples_and_empty_shards_are_reported(tmp_path, caplog):
    save(tmp_path / "elsewhere.png", grey(9))
    (tmp_path / "a-train-0.tar").write_bytes(tar([*members(), ("9.png", "elsewhere.png"), ("9.txt", b"linked")]))
    (tmp_path / "a-train-1.tar").write_bytes(b"")
    (tmp_path / "a-val-0.tar").write_bytes(tar(members([5])))
    assert pairs(tmp_path) == PAIRS and pairs(tmp_path, "validation") == [(5, "grey 5")]
    assert "not read: 9.png" in caplog.text and "a-train-1.tar holds no samples" in caplog.text


def test_a_tars_limits_and_compression_are_named(tmp_path, monkeypatch):
    header = tarfile.TarInfo("x")
    header.type, header.size = tarfile.XHDTYPE, 2**32
    monkeypatch.setattr(tars, "MAX_MEMBERS", 5)
    for content, cause in [
        (gzip.compress(tar(members())), "is compressed"),
        (tar(members()), "more than 5 members"),
        (tar([("0.txt", bytes(2**20 + 1))]), "0.txt has 1,048,577 bytes"),
        (header.tobuf(), "a header claims 4,294,967,296 bytes"),
    ]:
        (tmp_path / "0.tar").write_bytes(content)
        with pytest.raises(kit.UserError, match=cause):
            splits(tmp_path)


def test_an_empty_tfrecord_shard_is_reported(tmp_path, caplog):
    write_records(tmp_path / "0.tfrecord", [])
    write_records(
        tmp_path / "1.tfrecord", [{"png": [encode_png(grey(n))], "txt": [text.encode()]} for n, text in PAIRS]
    )
    assert pairs(tmp_path) == PAIRS and "0.tfrecord" in caplog.text


def test_text_files_beside_images_are_captions(tmp_path, caplog):
    for folder, levels in [("train/00000", range(3)), ("val", [5])]:
        (tmp_path / folder).mkdir(parents=True)
        for name, content in members(levels):
            (tmp_path / folder / name).write_bytes(content)
    save(tmp_path / "train/alone.png", grey(9))
    assert pairs(tmp_path) == PAIRS and pairs(tmp_path, "validation") == [(5, "grey 5")]
    assert "alone.png" in caplog.text


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("captions.csv", "sep=;\nimage;caption\n", "caf\u00e9{0}.png;grey {0}\n"),
        ("captions.txt", "image,caption\n", "caf\u00e9{0},grey {0}\n"),
        ("captions.tsv", "", "caf\u00e9{0}.png#0\tgrey {0}\n"),
        ("results.csv", "image_name| comment_number| comment\n", "caf\u00e9{0}.png| 0| grey {0}\n"),
        ("Images/metadata.jsonl", "", '{{"file_name": "caf\u00e9{0}.png", "text": ["grey {0}"]}}\n'),
    ],
)
def test_tables_of_other_tools_need_no_options(tmp_path, name, header, row):
    for level in range(3):
        save(tmp_path / f"Images/cafe\u0301{level}.png", grey(level))
    (tmp_path / name).write_text(header + "".join(map(row.format, range(3))))
    assert pairs(tmp_path) == PAIRS


def test_only_a_csv_may_name_images_outside_the_data(tmp_path):
    save(tmp_path / "0.png", grey(0))
    (root := tmp_path / "data").mkdir()
    for name in ("../0.png", str(tmp_path / "0.png")):
        (root / "captions.csv").write_text(f"image,caption\n{name},grey 0\n")
        assert pairs(root) == PAIRS[:1]
        coco = {"images": [{"id": 0, "file_name": name}], "annotations": [{"image_id": 0, "caption": "x"}]}
        (root / "coco.json").write_text(json.dumps(coco))
        with pytest.raises(kit.UserError, match="lies outside"):
            splits(root, splits={"train": "coco.json"})


def test_an_open_quote_in_a_csv_cannot_swallow_rows(tmp_path):
    save(tmp_path / "0.png", grey(0))
    (tmp_path / "captions.csv").write_text('image,caption\n0.png,"open\n1.png,12"\n')
    with pytest.raises(kit.UserError, match="captions.csv:2: an open quotation mark"):
        splits(tmp_path)


def test_all_damaged_shards_are_named_at_once(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.tar").write_bytes(tar(members())[:700])
    with pytest.raises(kit.UserError, match="(?s)a.tar is cut short.*b.tar is cut short"):
        splits(tmp_path)
