"""The `Captions` data class."""

import collections
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, VALIDATION, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import labels, shards, tables
from estimator_kit.inputs.formats.images import decode_image, images_at, read_image
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.inputs.text import generated
from estimator_kit.registry import register

_LISTS = (".csv", ".tsv", ".json")
_COCO = re.compile(r"captions_((train|val)\w*)\.json", re.IGNORECASE)


@dataclass(frozen=True)
class _Pair:
    place: str
    path: str
    caption: str
    label: str | None = None


@register
class Captions(FolderData):
    """Images with captions: a CSV or TSV, COCO's JSON, or img2dataset's TFRecords. An example is one pair."""

    draw = staticmethod(generated.captioned_shapes)
    suffixes = (*_LISTS, *shards.SUFFIXES)

    image_column: str = "image"
    caption_column: str = "caption"
    label_column: str | None = None
    """A column of class names, for k-NN and zero-shot accuracy."""
    images: str | None = None
    """The folder below the root that file names start from. By default the list's own, `images`, or COCO's."""

    def prepare(self) -> Prepared:
        paths = self._lists(self.folder()) if not self.splits else self.split_files()
        sharded = {split: own for split, own in paths.items() if all(map(shards.is_shard, own))}
        if sharded and (self.label_column or self.stratify):
            raise UserError("data.label_column and data.stratify cannot take effect: TFRecords hold no labels.")
        pairs = {
            split: self._pairs(own, self.folder(), self.label_column)
            for split, own in paths.items()
            if split not in sharded
        }
        folders.require_disjoint(sharded | {split: [pair.path for pair in own] for split, own in pairs.items()})
        names = labels.labels_in(_named(pairs[TRAIN])) if self.label_column else []
        sources = {split: _source(own, self.folder(), paths[split], names) for split, own in pairs.items()}
        sources |= {split: shards.shard_source(own, _decode) for split, own in sharded.items()}
        if TRAIN in pairs:
            groups = [_relative(pair.path, self.folder()) for pair in pairs[TRAIN]]
            strata = [pair.label for pair in pairs[TRAIN]] if self.stratify else None
            return Prepared(self.hold_out(sources, groups, strata), names)
        if VALIDATION in sources or self.holdout == 0:
            return Prepared(self.hold_out(sources))
        keys = shards.shard_source(sharded[TRAIN], lambda features, where: {"key": _key(_encoded(features, where))})
        return Prepared(self.hold_out(sources, [keys.read(number)["key"] for number in range(len(keys))]))

    def open(self, path: str, facts: Facts) -> Source:
        """Pairs as in training, images alone, or a `.txt` file with one text on each line."""
        if path.lower().endswith(".txt"):
            texts = [text.strip() for _, text in tables.read_lines(path)]
            return Source(texts, lambda number: {"caption": texts[number]}, [path])
        if files.is_folder(path):
            table = _captions_in(path)
            paths = [table] if table else [each for each in folders.visible(path) if each.endswith(shards.SUFFIXES)]
        else:
            paths = [each for each in folders.expand("", [path], "--input") if not folders.is_image(each)]
        if not paths:
            return images_at(path, keep_suffix=True)
        if all(map(shards.is_shard, paths)):
            return shards.shard_source(paths, _decode)
        root = os.path.dirname(paths[0])
        root = os.path.dirname(root) if os.path.basename(root).casefold() == "annotations" else root
        return _source(self._pairs(paths, root, None), root, paths, [])

    def _lists(self, root: str) -> dict[str, list[str]]:
        if found := folders.split_files(root, self.suffixes):
            return found
        if table := _captions_in(root):
            return {TRAIN: [table]}
        for path in folders.visible(folders.child(root, "annotations") or root):
            if match := _COCO.fullmatch(os.path.basename(path)):
                found.setdefault(TRAIN if match[2].lower() == TRAIN else VALIDATION, []).append(path)
        records = [path for path in folders.visible(root) if path.lower().endswith(shards.SUFFIXES)]
        if TRAIN not in found and not records:
            raise UserError(
                f"{root} has no captions.csv, train.csv, annotations/captions_train*.json or *.tfrecord. "
                "Name the files under data.splits."
            )
        return found if TRAIN in found else {TRAIN: records}

    def _pairs(self, paths: list[str], root: str, label_column: str | None) -> list[_Pair]:
        """Every image's first caption, then every second one: neighbours are compared in the evaluation's loss."""
        pairs = []
        for path in paths:
            if not path.lower().endswith(".json"):
                columns = [self.image_column, self.caption_column, *filter(None, [label_column])]
                rows = tables.read_columns(path, columns)
            elif label_column:
                raise UserError(f"data.label_column cannot take effect: {path} has no columns.")
            else:
                rows = _coco_rows(path)
            folder = self._image_folder(path, root, rows[0].cells[0])
            pairs += [_pair(row, folder) for row in rows]
        turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        return sorted(pairs, key=lambda pair: next(turns[pair.path]))

    def _image_folder(self, table: str, root: str, first_name: str) -> str:
        if self.images:
            return os.path.join(root, self.images)
        coco = _COCO.fullmatch(os.path.basename(table))
        below = [folders.child(root, name) for name in ([coco[1]] if coco else []) + ["images"]]
        choices = [os.path.dirname(table), root, *filter(None, below)]
        return next((each for each in choices if files.exists(_path(each, first_name))), choices[0])


