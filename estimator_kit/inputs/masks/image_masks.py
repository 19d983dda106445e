"""The `ImageMasks` data class."""

import collections
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from estimator_kit import files
from estimator_kit.config.options import NonNegative, Strings, as_list
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats import conversion, shards, tables
from estimator_kit.inputs.formats.images import (
    decode_raster,
    image_source,
    images_at,
    page_count,
    paged_source,
    read_image,
    read_raster,
)
from estimator_kit.inputs.formats.raster import UPRIGHT, Raster, orient
from estimator_kit.inputs.layout.image_sets import IMAGES, ImageFinder
from estimator_kit.inputs.layout.matching import Matcher
from estimator_kit.inputs.layout.tree import Tree
from estimator_kit.inputs.loader import spread
from estimator_kit.inputs.masks import class_files, generated, regions, run_length
from estimator_kit.inputs.masks.alignment import Alignment, DrawnOn
from estimator_kit.inputs.masks.layout import Layout, Pair
from estimator_kit.inputs.masks.pairing import MASKS, MaskFinder
from estimator_kit.inputs.masks.values import VOID, MaskValues, is_name
from estimator_kit.inputs.source import Example, Facts, Source, file_id
from estimator_kit.registry import register

log = logging.getLogger(__name__)

Classes = Mapping[regions.Category | str | None, int]
"""The class index of each category of annotation files, and of each mask file that shows one class."""


