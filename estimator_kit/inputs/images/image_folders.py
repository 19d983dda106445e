"""The `ImageFolders` data class."""

import os
from collections import defaultdict
from collections.abc import Collection

from estimator_kit import files
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.inputs import folders, generated, names
from estimator_kit.inputs.base import TRAIN, VALIDATION, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats.images import images_at, paged_source, read_image
from estimator_kit.inputs.layout import class_lists, matching, splits
from estimator_kit.inputs.layout.tree import Tree
from estimator_kit.inputs.names import TEST
from estimator_kit.inputs.source import Example, Facts, Source, file_id
from estimator_kit.registry import register

_MOST_STRAYS = 3
Images = list[tuple[str, str]]
"""Each image's path, with the name of its class folder or ''."""


@register
class ImageFolders(FolderData):
    """One folder of images for each class, or a folder of images with no labels."""

    draw = staticmethod(generated.shapes)

    labelled: bool | None = None
    """False ignores the folders' names."""

    def prepare(self) -> Prepared:
        tree, root = Tree(), self.folder()
        skipped: dict[str, str] = {}
        if self.splits:
            found = {
                split: [pair for folder in own for pair in _named_split(tree, folder)]
                for split, own in self.split_paths().items()
            }
        else:
            found = self._find_splits(tree, root, skipped)
        found = {split: _without_masks(pairs, skipped) for split, pairs in found.items()}
        labelled = any(label for _, label in found[TRAIN]) if self.labelled is None else self.labelled
        labels = sorted({label for _, label in found[TRAIN] if label}) if labelled else []
        if labelled and not self.splits and TEST in found and _lacks_classes(found[TEST], labels):
            skipped |= {path: splits.UNLABELLED_TEST for path, _ in found.pop(TEST)}
        found = {split: _without_strays(pairs, skipped) if labelled else pairs for split, pairs in found.items()}
        folders.require_disjoint({split: [path for path, _ in pairs] for split, pairs in found.items()})
        labels = list({names.composed(label): label for label in labels}.values())
        if labelled and len(labels) < 2:
            folder = self.split_paths()[TRAIN][0]
            raise UserError(f"{folder} needs a folder for each of at least two classes, or data.labelled: false.")
        lists = {}
        if labelled and _lacks_classes(found.get(VALIDATION, []), labels):
            paths = [path for path, _ in found[VALIDATION]]
            lists[VALIDATION], own = class_lists.validation_classes(tree, root, paths, labels)
            found[VALIDATION] = list(zip(paths, own, strict=True))
        sources = {split: self._source(pairs, labels, lists.get(split)) for split, pairs in found.items()}
        by_id = {path.removeprefix(root).lstrip("/"): label for path, label in found[TRAIN]}
        strata = [by_id[file_id(name)] for name in sources[TRAIN].ids] if self.stratify else None
        return Prepared(self.hold_out(sources, strata=strata), labels, skipped=skipped)

    def open(self, path: str, facts: Facts) -> Source:
        return images_at(path, keep_suffix=True)

    def open_labelled(self, path: str, facts: Facts) -> Source:
        tree, known = Tree(), set(map(names.composed, facts.labels))
        paths = _images(tree, folders.require_folder(path, "--input"))
        within = splits.split_folders_under(tree, path)
        within = {folder: split for folder, split in within.items() if os.path.basename(folder) not in known}
        located: dict[str | None, dict[str, str]] = defaultdict(dict)
        for image in paths:
            split, name = splits.locate(image, path, within)
            located[split][image] = name
        found = {split: _with_classes(own, known) for split, own in located.items()}
        if known and len(found) > 1 and TEST in found and _lacks_classes(found[TEST], facts.labels):
            del found[TEST]
        pairs = [pair for own in found.values() for pair in _without_strays(_without_masks(own, {}), {})]
        return self.model_copy(update={"root": path})._source(pairs, facts.labels)

    def _find_splits(self, tree: Tree, root: str, skipped: dict[str, str]) -> dict[str, Images]:
        """Returns the images of each split that the folders name, and adds those outside them to `skipped`."""
        within = splits.split_folders_under(tree, root)
        located: dict[str | None, dict[str, str]] = defaultdict(dict)
        for path in _images(tree, root):
            split, name = splits.locate(path, root, within)
            located[split][path] = name
        outside = located.pop(None, {})
        if TRAIN in located:
            skipped |= dict.fromkeys(outside, splits.OUTSIDE)
        elif not outside:
            raise UserError(
                f"{root} has only the splits {listing(located)}. Point data.root at the folder that has 'train' too, "
                "or name the folder to train on under data.splits."
            )
        train = _with_classes(located.pop(TRAIN, outside))
        known = {names.composed(label) for _, label in train}
        others = sorted({name.partition("/")[0] for name in outside.values() if "/" in name})
        if known == {""} and others and skipped and VALIDATION not in located and self.labelled is not False:
            raise UserError(
                f"{root} has images directly in 'train', and the folders {listing(others)} too. Set data.splits to "
                "{train: .} if 'train' is a class, or to {train: train} if it is a split."
            )
        if not within:
            if self.labelled is not False:
                _require_one_level_of_classes(root, outside.values(), known)
            by_name = splits.by_file_name(train, lambda pair: pair[0], unmarked := dict[str, str]())
            if len({label for _, label in by_name[TRAIN]}) > 1 or len(known) == 1:  # else the names are the classes'
                skipped |= unmarked
                return by_name
        return {TRAIN: train} | {
            split: _with_classes(located[split], known) for split in (VALIDATION, TEST) if split in located
        }

    def _source(self, pairs: Images, labels: list[str], class_list: str | None = None) -> Source:
        indices, root = {names.composed(label): index for index, label in enumerate(labels)}, self.folder()
        for path, label in pairs if labels else ():
            if not label:
                raise UserError(
                    f"{path} lies beside the class folders. Move it into one, choose other folders under "
                    "data.splits, or set data.labelled: false."
                )
            if names.composed(label) not in indices:
                raise UserError(f"{path}: the training data has no class '{label}'. {suggest(label, labels)}")

        def read(index: int, page: int | None) -> Example:
            path, label = pairs[index]
            return {"image": read_image(path, page)} | ({"label": indices[names.composed(label)]} if labels else {})

        paths = [path for path, _ in pairs]
        ids = [path.removeprefix(root).lstrip("/") for path in paths]
        return paged_source(ids, paths, read, [*paths, class_list] if class_list else paths)


