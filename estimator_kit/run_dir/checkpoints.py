"""The checkpoints in a run directory. One exists once its `.index` does, which TensorFlow writes last."""

import dataclasses
import os
import re

from estimator_kit import files
from estimator_kit.run_dir.records import CheckpointInfo

FILE = r"model\.ckpt-(\d+)(_temp(_\w+)?|\.(index|json|data-\d+-of-\d+)(\.tempstate\d+)?)"


class Checkpoints:
    """The kit writes a checkpoint's `.json` note first and removes it last, so the note marks the files as its own."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def prefix(self, step: int) -> str:
        return os.path.join(self._folder, f"model.ckpt-{step}")

    def steps(self) -> list[int]:
        return sorted(step for step, paths in self.paths().items() if paths[0].endswith(".index"))

    @files.retried
    def paths(self) -> dict[int, list[str]]:
        """Returns the files of each step, complete or not: the index first and the note last."""
        found: dict[int, list[str]] = {}
        names = files.names_in(self._folder)
        for name in sorted(names, key=lambda name: (not name.endswith("index"), name.endswith("json"))):
            if match := re.fullmatch(FILE, name):
                found.setdefault(int(match[1]), []).append(os.path.join(self._folder, name))
        return found

    @files.retried
    def note(self, step: int) -> CheckpointInfo:
        """Reads a checkpoint's note. One that has none, such as stock Estimator's, is unscheduled."""
        path = f"{self.prefix(step)}.json"
        found = files.read_mapping(path)
        return CheckpointInfo(**found) if found else CheckpointInfo(step, scheduled=files.exists(path))

    @files.retried
    def write_note(self, checkpoint: CheckpointInfo) -> None:
        files.write_json(f"{self.prefix(checkpoint.step)}.json", dataclasses.asdict(checkpoint))

    def schedule(self, step: int) -> None:
        """Makes a checkpoint due to be scored."""
        if not (note := self.note(step)).scheduled:
            self.write_note(dataclasses.replace(note, scheduled=True))

    @files.retried
    def remove(self, step: int) -> None:
        """Removes a checkpoint, if the kit wrote it."""
        for path in self.paths().get(step, ()) if files.exists(f"{self.prefix(step)}.json") else ():
            files.remove(path)

    @files.retried
    def write_index(self) -> None:
        """Rewrites the `checkpoint` file, from which Estimator learns what to restore."""
        names = [os.path.basename(self.prefix(step)) for step in self.steps()]
        lines = [f'model_checkpoint_path: "{name}"\n' for name in names[-1:]]
        text = "".join(lines + [f'all_model_checkpoint_paths: "{name}"\n' for name in names])
        path = os.path.join(self._folder, "checkpoint")
        if not text:
            files.remove(path)
        elif not files.exists(path) or files.read_bytes(path) != text.encode():
            files.write(path, text)
