"""The verb `inspect`."""

import logging
import math
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from estimator_kit import files, outputs
from estimator_kit.config.options import absolute
from estimator_kit.config.reading import ConfigSource, Overrides, as_overrides
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import Config, load_config
from estimator_kit.experiment.experiment import Experiment, resolve
from estimator_kit.inputs.base import Data, Prepared
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.inputs.formats.pixel_survey import prepare_in_format
from estimator_kit.inputs.layout.unused import unused_files
from estimator_kit.inputs.loader import checked
from estimator_kit.inputs.source import Example, Facts
from estimator_kit.inputs.survey import damaged_images, survey
from estimator_kit.metrics import drawing
from estimator_kit.pretrained.sources import open_weights
from estimator_kit.report import data_survey, terminal, warm_starts
from estimator_kit.run_dir.directory import Folder, RunDir

log = logging.getLogger(__name__)
_SHEET_EXAMPLES = 48


class Inspection(dict[str, Any]):
    """`variables` (name to shape), and where they apply `data`, `warm_start` and `batches`. It prints as a report."""

    def __str__(self) -> str:
        parts = []
        if (shapes := self.get("variables")) is not None:
            title = f"{len(shapes)} variables, {sum(map(math.prod, shapes.values())):,} values"
            parts.append(terminal.table(title, ["name", "shape"], shapes.items()))
        parts += [data_survey.describe(self["data"])] if "data" in self else []
        parts += [warm_starts.describe(self["warm_start"], in_full=True)] if "warm_start" in self else []
        return "\n".join(parts + ([f"Training batches: {self['batches']}"] if "batches" in self else []))


def inspect(
    weights: Folder | None = None,
    *,
    config: ConfigSource | None = None,
    overrides: Overrides = (),
    batches: Folder | None = None,
) -> Inspection:
    """Lists the variables of stored `weights` or of a config's model, with a dry run of its warm start.

    With a config, it also reads all the data. If any is bad, it raises a `UserError` whose `result` holds the report.
    `batches` names a PNG file for a sheet of training examples after augmentation.
    """
    if (weights is None) == (config is None) or (weights and (batches or overrides)):
        raise UserError("Give either a path to weights, or --config, which --set and --batches need.")
    if config is None:
        stored = open_weights(absolute(weights or ""))
        return Inspection(variables={name: list(shape) for name, shape in stored.shapes.items()})

    with tempfile.TemporaryDirectory() as scratch:
        settings = load_config(config, [*as_overrides(overrides), "runtime.cache_gigabytes=0"])
        experiment, found = _resolve_and_survey(settings, RunDir(scratch))
        with experiment.backend.build_training_graph().as_default():
            shapes = {name: tuple(each.shape) for name, each in experiment.backend.graph_class.variables().items()}
        found["variables"] = {name: list(shape) for name, shape in shapes.items()}
        if experiment.config.checkpoint.warm_start:
            found["warm_start"] = experiment.warm_start_plan(shapes).report()
        if batches:
            found["batches"] = absolute(batches)
            if files.is_folder(found["batches"]):
                raise UserError(f"--batches: {batches} is a folder. Give the name of a PNG file.")
            with outputs.staged(found["batches"], "--batches") as stage:
                files.write(stage, encode_png(_sheet(experiment)))
    return found


def _resolve_and_survey(config: Config, run: RunDir) -> tuple[Experiment, Inspection]:
    """Resolves a config and reads all its data. Raises one error that lists every bad example."""
    try:
        experiment = resolve(config, run)
    except UserError:  # perhaps one of its few samples is bad, and then others may be
        _survey(config.data, _listed(config.data), lambda example: None)
        raise
    datasets = experiment.datasets
    specs = datasets.facts.specs()
    return experiment, _survey(config.data, datasets.prepare(), lambda each: checked(datasets.encode(each), specs))


def _listed(data: Data) -> Prepared:
    """Lists the examples. If that fails, the error has that fault and every damaged image below the data's root."""
    try:
        return prepare_in_format(data)
    except UserError as error:
        bad = [{"split": None, "id": None, "error": str(error)}]
        if isinstance(root := getattr(data, "root", None), str) and not error.may_pass and files.is_folder(root):
            log.info("The examples cannot be listed. Checking the images below %s all the same.", root)
            bad += [each for each in damaged_images(root) if each["error"] not in str(error)]
        failure = UserError("\n".join(str(each["error"]) for each in bad)) if len(bad) > 1 else error
        failure.result = Inspection(data=survey({}, [], bool) | {"unused": {}, "bad": bad})
        raise failure from None


def _survey(data: Data, prepared: Prepared, check: Callable[[Example], Any]) -> Inspection:
    if not prepared.splits:  # input functions list no examples
        return Inspection()
    found = Inspection(data=survey(prepared.splits, prepared.labels, check) | {"unused": unused_files(data, prepared)})
    if bad := [each["error"] for each in found["data"]["bad"]]:
        error = UserError("\n  ".join([f"Bad examples ({len(bad):,}):", *bad]))
        error.result = found
        raise error from None
    return found


def _sheet(experiment: Experiment) -> np.ndarray:
    if "image" not in experiment.model.facts.fields:
        raise UserError(f"--batches: the examples of {experiment.config.data.name} have no image to draw.")
    facts, pictures = experiment.model.facts, []
    with experiment.datasets.explaining_failures():
        for example in experiment.backend.train_input()().unbatch().take(_SHEET_EXAMPLES).as_numpy_iterator():
            views = example["image"].reshape(-1, *example["image"].shape[-3:])
            drawn, caption = [drawing.with_mask(view, example.get("mask")) for view in views], _caption(example, facts)
            pictures += [drawing.captioned(each, caption) for each in drawn] if caption else drawn
    sheet = drawing.sheet(pictures := pictures[: 2 * _SHEET_EXAMPLES])
    if "mask" in facts.fields and len(facts.labels) > 1:
        legend = drawing.legend(facts.labels, width=max(each.shape[1] for each in pictures))
        return np.concatenate([drawing.sheet(legend), sheet])
    return sheet


def _caption(example: Example, facts: Facts) -> str:
    """Returns the names of an example's classes."""
    if np.ndim(label := example.get("label", ())) == 0 and 0 <= label < len(facts.labels):
        return facts.labels[int(label)]
    return ", ".join(name for name, has in zip(facts.labels, example.get("labels", ()), strict=False) if has)
