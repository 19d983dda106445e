"""Counts the files below a data root that no split reads, and says why."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

from estimator_kit import files
from estimator_kit.errors import listing
from estimator_kit.inputs import folders, names
from estimator_kit.inputs.base import Data, Prepared

log = logging.getLogger(__name__)

_LISTS = (".txt", ".csv", ".tsv")


def unused_files(data: Data, prepared: Prepared) -> dict[str, list[str]]:
    """Finds the files below `data.root` that are in no source's `files`. Hidden files do not count.

    Args:
        data: A data class. One without a `root`, or whose sources name no files, has no unused files.
        prepared: What its `prepare` returned.

    Returns:
        For each reason, the paths from the root that it applies to; the most common reason first.
    """
    root = getattr(data, "root", None)
    used = {_normal(path) for source in prepared.splits.values() for path in source.files}
    if not (isinstance(root, str) and used and files.is_folder(root)):
        return {}
    root = _normal(root)
    suffixes, homes = {_suffix(path) for path in used}, {os.path.dirname(path) for path in used}
    used |= {_normal(path) for path in prepared.also_read}
    reasons = {_normal(path): reason for path, reason in prepared.skipped.items()}
    found = defaultdict(list)
    for path in _walk(root):
        if path not in used:
            reason = _reason_by_name(path, suffixes) or _given_reason(path, root, reasons)
            reason = reason or ("that no split includes" if os.path.dirname(path) in homes else "in other folders")
            found[reasons.get(path, reason)].append(files.printable(path.removeprefix(root).lstrip("/")))
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def log_unused(data: Data, prepared: Prepared) -> None:
    """Warns of the files that `unused_files` finds, if there are any."""
    if unused := unused_files(data, prepared):
        count = sum(map(len, unused.values()))
        log.warning("%s", "\n  ".join([f"Not used, of the files below data.root: {count:,}", *describe(unused)]))


def describe(unused: Mapping[str, list[str]]) -> list[str]:
    """Returns a line for each reason of `unused_files`, with its count and its first paths."""
    return [f"{len(paths):,} {reason}: {listing(paths, 2)}" for reason, paths in unused.items()]


def _walk(folder: str) -> Iterator[str]:
    """Yields all files below a folder. A folder that cannot be listed stands for its files."""
    try:
        own, subfolders = folders.entries(folder)
    except files.StorageFailure:
        own, subfolders = [folder], []
    yield from own
    for subfolder in subfolders:
        yield from _walk(subfolder)


def _given_reason(path: str, root: str, reasons: Mapping[str, str]) -> str | None:
    """Returns the data class's reason for a file, or for the nearest folder above it."""
    while path not in reasons and len(path) > len(root):
        path = os.path.dirname(path)
    return reasons.get(path)


def _reason_by_name(path: str, suffixes: set[str]) -> str | None:
    if _suffix(path) in _LISTS and _names_a_split(folders.stem(path)):
        return "named after a split, but not read (see data.splits)"
    if _suffix(path) not in suffixes and not (folders.is_image(path) and any(map(folders.is_image, suffixes))):
        return "with a suffix that is not read"
    return None


def _names_a_split(stem: str) -> bool:
    return bool(own := names.words(stem)) and all(map(names.is_split_name, own))


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _normal(path: str) -> str:
    return os.path.abspath(path) if files.is_local(path) else path.replace("/./", "/").rstrip("/")
