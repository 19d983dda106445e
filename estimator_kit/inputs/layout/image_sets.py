"""Finds the folders of images in a data set whose labels are kept in other files."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.base import TRAIN
from estimator_kit.inputs.layout import splits
from estimator_kit.inputs.layout.tree import Tree

IMAGES = "images"
_MOST_SPLITS = 3
"""Up to this many folders with unknown names, each with images and masks, may be splits."""


@dataclass(frozen=True)
class ImageSet:
    """Images that share a split and the places where their labels may be."""

    folder: str
    """The folder that ids start from."""
    images: dict[str, str]
    """For each path, its path from `folder` without any split's folder."""
    homes: tuple[str, ...]
    """The folders to look for labels in, nearest first."""
    split: str | None = None
    """The split that the folders' names give."""
    example: str | None = None
    """The id, if `homes[0]` is the folder of one example."""


@dataclass(frozen=True)
class ImageFinder:
    """Searches from the top down. `name` is the folder of images; the default also stands for its usual synonyms."""

    tree: Tree
    name: str = IMAGES

    def find(self, root: str) -> list[ImageSet]:
        """Returns the sets of images below the root, with the splits that their folders name."""
        return self._search(root, (), None)

    def find_in(self, folder: str, root: str) -> list[ImageSet]:
        """Returns the sets of images in a folder that `data.splits` names. Labels may be above it, up to the root."""
        above = [folder]
        while above[-1].startswith(f"{root.rstrip('/')}/") and above[-1] != f"{root.rstrip('/')}/":
            above.append(os.path.dirname(above[-1]))
        split = next(filter(None, map(names.split_of, above[:-1])), None)
        if named := self._named(folder):
            return [self._set(named, tuple(above), split)]
        for index, base in reversed(list(enumerate(above[:-1]))):
            if base == self._named(above[index + 1]) or (index and names.says_images(base)):
                paths = self.tree.images_under(folder)
                within = splits.split_folders_under(self.tree, base)
                own = {path: splits.locate(path, base, within)[1] for path in paths}
                return [ImageSet(base, own, tuple(above[index + 1 :]), split)]
        return self._search(folder, tuple(above[1:]), split)

    def _search(self, folder: str, above: tuple[str, ...], split: str | None) -> list[ImageSet]:
        homes, (inner, of_masks) = (folder, *above), self._children(folder)
        found = {} if split else splits.split_children(inner, of_masks)
        if named := self._named(folder):
            train = found.get(TRAIN, [""])[0]
            if not (names.is_split_name(train) and (self.name == IMAGES or self._named(train))):
                if not split and (siblings := same_for_each_split(self.tree, folder, named)):
                    return [self._set(path, homes, own) for own, path in siblings.items()]
                plain = [path for path in inner if names.is_split_name(path) and not f"{named}/".startswith(f"{path}/")]
                found = {} if split else splits.split_children([path for path in plain if path != train])
        sets = [each for own, paths in found.items() for path in paths for each in self._search(path, homes, own)]
        if TRAIN in found:
            return sets
        taken = {path for paths in found.values() for path in paths}
        return self._rest(homes, [path for path in inner if path not in taken], split) + sets

    def _rest(self, homes: tuple[str, ...], inner: list[str], split: str | None) -> list[ImageSet]:
        """Returns the images of `homes[0]` that lie directly in it or in its subfolders `inner`."""
        folder, named = homes[0], self._named(homes[0])
        own = list(filter(folders.is_image, self.tree.files(folder)))
        if named and (self.name != IMAGES or self._children(folder)[1]):
            return self._by_inner_split(named, self.tree.images_under(named), homes, split)
        below = {path: self.tree.images_under(path) for path in inner}
        if len(own) <= max(map(len, below.values()), default=0) // 2:  # at most a stray picture or two
            if chosen := named or self._image_folder(folder, inner):
                return self._by_inner_split(chosen, self.tree.images_under(chosen), homes, split)
            if parts := self._parts(homes, inner, split):
                return parts
            if len(inner) == 1:
                return self._search(inner[0], homes, split)
            own = []
        paths = own + [path for each in below.values() for path in each]
        return self._by_inner_split(folder, paths, homes, split) if paths else []

    def _image_folder(self, folder: str, inner: list[str]) -> str | None:
        """Returns the subfolder whose name says that it holds the images, unless it has masks inside as well."""
        found = [path for path in inner if names.says_images(path) and not self._children(path)[1]]
        found = [path for path in found if names.words(os.path.basename(path))[-1] in names.IMAGE_WORDS] or found
        if len(found) > 1 and self._children(folder)[1]:
            raise UserError(
                f"{folder} has several folders of images: {listing(map(os.path.basename, found))}. "
                "Name one with data.images."
            )
        return found[0] if len(found) == 1 else None

    def _parts(self, homes: tuple[str, ...], inner: list[str], split: str | None) -> list[ImageSet]:
        """Returns a set for each subfolder with its own folder of images: one example, or one part of the data."""
        named = {path: images for path in self.tree.image_folders(homes[0]) if (images := self._own_images(path))}
        sets = [
            self._set(images, (path,), split)
            for path, images in named.items()
            if split or path in inner or not names.is_split_name(path)
        ]
        if all(len(each.images) == 1 for each in sets):
            return [
                replace(each, homes=(*each.homes, *homes), example=os.path.basename(each.homes[0])) for each in sets
            ]
        if len(sets) == 1:
            return self._search(sets[0].homes[0], homes, split)
        kinds = {"".join(filter(str.isalpha, os.path.basename(path))) for path in named}
        if not split and len(sets) <= _MOST_SPLITS and len(kinds) > 1:
            raise UserError(
                f"{homes[0]}: {listing(map(os.path.basename, named))} each hold images. If they are splits, name them "
                "under data.splits. If not, set data.splits: {train: '*'}."
            )
        return sets

    def _own_images(self, folder: str) -> str | None:
        """Returns the subfolder of images, if it has the given name or lies beside a folder of masks."""
        inner, of_masks = self._children(folder)
        is_pair = self.name == IMAGES and of_masks and len(inner) == 1 and names.says_images(inner[0])
        return self._named(folder) or (inner[0] if is_pair else None)

    def _by_inner_split(
        self, folder: str, paths: list[str], homes: tuple[str, ...], split: str | None
    ) -> list[ImageSet]:
        within = {} if split else splits.split_folders_under(self.tree, folder)
        found: dict[str | None, dict[str, str]] = defaultdict(dict)
        for path in paths:
            own, name = splits.locate(path, folder, within)
            found[split or own][path] = name
        if not found:
            raise UserError(f"{folder} holds no images ({', '.join(folders.IMAGE_SUFFIXES)}).")
        return [ImageSet(folder, images, homes, own) for own, images in found.items()]

    def _set(self, folder: str, homes: tuple[str, ...], split: str | None) -> ImageSet:
        paths = self.tree.images_under(folder)
        return ImageSet(folder, {path: splits.relative(path, folder) for path in paths}, homes, split)

    def _named(self, folder: str) -> str | None:
        path = self.tree.child(folder, self.name)
        return path if path and files.is_folder(path) else None

    def _children(self, folder: str) -> tuple[list[str], list[str]]:
        """Returns the subfolders with images, and those with masks. `lung_segmentation/` alone holds both."""
        children = self.tree.image_folders(folder)
        inner = [path for path in children if not names.says_masks(path)]
        if (
            not inner
            and sum(map(folders.is_image, self.tree.files(folder))) < 2
            and not self.tree.child(folder, "masks")
        ):
            return children, []
        return inner, list(filter(names.says_masks, children))


def same_for_each_split(tree: Tree, folder: str, path: str) -> dict[str, str]:
    """Returns a path that mentions `train` and its like for other splits, as `trainannot` and `valannot`; else {}."""
    parts = splits.relative(path, folder).split("/")
    for index, part in enumerate(parts):
        split, rest = names.parse(part)
        if split == TRAIN:
            parent, found = os.path.join(folder, *parts[:index]), {TRAIN: path}
            for sibling in tree.folders(parent) + tree.files(parent):
                own, others = names.parse(sibling)
                if own and others == rest and (like := tree.child(sibling, "/".join(parts[index + 1 :]))):
                    found.setdefault(own, like)
            return found
    return {}
