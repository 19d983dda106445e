"""The verb `inspect`."""

import logging
import math
import tempfile
from typing import Any

import numpy as np

from estimator_kit import files, outputs
from estimator_kit.config.options import absolute
from estimator_kit.config.reading import ConfigSource, Overrides, as_overrides
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import load_config
from estimator_kit.experiment.experiment import Experiment, resolve
from estimator_kit.inputs.formats.images import encode_png
from estimator_kit.metrics import drawing
from estimator_kit.pretrained.sources import open_weights
from estimator_kit.report import terminal, warm_starts
from estimator_kit.run_dir.directory import Folder, RunDir

log = logging.getLogger(__name__)
_SHEET_EXAMPLES = 48


class Inspection(dict[str, Any]):
    """`variables` (name to shape), and where they apply `warm_start` and `batches`. It prints as a report."""

    def __str__(self) -> str:
        shapes = self["variables"]
        title = f"{len(shapes)} variables, {sum(map(math.prod, shapes.values())):,} values"
        parts = [terminal.table(title, ["name", "shape"], shapes.items())]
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

    `batches` names a PNG file for a sheet of training examples after augmentation.
    """
    if (weights is None) == (config is None) or (weights and (batches or overrides)):
        raise UserError("Give either a path to weights, or --config, which --set and --batches need.")
    if config is None:
        stored = open_weights(absolute(weights or ""))
        return Inspection(variables={name: list(shape) for name, shape in stored.shapes.items()})

    with tempfile.TemporaryDirectory() as scratch:
        settings = load_config(config, [*as_overrides(overrides), "runtime.cache_gigabytes=0"])
        experiment = resolve(settings, RunDir(scratch))
        with experiment.backend.build_training_graph().as_default():
            shapes = {name: tuple(each.shape) for name, each in experiment.backend.graph_class.variables().items()}
        found = Inspection(variables={name: list(shape) for name, shape in shapes.items()})
        if experiment.config.checkpoint.warm_start:
            found["warm_start"] = experiment.warm_start_plan(shapes).report()
        if batches:
            found["batches"] = absolute(batches)
            if files.is_folder(found["batches"]):
                raise UserError(f"--batches: {batches} is a folder. Give the name of a PNG file.")
            with outputs.staged(found["batches"], "--batches") as stage:
                files.write(stage, encode_png(_sheet(experiment)))
    return found


def _sheet(experiment: Experiment) -> np.ndarray:
    if "image" not in experiment.model.facts.fields:
        raise UserError(f"--batches: the examples of {experiment.config.data.name} have no image to draw.")
    pictures = []
    with experiment.datasets.explaining_failures():
        for example in experiment.backend.train_input()().unbatch().take(_SHEET_EXAMPLES).as_numpy_iterator():
            views = example["image"].reshape(-1, *example["image"].shape[-3:])
            pictures += [drawing.with_mask(view, example.get("mask")) for view in views]
    return drawing.sheet(pictures[: 2 * _SHEET_EXAMPLES])