def _captions_in(folder: str) -> str | None:
    return folders.child(folder, *(f"captions{suffix}" for suffix in _LISTS))


def _path(folder: str, name: str) -> str:
    return os.path.join(folder, os.path.normpath(name.replace("\\", "/")))


def _relative(path: str, root: str) -> str:
    return path.removeprefix(root).lstrip("/")


def _pair(row: tables.Line, folder: str) -> _Pair:
    name, caption, *label = row.cells
    if not (name and caption):
        raise UserError(f"{row.place}: the {'caption' if name else 'image'} is empty. Fill it in, or remove the row.")
    if "\0" in name or not files.exists(path := _path(folder, name)):
        raise UserError(f"{row.place}: there is no image {name} in {folder}. Correct it, or set data.images.")
    return _Pair(row.place, path, caption, *label)


def _named(pairs: list[_Pair]) -> list[labels.Named]:
    return [(pair.place, pair.label or "") for pair in pairs]


def _coco_rows(path: str) -> list[tables.Line]:
    content = files.read_json(path)
    try:
        names = {image["id"]: image["file_name"] for image in content["images"]}
        rows = [
            tables.Line(f"{path} (annotation {number})", [names[each["image_id"]], " ".join(each["caption"].split())])
            for number, each in enumerate(content["annotations"])
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not in COCO's captions format, or names an image that it lacks ({error!r}). It needs "
            "'images' with id and file_name, and 'annotations' with image_id and caption."
        ) from None
    if not rows:
        raise UserError(f"{path} has no annotations.")
    return rows


def _source(pairs: list[_Pair], root: str, lists: list[str], names: list[str]) -> Source:
    ids, paths = [_relative(pair.path, root) for pair in pairs], [pair.path for pair in pairs]
    numbers = labels.numbered(_named(pairs), names) if names else []

    def read(number: int) -> Example:
        example = {"image": read_image(paths[number]), "caption": pairs[number].caption}
        return example | {"image_id": ids[number]} | ({"label": numbers[number]} if names else {})

    return Source(ids, read, [*lists, *dict.fromkeys(paths)], originals=paths)


def _encoded(features: shards.Features, where: str) -> bytes:
    """img2dataset names the feature after the format."""
    for key in ("jpg", "png", "webp"):
        if features.get(key):
            return features[key][0]
    raise UserError(f"{where} has no 'jpg', 'png' or 'webp'; it has {listing(sorted(features), 20)}.")


def _key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _decode(features: shards.Features, where: str) -> Example:
    content, caption = _encoded(features, where), shards.first(features, "txt", where).decode(errors="replace")
    return {"image": decode_image(content, where), "caption": caption, "image_id": _key(content)}
