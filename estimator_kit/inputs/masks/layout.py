"""Turns a data root into splits of images with their masks."""

import functools
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, VALIDATION
from estimator_kit.inputs.formats.lists import listed
from estimator_kit.inputs.layout import splits
from estimator_kit.inputs.layout.image_sets import IMAGES, ImageFinder, ImageSet
from estimator_kit.inputs.masks.class_files import Kind
from estimator_kit.inputs.masks.pairing import MASKS, Found, MaskFinder, companions
from estimator_kit.inputs.masks.regions import Annotation
from estimator_kit.inputs.names import TEST, split_of

log = logging.getLogger(__name__)

_MOST_IMAGE_FOLDERS = 16
"""More folders than this are parts of the data, and not different views of the same examples."""


@dataclass(frozen=True)
class Pair:
    """An image and its mask."""

    id: str
    image: str
    masks: dict[str, Kind] = field(default_factory=dict)
    """The files that make up the mask."""
    annotation: Annotation | None = None
    """Or its polygons or runs."""
    missing: str | None = None
    """Where the mask should have been, if there is none."""
    if_missing: str = "refuse"
    """What the masks' format means by that, in the words of `data.missing_masks`."""


@dataclass
class Layout:
    """Joins the finders of images and of masks, and records why it leaves files out."""

    root: str
    images: ImageFinder
    masks: MaskFinder
    missing_masks: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each file or folder that is left out."""
    lists: list[str] = field(default_factory=list)
    """The lists of ids that were read."""

    def find_splits(self) -> dict[str, list[Pair]]:
        """Returns the examples of each split that folders, annotations, lists or names give; else all as `train`."""
        sets = self._require(self.images.find(self.root), self.root)
        if any(each.split == TRAIN for each in sets):
            self.skipped |= {path: splits.OUTSIDE for each in sets if not each.split for path in each.images}
            sets = [each for each in sets if each.split]
        found: dict[str | None, list[Pair]] = defaultdict(list)
        for each in sorted(sets, key=lambda each: each.split not in (None, TRAIN)):
            for split, pairs in self._by_split(each).items():
                found[split] += pairs
        if list(found) == [None]:
            found = self._from_lists(found[None], sets[0])
        named = {split or TRAIN: pairs for split, pairs in found.items()}
        if list(found) == [None]:
            named = splits.by_file_name(found[None], lambda pair: pair.image, self.skipped)
        if TRAIN not in named:
            raise UserError(
                f"{self.root} has only the splits {listing(named)}. Point data.root at the folder that has 'train' "
                "too, or name the folder to train on under data.splits."
            )
        if TEST in named and all(pair.missing for pair in named[TEST]):
            self.skipped |= {pair.image: splits.UNLABELLED_TEST for pair in named.pop(TEST)}
        return named

    def all_pairs(self) -> list[Pair]:
        """Returns the examples of all splits together, except a test split without masks beside others."""
        found: dict[str | None, list[Pair]] = defaultdict(list)
        for each in self._require(self.images.find(self.root), self.root):
            for split, pairs in self._by_split(each).items():
                found[split] += pairs
        if len(found) > 1 and all(pair.missing for pair in found[TEST]):
            del found[TEST]
        return [pair for pairs in found.values() for pair in pairs]

    def named_split(self, paths: list[str]) -> list[Pair]:
        """Returns the examples in the folders, lists and image files that `data.splits` gives for one split."""
        sets: dict[tuple, ImageSet] = {}
        chosen = {os.path.normpath(path) for path in paths if folders.is_image(path)}
        pairs = [pair for pair in self._everything.values() if os.path.normpath(pair.image) in chosen] if chosen else []
        for path in itertools.filterfalse(folders.is_image, paths):
            if not files.is_folder(path):
                self.lists.append(path)
                pairs += listed(path, self._everything).values()
                continue
            for each in self._require(self.images.find_in(path, self.root), path):
                sets.setdefault((each.folder, each.homes, each.split), each).images.update(each.images)
        return pairs + [pair for each in sets.values() for pair in self._pairs(each, self._find(each))]

    def images_to_predict(self) -> dict[str, str]:
        """Returns the images below the root by id, without their masks; none if it holds nothing but images."""
        sets = self.images.find(self.root)
        found = [(each, self.masks.find_images(each)) for each in sets]
        is_data_set = any(
            own.masks or self.images.tree.child(each.homes[0], self.images.name) == each.folder for each, own in found
        )
        pairs = [pair for each, own in found for pair in self._pairs(each, own)] if is_data_set else []
        if pairs and (others := len(self.images.tree.images_under(self.root)) - len(pairs)):
            log.info("--input: %s files get no prediction, as they are masks or lie outside the images.", f"{others:,}")
        return {name: pair.image for name, pair in self.by_id(pairs).items()}

    def by_id(self, pairs: Iterable[Pair]) -> dict[str, Pair]:
        """Returns one split's examples by id. If folders repeat a name, the ids are the paths from the root."""
        unique = list({pair.image: pair for pair in pairs}.values())
        if len({pair.id for pair in unique}) < len(unique):
            unique = [replace(pair, id=os.path.splitext(self._from_root(pair.image))[0]) for pair in unique]
        folders.by_id((pair.id, pair.image) for pair in unique)
        return {pair.id: pair for pair in unique}

    def complete(self, split: str, pairs: list[Pair]) -> list[Pair]:
        """Refuses, leaves out or keeps the images that have no mask, as `missing_masks` or their format says."""
        lacking = defaultdict(list)
        for pair in pairs:
            if pair.missing:
                lacking[self.missing_masks or pair.if_missing].append(pair)
        if refused := lacking["refuse"]:
            others = f" Neither have {len(refused) - 1} other images." if len(refused) > 1 else ""
            advice = (
                f"{self._contents(refused[0].missing or '')} If the images or masks are elsewhere, name them with "
                "data.images and data.masks. To do without a split, name the others under data.splits."
                if len(refused) == len(pairs)
                else "Add it, or set data.missing_masks to 'skip' (leave such images out) or 'empty' (all background)."
            )
            raise UserError(f"{refused[0].image} has no mask in {refused[0].missing}.{others} {advice}")
        if empty := lacking["empty"]:
            log.info("%s images of '%s' are not in %s, and count as background.", len(empty), split, empty[0].missing)
        self.skipped |= {pair.image: "without a mask (see data.missing_masks)" for pair in lacking["skip"]}
        return [pair for pair in pairs if not (pair.missing and pair.image in self.skipped)]

    def _contents(self, source: str) -> str:
        """Says what lies where masks were expected, or else in the root."""
        if files.exists(source) and not files.is_folder(source):
            return "That file names other images."
        where = source if files.exists(source) else self.root
        found = listing(map(os.path.basename, folders.visible(where)), 8)
        return f"It holds {found}." if where == source else f"No masks were found at all; {where} holds {found}."

    def check_usage(self, pairs: Iterable[Pair]) -> None:
        """Refuses a mask that two images claim, and warns of annotations whose images are absent."""
        owners: dict[str | Annotation, str] = {}
        for pair in pairs:
            image = os.path.normpath(pair.image)
            masks: list[str | Annotation] = [pair.annotation] if pair.annotation else [*pair.masks]
            for mask in masks:
                if (other := owners.setdefault(mask, image)) != image:
                    name = mask if isinstance(mask, str) else f"'{mask.name}' in {mask.file}"
                    raise UserError(
                        f"{other} and {pair.image} would both get the mask {name}. Keep each split's masks in their "
                        "own folder or file, or name the splits to use under data.splits."
                    )
        used = {mask.file for mask in owners if isinstance(mask, Annotation)}
        for path, file in self.masks.files.items():
            if file and path in used and (spare := [each.name for each in file.annotations if each not in owners]):
                log.warning(
                    "%s lists %s images that are absent or in no split: %.200s", path, len(spare), listing(spare, 2)
                )

    @functools.cached_property
    def _everything(self) -> dict[str, Pair]:
        return self.by_id(self.named_split([self.root]))

    def _find(self, images: ImageSet) -> Found:
        """Returns the masks of a set. Refuses one whose subfolders, such as `S1` and `S2`, each fit the same masks."""
        found = self.masks.find(images)
        by_folder: dict[str, dict[str, str]] = defaultdict(dict)
        for path in images.images if 2 * (len(found.masks) + len(found.annotations)) <= len(images.images) else ():
            top, _, name = splits.relative(path, images.folder).partition("/")
            if name and path not in found.not_images:
                by_folder[top][path] = name
        claims = defaultdict(list)
        for top, own in by_folder.items() if 1 < len(by_folder) <= _MOST_IMAGE_FOLDERS else ():
            part = replace(images, folder=os.path.join(images.folder, top), images=own)
            for mask in {path for paths in self.masks.find_images(part).masks.values() for path in paths}:
                claims[mask].append(top)
        if len(rivals := max(claims.values(), key=len, default=[])) > 1:
            raise UserError(
                f"{images.folder} has several folders of images for the same masks: {listing(rivals)}. "
                "Name one with data.images."
            )
        return found

    def _by_split(self, images: ImageSet) -> dict[str | None, list[Pair]]:
        """Pairs a set. If its own folders name no split, those of its masks may."""
        found = self._find(images)
        pairs = self._pairs(images, found)
        if images.split or images.example or not found:
            return {images.split: pairs}
        by_split: dict[str | None, list[Pair]] = defaultdict(list)
        within = splits.split_folders_under(self.images.tree, found.source) if found.masks else {}
        for pair in pairs:
            by_split[splits.locate(min(pair.masks), found.source, within)[0] if pair.masks else None].append(pair)
        if TRAIN in by_split:
            by_split[TRAIN] += by_split.pop(None, [])
        for split in (VALIDATION, TEST) if split_of(found.source) == TRAIN and None in by_split else ():
            rest = {pair.image: images.images[pair.image] for pair in by_split[None] if pair.missing}
            if rest and (more := self.masks.find(others := replace(images, images=rest, split=split))):
                by_split[split] = [pair for pair in self._pairs(others, more) if not pair.missing]
                taken = {pair.image for pair in by_split[split]}
                by_split[None] = [pair for pair in by_split[None] if pair.image not in taken]
        return by_split

    def _pairs(self, images: ImageSet, found: Found) -> list[Pair]:
        paths = [path for path in images.images if path not in found.not_images]
        self.skipped |= {path: "without data.image_suffix" for path in paths if not self.masks.matcher.takes(path)}
        paths = list(filter(self.masks.matcher.takes, paths))
        paired = {path for path in paths if path in found.masks or path in found.annotations}
        extra = companions(list(paired), [path for path in paths if path not in paired])
        self.skipped |= dict.fromkeys(extra, "named after an image that has a mask, but without one")
        return [
            Pair(
                images.example or os.path.splitext(splits.relative(path, images.folder))[0],
                path,
                found.masks.get(path, {}),
                found.annotations.get(path),
                None if path in paired else found.source,
                found.unlisted,
            )
            for path in paths
            if path not in extra
        ]

    def _from_lists(self, pairs: list[Pair], images: ImageSet) -> dict[str | None, list[Pair]]:
        """Divides the examples by the lists of ids that lie in a usual place, if there are any."""
        homes = list(images.homes[1:] if images.example else images.homes)
        if self.masks.name == MASKS:
            homes += filter(None, [self.images.tree.child(homes[0], "annotations")])
        lists = splits.split_lists(self.images.tree, homes)
        if not lists or lists[TRAIN] in self.masks.files and self.masks.files[lists[TRAIN]]:
            return {None: pairs}
        self.lists, examples = list(lists.values()), self.by_id(pairs)
        found: dict[str | None, list[Pair]] = {}
        for split, path in lists.items():
            try:
                found[split] = list(listed(path, examples).values())
            except UserError as error:
                if split != TEST:
                    raise UserError(f"{error} To ignore the lists, set data.splits: {{train: .}}.") from None
                log.warning("The split 'test' is left out. %s", error)
        chosen = {pair.image for own in found.values() for pair in own}
        self.skipped |= {pair.image: "in no split's list" for pair in pairs if pair.image not in chosen}
        return found

    def _require(self, sets: list[ImageSet], folder: str) -> list[ImageSet]:
        name, first = self.images.name, next((each for each in sets if each.split in (None, TRAIN)), None)
        if name != IMAGES and folder == self.root and first:
            sets = sets if any(self.images.tree.child(home, name) for home in first.homes) else []
        if not sets:
            raise UserError(
                f"{folder} has no '{name}' folder with images, and no folders that have one. "
                "Point data.root at the folder above the images, or name their folder with data.images."
            )
        return sets

    def _from_root(self, path: str) -> str:
        return os.path.normpath(splits.relative(path, self.root)).replace("../", "")
