"""The checkpoints in a run directory. One exists once its `.index` does, which TensorFlow writes last."""

import dataclasses
import os
import re

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.run_dir.records import Checkpoint

_FILE = re.compile(r"model\.ckpt-(\d+)(_temp(_\w+)?|\.(index|json|meta|data-\d+-of-\d+)(\.tempstate\d+)?)")


class Checkpoints:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def prefix(self, step: int) -> str:
        return os.path.join(self._folder, f"model.ckpt-{step}")

    def steps(self) -> list[int]:
        return sorted(step for step, names in self.files().items() if any(name.endswith(".index") for name in names))

    def files(self) -> dict[int, list[str]]:
        """The paths that belong to each step, whole or not, with the index first."""
        found: dict[int, list[str]] = {}
        for name in sorted(files.names_in(self._folder), key=lambda name: not name.endswith(".index")):
            if match := _FILE.fullmatch(name):
                found.setdefault(int(match[1]), []).append(os.path.join(self._folder, name))
        return found

    def note(self, step: int) -> Checkpoint:
        """A checkpoint without a readable note, such as one that stock Estimator saved, is unscheduled."""
        try:
            return Checkpoint(**files.read_json(f"{self.prefix(step)}.json"))
        except UserError:
            return Checkpoint(step)

    def write_note(self, checkpoint: Checkpoint) -> None:
        files.write_json(f"{self.prefix(checkpoint.step)}.json", dataclasses.asdict(checkpoint))

    def schedule(self, step: int) -> None:
        """Makes a checkpoint due to be scored."""
        if not (note := self.note(step)).scheduled:
            self.write_note(dataclasses.replace(note, scheduled=True))

    def remove(self, step: int) -> None:
        for path in self.files().get(step, ()):
            files.remove(path)

    def write_index(self) -> None:
        """Rewrites the `checkpoint` file, from which Estimator learns what to restore."""
        names = [os.path.basename(self.prefix(step)) for step in self.steps()]
        lines = [f'model_checkpoint_path: "{name}"\n' for name in names[-1:]]
        text = "".join(lines + [f'all_model_checkpoint_paths: "{name}"\n' for name in names])
        path = os.path.join(self._folder, "checkpoint")
        if not text:
            files.remove(path)
        elif not files.gfile.exists(path) or files.read_bytes(path) != text.encode():
            files.write(path, text)
