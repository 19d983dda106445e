"""Finds the masks of a set of images: in a folder, among the images, or in an annotation file."""

import contextlib
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.base import TRAIN
from estimator_kit.inputs.formats import tables
from estimator_kit.inputs.layout import matching, splits
from estimator_kit.inputs.layout.image_sets import IMAGES, ImageSet, same_for_each_split
from estimator_kit.inputs.layout.tree import Tree
from estimator_kit.inputs.masks import polygons, run_length, yolo
from estimator_kit.inputs.masks.class_files import Kind, require_one_kind
from estimator_kit.inputs.masks.regions import Annotation, AnnotationFile

MASKS = "masks"
_WITHOUT_IMAGE = "among the masks, but not the mask of any image that is used"
_PREFERRED = ("1st_manual", "segmentationclass", "gtfine", "instances")
_OTHER_PRODUCTS = {"object", "instance", "visualization", "vis", "viz", "overlay", "color", "colour", "keypoints"}


@dataclass(frozen=True)
class Found:
    """The masks that one folder or file has for a set of images."""

    source: str
    masks: dict[str, dict[str, Kind]] = field(default_factory=dict)
    """Mask files by the image's path."""
    annotations: dict[str, Annotation] = field(default_factory=dict)
    """Or what an annotation file says about it."""
    unlisted: str = "refuse"
    """What the format means by an image without a mask, in the words of `data.missing_masks`."""
    not_images: frozenset[str] = frozenset()
    """The masks that were among the images."""

    def __bool__(self) -> bool:
        return bool(self.masks or self.annotations)


