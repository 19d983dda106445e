"""The `ImageMasks` data class."""

import dataclasses
import functools
import os
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from estimator_kit import files
from estimator_kit.config.options import NonNegative, as_list
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import shards
from estimator_kit.inputs.formats.images import decode_image, image_source, images_at, read_image
from estimator_kit.inputs.formats.lists import listed
from estimator_kit.inputs.loader import in_threads
from estimator_kit.inputs.masks import generated, run_length
from estimator_kit.inputs.masks.layout import Layout, Pair
from estimator_kit.inputs.masks.values import MaskValues
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.registry import register


def _level_or_colour(value: Any) -> Any:
    is_colour = (
        isinstance(value, str) and len(value) == 7 and value[0] == "#" and not value[1:].strip("0123456789abcdefABCDEF")
    )
    if not is_colour and not (type(value) is int and 0 <= value < 65536):
        raise ValueError(f"{value!r} is neither a level from 0 to 65535 nor a colour such as '#ff8000', in quotes.")
    return value


Values = Annotated[list[Annotated[Any, AfterValidator(_level_or_colour)]], BeforeValidator(as_list)]


@register
class ImageMasks(FolderData):
    """Images and their segmentation masks, paired by file name."""

    exclusive = (*FolderData.exclusive, ("classes", "mask_threshold"))
    draw = staticmethod(generated.seismic)

    images: str = "images"
    """The name of the folder of images."""
    masks: str = "masks"
    """The name of the folder of masks, or of a run-length CSV."""
    classes: dict[str, Values] | None = None
    """Each class's levels, palette indices or colours such as '#ff8000'; background first."""
    void: Values = []
    """Mask values that count in no loss and no metric."""
    mask_threshold: NonNegative | None = None
    """Instead of `classes`: foreground is whatever lies above."""

    def conflicts(self) -> dict[str, str]:
        values = [*self.void, *(value for own in (self.classes or {}).values() for value in own)]
        if self.classes is not None and (len(self.classes) < 2 or not all(self.classes.values())):
            return {"classes": "needs at least two classes, background first, each with a value."}
        if len(set(values)) < len(values):
            return {"classes": "gives one value to two classes, or to a class and 'void'."}
        return super().conflicts()

    @property
    def values(self) -> MaskValues:
        return MaskValues(self.classes, tuple(self.void), self.mask_threshold)

    def prepare(self) -> Prepared:
        layout = Layout(self.images, self.masks)
        everything = functools.cache(lambda: layout.pairs(self.folder()))
        splits, sharded = {}, {}
        for split, paths in self.split_paths().items():
            if all(map(shards.is_shard, paths)):
                sharded[split] = self._from_shards(paths)
                continue
            parts = [layout.pairs(path) if files.is_folder(path) else listed(path, everything()) for path in paths]
            folders.by_id((name, pair.image) for part in parts for name, pair in part.items())
            pairs = {name: pair for part in parts for name, pair in part.items()}
            is_for_prediction = split == "test" and not self.splits and all(pair.missing for pair in pairs.values())
            if not is_for_prediction:
                splits[split] = pairs
        images = {split: [pair.image for pair in pairs.values()] for split, pairs in splits.items()}
        folders.require_disjoint(images | {split: source.ids for split, source in sharded.items()})
        sources = {split: self._source(pairs) for split, pairs in splits.items()} | sharded
        strata = _coverage_tenths(sources[TRAIN]) if self.stratify else None
        return Prepared(self.hold_out(sources, strata=strata), list(self.classes or ["background", "foreground"]))

    def open(self, path: str, facts: Facts) -> Source:
        if all(map(shards.is_shard, paths := folders.inputs_at(path))):
            return self._from_shards(paths)
        if files.is_folder(path) and any(
            folders.child(each, self.images) for each in [path, *folders.subfolders(path)]
        ):
            pairs = Layout(self.images, self.masks).pairs(path)
            return image_source({name: pair.image for name, pair in pairs.items()})
        return images_at(path)

    def _from_shards(self, paths: list[str]) -> Source:
        """TFRecords with the features `id`, `img` and `mask`, the last two as image files."""

        def decode(features: shards.Features, where: str) -> Example:
            image = decode_image(shards.first(features, "img", where), where)
            masks = [self._mask(content, where, image)[..., None] for content in features.get("mask", ())]
            return {"image": image} | ({"mask": masks[0]} if masks else {})

        names = shards.shard_source(paths, lambda features, where: {"id": shards.first(features, "id", where)})
        ids = [names.read(number)["id"].decode(errors="replace") for number in range(len(names))]
        folders.by_id(zip(ids, names.ids, strict=True))
        if unsafe := [name for name in ids if os.path.isabs(name) or ".." in name.split("/")]:
            raise UserError(f"{paths[0]}: the id '{unsafe[0]}' would name a file outside the output folder.")
        return dataclasses.replace(shards.shard_source(paths, decode), ids=ids, block=1)

    def _source(self, by_id: dict[str, Pair]) -> Source:
        pairs = list(by_id.values())
        if lacking := [pair for pair in pairs if pair.missing]:
            others = f" Neither have {len(lacking) - 1} other images." if lacking[1:] else ""
            raise UserError(
                f"{lacking[0].image} has no mask in {lacking[0].missing}.{others} Add it, or remove the image."
            )
        tables = sorted({line.place.rpartition(":")[0] for pair in pairs for line in pair.runs})
        paths = [path for pair in pairs for path in (pair.image, *pair.masks)]
        return Source(list(by_id), lambda number: self._read(pairs[number]), paths + tables)

    def _read(self, pair: Pair) -> Example:
        image = read_image(pair.image)
        masks = [run_length.decode(line.cells[1], image.shape[:2], line.place) for line in pair.runs]
        masks += [self._mask(files.read_bytes(path), path, image) for path in pair.masks]
        return {"image": image, "mask": functools.reduce(_overlay, masks)[..., None]}

    def _mask(self, content: bytes, name: str, image: np.ndarray) -> np.ndarray:
        mask = self.values.decode(content, name)
        if mask.shape != image.shape[:2]:
            sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (mask, image)]
            raise UserError(
                f"The mask {name} is {sizes[0]} pixels, but its image is {sizes[1]}. Save them at one size."
            )
        return mask


def _overlay(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    return np.where(above != 0, above, below)


def _coverage_tenths(source: Source) -> list[int]:
    """0 for an empty mask, else 1 to 10 by the share that is foreground."""
    return list(
        in_threads(lambda number: int(np.ceil(10 * np.mean(source.read(number)["mask"] > 0))), range(len(source)))
    )
