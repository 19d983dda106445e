"""Finds the files of a captioned data set, and reads COCO's captions and the text files beside images."""

import logging
import os
import re

from estimator_kit import files
from estimator_kit.errors import UserError, listing, map_all
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, VALIDATION
from estimator_kit.inputs.formats import shards, table_splits, tables, tars

log = logging.getLogger(__name__)

_LISTS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
SUFFIXES = (*_LISTS, *shards.SUFFIXES, *tars.SUFFIXES, ".parquet")
"""In order of preference: img2dataset writes a Parquet file of metadata beside each shard."""
COCO = re.compile(r"captions_((train|val)\w*)\.json", re.IGNORECASE)


def find(root: str) -> dict[str, list[str]]:
    """Returns the tables, shards or folders of each split. The result is empty if `root` holds no captions."""
    if found := folders.split_files(root, SUFFIXES):
        return found
    if table := captions_in(root):
        return {TRAIN: [table]}
    for path in folders.visible(folders.child(root, "annotations") or root):
        if match := COCO.fullmatch(os.path.basename(path)):
            found.setdefault(TRAIN if match[2].lower() == TRAIN else VALIDATION, []).append(path)
    if TRAIN in found:
        return found
    if paths := shards_in(root):
        found = table_splits.by_split(paths, root)
        return found if len(found) > 1 else {TRAIN: paths}
    if found:
        return found
    if sidecars(root):
        return folders.split_folders(root) or {TRAIN: [root]}
    if table := folders.child(root, "captions.txt"):
        return {TRAIN: [table]}
    return table_splits.find_tables(root)


def captions_in(folder: str) -> str | None:
    """Returns the path of the folder's `captions.csv`, or of that table in another format."""
    return folders.child(folder, *(f"captions{suffix}" for suffix in (*_LISTS, ".parquet")))


def shards_in(folder: str) -> list[str]:
    """Returns the TFRecord files, or else the plain tar files, in a folder or directly below it."""
    return table_splits.files_near(folder, shards.SUFFIXES) or table_splits.files_near(folder, (".tar",))


def sidecars(folder: str) -> dict[str, str]:
    """Returns the text file beside each image below a folder that has one, by the image's path."""
    paths = folders.visible(folder)
    texts = {os.path.splitext(path)[0]: path for path in paths if path.lower().endswith(tars.CAPTION_SUFFIXES)}
    found = {
        image: text
        for image in filter(folders.is_image, paths)
        if (text := texts.get(os.path.splitext(image)[0]) or texts.get(image))
    }
    for subfolder in folders.subfolders(folder):
        found |= sidecars(subfolder)
    return found


def sidecar_rows(folder: str) -> list[tables.Line]:
    """Returns a row of (image path, caption) for each image with a text file. Its `place` is that file."""
    found = sidecars(folder)
    if not found:
        raise UserError(f"{folder} holds no image with a .txt file of the same name.")
    if lacking := [path for path in folders.images_under(folder) if path not in found]:
        log.warning("%d images have no .txt file beside them, and are not used: %s.", len(lacking), listing(lacking, 3))
    captions = map_all(_read_caption, found.values())
    return [tables.Line(text, [image, caption]) for (image, text), caption in zip(found.items(), captions, strict=True)]


def _read_caption(path: str) -> str:
    if files.size(path) > tars.MAX_TEXT_BYTES:
        raise UserError(f"{path} has more than {tars.MAX_TEXT_BYTES:,} bytes, which is the limit for a caption.")
    return " ".join(files.read_text(path).split())


def coco_rows(path: str) -> list[tables.Line]:
    """Returns a row of (image name, caption) for each annotation."""
    content = files.read_json(path)
    try:
        names = {image["id"]: image["file_name"].strip() for image in content["images"]}
        rows = [
            tables.Line(f"{path} (annotation {index})", [names[each["image_id"]], " ".join(each["caption"].split())])
            for index, each in enumerate(content["annotations"])
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not in COCO's captions format, or names an image that it lacks ({error!r}). It needs "
            "'images' with id and file_name, and 'annotations' with image_id and caption."
        ) from None
    if not rows:
        raise UserError(f"{path} has no annotations.")
    return rows
