"""Writes TF-Hub modules, and publishes each only once it has been reloaded and checked."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.compat.paths import literal
from estimator_kit.config import paths
from estimator_kit.errors import KitError
from estimator_kit.evaluation.evaluator import Evaluator
from estimator_kit.export.serving import Serving
from estimator_kit.inputs.pipeline import INDEX
from estimator_kit.model_fns.base import Model
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import FORMAT


def publish(folder: str, write: Callable[[str], dict[str, Any]], **notes: Any) -> None:
    """Has `write` fill a scratch folder, describes the module with its notes and these, and moves it to `folder`."""
    modules.require_replaceable(folder)
    with files.scratch_beside(folder) as partial:
        with files.writing(folder):
            files.gfile.makedirs(partial)  # finds a bad place before the slow part
        modules.write_description(partial, {"format": FORMAT, **notes, **eagerly(lambda: write(literal(partial)))})
        modules.publish(partial, folder)


class ModuleWriter:
    """Writes checkpoints of a model class as modules. `settings` are the config's `imports` and `data`."""

    def __init__(self, evaluator: Evaluator, settings: dict[str, Any]) -> None:
        self._evaluator, self._settings = evaluator, settings
        self._traced: tuple[Serving, Any] | None = None

    def write(self, model: Model, prefix: str, folder: str) -> dict[str, Any]:
        """Writes and checks one module, and returns what `predict --module` needs to know of it."""
        if not (self._traced and self._traced[0].model.plain() == model.plain()):
            serving = Serving(model, self._evaluator.datasets)
            self._traced = serving, serving.module()
        serving, module = self._traced
        serving.load(prefix)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with files.writing(folder):
            tf.saved_model.save(module, folder, serving.signatures, options)
        for name, text in model.assets().items():
            files.write(os.path.join(folder, "assets.extra", name), text.encode(errors="replace"))
        self._compare(tf.saved_model.load(folder), serving, prefix)
        config = paths.without_folders(self._settings | {"model": model.plain()})
        return {
            "config": config,
            "paths": [key for key, value in model.plain().items() if config["model"][key] != value],
            "variables": serving.variable_names(),
            "facts": model.facts.model_dump()
            | {"extra": paths.map_text(paths.without_local_folders, model.facts.extra)},
        }

    def _compare(self, module: Any, serving: Serving, prefix: str) -> None:
        """Raises unless the module answers a dummy example as the evaluation graph does."""
        model, spec, evaluator = serving.model, serving.model.export_spec(), self._evaluator
        batch = evaluator.datasets.dummy_batch(1, serving.chain)
        specs = {name: tf.TensorSpec(rows.shape[1:], rows.dtype) for name, rows in batch.items()}
        rows = evaluator.inference(prefix, specs, spec.single_images)(batch | {INDEX: np.zeros(1)})
        evaluated, example = next(evaluator.inverse_transform(rows)), model.facts.dummy_example(0)
        expected = spec.outputs({name: tf.constant(values)[None] for name, values in evaluated.items()})
        for signature, fields in model.signatures().items():
            for name, found in module.signatures[signature](**{name: example[name][None] for name in fields}).items():
                if found.shape != expected[name].shape or not (name in spec.unchecked or _agree(found, expected[name])):
                    raise KitError(f"The module's '{name}' differs from the checkpoint's, so it was not published.")


def _agree(found: tf.Tensor, expected: tf.Tensor) -> bool:
    """Compares to a thousandth, by the largest gap or by their sum: huge logits magnify rounding in a few places."""
    sizes, gaps = np.abs(np.asarray(expected, float)), np.abs(np.asarray(found, float) - np.asarray(expected, float))
    return gaps.max(initial=0) <= 1e-3 * sizes.max(initial=1) or gaps.sum() <= 1e-3 * sizes.sum()
