"""The layout of a run directory."""

import dataclasses
import itertools
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from estimator_kit import files
from estimator_kit.compat.paths import literal
from estimator_kit.config.options import absolute
from estimator_kit.errors import UserError, listing
from estimator_kit.run_dir import checkpoints, modules
from estimator_kit.run_dir.checkpoints import Checkpoints
from estimator_kit.run_dir.records import EvalRecord, Monitor

FORMAT = 1
AVERAGED = "average"
_REPLACED = re.compile(
    r"config\.yaml|(run|warm_start|repair)\.json|(train|evaluate)\.log|report\.html|TRAINING_IS_DONE|checkpoint|"
    rf"(average/)?{checkpoints.FILE}(/.*)?|(evals|details)/\d+\.json|analysis/(\d+|average)\.(json|csv)|"
    r"export/hub/(\d+|average)/.*"
)
"""The files that a run may replace or delete, relative to its directory."""
_ADDED = re.compile(r"((eval|tpu)/)?events\.out\.tfevents\..*|set_aside/attempt-\d+/.*|plugins/profile/.*\.pb")
"""The files that it only ever adds."""
_FOLDERS = ("average", "evals", "details", "analysis", "export", "eval", "tpu", "set_aside", "plugins")

Folder = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """One checkpoint. `name` is its step, or `average`."""

    name: str
    step: int
    prefix: str
    copy: Any = None
    """Keeps a private copy of the files alive."""


