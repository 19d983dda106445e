"""The folder of an exported module: its description, and which of its files the kit wrote."""

import os
from typing import Any

from estimator_kit import files
from estimator_kit.errors import UserError

GRAPH = "saved_model.pb"
"""Moved into place last, so a module is complete once this file is there."""
DESCRIPTION = "assets.extra/estimator_kit.json"
"""What `predict --module` needs. Loading the module itself needs none of it."""
_IDENTIFYING = (GRAPH, "variables/variables.index")
_USUAL = (
    *(*_IDENTIFYING, "variables/variables.data-00000-of-00001", "fingerprint.pb"),
    *("assets.extra/labels.txt", "assets.extra/vocab.txt"),
)
"""The files of a module whose description lists none."""


def is_complete(folder: str) -> bool:
    return files.exists(os.path.join(folder, GRAPH))


def description(folder: str) -> dict[str, Any]:
    """Returns what the kit noted in a module; nothing for anyone else's."""
    return files.read_mapping(os.path.join(folder, DESCRIPTION))


def write_description(folder: str, notes: dict[str, Any]) -> None:
    """Writes the description of a module whose other files are complete."""
    own = {"files": files.files_under(folder), "digests": _digests(folder)}
    files.write_json(os.path.join(folder, DESCRIPTION), notes | own)


def own_files(folder: str) -> list[str]:
    """Returns the files that the kit wrote, the graph first. There are none if a model was saved over them since."""
    notes, found = description(folder), _digests(folder)
    if not notes or not found.items() <= notes.get("digests", found).items():
        return []
    names = set(notes.get("files", _USUAL)) & set(files.files_under(folder))
    return [*sorted(names, key=lambda name: name != GRAPH), DESCRIPTION]


def require_replaceable(folder: str) -> None:
    """Refuses a place that holds anything but a module of the kit's."""
    if files.exists(folder) and not files.is_folder(folder):
        raise UserError(f"--output: {folder} is a file. Give a new or empty folder.")
    present = {name for name in files.files_under(folder) if not os.path.basename(name).startswith(".")}
    if foreign := present - set(own_files(folder)):
        raise UserError(
            f"--output: {folder} holds files that the kit did not write, such as {min(foreign)}. "
            "Give a new or empty folder."
        )


def remove(folder: str) -> None:
    """Removes the kit's own files of a module, and the folders that this leaves empty."""
    for name in own_files(folder):
        files.remove(os.path.join(folder, name))
    files.remove_empty_folders(folder)


def publish(finished: str, folder: str) -> None:
    """Moves a described module into `folder`, in place of the kit's earlier one."""
    require_replaceable(folder)
    for name in own_files(folder):
        files.remove(os.path.join(folder, name))
    files.move(os.path.join(finished, DESCRIPTION), os.path.join(folder, DESCRIPTION))
    files.move(finished, folder, last=GRAPH)


def _digests(folder: str) -> dict[str, str]:
    paths = {name: os.path.join(folder, name) for name in _IDENTIFYING}
    return {name: files.digest(path) for name, path in paths.items() if files.exists(path)}
