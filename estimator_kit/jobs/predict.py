"""The verb `predict`."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from estimator_kit import files, outputs
from estimator_kit.config import importing
from estimator_kit.config.options import absolute
from estimator_kit.config.reading import Overrides
from estimator_kit.errors import UserError, raise_all
from estimator_kit.experiment.predictor import Predictor, several
from estimator_kit.export.predictor import LoadedModel
from estimator_kit.inputs.source import Example, Source
from estimator_kit.metrics.base import Row
from estimator_kit.report import terminal
from estimator_kit.run_dir.directory import Folder, RunDir

log = logging.getLogger(__name__)
Results = Iterator[tuple[Example, Row]]


@dataclass(frozen=True)
class Predicted:
    step: int
    examples: int
    output: str


def predict(
    model_dir: Folder | Sequence[Folder] = (),
    *,
    input: Folder,
    output: Folder,
    checkpoint: str | int | Sequence[str | int] = "best",
    module: Folder | Sequence[Folder] = (),
    gate: Folder | Sequence[Folder] = (),
    overrides: Overrides = (),
    imports: Sequence[str] = (),
) -> Predicted:
    """Predicts for the files at `input`, and writes the model's kind of output: a table, masks or label files.

    If some files cannot be read, it writes the rest and then raises a `UserError` that lists them.
    """
    source_path, target = absolute(input), absolute(output).rstrip("/")
    importing.import_all(imports)
    loaded = Predictor(model_dir, checkpoint, overrides, module=module).loaded
    source = loaded.open(source_path)
    _require_apart(target, source_path, source.files)
    if loaded.model.pictures and files.is_folder(target):  # the usual mistake need not wait for the slow part
        outputs.require_replaceable(os.path.join(target, f"{name}.png") for name in source.ids)

    bad: dict[int, str] = {}
    results, counter = loaded.over(source, bad), itertools.count()
    if several(gate):
        results = _gated(results, several(gate), loaded, source)
    with outputs.staged(target) as stage, terminal.Meter("Example", len(source)).shown() as meter:
        if first := list(itertools.islice(results, 1)):
            counted = (pair for pair, _ in zip(itertools.chain(first, results), counter, strict=False))
            loaded.model.write(stage, meter.counting(counted) if len(source) else counted, loaded.data)
    if count := next(counter):
        log.info("Wrote %s predictions of step %d to %s", f"{count:,}", loaded.step, target)
    raise_all(f"{len(bad):,} of {len(source):,} examples have no prediction:", [bad[index] for index in sorted(bad)])
    return Predicted(loaded.step, count, target)


def _gated(results: Results, folders: list[Folder], gated: LoadedModel, source: Source) -> Results:
    """Passes the results through the `gate` method of another model, which has seen the same examples."""
    runs = [folder for folder in folders if RunDir(folder).exists()]
    gate = Predictor(runs, module=[folder for folder in folders if folder not in runs]).loaded
    if not (hasattr(gate.model, "gate") and gated.model.pictures):
        raise UserError(
            f"--gate puts an EmptyMask before a segmenter, not {gate.model.name} before {gated.model.name}."
        )
    return gate.model.gate(gate.over(source, {}), results)


def _require_apart(target: str, source: str, inputs: Sequence[str]) -> None:
    """Refuses to write predictions among the inputs, where the next call would read them as inputs."""
    real, folders = os.path.realpath(target), set(map(os.path.realpath, {os.path.dirname(path) for path in inputs}))
    top = os.path.realpath(source)
    holds_inputs = any(folder.startswith(f"{real}/") for folder in folders) and f"{real}/".startswith(f"{top}/")
    if holds_inputs or real in (*folders, top):
        raise UserError(f"--output: {target} holds your data, which predictions would mix with. Choose another place.")
