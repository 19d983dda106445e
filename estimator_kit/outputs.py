"""Writes a verb's output files without replacing any file that the kit did not write.

Each output folder has a hidden ledger with the SHA-256 of the files that the kit wrote there. A file may be replaced
only while its checksum is in the ledger, so one that the user has edited is safe too.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from estimator_kit import files
from estimator_kit.errors import UserError, listing

LEDGER = ".estimator_kit_outputs.json"


def require_replaceable(paths: Iterable[str], flag: str = "--output") -> None:
    """Raises a `UserError` that names `flag` if any of `paths` is a file that the kit did not write."""
    foreign = []
    for folder, names in _by_folder(filter(files.exists, paths)).items():
        ledger = files.read_mapping(os.path.join(folder, LEDGER))
        for name in names:
            path = os.path.join(folder, name)
            if name not in ledger or files.is_folder(path) or files.digest(path) not in ledger[name]:
                foreign.append(path)
    if foreign:
        raise UserError(
            f"{flag}: this would replace {listing(foreign, 3)}, which the kit did not write, or which has been "
            "edited since. Choose another place, or remove it yourself."
        )


@contextlib.contextmanager
def staged(target: str, flag: str = "--output") -> Iterator[str]:
    """Yields a temporary path to write in place of `target`, a file or a folder, and then moves the result there."""
    parent, name = os.path.split(target)
    is_folder = files.is_folder(target)
    if not is_folder:
        require_replaceable([target], flag)
    with files.scratch_beside(os.path.join(target, name) if is_folder else target) as stage:
        temporary = os.path.join(stage, name)
        files.make_folder(temporary if is_folder else stage)
        yield temporary
        _publish({os.path.join(parent, each): os.path.join(stage, each) for each in files.files_under(stage)}, flag)


def _publish(sources: dict[str, str], flag: str) -> None:
    """Moves files to their targets. The ledger is written first, with old and new checksums, to survive a kill."""
    require_replaceable(sources, flag)
    for folder, names in _by_folder(sources).items():
        ledger = files.read_mapping(os.path.join(folder, LEDGER))
        for name in names:
            path = os.path.join(folder, name)
            ledger[name] = [files.digest(each) for each in (sources[path], path) if files.exists(each)]
        files.write_json(os.path.join(folder, LEDGER), ledger)
    for target, source in sources.items():
        files.move(source, target)


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for folder, name in map(os.path.split, paths):
        names[folder].append(name)
    return names