def _mask_value(value: Any) -> Any:
    is_text = isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}|(?![#\d]).+|\d+\D.*", value)
    if not is_text and not (type(value) is int and -32768 <= value < 65536):
        raise ValueError(
            f"{value!r} is neither a level from -32768 to 65535 nor a colour such as '#ff8000', in quotes, "
            "nor a category's name."
        )
    return value


Values = Annotated[list[Annotated[Any, AfterValidator(_mask_value)]], BeforeValidator(as_list)]


@register
class ImageMasks(FolderData):
    """Images and their segmentation masks, paired by file name."""

    exclusive = (*FolderData.exclusive, ("classes", "mask_threshold"))
    draw = staticmethod(generated.seismic)

    images: str = IMAGES
    """The folder of images, if it has none of the usual names."""
    masks: str = MASKS
    """The folder of masks (or of LabelMe or YOLO files), the COCO file or the run-length table, if it is not found."""
    image_suffix: str | None = None
    """Takes only the images whose names end so, such as `_rgb`."""
    mask_suffix: Strings = []
    """Takes only the masks whose names end so, such as `_labelIds`. Several are joined."""
    missing_masks: Literal["refuse", "skip", "empty"] | None = None
    """What to do with an image that has no mask. By default an error, unless the format gives it a meaning."""
    classes: dict[str, Values] | None = None
    """Each class's levels, palette indices, colours such as '#ff8000', or categories; background first."""
    void: Values = []
    """Mask values that count in no loss and no metric."""
    mask_threshold: NonNegative | None = None
    """Instead of `classes`: foreground is whatever lies above."""
    masks_drawn_on: DrawnOn | None = None
    """For images that their EXIF data turns: whether masks lie on the image as `shown`, or on its `stored` pixels."""
    id_column: str | None = None
    """Of a run-length table, if it has none of the usual names."""
    runs_column: str | None = None
    """Likewise."""
    class_column: str | None = None
    """Likewise."""
    run_order: run_length.Order | None = None
    """How a run-length table numbers pixels. By default down the columns, unless only rows give whole objects."""

    def conflicts(self) -> dict[str, str]:
        values = self.values.listed
        if self.classes is not None and (len(self.classes) < 2 or not all(self.classes.values())):
            return {"classes": "needs at least two classes, background first, each with a value."}
        if any(isinstance(own[0], int) and own[0] < 0 for own in (self.classes or {}).values()):
            return {"classes": "predicted masks hold each class's first value, so that cannot be negative."}
        if len(set(values)) < len(values):
            return {"classes": "gives one value to two classes, or to a class and 'void'."}
        return super().conflicts()

    @property
    def values(self) -> MaskValues:
        return MaskValues(self.classes, tuple(self.void), self.mask_threshold)

    def prepare(self) -> Prepared:
        layout, named = self._layout(self.folder()), self.split_paths() if self.splits else {}
        sharded = {split: self._from_shards(own) for split, own in named.items() if all(map(shards.is_shard, own))}
        found = {split: layout.named_split(own) for split, own in named.items() if split not in sharded}
        found = found if self.splits else layout.find_splits()
        splits = {split: layout.by_id(layout.complete(split, pairs)) for split, pairs in found.items()}
        images = {split: [os.path.normpath(pair.image) for pair in own.values()] for split, own in splits.items()}
        folders.require_disjoint(images | {split: source.ids for split, source in sharded.items()})
        pairs = [pair for own in splits.values() for pair in own.values()]
        layout.check_usage(pairs)
        labels, classes = self._classes(pairs)
        order = self._run_order(pairs)
        sources = {split: self._source(own, classes, order) for split, own in splits.items()} | sharded
        sources = self.hold_out(sources)
        self._require_two_classes(sources[TRAIN], labels)
        also_read = layout.lists + layout.masks.descriptions
        extra: dict[str, Any] = {"run_order": order} if order else {}
        extra |= {"class_files": True} if any(isinstance(key, str) for key in classes) else {}
        return Prepared(sources, labels, extra, skipped=layout.masks.skipped | layout.skipped, also_read=also_read)

    def open(self, path: str, facts: Facts) -> Source:
        if all(map(shards.is_shard, paths := folders.inputs_at(path))):
            return self._from_shards(paths)
        found = self._layout(path).images_to_predict() if files.is_folder(path) else {}
        return image_source(found) if found else images_at(path)

    def open_labelled(self, path: str, facts: Facts) -> Source:
        if all(map(shards.is_shard, paths := folders.inputs_at(path))):
            return self._from_shards(paths)
        named = {"images": IMAGES, "masks": MASKS}  # a folder that the new data lacks is searched for instead
        usual = {key: name for key, name in named.items() if not _has_below(path, getattr(self, key))}
        layout = self.model_copy(update=usual)._layout(folders.require_folder(path, "--input"))
        by_id = layout.by_id(layout.complete("--input", layout.all_pairs()))
        layout.check_usage(by_id.values())
        _, classes = self._classes(list(by_id.values()), facts)
        return self._source(by_id, classes, facts.extra.get("run_order") or self._run_order(list(by_id.values())))

    def _layout(self, root: str) -> Layout:
        tree, matcher = Tree(), Matcher(self.mask_suffix, self.values.by_colour, self.image_suffix or "")
        columns = run_length.Columns(self.id_column, self.runs_column, self.class_column)
        masks = MaskFinder(tree, self.masks, matcher, columns)
        return Layout(root, ImageFinder(tree, self.images), masks, self.missing_masks)

    def _classes(self, pairs: list[Pair], run: Facts | None = None) -> tuple[list[str], Classes]:
        """Returns the class names and what belongs to each. New data keeps the classes of the `run`."""
        annotations = [pair.annotation for pair in pairs if pair.annotation]
        by_file, names = self._class_files(pairs, run), [*filter(is_name, self.values.listed)]
        if names and not by_file and (not annotations or any(pair.masks for pair in pairs)):
            raise UserError(
                f"data.classes or data.void: '{names[0]}' is neither a level nor a colour such as '#ff8000'. "
                "Names are for the categories of annotation files, or for masks that have a file for each class."
            )
        by_name: dict[str, list[int | str]] = {label: [label] for label in run.labels} if run else {}
        labels, classes = regions.classes_of(
            annotations, MaskValues(self.classes or by_name, tuple(self.void)), by_file
        )
        return labels, dict(
            [*classes.items(), *((path, classes[regions.Category(name)]) for path, name in by_file.items())]
        )

    def _class_files(self, pairs: list[Pair], run: Facts | None) -> dict[str, str]:
        """Returns the category of each mask file, if there is a file for each class."""
        masks, joins = {pair.image: pair.masks for pair in pairs}, len(self.mask_suffix) > 1
        names = [str(value) for value in self.values.listed if is_name(value)]
        named = [*(self.classes or (run.labels if run else ())), *names]
        may_guess = "class_files" in run.extra if run else bool(names) or not (self.classes or joins)
        found = class_files.class_names(masks, named, may_guess)
        if not found:
            class_files.require_one_kind(masks, joins)
            if may_guess and self.mask_threshold is None:
                class_files.require_one_class(masks)
        elif not named:
            class_files.require_distinct(masks, found, lambda path: self.values.classify_one(read_raster(path), path))
        return found

    def _run_order(self, pairs: list[Pair]) -> run_length.Order | None:
        """Returns how the run-length table numbers pixels, or None if the masks come from no table."""
        coded = [pair for pair in pairs if pair.annotation and tables.is_table(pair.annotation.file)]
        if not coded or self.run_order:
            return self.run_order if coded else None
        filled = [(pair.annotation, pair.image) for pair in coded if pair.annotation and pair.annotation.regions]
        try:
            samples = [filled[index] for index in spread(len(filled), 8)] if filled else []
            order = run_length.likely_order((own, read_image(path).shape[:2]) for own, path in samples)
        except UserError:  # reported when that example is read
            return "columns"
        if order == "rows":
            log.info("The runs are read along the rows: down the columns, they would shred the objects.")
        return order

    def _require_two_classes(self, source: Source, labels: list[str]) -> None:
        """Refuses masks that leave every pixel in one class. It stops reading at the second class that it sees."""
        seen: set[int] = set()
        for index in np.random.RandomState(0).permutation(len(source)):
            try:
                seen |= set(np.unique(source.read(index)["mask"]).tolist()) - {VOID}
            except (UserError, KeyError):  # reported with the other bad examples
                return
            if len(seen) > 1:
                return
        settings = [
            f"data.{key}" for key in ("mask_threshold", "classes", "void") if getattr(self, key) not in (None, [])
        ]
        if len(source):
            raise UserError(
                f"Every pixel of the {len(source):,} training masks is {repr(labels[seen.pop()]) if seen else 'void'}, "
                "so there is nothing to learn and any score would be perfect. Check "
                f"{' and '.join(settings) or 'data.masks'} against the values in the masks."
            )

    def _from_shards(self, paths: list[str]) -> Source:
        """Reads TFRecords with the features `id`, `img` and `mask`, the last two as image files."""

        def decode(features: shards.Features, where: str) -> Example:
            raster = decode_raster(shards.first(features, "img", where), where)
            image, alignment = conversion.to_image(raster, where), self._alignment(raster, where)
            rasters = (decode_raster(content, where) for content in features.get("mask", ()))
            masks = [self._mask(each, where, alignment)[..., None] for each in rasters]
            return {"image": image} | ({"mask": masks[0]} if masks else {})

        names = shards.shard_source(paths, lambda features, where: {"id": shards.first(features, "id", where)})
        ids = [names.read(index)["id"].decode(errors="replace") for index in range(len(names))]
        folders.by_id(zip(ids, names.ids, strict=True))
        if unsafe := [name for name in ids if os.path.isabs(name) or ".." in name.split("/")]:
            raise UserError(f"{paths[0]}: the id '{unsafe[0]}' would name a file outside the output folder.")
        return dataclasses.replace(shards.shard_source(paths, decode), ids=ids, block=1)

    def _source(self, by_id: dict[str, Pair], classes: Classes, order: run_length.Order | None) -> Source:
        pairs = list(by_id.values())
        annotation_files = sorted({pair.annotation.file for pair in pairs if pair.annotation})
        paths = [path for pair in pairs for path in (pair.image, *pair.masks)]
        source = paged_source(
            list(by_id),
            [pair.image for pair in pairs],
            lambda index, page: self._read(pairs[index], page, classes, order),
            paths + annotation_files,
            only_images=False,
        )
        _require_equal_pages(by_id, source)
        return source

    def _read(self, pair: Pair, page: int | None, classes: Classes, order: run_length.Order | None) -> Example:
        raster = read_raster(pair.image, page)
        alignment = self._alignment(raster, pair.image)
        if annotation := pair.annotation:
            # LabelMe and YOLO, which have a file for each image, turn the image as a viewer does.
            is_shown = folders.stem(annotation.file) == folders.stem(pair.image)
            is_stored = alignment.drawn_on == "stored" or annotation.size == alignment.stored_size
            size = alignment.stored_size if is_stored and not is_shown else alignment.shown_size
            drawn = annotation.draw(size[::-1], classes).T if order == "rows" else annotation.draw(size, classes)
            if raster.orientation > 4 and not (is_shown or annotation.size or alignment.drawn_on):
                raise alignment.ambiguous(annotation.file)  # it fits at either size
            mask = alignment.align(drawn, annotation.file, is_shown)
        elif any(path in classes for path in pair.masks):
            parts = ((self._mask(read_raster(path, page), path, alignment, True), classes[path]) for path in pair.masks)
            mask = class_files.overlay(parts, alignment.shown_size)
        else:
            masks = (self._mask(read_raster(path, page), path, alignment) for path in pair.masks)
            mask = functools.reduce(_overlay, masks, np.zeros(alignment.shown_size, np.int16))
        return {"image": conversion.to_image(raster, pair.image), "mask": mask[..., None]}

    def _alignment(self, image: Raster, name: str) -> Alignment:
        return Alignment(image, name, self.masks_drawn_on or ("shown" if conversion.current_format().legacy else None))

    def _mask(self, raster: Raster, name: str, alignment: Alignment, is_one_class: bool = False) -> np.ndarray:
        classify = self.values.classify_one if is_one_class else self.values.classify
        mask = orient(classify(raster, name), raster.orientation)
        return alignment.align(mask, name, is_shown=raster.orientation != UPRIGHT)


def _has_below(root: str, name: str) -> bool:
    """Whether `name` is in a folder or in one of its subfolders."""
    return not os.path.isabs(name) and any(folders.child(each, name) for each in [root, *folders.subfolders(root)])


def _require_equal_pages(by_id: dict[str, Pair], source: Source) -> None:
    """Refuses a stack whose mask does not have one page for each of its own."""
    counts = collections.Counter(map(file_id, source.ids))
    for name, pair in by_id.items():
        masks = {path: page_count(path) for path in pair.masks} | ({pair.annotation.file: 1} if pair.annotation else {})
        for path, count in masks.items():
            if count != counts[name]:
                for each in (pair.image, *pair.masks):
                    read_raster(each, 0)  # a damaged file counts one page, and this gives the true cause
                raise UserError(
                    f"{pair.image} has {counts[name]} page(s), but its mask {path} has {count}. Each page is an "
                    "example, and needs a page of the mask. If they are its bands, set data.pixels.pages: bands."
                )


def _overlay(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    return np.where(above != 0, above, below)