def _images(tree: Tree, folder: str) -> list[str]:
    if paths := tree.images_under(folders.require_folder(folder, "data.splits")):
        return paths
    raise UserError(f"{folder} holds no images ({', '.join(folders.IMAGE_SUFFIXES)}).")


def _without_masks(images: Images, skipped: dict[str, str]) -> Images:
    masks = matching.masks_beside_images([path for path, _ in images])
    skipped |= dict.fromkeys(masks, "the mask of another image")
    return [pair for pair in images if pair[0] not in masks]


def _without_strays(images: Images, skipped: dict[str, str]) -> Images:
    """Leaves out a picture or two, such as a README's, that lie beside class folders with many more."""
    strays = [path for path, label in images if not label]
    if len(strays) > _MOST_STRAYS or 20 * len(strays) > len(images):
        return images
    skipped |= dict.fromkeys(strays, "beside the class folders")
    return [pair for pair in images if pair[1]]


def _require_one_level_of_classes(root: str, paths: Collection[str], classes: Collection[str]) -> None:
    """Refuses a root such as a repository, where one folder has nearly all images, in subfolders of its own."""
    nested = [parts for path in paths if len(parts := path.split("/")) > 2]
    tops, inner = ({parts[level] for parts in nested} for level in (0, 1))
    is_one_class = len(classes) > 1 and len(tops) == 1 and tops <= set(classes)
    if is_one_class and len(inner) > 2 and len(nested) > 0.8 * len(paths):
        top = os.path.join(root, tops.pop())
        raise UserError(
            f"The classes could be the folders in {root} ({listing(sorted(filter(None, classes)))}), or those in {top} "
            f"({listing(sorted(inner))}), which has most images. Point data.root there, or set data.splits: "
            "{train: .} for the former."
        )


def _named_split(tree: Tree, folder: str) -> Images:
    return [(path, _first_folder(splits.relative(path, folder))) for path in _images(tree, folder)]


def _with_classes(paths: dict[str, str], known: Collection[str] = ()) -> Images:
    """Takes each image's class from its relative path, past folders that merely wrap all the class folders."""
    parts = list(paths.values())
    while (
        len(tops := set(classes := list(map(_first_folder, parts)))) == 1
        and names.composed(top := tops.pop()) not in known
    ):
        inner = [name.partition("/")[2] for name in parts]
        if not top or not (all("/" in name for name in inner) or known == {""}):
            break
        parts = inner
    return list(zip(paths, classes, strict=True))


def _first_folder(name: str) -> str:
    return files.printable(name.partition("/")[0]) if "/" in name else ""


def _lacks_classes(images: Images, labels: list[str]) -> bool:
    """Whether images lie in no class folder, or all in one such as `unknown`, as a competition's test images do."""
    own = {names.composed(label) for _, label in images}
    return len(own) == 1 and own.isdisjoint(map(names.composed, labels))