class MaskFinder:
    """Tries each kind of mask in turn. `name` is their folder or file; the default stands for any usual one."""

    def __init__(self, tree: Tree, name: str, matcher: matching.Matcher, columns: run_length.Columns) -> None:
        self._tree, self.name, self.matcher, self._columns = tree, name, matcher, columns
        self._kinds: list[Callable[[ImageSet], Found | None]] = [
            self._in_folders,
            self._in_labelme,
            self._in_files,
            self._in_yolo,
            self._among_images,
        ]
        self._entries: dict[str, list[str]] = {}
        self.files: dict[str, AnnotationFile | None] = {}
        """The annotation files that were tried."""
        self.descriptions: list[str] = []
        """The files that gave the names of classes."""
        self.skipped: dict[str, str] = {}
        """Why files that look like masks, or folders of them, may go unused."""

    def find(self, images: ImageSet) -> Found:
        """Returns the masks of the first kind that has any. Later sets may have only that kind, or folders."""
        for kind in self._kinds:
            if found := kind(images):
                self._kinds = list(dict.fromkeys([kind, self._in_folders]))
                return found
        return Found(self._tree.child(images.homes[0], self.name) or os.path.join(images.homes[0], self.name))

    def find_images(self, images: ImageSet) -> Found:
        """Returns the masks that are image files. Prediction must tell them from its inputs, and needs no others."""
        with contextlib.suppress(UserError):
            return self._in_folders(images) or self._among_images(images, is_sure=False) or Found("")
        return Found("")

    def _in_folders(self, images: ImageSet) -> Found | None:
        if images.example and (folder := self._tree.child(images.homes[0], self.name)) and files.is_folder(folder):
            own = {path: splits.relative(os.path.splitext(path)[0], folder) for path in self._tree.images_under(folder)}
            kinds = {path: Kind("", f"/{name.removeprefix(images.example)}") for path, name in own.items()}
            return Found(folder, dict.fromkeys(images.images, kinds) if kinds else {})
        sources = [path for path in self._sources(images) if not _is_file(path) and not _same(path, images.folder)]
        return self._best(images, sources, lambda folder: self._in_folder(images, folder))

    def _in_folder(self, images: ImageSet, folder: str) -> Found:
        paths = self._tree.images_under(folder)
        if _within(images.folder, folder):  # `masks: .`
            paths = [path for path in paths if not _within(path, images.folder)]
        among = frozenset(paths if _within(folder, images.folder) else ())
        own = {path: name for path, name in images.images.items() if path not in among}
        return Found(
            folder, self._with_kinds(self._match(images, own, folder, paths), images, folder), not_images=among
        )

    def _with_kinds(self, matched: matching.Matches, images: ImageSet, folder: str) -> dict[str, dict[str, Kind]]:
        """Adds the subfolders of each file that its image and its split do not explain."""
        within = splits.split_folders_under(self._tree, folder)

        def kind(image: str, path: str, suffix: str) -> Kind:
            if suffix.startswith("/"):
                return Kind("", "/" + suffix[1:].removeprefix(names.folded(folders.stem(image))))
            known = _folder_words(images.images[image])
            own = _folder_words(splits.locate(path, folder, within)[1])
            return Kind(" ".join(word for word in own if word not in known), suffix)

        return {image: {path: kind(image, path, own[path]) for path in own} for image, own in matched.items()}

    def _one_each(self, matched: matching.Matches, images: ImageSet, folder: str) -> dict[str, str]:
        """Returns each image's annotation file."""
        require_one_kind(self._with_kinds(matched, images, folder))
        return {image: next(iter(own)) for image, own in matched.items()}

    def _match(self, images: ImageSet, own: matching.Names, folder: str, paths: list[str]) -> matching.Matches:
        """Matches by the paths from the two folders; or, if there are splits inside them, from the split's."""
        if images.split and (within := splits.split_folders_under(self._tree, folder)):
            located = {path: splits.locate(path, folder, within) for path in paths}
            masks = {path: name for path, (split, name) in located.items() if split == images.split}
            return self.matcher.match(own, masks)
        whole = {path: splits.relative(path, images.folder) for path in own}
        masks = {path: splits.relative(path, folder) for path in paths}
        other = {path for path, name in masks.items() if names.lies_in_other_split(name, images.split)}
        return self.matcher.match(whole, {path: name for path, name in masks.items() if path not in other})

    def _among_images(self, images: ImageSet, is_sure: bool = True) -> Found | None:
        """Finds masks in the folder of images. Without a word for masks, most images (or all) must have one."""
        if is_sure and self.name != MASKS and not any(_same(path, images.folder) for path in self._sources(images)):
            return None
        own, masks = self.matcher.separate(images.images)
        matched = self.matcher.match(own, masks)
        is_marked = self.matcher.suffixes or any(map(names.says_masks, masks))
        if not matched or not (is_marked or (2 * len(matched) > len(own) and (is_sure or len(matched) == len(own)))):
            return None
        self.skipped |= dict.fromkeys(masks, _WITHOUT_IMAGE)
        return Found(images.folder, self._with_kinds(matched, images, images.folder), not_images=frozenset(masks))

    def _in_labelme(self, images: ImageSet) -> Found | None:
        def in_folder(folder: str) -> Found:
            paths = [path for path in self._tree.files_under(folder) if path.lower().endswith(".json")]
            matched = self._match(images, images.images, folder, paths)
            if not (matched and polygons.is_labelme(polygons.read_json(min(next(iter(matched.values())))))):
                return Found(folder)
            chosen = self._one_each(matched, images, folder)
            return Found(folder, annotations={image: polygons.labelme(path) for image, path in chosen.items()})

        sources = [path for path in self._sources(images) if not _is_file(path)]
        if self.name == MASKS:
            sources += filter(None, (self._tree.child(images.homes[0], name) for name in ("json", "jsons", "labelme")))
        return self._best(images, sources, in_folder) or (in_folder(images.folder) if self.name == MASKS else None)

    def _in_yolo(self, images: ImageSet) -> Found | None:
        def in_folder(folder: str) -> Found:
            paths = [path for path in self._tree.files_under(folder) if path.lower().endswith(".txt")]
            if not (matched := self._match(images, images.images, folder, paths)):
                return Found(folder)
            beside = (self._tree.child(home, name) for home in images.homes for name in yolo.DESCRIPTIONS)
            self.descriptions += (described := list(filter(None, beside))[:1])
            known = yolo.read_names(described[0]) if described else {}
            annotations = {
                image: yolo.read(path, known) for image, path in self._one_each(matched, images, folder).items()
            }
            return Found(folder, annotations=annotations, unlisted="empty")

        return self._best(images, [path for path in self._sources(images) if not _is_file(path)], in_folder)

    def _in_files(self, images: ImageSet) -> Found | None:
        def in_file(path: str) -> Found:
            if path not in self.files:
                self.files[path] = self._read(path)
            if not (file := self.files[path]):
                return Found(path)
            return Found(path, annotations=file.match(images.images, images.split), unlisted=file.unlisted)

        sources = self._sources(images)
        beside_images = [images.folder] if self.name == MASKS else []
        for folder in [each for each in sources if not _is_file(each)] + beside_images:
            sources += [path for path in self._listing(folder) if _is_file(path) and _suits(path, images)]
        return self._best(images, list(dict.fromkeys(filter(_is_file, sources))), in_file)

    def _read(self, path: str) -> AnnotationFile | None:
        """Reads an annotation file. One that `data.masks` does not name may be something else."""
        is_named = _is_file(self.name)
        if tables.is_table(path):
            return self._columns.read(path) if is_named or self._columns.fit(path) else None
        if polygons.is_coco(content := polygons.read_json(path)):
            return polygons.coco(path, content)
        if is_named:
            raise UserError(
                f"data.masks: {path} outlines no object. A COCO file needs 'images', 'categories' and 'annotations' "
                "with a 'segmentation'; boxes are not enough. For LabelMe, name the folder of the JSON files."
            )
        return None

    def _sources(self, images: ImageSet) -> list[str]:
        """Returns the folders and files that may hold the masks of a set, by their names and places."""
        found = []
        for home in images.homes:
            named = self._tree.child(home, self.name)
            by_split = same_for_each_split(self._tree, home, named) if named else {}
            paths = [by_split.get(images.split or TRAIN) if by_split else named]
            paths += [path for path in self._listing(home) if _suits(path, images)] if self.name == MASKS else []
            if images.example and home != images.homes[0]:
                paths = [path for path in paths if path and _is_file(path)]
            owner = self._tree.child(home, IMAGES)  # masks beside it are its own, unless they name a split
            is_foreign = home != images.homes[0] and owner and not _same(owner, images.folder)
            may_hold_images = self.name != MASKS and home == images.homes[0]
            found += [
                path
                for path in filter(None, paths)
                if (names.split_of(path) or not is_foreign) and (may_hold_images or not _within(images.folder, path))
            ]
        return list(dict.fromkeys(found))

    def _listing(self, folder: str) -> list[str]:
        """Returns the entries of a folder that may hold masks."""
        if folder not in self._entries:
            own = self._tree.files(folder)
            stems = {folders.stem(path) for path in own if folders.is_image(path)}
            self._entries[folder] = [
                *filter(names.says_masks, self._tree.folders(folder)),
                *(
                    path
                    for path in filter(_is_file, own)
                    if folders.stem(path) not in stems and not {"submission", "captions"} & set(_words(path))
                ),
            ]
        return self._entries[folder]

    def _best(self, images: ImageSet, sources: list[str], attempt: Callable[[str], Found]) -> Found | None:
        """Returns the masks of the most likely source that has any. Two that are equally likely are an error."""
        for group in _by_likelihood(images, sources):
            found = list(filter(None, map(attempt, group)))
            if len(found) > 1:
                raise UserError(
                    f"The images in {images.folder} have masks in several places: "
                    f"{listing(each.source for each in found)}. Name the right one with data.masks, or set it to "
                    "'.' if each folder is a class."
                )
            if found:
                for path in itertools.filterfalse(_is_file, sources):
                    self.skipped.setdefault(path, "in another folder of masks (see data.masks)")
                self.skipped[found[0].source] = _WITHOUT_IMAGE
                return found[0]
        return None


