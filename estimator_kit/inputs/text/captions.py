"""The `Captions` data class."""

import collections
import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from estimator_kit import files
from estimator_kit.errors import UserError, listing, map_all
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, VALIDATION, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import image_names, labels, shards, table_splits, tables, tars
from estimator_kit.inputs.formats.images import decode_image, images_at, read_image
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.inputs.text import caption_files, generated
from estimator_kit.registry import register

_CAPTION_COLUMNS = ("caption", "captions", "text", "txt", "description", "sentence", "comment", "prompt", "title", "2")
_ROW_START = re.compile(r"\n([^\n,;|\t]+)[,;|\t]")


@dataclass(frozen=True)
class _Pair:
    location: str
    path: str
    caption: str
    label: str | None = None


@register
class Captions(FolderData):
    """Images with captions: a table, COCO's JSON, a `.txt` beside each image, or tar or TFRecord shards.

    An example is one pair of an image and a caption.
    """

    draw = staticmethod(generated.captioned_shapes)
    suffixes = caption_files.SUFFIXES

    image_column: str = "image"
    """With the default, other usual names such as `file_name` are found too."""
    caption_column: str = "caption"
    """With the default, other usual names such as `text` are found too."""
    label_column: str | None = None
    """A column of class names, for k-NN and zero-shot accuracy."""
    images: str | None = None
    """The folder below the root that file names start from. By default the table's own, `images`, or COCO's."""

    def prepare(self) -> Prepared:
        root = self.folder()
        paths = self.split_files() if self.splits else _require_captions(root)
        sharded = {split: own for split, own in paths.items() if _are_shards(own)}
        if sharded and (self.label_column or self.stratify):
            raise UserError("data.label_column and data.stratify cannot take effect: shards hold no labels.")
        pairs = self._pairs({split: own for split, own in paths.items() if split not in sharded}, root)
        table_splits.require_train([*sharded, *pairs], root)
        folders.require_disjoint(sharded | {split: [pair.path for pair in own] for split, own in pairs.items()})
        names = labels.labels_in(_named(pairs[TRAIN])) if self.label_column else []
        sources = {split: _source(own, root, paths.get(split, paths[TRAIN]), names) for split, own in pairs.items()}
        encoded = {split: _encoded_source(own) for split, own in sharded.items()}
        sources |= {split: _decoded(source) for split, source in encoded.items()}
        if TRAIN in pairs:
            groups = [_relative(pair.path, root) for pair in pairs[TRAIN]]
            strata = [pair.label for pair in pairs[TRAIN]] if self.stratify else None
            return Prepared(self.hold_out(sources, groups, strata), names)
        if VALIDATION in sources or self.holdout == 0:
            return Prepared(self.hold_out(sources))
        keys = [_key(encoded[TRAIN].read(index)["image"]) for index in range(len(encoded[TRAIN]))]
        return Prepared(self.hold_out(sources, keys))

    def open(self, path: str, facts: Facts) -> Source:
        """Opens pairs as in training, images alone, or a `.txt` file with one text on each line."""
        if path.lower().endswith(".txt"):
            texts = [text.strip() for _, text in tables.read_lines(path)]
            return Source(texts, lambda index: {"caption": texts[index]}, [path])
        if not files.is_folder(path):
            paths = [each for each in folders.expand("", [path], "--input") if not folders.is_image(each)]
        elif table := caption_files.captions_in(path) or folders.child(path, "metadata.jsonl"):
            paths = [table]
        elif 0 < len(caption_files.sidecars(path)) == len(folders.images_under(path)):
            paths = [path]
        else:
            paths = [each for each in caption_files.shards_in(path) if os.path.dirname(each) == path.rstrip("/")]
        if not paths:
            return images_at(path, keep_suffix=True)
        unlabelled = self.model_copy(update={"label_column": None})
        return unlabelled._all_pairs({TRAIN: paths}, path if paths == [path] else paths[0], [])

    def open_labelled(self, path: str, facts: Facts) -> Source:
        paths = _require_captions(path) if files.is_folder(path) else {TRAIN: folders.expand("", [path], "--input")}
        has_images = files.is_folder(path) and files.is_folder(os.path.join(path, self.images or ""))
        return self.model_copy(update={} if has_images else {"images": None})._all_pairs(paths, path, facts.labels)

    def _all_pairs(self, paths: Mapping[str, list[str]], given: str, names: list[str]) -> Source:
        """Joins the splits of new data. `given` is its folder, or one of its files."""
        joined = [path for own in paths.values() for path in own]
        if _are_shards(joined):
            return _decoded(_encoded_source(joined))
        root = given if files.is_folder(given) else os.path.dirname(given)
        root = os.path.dirname(root) if os.path.basename(root).casefold() == "annotations" else root
        return _source([pair for own in self._pairs(paths, root).values() for pair in own], root, joined, names)

    def _pairs(self, paths: Mapping[str, list[str]], root: str) -> dict[str, list[_Pair]]:
        """Returns the pairs of each split.

        Every image's first caption comes first, then every second one, because the evaluation's loss takes
        neighbouring pairs as negatives.
        """
        found = collections.defaultdict(list)
        for split, own in paths.items():
            for path in own:
                for name, pair in self._read(path, root, split):
                    found[name].append(pair)
        map_all(_require_caption, itertools.chain(*found.values()))
        turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        return {split: sorted(own, key=lambda pair: next(turns[pair.path])) for split, own in found.items()}

    def _read(self, path: str, root: str, split: str) -> Iterator[tuple[str, _Pair]]:
        """Yields the split and the pair of each caption in a table, a COCO file or a folder."""
        is_folder, is_coco = files.is_folder(path), path.lower().endswith(".json")
        if self.label_column and (is_folder or is_coco):
            raise UserError(f"data.label_column cannot take effect: {path} has no columns.")
        if is_folder:
            yield from ((split, _Pair(row.place, *row.cells)) for row in caption_files.sidecar_rows(path))
            return
        if is_coco:
            rows = caption_files.coco_rows(path)
            splits = [split] * len(rows)
        else:
            rows, splits = self._table_rows(path, split)
        coco = caption_files.COCO.fullmatch(os.path.basename(path))
        finder = image_names.ImageFinder(root, self.images)
        may_leave = path.lower().endswith((".csv", ".tsv", ".txt"))
        for name in dict.fromkeys(splits):
            own = [row for row, each in zip(rows, splits, strict=True) if each == name]
            images = finder.paths(own, path, name, [coco[1]] if coco else [], confined=not may_leave)
            for row, image in zip(own, images, strict=True):
                yield from ((name, _Pair(row.place, image, caption, *row.cells[2:])) for caption in _captions(row))

    def _table_rows(self, path: str, split: str) -> tuple[list[tables.Line], list[str]]:
        """Returns rows of (image name, caption) or (image name, caption, label), and the split of each."""
        captions = _CAPTION_COLUMNS if self.caption_column == "caption" else (self.caption_column,)
        table = image_names.read_table(path, [self.image_column, captions, self.label_column or "label"])
        image = image_names.image_column(table, None if self.image_column == "image" else self.image_column)
        columns = [image, table.index(captions, "data.caption_column")]
        if self.label_column:
            columns.append(table.index(self.label_column, "data.label_column"))
        return table.select(columns), table_splits.row_splits(table, None, split)


