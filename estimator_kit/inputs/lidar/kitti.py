"""The `Kitti` data class."""

import logging
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats.lists import listed
from estimator_kit.inputs.lidar import generated, kitti_files
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED, UNLABELLED
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.registry import register

log = logging.getLogger(__name__)
_LIMITS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5), "all": (-np.inf, np.inf, np.inf)}
"""The least height in pixels, the most occlusion and the most truncation of a box that counts."""
_LOOKALIKES = {"car": "van", "pedestrian": "person_sitting"}
_SLICE_METRES, _MARGIN_METRES = 5.0, 1.0


class _Frame(NamedTuple):
    points: str
    calibration: str
    labels: str


@register
class Kitti(FolderData):
    """KITTI's object folders: `training/` with `velodyne/`, `label_2/` and `calib/`, and the lists in `ImageSets/`."""

    draw = staticmethod(generated.streets)

    label: str = "Car"
    """The class to detect."""
    difficulty: Literal["easy", "moderate", "hard", "all"] = "moderate"
    """Boxes that are harder than this are ignored."""
    camera_view: bool = True
    """Drops the points that the camera does not see, since only those are labelled."""

    def conflicts(self) -> dict[str, str]:
        return {"stratify": "cannot take effect on frames."} if self.stratify else super().conflicts()

    def prepare(self) -> Prepared:
        root = self.folder()
        frames, lists = _frames_in(root), folders.split_files(folders.child(root, "ImageSets") or root, [".txt"])
        lists.pop("test", None)  # those ids name the frames of testing/
        lists = self.split_paths() if self.splits else lists
        splits = {
            split: {name: frame for path in paths for name, frame in listed(path, frames, "point file").items()}
            for split, paths in lists.items()
        } or {TRAIN: frames}
        folders.require_disjoint(splits)
        labels = {name: kitti_files.read_labels(frame.labels) for own in splits.values() for name, frame in own.items()}
        names = {label.name for name in splits[TRAIN] for label in labels[name]} - {"dontcare"}
        if names and self.label.casefold() not in names:
            raise UserError(f"data.label: no training frame has a '{self.label}'. {suggest(self.label, names)}")
        return Prepared(
            self.hold_out({split: self._source(own, labels) for split, own in splits.items()}), [self.label]
        )

    def open(self, path: str, facts: Facts) -> Source:
        """A root, a folder such as `testing/`, a folder of point files, or some of those files."""
        is_above = files.is_folder(path) and not any(each.lower().endswith(".bin") for each in folders.visible(path))
        return self._source(_frames_in(path) if is_above else _frames_of(folders.inputs_at(path, (".bin",))), {})

    def _source(self, by_id: dict[str, _Frame], labels: dict[str, list[kitti_files.Label]]) -> Source:
        ids, frames = list(by_id), list(by_id.values())
        for frame in frames:
            if not files.exists(frame.calibration):
                raise UserError(
                    f"{frame.points} has no calibration, which tells what the camera sees and where boxes are. "
                    f"Add {frame.calibration}."
                )
        calibrations = [kitti_files.read_calibration(frame.calibration) for frame in frames]
        if empty := [frame.points for frame in frames if not kitti_files.count_points(frame.points)]:
            log.warning("These frames have no points: %s.", listing(empty, 3))

        def read(number: int) -> Example:
            points, calibration = kitti_files.read_points(frames[number].points), calibrations[number]
            pixels = kitti_files.in_image(points[:, :3], calibration)
            seen = _within(pixels, (0, 0, *kitti_files.IMAGE_SIZE)) if self.camera_view else slice(None)
            example = {"points": points[seen], "calibration": calibration}
            return example | (self._boxes(labels[ids[number]], calibration, points, pixels) if labels else {})

        return Source(ids, read, [path for frame in frames for path in (frame if labels else frame[:2])])

    def _boxes(
        self, labels: list[kitti_files.Label], calibration: np.ndarray, points: np.ndarray, pixels: np.ndarray
    ) -> Example:
        wanted, (height, occlusion, truncation) = self.label.casefold(), _LIMITS[self.difficulty]

        def counts(label: kitti_files.Label) -> bool:
            is_clear = label.occlusion <= occlusion and label.truncation <= truncation
            return label.name == wanted and is_clear and label.in_image[3] - label.in_image[1] >= height

        objects = [label for label in labels if label.name in (wanted, _LOOKALIKES.get(wanted))]
        boxes = kitti_files.to_lidar(np.reshape([label.box for label in objects], [-1, 7]), calibration)
        hidden = [points[_within(pixels, label.in_image)] for label in labels if label.name == "dontcare"]
        regions = np.reshape([region for own in hidden for region in _regions(own)], [-1, 7])
        kinds = [COUNTED if counts(label) else IGNORED for label in objects] + [UNLABELLED] * len(regions)
        return {"boxes": np.r_[boxes, regions].astype(np.float32), "box_kinds": np.array(kinds, np.int32)}


def _within(pixels: np.ndarray, rectangle: Sequence[float] | np.ndarray) -> np.ndarray:
    (column, row, depth), (left, top, right, bottom) = pixels.T, rectangle
    return (depth > 0) & (left <= column) & (column < right) & (top <= row) & (row < bottom)


def _regions(points: np.ndarray) -> list[list[float]]:
    """`DontCare` marks a rectangle of the image. Boxes around the points that it hides stand for it on the ground."""
    slices = points[:, 0] // _SLICE_METRES
    parts = (points[slices == each, :3] for each in np.unique(slices))
    return [[*(own.min(0) + own.max(0)) / 2, *np.ptp(own, axis=0) + 2 * _MARGIN_METRES, 0.0] for own in parts]


def _frames_in(root: str) -> dict[str, _Frame]:
    folder = folders.child(root, "training") or root
    scans = folders.child(folder, "velodyne_reduced", "velodyne")
    paths = [path for path in folders.visible(scans or folder) if path.lower().endswith(".bin")]
    if not (scans and paths):
        raise UserError(f"{folder} has no velodyne/ or velodyne_reduced/ folder with .bin files in it.")
    return _frames_of(paths)


def _frames_of(paths: list[str]) -> dict[str, _Frame]:
    above = os.path.dirname(os.path.dirname(paths[0]))
    beside = [folders.child(above, name) or os.path.join(above, name) for name in ("calib", "label_2")]
    present = [{os.path.basename(path).casefold(): path for path in folders.visible(each)} for each in beside]

    def frame(name: str, points: str) -> _Frame:
        pairs = zip(beside, present, strict=True)
        return _Frame(points, *(own.get(f"{name.casefold()}.txt", f"{folder}/{name}.txt") for folder, own in pairs))

    return {
        name: frame(name, path) for name, path in folders.by_id((folders.stem(each), each) for each in paths).items()
    }
