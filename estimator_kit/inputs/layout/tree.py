"""Lists folders, each at most once."""

import os

from estimator_kit import files
from estimator_kit.inputs import folders
from estimator_kit.inputs.names import folded


class Tree:
    """Remembers the listings of folders, so that any number of questions about a layout cost one walk."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[list[str], list[str]]] = {}
        self._by_name: dict[str, dict[str, str]] = {}
        self._holds: dict[str, bool] = {}
        self.split_folders: dict[str, dict[str, str]] = {}
        """The results of `splits.split_folders_under`."""

    def files(self, folder: str) -> list[str]:
        """Returns the paths of the visible files directly in a folder."""
        return self._listing(folder)[0]

    def folders(self, folder: str) -> list[str]:
        """Returns the paths of the visible folders directly in a folder."""
        return self._listing(folder)[1]

    def child(self, folder: str, name: str) -> str | None:
        """Returns the file or folder at a relative path, in any letter case and Unicode form, or None."""
        if name and files.exists(exact := os.path.join(folder, name)):
            return exact
        for part in filter(None, name.split("/")):
            if folder not in self._by_name:
                paths = {os.path.basename(path): path for path in self.files(folder) + self.folders(folder)}
                self._by_name[folder] = {folded(own): path for own, path in paths.items()} | paths
            if not (found := self._by_name[folder].get(part) or self._by_name[folder].get(folded(part))):
                return None
            folder = found
        return folder

    def files_under(self, folder: str) -> list[str]:
        """Returns the files at any depth: a folder's own first, then those of its subfolders."""
        return [*self.files(folder), *(path for each in self.folders(folder) for path in self.files_under(each))]

    def images_under(self, folder: str) -> list[str]:
        """Returns the images among `files_under`."""
        return list(filter(folders.is_image, self.files_under(folder)))

    def has_own_images(self, folder: str) -> bool:
        """Whether there is an image directly in the folder."""
        return any(map(folders.is_image, self.files(folder)))

    def image_folders(self, folder: str) -> list[str]:
        """Returns the subfolders that hold an image at any depth."""
        return list(filter(self.holds_images, self.folders(folder)))

    def holds_images(self, folder: str) -> bool:
        """Whether there is an image at any depth. A folder that cannot be listed may hold one."""
        if folder not in self._holds:
            try:
                self._holds[folder] = self.has_own_images(folder) or any(map(self.holds_images, self.folders(folder)))
            except files.StorageFailure:
                self._holds[folder] = os.path.basename(folder) != "lost+found"
        return self._holds[folder]

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._entries:
            self._entries[folder] = folders.entries(folder)
        return self._entries[folder]
