"""The `Kitti` data class."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from estimator_kit import files
from estimator_kit.config.options import NonNegativeInt
from estimator_kit.errors import UserError, listing, map_all, suggest
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats.lists import listed
from estimator_kit.inputs.lidar import generated, kitti_files, point_files
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED, UNLABELLED
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.registry import register
from estimator_kit.transforms.framing import Size

log = logging.getLogger(__name__)
_LIMITS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5), "all": (-np.inf, np.inf, np.inf)}
"""The least height in pixels, the most occlusion and the most truncation of a box that counts."""
_LOOKALIKES = {"car": "van", "pedestrian": "person_sitting"}
_SLICE_METRES, _MARGIN_METRES = 5.0, 1.0
_CHECKED_FRAMES = 200
_Labels = dict[str, list[kitti_files.Label]]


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
    camera: NonNegativeInt | None = None
    """The camera that the labels belong to: N for `label_N/` and `PN`. By default 2, or the first with labels."""
    image_size: Size | None = None
    """The height and width of the camera's images. By default, twice the calibration's principal point."""
    point_values: Annotated[int, Field(ge=3)] | None = None
    """The float32 values to a point, from x, y and z on. By default, found from the files."""

    def conflicts(self) -> dict[str, str]:
        return {"stratify": "cannot take effect on frames."} if self.stratify else super().conflicts()

    def prepare(self) -> Prepared:
        root = self.folder()
        scans = _scans_in(root)
        camera = _labelled_camera(scans[0]) if self.camera is None else self.camera
        frames = _frames_of(scans, camera)
        lists = folders.split_files(folders.child(root, "ImageSets") or root, [".txt"])
        lists.pop("test", None)  # those ids name the frames of testing/
        lists = self.split_paths() if self.splits else lists
        splits = {
            split: {name: frame for path in paths for name, frame in listed(path, frames, "point file").items()}
            for split, paths in lists.items()
        } or {TRAIN: frames}
        folders.require_disjoint(splits)
        labels = _labels_of({name: frame for own in splits.values() for name, frame in own.items()})
        names = {label.name for name in splits[TRAIN] for label in labels[name]} - {"dontcare"}
        if names and self.label.casefold() not in names:
            raise UserError(f"data.label: no training frame has a '{self.label}'. {suggest(self.label, names)}")
        values = self.point_values or point_files.find_point_values([each.points for each in splits[TRAIN].values()])
        sources = {split: self._source(own, labels, camera, values) for split, own in splits.items()}
        self._check_difficulty([label for name in splits[TRAIN] for label in labels[name]])
        if self.camera_view:
            self._check_view(splits[TRAIN], labels, camera, sources[TRAIN])
        extra = {} if camera == kitti_files.KITTI_CAMERA else {"camera": camera}
        read = [path for paths in lists.values() for path in paths]
        return Prepared(self.hold_out(sources), [self.label], extra, also_read=read)

    def open(self, path: str, facts: Facts) -> Source:
        """Lists the frames of a root, a folder such as `testing/`, a folder of point files, or some of those files."""
        is_above = files.is_folder(path) and not any(each.lower().endswith(".bin") for each in folders.visible(path))
        scans = _scans_in(path) if is_above else folders.inputs_at(path, (".bin",))
        camera = facts.extra.get("camera", kitti_files.KITTI_CAMERA)
        trained = facts.fields["points"].shape[-1] if "points" in facts.fields else None
        values = self.point_values or trained or point_files.find_point_values(scans)
        return self._source(_frames_of(scans, camera), {}, camera, values)

    def open_labelled(self, path: str, facts: Facts) -> Source:
        camera = facts.extra.get("camera", kitti_files.KITTI_CAMERA)
        frames = _frames_of(_scans_in(folders.require_folder(path, "--input")), camera)
        labels = _labels_of(frames)
        return self._source(frames, labels, camera, self.point_values or facts.fields["points"].typical_shape[-1])

    def _source(self, by_id: dict[str, _Frame], labels: _Labels, camera: int, values: int) -> Source:
        ids, frames = list(by_id), list(by_id.values())
        for frame in frames:
            if not files.exists(frame.calibration):
                raise UserError(
                    f"{frame.points} has no calibration, which tells what the camera sees and where boxes are. "
                    f"Add {frame.calibration}."
                )
        calibrations = map_all(lambda frame: kitti_files.read_calibration(frame.calibration, camera), frames)
        counts = map_all(lambda frame: point_files.count_points(frame.points, values), frames)
        if empty := [frame.points for frame, count in zip(frames, counts, strict=True) if not count]:
            log.warning("These frames have no points: %s.", listing(empty, 3))

        def read(index: int) -> Example:
            points = point_files.read_points(frames[index].points, values, check=not self.point_values)
            calibration = calibrations[index]
            pixels = kitti_files.in_image(points[:, :3], calibration)
            seen = _within(pixels, self._view(calibration)) if self.camera_view else slice(None)
            example = {"points": points[seen], "calibration": calibration}
            return example | (self._boxes(labels[ids[index]], calibration, points, pixels) if labels else {})

        return Source(ids, read, [path for frame in frames for path in (frame if labels else frame[:2])])

    def _view(self, calibration: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Returns the image's left, top, right and bottom, widened on each side by a fraction of its size."""
        size = np.array(self.image_size or kitti_files.image_size(calibration))[::-1]
        return np.r_[-margin * size, (1 + margin) * size]

    def _counts(self, label: kitti_files.Label) -> bool:
        height, occlusion, truncation = _LIMITS[self.difficulty]
        is_clear = label.occlusion <= occlusion and label.truncation <= truncation
        is_large = not label.has_image_box or label.in_image[3] - label.in_image[1] >= height
        return label.name == self.label.casefold() and is_clear and is_large

    def _boxes(
        self, labels: list[kitti_files.Label], calibration: np.ndarray, points: np.ndarray, pixels: np.ndarray
    ) -> Example:
        wanted = self.label.casefold()
        objects = [label for label in labels if label.name in (wanted, _LOOKALIKES.get(wanted))]
        boxes = _lidar_boxes(objects, calibration)
        hidden = [points[_within(pixels, label.in_image)] for label in labels if label.name == "dontcare"]
        regions = np.reshape([region for own in hidden for region in _regions(own)], [-1, 7])
        kinds = [COUNTED if self._counts(label) else IGNORED for label in objects] + [UNLABELLED] * len(regions)
        return {"boxes": np.r_[boxes, regions].astype(np.float32), "box_kinds": np.array(kinds, np.int32)}

    def _check_difficulty(self, labels: list[kitti_files.Label]) -> None:
        """Refuses a `difficulty` that ignores every training box."""
        wanted = [label for label in labels if label.name == self.label.casefold()]
        if wanted and not any(map(self._counts, wanted)):
            height, occlusion, truncation = _LIMITS[self.difficulty]
            raise UserError(
                f"data.difficulty: '{self.difficulty}' ignores all {len(wanted):,} training boxes of '{self.label}'. "
                f"Each is under {height} pixels high in the image, or has an occlusion above {occlusion} or a "
                f"truncation above {truncation}. Set data.difficulty: all."
            )
        if self.difficulty != "all" and (count := sum(not label.has_image_box for label in wanted)):
            log.warning(
                "%d of the %d training boxes have no image box, so data.difficulty judges them by occlusion and "
                "truncation alone. With data.difficulty: all, every box counts.",
                *(count, len(wanted)),
            )

    def _check_view(self, frames: dict[str, _Frame], labels: _Labels, camera: int, source: Source) -> None:
        """Refuses a camera view that leaves no training point, or no training box, and warns of boxes outside it."""
        fix = "Set data.camera_view: false, or correct data.camera or data.image_size."
        has_points = any(files.size(frame.points) for frame in frames.values())
        if has_points and not any(len(source.read(index)["points"]) for index in range(len(source))):
            raise UserError(f"data.camera_view drops every training point: none is in camera {camera}'s image. {fix}")
        counted = {name: own for name in frames if (own := list(filter(self._counts, labels[name])))}
        in_view: list[bool] = []
        for name in list(counted)[:: 1 + len(counted) // _CHECKED_FRAMES]:
            calibration = kitti_files.read_calibration(frames[name].calibration, camera)
            centres = kitti_files.in_image(_lidar_boxes(counted[name], calibration)[:, :3], calibration)
            in_view.extend(_within(centres, self._view(calibration, margin=1.0)))  # a truncated box's is off the image
        if outside := in_view.count(False):
            problem = f"data.camera_view drops the points of {outside} of {len(in_view)} sampled training boxes. {fix}"
            if outside == len(in_view):
                raise UserError(problem)
            log.warning(problem)


def _lidar_boxes(labels: list[kitti_files.Label], calibration: np.ndarray) -> np.ndarray:
    return kitti_files.to_lidar(np.reshape([label.box for label in labels], [-1, 7]), calibration)


def _within(pixels: np.ndarray, rectangle: Sequence[float] | np.ndarray) -> np.ndarray:
    (column, row, depth), (left, top, right, bottom) = pixels.T, rectangle
    return (depth > 0) & (left <= column) & (column < right) & (top <= row) & (row < bottom)


def _regions(points: np.ndarray) -> list[list[float]]:
    """Covers the points behind a `DontCare` rectangle with boxes, one for each slice of distance."""
    slices = points[:, 0] // _SLICE_METRES
    parts = (points[slices == each, :3] for each in np.unique(slices))
    return [[*(own.min(0) + own.max(0)) / 2, *np.ptp(own, axis=0) + 2 * _MARGIN_METRES, 0.0] for own in parts]


def _labels_of(frames: dict[str, _Frame]) -> _Labels:
    return dict(zip(frames, map_all(lambda frame: kitti_files.read_labels(frame.labels), frames.values()), strict=True))


def _scans_in(root: str) -> list[str]:
    folder = folders.child(root, "training") or root
    scans = folders.child(folder, "velodyne_reduced", "velodyne")
    paths = [path for path in folders.visible(scans or folder) if path.lower().endswith(".bin")]
    if not (scans and paths):
        raise UserError(f"{folder} has no velodyne/ or velodyne_reduced/ folder with .bin files in it.")
    return paths


def _labelled_camera(scan: str) -> int:
    """Returns KITTI's camera, unless only others have a `label_N` folder beside the scan's."""
    names = map(os.path.basename, folders.subfolders(os.path.dirname(os.path.dirname(scan))))
    cameras = [int(match[1]) for name in names if (match := re.fullmatch(r"label_(\d)", name.lower()))]
    return min(cameras) if cameras and kitti_files.KITTI_CAMERA not in cameras else kitti_files.KITTI_CAMERA


def _frames_of(paths: list[str], camera: int) -> dict[str, _Frame]:
    above = os.path.dirname(os.path.dirname(paths[0]))
    choices = (("calib",), (f"label_{camera}", "label", "labels"))
    beside = [folders.child(above, *names) or os.path.join(above, names[0]) for names in choices]
    present = [{os.path.basename(path).casefold(): path for path in folders.visible(each)} for each in beside]

    def frame(name: str, points: str) -> _Frame:
        pairs = zip(beside, present, strict=True)
        return _Frame(points, *(own.get(f"{name.casefold()}.txt", f"{folder}/{name}.txt") for folder, own in pairs))

    return {
        name: frame(name, path) for name, path in folders.by_id((folders.stem(each), each) for each in paths).items()
    }
