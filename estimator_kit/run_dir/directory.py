"""The layout of a run directory."""

import dataclasses
import itertools
import os
import re
from typing import Any

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.options import absolute
from estimator_kit.run_dir import decisions
from estimator_kit.run_dir.checkpoints import Checkpoints
from estimator_kit.run_dir.records import Monitor, Record

FORMAT = 1
MODULE_MARKER = "saved_model.pb"
MODULE_DESCRIPTION = "assets.extra/estimator_kit.json"
"""Where a module keeps what `predict --module` needs. Loading the module itself needs none of it."""
AVERAGE = "average"
_OWN = re.compile(
    r"config\.yaml|(run|warm_start)\.json|checkpoint|model\.ckpt-.*|events\.out\..*|(train|evaluate)\.log|report\.html|"
    r"TRAINING_IS_DONE|evals?|details|export|average|analysis|set_aside|plugins|tpu"
)
Folder = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Chosen:
    """A checkpoint that the user asked for."""

    name: str
    step: int
    prefix: str


class RunDir:
    def __init__(self, path: Folder) -> None:
        self.path = absolute(os.fspath(path)).rstrip("/")
        self.checkpoints = Checkpoints(self.path)
        self.config_file, self.manifest_file = self / "config.yaml", self / "run.json"
        self._done_file = self / "TRAINING_IS_DONE"
        self._records: dict[tuple[str, int], Record] = {}

    def __truediv__(self, name: str) -> str:
        return os.path.join(self.path, name)

    def exists(self) -> bool:
        return files.gfile.exists(self.manifest_file) and files.gfile.exists(self.config_file)

    def require_own(self) -> None:
        """Refuses a folder in which training would replace someone else's files."""
        taken = [name for name in ("config.yaml", "report.html", "train.log") if name in files.names_in(self.path)]
        if taken and not files.gfile.exists(self.manifest_file):
            raise UserError(
                f"{self.path} is no run directory, and training would replace its {taken[0]}. "
                "Choose another --model_dir."
            )

    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(
                f"{self.path} is not a run directory: it has no run.json. Give the --model_dir of a training run."
            )
        return check_format(files.read_json(self.manifest_file), self.path)

    def describe(self, config_text: str, manifest: dict[str, Any]) -> None:
        files.write_json(self.manifest_file, {"format": FORMAT, **manifest})
        files.write(self.config_file, config_text)

    def is_done(self) -> bool:
        return files.gfile.exists(self._done_file)

    def mark_done(self, done: bool = True) -> None:
        files.write(self._done_file, b"") if done else files.remove(self._done_file)

    def steps_in(self, folder: str) -> dict[int, str]:
        """The entries of a folder that are named after steps."""
        names = [name for name in files.names_in(self / folder) if name.removesuffix(".json").isdecimal()]
        return dict(sorted((int(name.removesuffix(".json")), self / f"{folder}/{name}") for name in names))

    def records(self) -> list[Record]:
        """The scheduled evaluations, oldest first. Each file is parsed once."""
        keys = [(path, files.gfile.stat(path).mtime_nsec) for path in self.steps_in("evals").values()]
        self._records = {key: self._records.get(key) or Record(**files.read_json(key[0])) for key in keys}
        return list(self._records.values())

    def write_record(self, record: Record) -> None:
        files.write_json(self / f"evals/{record.step}.json", dataclasses.asdict(record))

    def unscored(self) -> list[int]:
        scored = self.steps_in("evals")
        return [
            step for step in self.checkpoints.steps() if step not in scored and self.checkpoints.note(step).scheduled
        ]

    def best(self, monitor: Monitor | None = None) -> Record | None:
        """The best record whose checkpoint is still there."""
        steps = set(self.checkpoints.steps())
        records = [record for record in self.records() if record.step in steps]
        return decisions.best(records, monitor or Monitor(**self.manifest()["monitor"]))

    def checkpoint(self, step: int) -> Chosen:
        return Chosen(str(step), step, self.checkpoints.prefix(step))

    def choose(self, which: str | int = "best") -> Chosen:
        """`best` (the latest where none is scored), `latest`, `average` or a step."""
        self.manifest()
        steps, word = self.checkpoints.steps(), str(which).lower()
        if word == AVERAGE:
            average = Checkpoints(self / word)
            if not average.steps():
                raise UserError(
                    f"{self.path} has no averaged checkpoint. Run: estimator-kit average --model_dir {self.path}"
                )
            return Chosen(word, average.steps()[-1], average.prefix(average.steps()[-1]))
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet. Train first.")
        best = self.best() if word == "best" else None
        step = best.step if best else steps[-1] if word in ("best", "latest") else int(word) if word.isdecimal() else -1
        if step not in steps:
            raise UserError(
                f"--checkpoint: {self.path} has no '{which}'. Choose best, latest, average or a step: "
                f"{listing(steps, 20)}."
            )
        return self.checkpoint(step)

    def tuning(self, name: str) -> list[str]:
        """The overrides that `analyze` chose for a checkpoint."""
        path = self / f"analysis/{name}.json"
        chosen = files.read_json(path)["settings"] if files.gfile.exists(path) else {}
        return [f"{key}={value}" for key, value in chosen.items()]

    def export_folder(self, name: str | int) -> str:
        return self / f"export/hub/{name}"

    def is_exported(self, name: str | int) -> bool:
        return files.gfile.exists(os.path.join(self.export_folder(name), MODULE_MARKER))

    def move_aside(self) -> str | None:
        """Moves the run's own files to `PATH.old-N`. Returns that path if there were any."""
        is_run = self.exists() or self.checkpoints.files()
        names = [name for name in files.names_in(self.path) if is_run and _OWN.fullmatch(name)]
        target = unused_path(f"{self.path}.old")
        for name in sorted(names, key=lambda name: name == "run.json"):
            files.move(self / name, os.path.join(target, name))
        return target if names else None


def unused_path(stem: str) -> str:
    return next(path for number in itertools.count(1) if not files.gfile.exists(path := f"{stem}-{number}"))


def check_format(manifest: dict[str, Any], folder: str) -> dict[str, Any]:
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{folder} has format {manifest['format']}, and this estimator_kit reads up to {FORMAT}. Upgrade it."
        )
    return manifest
