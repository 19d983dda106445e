"""The `Records` data class, and the format that `convert` writes for it."""

import functools
import io
import os
import re
import zlib
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.config.options import Location, NonNegativeInt, PositiveInt, Strings
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, VALIDATION, Data, Prepared
from estimator_kit.inputs.formats import conversion, shards
from estimator_kit.inputs.formats.images import decode_image, encode_png, images_at
from estimator_kit.inputs.formats.labels import class_indices
from estimator_kit.inputs.holdout import HoldoutData
from estimator_kit.inputs.pixel_format import PixelFormat
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.registry import register, registered

DESCRIPTION, _ORIGIN = "dataset.json", "converted_from"
_IMAGE, _LABEL, _ARRAY, _TEXT = "image/encoded", "image/class/label", "array/", "text/"
_SHARD = re.compile(r"(.+)-\d+-of-(\d+)(\.tfrecords?)?", re.IGNORECASE)


@register
class Records(HoldoutData):
    """TFRecord shards named `SPLIT-NNNNN-of-NNNNN`, in ImageNet's format or from `convert`. They are streamed.

    Without `classes` or a `dataset.json`, every training label is read once to find their number.
    """

    root: Location
    splits: dict[str, Strings] | None = None
    """For each split, paths or globs below the root."""
    classes: PositiveInt | None = None
    first_label: NonNegativeInt = 1
    """The number of the first class in the records."""

    def prepare(self) -> Prepared:
        paths, described = self._shards(), self._description()
        labels = described.get("labels", [])
        if not described:
            count = self.classes or self._count_classes(paths.get(TRAIN, []))
            labels = [str(index + self.first_label) for index in range(count)]
        if TRAIN in paths:
            folders.require_disjoint(paths)
        sources = {split: self._source(own, classes=len(labels)) for split, own in paths.items()}
        splits = self.hold_out(sources) if TRAIN in sources else sources
        pixels = PixelFormat(**described["pixels"]) if "pixels" in described else None
        also_read = [os.path.join(self.root, DESCRIPTION)]
        return Prepared(splits, labels, described.get("extra", {}), pixels, also_read=also_read)

    def open(self, path: str, facts: Facts) -> Source:
        paths = folders.inputs_at(path)
        if records := [each for each in paths if _SHARD.fullmatch(os.path.basename(each))]:
            return self._source(records, classes=0)
        if facts.fields.keys() - {"image", "mask", "label"} and (origin := _origin(facts.extra)):
            return origin.open(path, facts)
        return images_at(path, keep_suffix="mask" not in facts.fields)

    def open_labelled(self, path: str, facts: Facts) -> Source:
        """Opens shards, or files in the format that the run's shards were converted from."""
        if not (paths := list(filter(shards.is_shard, folders.inputs_at(path)))):
            if origin := _origin(facts.extra):
                return origin.open_labelled(path, facts)
            raise UserError(f"--input: {path} holds no TFRecords.")
        own = files.read_mapping(os.path.join(os.path.dirname(paths[0]), DESCRIPTION)).get("labels", facts.labels)
        source = self._source(paths, classes=len(own))
        if own == facts.labels:
            return source
        if "label" not in facts.fields:
            raise UserError(f"{path} has the classes {listing(own)}, but the run's are {listing(facts.labels)}.")
        indices = class_indices([(path, label) for label in own], facts.labels)
        return source.map(lambda example: example | {"label": indices[example["label"]]})

    def _shards(self) -> dict[str, list[str]]:
        root = folders.require_folder(self.root, "data.root")
        if self.splits:
            return folders.named_splits(root, self.splits)
        found: dict[str, list[str]] = {}
        for path in folders.visible(root):
            if match := _SHARD.fullmatch(os.path.basename(path)):
                split = match[1].lower()
                found.setdefault(VALIDATION if split in ("val", "valid", "dev") else split, []).append(path)
        for paths in found.values():
            if len(paths) != (expected := int(_SHARD.fullmatch(paths[0])[2])):  # type: ignore[index]
                raise UserError(
                    f"{paths[0]}: expected {expected} shards, found {len(paths)}. "
                    "Add the missing ones, or list those to use under data.splits."
                )
        if not found:
            raise UserError(f"{root} holds no shards named like train-00000-of-00008. Name others under data.splits.")
        return found

    def _description(self) -> dict[str, Any]:
        path = os.path.join(self.root, DESCRIPTION)
        return files.read_json(path) if files.exists(path) else {}

    def _count_classes(self, paths: list[str]) -> int:
        if not paths:
            return 0
        source = shards.shard_source(paths, lambda features, where: {"labels": features.get(_LABEL, ())})
        labels = (label for index in range(len(source)) for label in source.read(index)["labels"])
        return max((label - self.first_label + 1 for label in labels), default=0)

    def _source(self, paths: list[str], classes: int) -> Source:
        described = files.read_mapping(os.path.join(os.path.dirname(paths[0]), DESCRIPTION))
        converted = PixelFormat(**described.get("pixels", {}))
        return shards.shard_source(paths, functools.partial(self._decode, classes=classes, converted=converted))

    def _decode(self, features: shards.Features, where: str, classes: int, converted: PixelFormat) -> Example:
        example: Example = {}
        for key, values in features.items():
            if key == _IMAGE:
                example["image"] = decode_image(values[0], where)
            elif key == _LABEL and classes:
                example["label"] = values[0] - self.first_label
                if not 0 <= example["label"] < classes:
                    raise UserError(
                        f"{where} has the label {values[0]}, outside {classes} classes from {self.first_label}. "
                        "Set data.first_label or data.classes."
                    )
            elif key.startswith(_ARRAY):
                example[key.removeprefix(_ARRAY)] = np.load(io.BytesIO(zlib.decompress(values[0])), allow_pickle=False)
            elif key.startswith(_TEXT):
                example[key.removeprefix(_TEXT)] = values[0].decode(errors="replace")
        if converted.range and _ARRAY + "image" in features:  # the run may have been trained on other records
            example["image"] = conversion.rescale(example["image"], converted, conversion.current_format())
        return example


