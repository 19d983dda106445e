"""Writes TF-Hub modules, and publishes each only once it has been reloaded and checked."""

import os
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.compat.paths import literal
from estimator_kit.config import paths
from estimator_kit.errors import KitError
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.export.serving import Serving
from estimator_kit.inputs.loader import Loader
from estimator_kit.inputs.pipeline import NUMBER
from estimator_kit.inputs.source import Example, Source
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import Model
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import FORMAT, Checkpoint


class Exporter:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._traced: tuple[Serving, Any] | None = None

    def export(
        self,
        checkpoint: Checkpoint,
        folder: str | None = None,
        prunable: bool = False,
        metrics: dict[str, float] | None = None,
    ) -> str:
        """Writes the module, and returns its folder. An evaluator job may later delete a `prunable` one."""
        folder = folder or self._experiment.run.export_folder(checkpoint.name)
        modules.require_replaceable(folder)
        with files.scratch_beside(folder) as partial, files.writing(folder):
            files.gfile.makedirs(partial)  # finds a bad place before the slow part
            notes = eagerly(lambda: self._write(checkpoint, literal(partial), metrics))
            modules.describe(partial, {"format": FORMAT, "step": checkpoint.step, "prunable": prunable} | notes)
            modules.publish(partial, folder)
        return folder

    def _write(self, checkpoint: Checkpoint, folder: str, metrics: dict[str, float] | None) -> dict[str, Any]:
        """Writes and checks the module, and returns the notes for its description."""
        experiment, model = self._experiment, self._experiment.model_of(checkpoint, metrics)
        if not (self._traced and self._traced[0].model.plain() == model.plain()):
            serving = Serving(experiment, model)
            self._traced = serving, serving.module()
        serving, module = self._traced
        serving.load(checkpoint.prefix)
        tf.saved_model.save(
            module, folder, serving.signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        for name, text in model.assets().items():
            files.write(os.path.join(folder, "assets.extra", name), text.encode(errors="replace"))
        self._compare(tf.saved_model.load(folder), model, checkpoint)
        config = {"imports": experiment.config.imports, "model": model.plain(), "data": experiment.config.data.plain()}
        shared, facts = paths.without_folders(config), experiment.facts
        return {
            "config": shared,
            "paths": [key for key, value in config["model"].items() if shared["model"][key] != value],
            "variables": serving.variable_names(),
            "facts": facts.model_dump() | {"extra": paths.map_text(paths.without_local_folders, facts.extra)},
        }

    def _compare(self, module: Any, model: Model, checkpoint: Checkpoint) -> None:
        """The module must answer a made-up example as the evaluation graph does."""
        example = {name: field.dummy_value(name) for name, field in model.facts.fields.items()}
        evaluated = self._evaluated(example, checkpoint)
        expected = model.served({name: tf.constant(values)[None] for name, values in evaluated.items()})
        for signature, fields in model.signatures().items():
            for name, found in module.signatures[signature](**{name: example[name][None] for name in fields}).items():
                if found.shape != expected[name].shape or not (name in model.ranked or _agree(found, expected[name])):
                    raise KitError(
                        f"The module's '{name}' differs from step {checkpoint.step}'s, so it was not published."
                    )

    def _evaluated(self, example: Example, checkpoint: Checkpoint) -> Row:
        experiment = self._experiment
        loader = Loader(Source([""], lambda number: example), experiment.export_chain, experiment.facts.specs(), False)
        arrays = loader[0].arrays
        batch = {name: np.asarray(arrays[name], spec.dtype.as_numpy_dtype)[None] for name, spec in loader.specs.items()}
        batch |= experiment.extractor(batch) if experiment.extractor else {}
        specs = {name: tf.TensorSpec(rows.shape[1:], rows.dtype) for name, rows in batch.items()}
        inference = experiment.inferences.restored(checkpoint.prefix, specs, experiment.model.exports_endpoints)
        return next(experiment.unframer(inference(batch | {NUMBER: np.zeros(1)})))


def _agree(found: tf.Tensor, expected: tf.Tensor) -> bool:
    """To a thousandth, everywhere or in sum: an untrained network's huge logits magnify rounding in a few places."""
    sizes, gaps = np.abs(np.asarray(expected, float)), np.abs(np.asarray(found, float) - np.asarray(expected, float))
    return gaps.max(initial=0) <= 1e-3 * sizes.max(initial=1) or gaps.sum() <= 1e-3 * sizes.sum()
