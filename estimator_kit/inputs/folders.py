"""Finds users' files: any letter case, past hidden and stray files."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Mapping

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs.base import TRAIN, VALIDATION

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_SPLIT_NAMES = {TRAIN: ("train", "training"), VALIDATION: ("validation", "val", "valid", "dev"), "test": ("test",)}


def require_folder(path: str, key: str) -> str:
    if not files.is_folder(path):
        raise UserError(f"{key}: {path} {'is not a folder' if files.exists(path) else 'does not exist'}.")
    return path


def visible(folder: str) -> list[str]:
    """The paths in a folder, without the hidden files that operating systems leave."""
    names = [name for name in files.names_in(folder) if not name.startswith(".") and name != "__MACOSX"]
    return [os.path.join(folder, name) for name in names]


def subfolders(folder: str) -> list[str]:
    return [path for path in visible(folder) if not is_image(path) and files.is_folder(path)]


def child(folder: str, *names: str) -> str | None:
    """The first of `names` that is in the folder, in any letter case."""
    present = {os.path.basename(path).casefold(): path for path in visible(folder)}
    for name in names:
        if files.exists(exact := os.path.join(folder, name)):
            return exact
        if name.casefold() in present:
            return present[name.casefold()]
    return None


def split_folders(root: str) -> dict[str, str]:
    """The folders that are named after splits, if `train` is among them."""
    found = {split: child(root, *names) for split, names in _SPLIT_NAMES.items()}
    return {split: path for split, path in found.items() if path} if found[TRAIN] else {}


def split_files(root: str, suffixes: Iterable[str]) -> dict[str, list[str]]:
    """The files that are named after splits, as `dev.tsv` or `train-007.tfrecord`, if `train` is among them.

    Of a split that is there in several formats, the one with the earliest suffix is taken.
    """
    found: dict[str, list[str]] = {}
    paths = visible(root)
    for split, names in _SPLIT_NAMES.items():
        for suffix in suffixes:
            named = re.compile(rf"({'|'.join(names)})(-\d+(-of-\d+)?)?{re.escape(suffix)}", re.IGNORECASE)
            if own := [path for path in paths if named.fullmatch(os.path.basename(path))]:
                found.setdefault(split, own)
    return found if TRAIN in found else {}


def named_splits(root: str, splits: Mapping[str, Iterable[str]] | None) -> dict[str, list[str]]:
    """The paths that `data.splits` names."""
    return {name: expand(root, entries, f"data.splits.{name}") for name, entries in (splits or {}).items()}


def inputs_at(path: str, suffixes: tuple[str, ...] = ("",)) -> list[str]:
    """What `--input` names: one file, a glob's matches, or a folder's files with the first suffix that it has."""
    if not files.is_folder(path):
        return expand("", [path], "--input")
    for suffix in suffixes:
        if found := [each for each in visible(path) if each.lower().endswith(suffix)]:
            return found
    raise UserError(f"--input: {path} holds no {listing(filter(None, suffixes)) if any(suffixes) else 'such'} files.")


def expand(root: str, entries: Iterable[str], key: str) -> list[str]:
    """The paths that names or globs below `root` stand for. Each must find something."""
    paths = []
    for entry in entries:
        path = os.path.join(root, entry)
        found = [path] if files.exists(path) else _matches(root, entry)
        found = [each for each in found if each == path or not os.path.basename(each).startswith(".")]
        if not found:
            raise UserError(f"{key}: nothing matches {path}.")
        paths += found
    return list(dict.fromkeys(paths))


def _matches(root: str, pattern: str) -> list[str]:
    """Returns the paths that a glob below `root` matches. Brackets in `root` itself are plain letters."""
    path = os.path.join(root, pattern)
    if not files.is_local(path):
        return sorted(files.gfile.glob(path))
    return sorted(os.path.join(root, name) for name in glob.glob(pattern, root_dir=root or None))


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def images_under(folder: str) -> list[str]:
    """The images in a folder and all folders below it."""
    below = (path for subfolder in subfolders(folder) for path in images_under(subfolder))
    return [*filter(is_image, visible(folder)), *below]


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def by_id(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Paths by id. Two files with one id are ambiguous."""
    found: dict[str, str] = {}
    for name, path in pairs:
        if found.setdefault(name, path) != path:
            raise UserError(f"{found[name]} and {path} have the same id, '{name}'. Remove or rename one.")
    return found


def require_disjoint(ids_by_split: Mapping[str, Collection[str]]) -> None:
    """An example that is trained on would flatter any split that it is also scored in."""
    trained = set(ids_by_split[TRAIN])
    for split, ids in ids_by_split.items():
        if split != TRAIN and (shared := [name for name in ids if name in trained]):
            raise UserError(f"data.splits: 'train' and '{split}' share {listing(shared, 3)}. Keep each in one split.")