def describe(data: Data, prepared: Prepared) -> dict[str, Any]:
    """Returns the content of `dataset.json`."""
    pixels = {"pixels": prepared.pixels.plain()} if prepared.pixels else {}
    return {"labels": prepared.labels, "extra": {_ORIGIN: data.plain()} | prepared.extra} | pixels


def _origin(extra: dict[str, Any]) -> Data | None:
    """Returns the data class that the shards were converted from, if it is built in. A data file must run no code."""
    found = registered("data").get(extra.get(_ORIGIN, {}).get("class"))
    is_harmless = found and found.__module__.startswith("estimator_kit.") and issubclass(found, HoldoutData)
    return Data.model_validate(extra[_ORIGIN] | {"transforms": []}) if is_harmless and found is not Records else None


def encode(example: Example, original: str | None = None, has_all_bands: bool = True) -> bytes:
    """Serialises one example.

    Args:
        example: Its fields, with its `id`.
        original: The file of its image, whose bytes are then stored unchanged.
        has_all_bands: False if the image's bands have been chosen. It is then stored as an array, since decoding
            a PNG would choose them again.

    Returns:
        A `tf.train.Example`.
    """
    features = tf.train.Features()
    for name, value in example.items():
        if name == "label" and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iu":
            features.feature[_LABEL].int64_list.value.append(int(value) + 1)
        elif name == "image" and (original or (has_all_bands and value.dtype == np.uint8 and value.shape[2:] == (3,))):
            features.feature[_IMAGE].bytes_list.value.append(
                files.read_bytes(original) if original else encode_png(value)
            )
        elif isinstance(value, str):
            features.feature[_TEXT + name].bytes_list.value.append(value.encode(errors="replace"))
        else:
            np.save(buffer := io.BytesIO(), value, allow_pickle=False)
            features.feature[_ARRAY + name].bytes_list.value.append(zlib.compress(buffer.getvalue(), 1))
    return tf.train.Example(features=features).SerializeToString()
