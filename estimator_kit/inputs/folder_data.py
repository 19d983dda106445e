"""The base of the data classes that read a folder."""

from collections.abc import Sequence
from typing import Any, ClassVar

from estimator_kit.config.options import Location, PositiveInt, Strings
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.base import TRAIN, VALIDATION
from estimator_kit.inputs.generated import generated_folder
from estimator_kit.inputs.holdout import HoldoutData
from estimator_kit.inputs.source import Source


class FolderData(HoldoutData):
    """Reads the folder `root`, or `generate` examples that it first draws into the user's cache.

    `splits` gives each split one or more paths or globs below the root. Without it, folders called
    train, validation (val, valid, dev) and test are the splits, or else the whole root is `train`.
    """

    exclusive = (*HoldoutData.exclusive, ("root", "generate"))
    locations = ("root", "splits")
    draw: ClassVar[Any]
    """Yields the (name, content) of the files of a number of generated examples."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The suffixes of the files that `split_files` looks for."""

    root: Location | None = None
    """The folder that holds the data."""
    generate: PositiveInt | None = None
    """Instead of `root`: a number of examples to draw into `~/.cache/estimator_kit`."""
    splits: dict[str, Strings] | None = None
    """For each split, paths or globs below the root. By default, whatever is named after a split."""
    validate_on: str | None = None
    """A split that serves as `validation` if it exists, in place of a hold-out."""

    def conflicts(self) -> dict[str, str]:
        if not (self.root or self.generate):
            return {"root": "is required: the folder that holds the data. Try --set data.root=FOLDER."}
        if self.splits is not None and TRAIN not in self.splits:
            return {"splits": "needs a split called 'train'."}
        return super().conflicts()

    def folder(self) -> str:
        """Returns the root, or the folder of the generated examples."""
        if self.root:
            return folders.require_folder(self.root, "data.root")
        return generated_folder(type(self).draw, self.generate or 0)

    def hold_out(
        self, splits: dict[str, Source], groups: Sequence[str] | None = None, strata: Sequence[Any] | None = None
    ) -> dict[str, Source]:
        """Adds the validation split: `validate_on` if that split exists, or else a hold-out."""
        if self.validate_on in splits and VALIDATION not in splits and self.holdout is None and not self.folds:
            return splits | {VALIDATION: splits[str(self.validate_on)]}
        return super().hold_out(splits, groups, strata)

    def split_paths(self) -> dict[str, list[str]]:
        """Returns each split's paths: those of `splits`, the folders named after splits, or the root as `train`."""
        root = self.folder()
        if self.splits:
            return folders.named_splits(root, self.splits)
        return folders.split_folders(root) or {TRAIN: [root]}

    def split_files(self) -> dict[str, list[str]]:
        """Returns each split's files, for data whose splits are files such as `train.csv`."""
        found = self.split_paths() if self.splits else folders.split_files(self.folder(), self.suffixes)
        if not found:
            raise UserError(f"{self.folder()} has no train{self.suffixes[0]}. Name other files under data.splits.")
        folders.require_disjoint(found)
        return found