def _require_captions(root: str) -> dict[str, list[str]]:
    if not (found := caption_files.find(root)):
        found = table_splits.by_split(table_splits.files_near(root, tars.SUFFIXES), root)  # to be refused by name
    if not found:
        raise UserError(
            f"{root} has no table such as captions.csv, no annotations/captions_train*.json, no *.tar or *.tfrecord, "
            "and no .txt files beside its images. Name the files under data.splits."
        )
    return found


def _require_caption(pair: _Pair) -> None:
    if not pair.caption:
        raise UserError(f"{pair.location}: the caption is empty. Fill it in, or remove it.")


def _captions(row: tables.Line) -> list[str]:
    """Returns a row's caption, or each of those in a JSON list."""
    text = row.cells[1]
    if swallowed := next(filter(folders.is_image, _ROW_START.findall(text)), None):
        raise UserError(f"{row.place}: an open quotation mark makes the row of {swallowed} part of this caption.")
    if text.startswith('["'):
        with contextlib.suppress(ValueError):
            return [str(each).strip() for each in json.loads(text)]
    return [text]


def _relative(path: str, root: str) -> str:
    return path.removeprefix(root).lstrip("/")


def _named(pairs: list[_Pair]) -> list[labels.Named]:
    return [(pair.location, pair.label or "") for pair in pairs]


def _source(pairs: list[_Pair], root: str, origins: list[str], names: list[str]) -> Source:
    """`origins` are the tables or folders that the pairs were read from, and `names` the classes."""
    ids, paths = [_relative(pair.path, root) for pair in pairs], [pair.path for pair in pairs]
    classes = labels.class_indices(_named(pairs), names) if names else []
    texts = [path for path in origins if not files.is_folder(path)] or [pair.location for pair in pairs]

    def read(index: int) -> Example:
        example = {"image": read_image(paths[index]), "caption": pairs[index].caption}
        return example | {"image_id": ids[index]} | ({"label": classes[index]} if names else {})

    return Source(ids, read, [*texts, *dict.fromkeys(paths)], originals=paths, image_files=paths)


def _are_shards(paths: list[str]) -> bool:
    is_shard = [tars.is_tar(path) or shards.is_shard(path) for path in paths]
    if len(set(is_shard)) > 1 or len(set(map(tars.is_tar, paths))) > 1:
        kinds = {os.path.splitext(path)[1]: path for path in paths}
        raise UserError(f"One split cannot mix tables, tar files and TFRecords: {listing(kinds.values())}.")
    return all(is_shard)


def _encoded_source(paths: list[str]) -> Source:
    """Returns the samples of shards: the bytes of each `image` and `caption`, and their `location`."""

    def sample(features: shards.Features, location: str) -> Example:
        for key in ("jpg", "png", "webp"):  # img2dataset names the feature after the format
            if features.get(key):
                caption = shards.first(features, "txt", location)
                return {"image": features[key][0], "caption": caption, "location": location}
        raise UserError(f"{location} has no 'jpg', 'png' or 'webp'; it has {listing(sorted(features), 20)}.")

    return tars.tar_source(paths) if tars.is_tar(paths[0]) else shards.shard_source(paths, sample)


def _decoded(encoded: Source) -> Source:
    def read(index: int) -> Example:
        sample = encoded.read(index)
        image, caption = decode_image(sample["image"], sample["location"]), sample["caption"].decode(errors="replace")
        return {"image": image, "caption": caption, "image_id": _key(sample["image"])}

    return replace(encoded, read=read)


def _key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
