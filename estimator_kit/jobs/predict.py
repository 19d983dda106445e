"""`predict`."""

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
from estimator_kit.estimator.stock import predictions_of_own_model_fn
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.export.predictor import Predictor, several
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.source import Example
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.segmentation.empty_mask import EmptyMask
from estimator_kit.model_fns.segmentation.segmenter import ResnetUnet
from estimator_kit.report import terminal
from estimator_kit.run_dir.directory import Folder, RunDir

log = logging.getLogger(__name__)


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
    """Predicts for the files at `input`, and writes the model's natural output."""
    source_path, target = absolute(os.fspath(input)), absolute(os.fspath(output)).rstrip("/")
    importing.import_all(imports)
    if runs := several(model_dir):
        experiment = Experiment.reopen(RunDir(runs[0]), overrides)
        if experiment.model.has_own_model_fn:
            if runs[1:] or several(checkpoint)[1:] or several(module) or several(gate):
                raise UserError(
                    "A model with its own model_fn predicts alone: give one --model_dir and one --checkpoint."
                )
            _require_apart(target, source_path, [source_path])
            chosen = experiment.run.pin(several(checkpoint)[0])
            with outputs.staged(target) as stage:
                count = writers.write_table(stage, predictions_of_own_model_fn(experiment, chosen, source_path))
            return _done(chosen.step, count, target)

    predictor = Predictor(model_dir, checkpoint, overrides, module=module)
    source = predictor.open(source_path)
    _require_apart(target, source_path, source.files)
    if predictor.model.pictures and files.is_folder(target):  # the usual mistake need not wait for the slow part
        outputs.require_replaceable(os.path.join(target, f"{name}.png") for name in source.ids)
    bad: dict[int, str] = {}
    results = predictor.over(source, bad)
    if several(gate):
        results = _gated(results, _gatekeeper(several(gate), predictor).over(source, {}))
    with outputs.staged(target) as stage, terminal.Meter("Example", len(source)).shown() as meter:
        first = list(itertools.islice(results, 1))
        if first:
            predictor.model.write(stage, meter.counting(itertools.chain(first, results)), predictor.config.data)
    done = _done(predictor.members[0].step, len(source) - len(bad), target) if first else None
    raise_all(f"{len(bad):,} of {len(source):,} examples have no prediction:", [bad[each] for each in sorted(bad)])
    assert done
    return done


def _gatekeeper(folders: list[Folder], gated: Predictor) -> Predictor:
    runs = [folder for folder in folders if RunDir(folder).exists()]
    keeper = Predictor(runs, module=[folder for folder in folders if folder not in runs])
    if not (isinstance(keeper.model, EmptyMask) and isinstance(gated.model, ResnetUnet)):
        raise UserError(
            f"--gate puts an EmptyMask before a segmenter, not {keeper.model.name} before {gated.model.name}."
        )
    return keeper


def _gated(
    results: Iterator[tuple[Example, Row]], verdicts: Iterator[tuple[Example, Row]]
) -> Iterator[tuple[Example, Row]]:
    empty = {example["id"] for example, row in verdicts if row["is_empty"]}
    for example, row in results:
        yield example, {**row, "mask": row["mask"] * (example["id"] not in empty)}


def _require_apart(target: str, source: str, inputs: Sequence[str]) -> None:
    """Refuses to write predictions among the inputs, where the next call would read them as inputs."""
    real, folders = os.path.realpath(target), set(map(os.path.realpath, {os.path.dirname(path) for path in inputs}))
    top = os.path.realpath(source)
    holds_inputs = any(folder.startswith(f"{real}/") for folder in folders) and f"{real}/".startswith(f"{top}/")
    if holds_inputs or real in (*folders, top):
        raise UserError(f"--output: {target} holds your data, which predictions would mix with. Choose another place.")


def _done(step: int, count: int, target: str) -> Predicted:
    log.info("Wrote %s predictions of step %d to %s", f"{count:,}", step, target)
    return Predicted(step, count, target)
