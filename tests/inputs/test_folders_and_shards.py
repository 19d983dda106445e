import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.errors import UserError
from estimator_kit.inputs.formats.images import encode_png
from tests.support import TINY_UNET, TOY, assert_same, everything, save, train

PIXELS = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def prepare(name, root, **options):
    return kit.Data.model_validate({"class": name, "root": str(root), **options}).prepare()


def write_shard(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            example = tf.train.Example()
            for key, value in record.items():
                feature = example.features.feature[key]
                (feature.int64_list if isinstance(value, int) else feature.bytes_list).value.append(value)
            writer.write(example.SerializeToString())


def test_class_folders_unlabelled_folders_and_what_lies_between(tmp_path):
    for name in ("train/dog/a.png", "train/cat/deep/a.PNG", "train/.hidden/a.png", "test/dog/b.png"):
        save(tmp_path / name, PIXELS, format="PNG")
    (tmp_path / "train/notes").mkdir()
    found = prepare("ImageFolders", tmp_path, validate_on="test")
    assert found.labels == ["cat", "dog"] and found.splits["validation"].read(0)["label"] == 1
    assert list(found.splits["train"].ids) == ["train/cat/deep/a.PNG", "train/dog/a.png"]
    save(tmp_path / "train/loose.png", PIXELS)
    with pytest.raises(UserError, match="loose.png lies beside the class folders"):
        prepare("ImageFolders", tmp_path)
    assert prepare("ImageFolders", tmp_path, labelled=False, holdout=0).splits["train"].read(2).keys() == {"image"}


def test_a_class_called_train_is_no_split(tmp_path):
    for name in ("bus/a.png", "train/a.png"):
        save(tmp_path / name, PIXELS)
    assert prepare("ImageFolders", tmp_path, holdout=0).labels == ["bus", "train"]


def test_imagenet_shards_are_counted_and_checked(tmp_path):
    for shard in range(2):
        records = [{"image/encoded": encode_png(PIXELS + n), "image/class/label": 1 + n % 3} for n in range(40 + shard)]
        write_shard(tmp_path / f"train-0000{shard}-of-00002", records)
    found = prepare("Records", tmp_path, holdout=0)
    assert (found.labels, len(found.splits["train"])) == (["1", "2", "3"], 81)
    assert (found.splits["train"].read(75)["image"][0, 0, 0], found.splits["train"].read(75)["label"]) == (35, 2)
    shard = tmp_path / "train-00001-of-00002"
    content = shard.read_bytes()
    for damaged, message in [(content[:-3], "cut short"), (content[:50] + b"?" + content[51:], "damaged")]:
        shard.write_bytes(damaged)
        with pytest.raises(UserError, match=f"00001-of-00002 is {message}"):
            prepare("Records", tmp_path)
    shard.unlink()
    with pytest.raises(UserError, match="expected 2 shards, found 1"):
        prepare("Records", tmp_path)


@pytest.mark.parametrize("config", [TOY, TINY_UNET], ids=["arrays", "masks"])
def test_converted_data_holds_the_same_examples(config, tmp_path):
    kit.convert(config, output=tmp_path / "shards")
    before, after = kit.Data.model_validate(config["data"]).prepare(), prepare("Records", tmp_path / "shards")
    assert before.labels == after.labels
    for split, source in before.splits.items():
        converted = {example.pop("id"): example for example in map(after.splits[split].read, range(len(source)))}
        for number, name in enumerate(source.ids):
            assert_same(converted[name], source.read(number))


def test_a_run_on_streamed_shards_resumes_exactly(tmp_path):
    kit.convert(TOY, ["data.count=300"], output=tmp_path / "shards")
    for name, steps in [("whole", 40), ("parts", 17), ("parts", 40)]:
        train(
            tmp_path / name,
            f"data={{class: Records, root: {tmp_path}/shards}}",
            f"train_steps={steps}",
            "checkpoint.save_steps=99",
        )
    assert_same(everything(tmp_path / "whole"), everything(tmp_path / "parts"))


def test_masks_in_tfrecords(tmp_path):
    mask = (PIXELS[..., 0] > 20).astype(np.uint16) * 65535
    write_shard(
        tmp_path / "tgs00", [{"id": name, "img": encode_png(PIXELS), "mask": encode_png(mask)} for name in (b"a", b"b")]
    )
    (source,) = prepare("ImageMasks", tmp_path, splits={"train": "tgs*"}, holdout=0).splits.values()
    assert source.ids == ["a", "b"]
    np.testing.assert_array_equal(source.read(1)["mask"][..., 0], mask > 0)