def companions(paired: list[str], unpaired: list[str]) -> set[str]:
    """Returns the files without masks that accompany most images that have one, as `7_superpixels.png` does."""
    stems = {path: os.path.splitext(path)[0] for path in unpaired}
    suffixes = matching.extensions(stems, {os.path.splitext(path)[0] for path in paired}) if unpaired else {}
    kinds = {path: suffix.rstrip("0123456789") for path, suffix in suffixes.items()}
    counts = Counter(kinds.values())
    return {path for path, kind in kinds.items() if 2 * counts[kind] > max(2, len(paired))}


def _by_likelihood(images: ImageSet, sources: list[str]) -> Iterator[list[str]]:
    """Yields groups of equally likely sources, the most likely first."""
    groups = defaultdict(list)
    for path in sources:
        name = os.path.basename(path).casefold()
        distance = next((index for index, home in enumerate(images.homes) if _within(path, home)), 0)
        is_preferred = name in _PREFERRED or name.startswith("instances")
        rank = 0 if name == MASKS else 1 if is_preferred else 3 if _OTHER_PRODUCTS & set(_words(path)) else 2
        is_namesake = name.startswith(os.path.basename(images.folder).casefold())
        is_for_split = images.split is not None and names.split_of(path) == images.split
        groups[distance, not is_for_split, rank, not is_namesake].append(path)
    return (groups[key] for key in sorted(groups))


def _suits(path: str, images: ImageSet) -> bool:
    return names.split_of(path) in (None, images.split or TRAIN, names.split_of(images.folder))


def _words(path: str) -> tuple[str, ...]:
    return names.words(os.path.basename(path))


def _folder_words(name: str) -> list[str]:
    return [word for part in name.split("/")[:-1] for word in names.words(part)]


def _is_file(path: str) -> bool:
    return tables.is_table(path) or path.lower().endswith(".json")


def _same(one: str, other: str) -> bool:
    return os.path.normpath(one) == os.path.normpath(other)


def _within(path: str, folder: str) -> bool:
    return f"{os.path.normpath(path)}/".startswith(f"{os.path.normpath(folder)}/")