class RunDir:
    def __init__(self, path: Folder) -> None:
        self.path = absolute(path).rstrip("/")
        self.checkpoints = Checkpoints(self.path)
        self.config_file, self.manifest_file = self / "config.yaml", self / "run.json"
        self.repair_file = self / "repair.json"
        self.require_lock: Callable[[], None] = lambda: None
        """Raises if this process was the trainer, and no longer is. Writers call it first."""
        self._done_file = self / "TRAINING_IS_DONE"
        self._records: dict[str, EvalRecord] = {}

    def __truediv__(self, name: str) -> str:
        return os.path.join(self.path, name)

    @files.retried
    def exists(self) -> bool:
        return self._has_own_manifest() and files.exists(self.config_file)

    def _has_own_manifest(self) -> bool:
        versions = files.read_mapping(self.manifest_file).get("versions")
        return isinstance(versions, dict) and "estimator_kit" in versions

    @files.retried
    def require_own(self) -> None:
        """Refuses a folder in which training could replace or delete someone else's files."""
        if files.printable(literal(self.path)) != literal(self.path):
            raise UserError(f"--model_dir: TensorFlow needs a name in UTF-8, and {files.printable(self.path)} is not.")
        if self._has_own_manifest() or not (taken := list(filter(_REPLACED.fullmatch, self._files()))):
            return
        weights = f", with --set checkpoint.warm_start.checkpoint_path={self.path} to start from its checkpoints"
        raise UserError(
            f"{self.path} is no run directory of the kit's, and training could replace its {listing(taken, 3)}. "
            f"Choose another --model_dir{weights if self.checkpoints.steps() else ''}."
        )

    def _files(self) -> list[str]:
        """Returns the files at the top and in the folders that a run uses, relative to the directory."""
        found = []
        for name in files.names_in(self.path):
            is_used = (name in _FOLDERS or _REPLACED.fullmatch(name)) and files.is_folder(self / name)
            found += [f"{name}/{rest}" for rest in files.files_under(self / name)] if is_used else [name]
        return found

    @files.retried
    def manifest(self) -> dict[str, Any]:
        if not self.exists():
            raise UserError(
                f"{self.path} is not a run directory: it has no run.json of the kit's. "
                "Give the --model_dir of a training run."
            )
        return check_format(files.read_json(self.manifest_file), self.path)

    @files.retried
    def write_config(self, config_text: str, manifest: dict[str, Any]) -> None:
        self.require_lock()
        files.write_json(self.manifest_file, {"format": FORMAT, **manifest})
        files.write(self.config_file, config_text)

    @files.retried
    def is_done(self) -> bool:
        return files.exists(self._done_file)

    @files.retried
    def mark_done(self, done: bool = True) -> None:
        self.require_lock()
        files.write(self._done_file, b"") if done else files.remove(self._done_file)

    @files.retried
    def steps_in(self, folder: str, suffix: str = ".json") -> dict[int, str]:
        """Returns the entries of a folder that are named `STEP` and the suffix."""
        stems = [name.removesuffix(suffix) for name in files.names_in(self / folder) if name.endswith(suffix)]
        place = self / folder
        return {step: f"{place}/{step}{suffix}" for step in sorted(int(stem) for stem in stems if stem.isdecimal())}

    def eval_records(self) -> list[EvalRecord]:
        """Returns the scheduled evaluations, oldest first. Each file is read once."""
        paths = self.steps_in("evals").values()
        self._records = {path: self._records.get(path) or _read_record(path) for path in paths}
        return list(self._records.values())

    def record(self, step: int) -> EvalRecord | None:
        try:
            return _read_record(self / f"evals/{step}.json")
        except files.Missing:
            return None

    @files.retried
    def write_record(self, record: EvalRecord) -> None:
        self.require_lock()
        files.write_json(path := self / f"evals/{record.step}.json", dataclasses.asdict(record))
        self._records[path] = record

    def unscored(self) -> list[int]:
        steps = self.checkpoints.steps()
        return [step for step in steps if self.checkpoints.note(step).scheduled and not self.record(step)]

    def best(self, monitor: Monitor | None = None) -> EvalRecord | None:
        """Returns the best record whose checkpoint is still there."""
        records = list(filter(None, map(self.record, self.checkpoints.steps())))
        return (monitor or Monitor(**self.manifest()["monitor"])).best(records)

    def checkpoint(self, step: int) -> Checkpoint:
        return Checkpoint(str(step), step, self.checkpoints.prefix(step))

    def choose(self, which: str | int = "best") -> Checkpoint:
        """Finds `best` (the latest where none is scored), `latest`, `average` or a step."""
        self.manifest()
        steps, word = self.checkpoints.steps(), str(which).lower()
        if word == AVERAGED:
            average = Checkpoints(self / word)
            if not average.steps():
                raise UserError(
                    f"{self.path} has no averaged checkpoint. Run: estimator-kit average --model_dir {self.path}"
                )
            return Checkpoint(word, average.steps()[-1], average.prefix(average.steps()[-1]))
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

    @files.retried
    def pin(self, which: str | int = "best") -> Checkpoint:
        """Like `choose`, but while retention may still delete the checkpoint, returns a private copy of it."""
        while True:
            chosen = self.choose(which)
            if chosen.name == AVERAGED or (self.is_done() and not self.unscored()):
                return chosen
            copy, paths = tempfile.TemporaryDirectory(), self.checkpoints.paths().get(chosen.step, [])
            try:
                for path in paths:
                    with files.reading(path):
                        files.gfile.copy(path, os.path.join(copy.name, os.path.basename(path)))
            except files.Missing:  # it was pruned meanwhile, so another is now the best or latest
                continue
            if Checkpoints(copy.name).steps():
                return Checkpoint(chosen.name, chosen.step, Checkpoints(copy.name).prefix(chosen.step), copy)

    def tuning(self, name: str) -> list[str]:
        """Returns the overrides that `analyze` chose for a checkpoint."""
        chosen = files.read_mapping(self / f"analysis/{name}.json").get("settings", {})
        return [f"{key}={value}" for key, value in chosen.items()]

    def export_folder(self, name: str | int) -> str:
        return self / f"export/hub/{name}"

    def is_exported(self, name: str | int) -> bool:
        return modules.is_complete(self.export_folder(name))

    def exported_steps(self) -> list[int]:
        return [step for step in self.steps_in("export/hub", "") if self.is_exported(step)]

    def move_aside(self) -> str | None:
        """Moves the run's own files to `PATH.old-N`. Returns that path if there were any."""
        if not self._has_own_manifest():
            return None
        names = [name for name in self._files() if _REPLACED.fullmatch(name) or _ADDED.fullmatch(name)]
        target = unused_path(f"{self.path}.old")
        for name in sorted(names, key=lambda name: name == "run.json"):
            files.move(self / name, os.path.join(target, name))
        for folder in {name.partition("/")[0] for name in names}:
            files.remove_empty_folders(self / folder)
        self._records = {}
        return target


@files.retried
def _read_record(path: str) -> EvalRecord:
    return EvalRecord(**files.read_json(path))


def unused_path(stem: str) -> str:
    return next(path for number in itertools.count(1) if not files.exists(path := f"{stem}-{number}"))


def check_format(manifest: dict[str, Any], folder: str) -> dict[str, Any]:
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{folder} has format {manifest['format']}, and this estimator_kit reads up to {FORMAT}. Upgrade it."
        )
    return manifest
