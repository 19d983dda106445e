"""Writes TF-Hub modules, and publishes each only once it has been reloaded and checked."""

import math
import os
from functools import cached_property
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.engine.evaluator import Evaluator
from estimator_kit.engine.experiment import Experiment
from estimator_kit.engine.serving import Serving
from estimator_kit.errors import KitError, UserError
from estimator_kit.inputs.loader import Loader
from estimator_kit.inputs.pipeline import NUMBER
from estimator_kit.inputs.source import Source
from estimator_kit.run_dir.directory import FORMAT, MODULE_DESCRIPTION, MODULE_MARKER, Chosen


class Exporter:
    def __init__(self, experiment: Experiment, evaluator: Evaluator) -> None:
        self._experiment, self._evaluator = experiment, evaluator

    def export(self, checkpoint: Chosen, folder: str | None = None) -> str:
        folder = folder or self._experiment.run.export_folder(checkpoint.name)
        parts = (MODULE_MARKER, "variables", "assets", "assets.extra", "fingerprint.pb")
        if foreign := [name for name in files.names_in(folder) if name not in parts and not name.startswith(".")]:
            raise UserError(f"--output: {folder} holds other files, such as {foreign[0]}. Give a new or empty folder.")
        partial = files.partial_name(folder)
        try:
            eagerly(lambda: self._write(checkpoint, partial))
            files.remove(os.path.join(folder, MODULE_MARKER))
            files.move(partial, folder, last=MODULE_MARKER)
        finally:
            files.remove(partial)
        return folder

    @cached_property
    def _serving(self) -> tuple[Serving, Any]:
        serving = Serving(self._experiment.model, self._experiment.chain)
        return serving, serving.module()

    def _write(self, checkpoint: Chosen, folder: str) -> None:
        serving, module = self._serving
        serving.load(checkpoint.prefix)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, folder, serving.signatures, options)
        config = self._experiment.config.plain()
        files.write_json(
            os.path.join(folder, MODULE_DESCRIPTION),
            {
                "format": FORMAT,
                "step": checkpoint.step,
                "config": {key: config[key] for key in ("imports", "model", "data")},
                "variables": serving.variable_names(),
                "facts": self._experiment.facts.model_dump(),
            },
        )
        self._compare(tf.saved_model.load(folder), checkpoint)

    def _compare(self, module: Any, checkpoint: Chosen) -> None:
        """The module must answer a made-up example as the evaluation graph does."""
        experiment = self._experiment
        example = {name: field.made_up(name) for name, field in experiment.facts.fields.items()}
        loader = Loader(Source(["made up"], lambda number: example), experiment.chain, experiment.facts.specs(), False)
        loader.cache_within(math.inf)
        inference = self._evaluator.inference(loader.specs)
        inference.restore(checkpoint.prefix)
        (expected,) = experiment.unframer(inference(loader.stack([loader[0]]) | {NUMBER: [0]}))
        for signature, fields in experiment.model.signatures().items():
            for name, found in module.signatures[signature](**{name: example[name][None] for name in fields}).items():
                tolerance = 1e-3 * max(1.0, np.abs(expected[name]).max(initial=0))
                if found.shape[1:] != expected[name].shape or not np.allclose(found[0], expected[name], 0, tolerance):
                    raise KitError(
                        f"The module's '{name}' differs from that of step {checkpoint.step}, so it was not published."
                    )
