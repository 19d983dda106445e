"""The `WaymoRecords` data class."""

import functools
from typing import Literal

import numpy as np

from estimator_kit.config.options import Location, Strings
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.formats import shards
from estimator_kit.inputs.holdout import HoldoutData
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.registry import register

_CLASSES = {"vehicle": 1, "pedestrian": 2, "sign": 3, "cyclist": 4}


@register
class WaymoRecords(HoldoutData):
    """TFRecords of Waymo frames, one file for each drive, named `train-N` and `valid-N`."""

    root: Location
    splits: dict[str, Strings] | None = None
    """For each split, paths or globs below the root."""
    label: Literal["vehicle", "pedestrian", "sign", "cyclist"] = "vehicle"
    difficulty: Literal[1, 2] = 1
    """Boxes above this level are ignored, and so are those without points."""

    def prepare(self) -> Prepared:
        root = folders.require_folder(self.root, "data.root")
        paths = folders.named_splits(root, self.splits) or folders.split_files(root, ("", *shards.SUFFIXES))
        if TRAIN not in paths:
            raise UserError(f"{root} holds no files named like train-00000. Name others under data.splits.")
        folders.require_disjoint(paths)
        sources = {split: self._source(own, labelled=True) for split, own in paths.items()}
        drives = [name.rpartition("#")[0] for name in sources[TRAIN].ids]  # neighbouring frames are nearly alike
        return Prepared(self.hold_out(sources, drives), [self.label])

    def open(self, path: str, facts: Facts) -> Source:
        return self._source(_shards_at(path), labelled=False)

    def open_labelled(self, path: str, facts: Facts) -> Source:
        return self._source(_shards_at(path), labelled=True)

    def _source(self, paths: list[str], labelled: bool) -> Source:
        return shards.shard_source(paths, functools.partial(self._decode, labelled=labelled), block=1)

    def _decode(self, features: shards.Features, where: str, labelled: bool) -> Example:
        def table(key: str, width: int, rows: int | None = None) -> np.ndarray:
            values = np.array(features.get(key, ()), np.float32)
            if len(values) % width or rows not in (None, len(values) // width):
                raise UserError(f"{where}: '{key}' has {len(values)} values, which do not fit the other features.")
            return values.reshape(-1, width)

        if "lidars/points_xyz" not in features and "frame_name" not in features:
            shards.first(features, "lidars/points_xyz", where)
        positions = table("lidars/points_xyz", 3)
        example = {"points": np.c_[positions, table("lidars/points_feature", 2, len(positions))]}
        if not labelled:
            return example
        boxes = table("objects/box", 7)
        label, level, points = (
            table(f"objects/{name}", 1, len(boxes))[:, 0]
            for name in ("label", "combined_difficulty_level", "num_points")
        )
        own = label == _CLASSES[self.label]
        kinds = np.where((level <= self.difficulty) & (points > 0), COUNTED, IGNORED).astype(np.int32)
        return example | {"boxes": boxes[own], "box_kinds": kinds[own]}


def _shards_at(path: str) -> list[str]:
    if not (paths := list(filter(shards.is_shard, folders.inputs_at(path)))):
        raise UserError(f"--input: {path} holds no TFRecords.")
    return paths
