"""The `ImageFolders` data class."""

import os

from estimator_kit.errors import UserError, suggest
from estimator_kit.inputs import folders, generated
from estimator_kit.inputs.base import TRAIN, Prepared
from estimator_kit.inputs.folder_data import FolderData
from estimator_kit.inputs.formats.images import images_at, read_image
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.registry import register


@register
class ImageFolders(FolderData):
    """One folder of images for each class, or a folder of images with no labels."""

    draw = staticmethod(generated.shapes)

    labelled: bool | None = None
    """False ignores the folders' names."""

    def prepare(self) -> Prepared:
        paths, root = self.split_paths(), self.folder()
        others = set(folders.subfolders(root)) - {path for own in paths.values() for path in own}
        if (
            not self.splits
            and paths[TRAIN] != [root]
            and not folders.subfolders(paths[TRAIN][0])
            and any(map(folders.images_under, others))
        ):
            paths = {TRAIN: [root]}  # `train` is a class here, the kind that runs on rails
        found = {split: [pair for folder in own for pair in self._images(folder)] for split, own in paths.items()}
        labelled = any(label for _, label in found[TRAIN]) if self.labelled is None else self.labelled
        if labelled and not self.splits and "test" in found and not any(label for _, label in found["test"]):
            del found["test"]  # a competition's test images, which are for predict
        folders.require_disjoint({split: [path for path, _ in pairs] for split, pairs in found.items()})
        labels = sorted({label for _, label in found[TRAIN] if label}) if labelled else []
        if labelled and len(labels) < 2:
            raise UserError(
                f"{paths[TRAIN][0]} needs a folder for each of at least two classes, or data.labelled: false."
            )
        sources = {split: self._source(pairs, labels) for split, pairs in found.items()}
        return Prepared(
            self.hold_out(sources, strata=[label for _, label in found[TRAIN]] if self.stratify else None), labels
        )

    def open(self, path: str, facts: Facts) -> Source:
        return images_at(path, keep_suffix=True)

    def _images(self, folder: str) -> list[tuple[str, str]]:
        """(path, the name of its class folder or '')."""
        paths = folders.images_under(folders.require_folder(folder, "data.splits"))
        if not paths:
            raise UserError(f"{folder} holds no images ({', '.join(folders.IMAGE_SUFFIXES)}).")
        return [(path, os.path.dirname(path.removeprefix(folder).lstrip("/")).partition("/")[0]) for path in paths]

    def _source(self, pairs: list[tuple[str, str]], labels: list[str]) -> Source:
        numbers, root = {label: number for number, label in enumerate(labels)}, self.folder()
        for path, label in pairs if labels else ():
            if not label:
                raise UserError(f"{path} lies beside the class folders. Move it into one, or set data.labelled: false.")
            if label not in numbers:
                raise UserError(f"{path}: the training data has no class '{label}'. {suggest(label, labels)}")

        def read(number: int) -> Example:
            path, label = pairs[number]
            return {"image": read_image(path)} | ({"label": numbers[label]} if labels else {})

        paths = [path for path, _ in pairs]
        return Source([path.removeprefix(root).lstrip("/") for path in paths], read, paths, originals=paths)
