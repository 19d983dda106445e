"""Lets a run that stopped on a bad file resume once that file has been replaced or removed, and nothing else."""

import hashlib
import os
import zlib
from typing import Any

from estimator_kit import files
from estimator_kit.inputs.loader import BadExample
from estimator_kit.inputs.source import HASHED_BYTES, HASHED_FILES, Source

_TABLES = (".csv", ".tsv", ".txt", ".json")


def note_bad_example(path: str, splits: dict[str, Source], fingerprints: dict[str, str], error: BadExample) -> None:
    """Writes down the state of the data, apart from the example and the files that the error names."""
    paths = _paths(splits)
    bad = [name for name, file in paths.items() if file in str(error)]
    stride = 1 + len(paths) // HASHED_FILES
    note = {"id": error.example_id, "bad": bad, "stride": stride, "bytes": HASHED_BYTES * stride // max(1, len(paths))}
    note |= {"ids": _other_ids(splits, note), "files": _states(paths, note)}
    files.write_json(path, note | {"fingerprints": fingerprints})


def is_repair(path: str, splits: dict[str, Source], fingerprints: dict[str, str]) -> bool:
    """Whether the data differs from the run's only by the repair of the bad example that stopped it."""
    note = files.read_mapping(path)
    if note.get("fingerprints") != fingerprints or _other_ids(splits, note) != note["ids"]:
        return False
    before, after = note["files"], _states(_paths(splits), note)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    stems = {os.path.splitext(name)[0] for name in note["bad"]}  # the replacement may have another suffix
    changed = {name for name in changed if os.path.splitext(name)[0] not in stems}
    if not any(note["id"] in source.ids for source in splits.values()):  # its mask and its rows went with it
        changed = {name for name in changed if name in after and not name.lower().endswith(_TABLES)}
    return not changed


def _paths(splits: dict[str, Source]) -> dict[str, str]:
    """Returns the data's files by their path from the folder that holds them all, which may move."""
    paths = {path for source in splits.values() for path in source.files}
    top = os.path.dirname(os.path.commonprefix(list(paths)))
    return {path.removeprefix(top): path for path in sorted(paths)}


def _states(paths: dict[str, str], note: dict[str, Any]) -> dict[str, str]:
    """Returns each file's size and, for a sample that no other file affects, a checksum."""

    def state(name: str, path: str) -> str:
        if name in note["bad"]:
            return ""
        is_read = zlib.crc32(os.fsencode(name)) % note["stride"] == 0
        return f"{files.size(path)}:{zlib.crc32(files.read_bytes(path, note['bytes'])) if is_read else ''}"

    return {name: state(name, path) for name, path in paths.items()}


def _other_ids(splits: dict[str, Source], note: dict[str, Any]) -> str:
    """Hashes the ids of all examples but the bad one, or those of its shard."""
    shards, stem = tuple(f"{os.path.basename(name)}#" for name in note["bad"]), os.path.splitext(note["id"])[0]
    ids = {name for source in splits.values() for name in source.ids}
    others = [
        name for name in ids if not (name.startswith(shards) or (os.path.splitext(name)[0] == stem and "#" not in name))
    ]
    return hashlib.sha256(repr(sorted(others)).encode(errors="replace")).hexdigest()
