"""Finds users' files in any letter case and Unicode form, skipping hidden ones."""

import contextlib
import glob
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePath

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs.base import TRAIN, VALIDATION
from estimator_kit.inputs.names import TEST, by_split, folded

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
)
_SPLIT_FILES = {TRAIN: ("train", "training"), VALIDATION: ("validation", "val", "valid", "dev"), TEST: ("test",)}


def require_folder(path: str, key: str) -> str:
    """Returns `path` if it is a folder; otherwise raises an error that names the option `key`."""
    if not files.is_folder(path):
        raise UserError(f"{key}: {path} {'is not a folder' if files.exists(path) else 'does not exist'}.")
    return path


def visible(folder: str) -> list[str]:
    """Returns the sorted paths in a folder, without the hidden files that operating systems leave."""
    return [os.path.join(folder, name) for name in files.names_in(folder) if _is_visible(name)]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def entries(folder: str) -> tuple[list[str], list[str]]:
    """Returns the visible files and the visible subfolders of a folder, without links back to a folder above."""
    if not files.is_local(folder):
        is_folder = {path: not is_image(path) and files.is_folder(path) for path in visible(folder)}
    else:
        is_folder = {}
        with contextlib.suppress(files.Missing), files.reading(folder), os.scandir(folder) as found:
            for entry in sorted(found, key=lambda entry: entry.name):
                is_link = entry.is_symlink()
                is_own_folder = os.path.isdir(entry.path) if is_link else entry.is_dir()
                if _is_visible(entry.name) and not (is_link and is_own_folder and _leads_back(entry.path)):
                    is_folder[entry.path] = is_own_folder
    return [path for path in is_folder if not is_folder[path]], [path for path in is_folder if is_folder[path]]


def _leads_back(link: str) -> bool:
    target = os.path.join(os.path.realpath(link), "")
    return any(os.path.join(os.path.realpath(above), "").startswith(target) for above in PurePath(link).parents)


def subfolders(folder: str) -> list[str]:
    """Returns the paths of the visible folders in a folder."""
    return entries(folder)[1]


def child(folder: str, *names: str) -> str | None:
    """Returns the path of the first of `names` that is in the folder, in any letter case and Unicode form."""
    present = {folded(os.path.basename(path)): path for path in visible(folder)}
    for name in names:
        if files.exists(exact := os.path.join(folder, name)):
            return exact
        if folded(name) in present:
            return present[folded(name)]
    return None


def split_folders(root: str) -> dict[str, list[str]]:
    """Returns the folders that are named after each split, if `train` is among them."""
    found = by_split(subfolders(root))
    return found if TRAIN in found else {}


def split_files(root: str, suffixes: Iterable[str]) -> dict[str, list[str]]:
    """Returns the files that are named after splits, as `dev.tsv` or `train-007.tfrecord`, if `train` is among them.

    Of a split that is there in several formats, the one with the earliest suffix is taken.
    """
    found: dict[str, list[str]] = {}
    paths = visible(root)
    for split, names in _SPLIT_FILES.items():
        for suffix in suffixes:
            named = re.compile(rf"({'|'.join(names)})(-\d+(-of-\d+)?)?{re.escape(suffix)}", re.IGNORECASE)
            if own := [path for path in paths if named.fullmatch(os.path.basename(path))]:
                found.setdefault(split, own)
    return found if TRAIN in found else {}


def named_splits(root: str, splits: Mapping[str, Iterable[str]] | None) -> dict[str, list[str]]:
    """Returns the paths that `data.splits` names for each split."""
    return {name: expand(root, entries, f"data.splits.{name}") for name, entries in (splits or {}).items()}


def inputs_at(path: str, suffixes: tuple[str, ...] = ("",)) -> list[str]:
    """Returns the files of `--input`: one file, a glob's matches, or a folder's files with the first suffix found."""
    if not files.is_folder(path):
        return expand("", [path], "--input")
    for suffix in suffixes:
        if found := [each for each in visible(path) if each.lower().endswith(suffix)]:
            return found
    raise UserError(f"--input: {path} holds no {listing(filter(None, suffixes)) if any(suffixes) else 'such'} files.")


def expand(root: str, entries: Iterable[str], key: str) -> list[str]:
    """Returns the paths that names or globs below `root` match. An entry with no match is an error of `key`."""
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
    spellings = {pattern, *(unicodedata.normalize(form, pattern) for form in ("NFC", "NFD"))}
    return sorted({os.path.join(root, name) for each in spellings for name in glob.glob(each, root_dir=root or None)})


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def images_under(folder: str) -> list[str]:
    """Returns the images in a folder, then those in all folders below it."""
    own, below = entries(folder)
    return [*filter(is_image, own), *(path for subfolder in below for path in images_under(subfolder))]


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def by_id(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Returns (id, path) pairs as a dict. Two files with one id are an error."""
    found: dict[str, str] = {}
    for name, path in pairs:
        if found.setdefault(name, path) != path:
            raise UserError(f"{found[name]} and {path} have the same id, '{name}'. Remove or rename one.")
    return found


def require_disjoint(ids_by_split: Mapping[str, Collection[str]]) -> None:
    """Refuses splits that share an example with `train`, since their scores would be too high."""
    trained = set(ids_by_split[TRAIN])
    for split, ids in ids_by_split.items():
        if split != TRAIN and (shared := [name for name in ids if name in trained]):
            raise UserError(f"data.splits: 'train' and '{split}' share {listing(shared, 3)}. Keep each in one split.")
