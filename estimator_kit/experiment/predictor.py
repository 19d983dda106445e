"""Loads runs and exported modules for prediction."""

from collections.abc import Sequence
from typing import Any

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.paths import literal
from estimator_kit.config import importing, paths
from estimator_kit.config.options import absolute, as_list
from estimator_kit.config.reading import Overrides, read_layers
from estimator_kit.errors import UserError, listing
from estimator_kit.experiment.config import Config, load_config
from estimator_kit.experiment.experiment import reopen
from estimator_kit.export.predictor import LoadedModel
from estimator_kit.inputs.source import Facts
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import with_facts
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import Folder, RunDir, check_format


class Predictor:
    """A model that stays loaded, to predict from Python: `Predictor(model_dir)` or `Predictor(module=folder)`."""

    def __init__(
        self,
        model_dir: Folder | Sequence[Folder] = (),
        checkpoint: str | int | Sequence[str | int] = "best",
        overrides: Overrides = (),
        *,
        module: Folder | Sequence[Folder] = (),
    ) -> None:
        """Loads a run's checkpoint or an exported module. Given lists, it averages their predictions."""
        members = [_load_run(run, which, overrides) for run in several(model_dir) for which in several(checkpoint)]
        members += [_load_module(absolute(folder), overrides) for folder in several(module)]
        if not members:
            raise UserError("Give --model_dir or --module.")
        self.loaded = members[0].averaged_with(members[1:])

    def __call__(self, **example: Any) -> Row:
        """Returns the prediction for one example, as NumPy arrays by name: `predictor(image=pixels)`."""
        return self.loaded.predict(example)


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _load_run(folder: Folder, which: str | int, overrides: Overrides) -> LoadedModel:
    run = RunDir(folder)
    checkpoint = run.pin(which)
    experiment = reopen(run, overrides, checkpoint)
    return experiment.backend.load(experiment.model_for(checkpoint), checkpoint)


def _load_module(path: str, overrides: Overrides) -> LoadedModel:
    if "config" not in (described := modules.description(path)):
        raise UserError(f"--module: {path} is no export of a model class. Give one such as RUN/export/hub/STEP.")
    check_format(described, path)
    config, exported = _module_configs(path, described["config"], overrides)
    model = with_facts(config.model, Facts(**described["facts"]))
    free = (*model.export_spec().adjustable, *described.get("paths", ()))
    fixed = [{key: value for key, value in each.plain().items() if key not in free} for each in (model, exported.model)]
    if fixed[0] != fixed[1] or config.data.transforms != exported.data.transforms:
        raise UserError(
            "--set: a module's network and transforms are fixed. Of the model's options, "
            f"only these can change: {listing(f'model.{name}' for name in free)}."
        )
    try:
        module = tf.saved_model.load(literal(path))
    except Exception as error:  # TensorFlow raises many kinds for a damaged folder
        raise UserError(f"--module: cannot load {path}: {files.reason(error)}.") from None
    batch_size = config.evaluation.batch_size or config.batch_size
    return LoadedModel(model, config.data, described["step"], batch_size, module.signatures, module)


def _module_configs(path: str, saved: dict[str, Any], overrides: Overrides) -> tuple[Config, Config]:
    """Returns a module's config with and without the overrides. Only code that the overrides name is run."""
    settings = {"model": saved["model"], "data": saved["data"], "train_steps": 0}
    importing.import_all(as_list(read_layers({}, overrides)[0].get("imports") or []))
    try:
        with importing.refused(path):
            exported = load_config(settings)
    except UserError as error:
        if not (names := saved.get("imports")):
            raise
        raise UserError(
            f"{path} was trained with classes from {listing(paths.without_folders(names))}. A module's code "
            "is never run unasked: name your copy with --imports FILE, or import it before you make a Predictor."
            f"\nWithout it: {error}"
        ) from None
    return load_config(settings, overrides), exported
