"""A model that stays loaded, from a run or from an export."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.paths import literal
from estimator_kit.config import importing, paths
from estimator_kit.config.options import absolute, as_list
from estimator_kit.config.reading import Overrides, read_layers
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.experiment.config import Config
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.experiment.loading import load_config
from estimator_kit.export.serving import Serving
from estimator_kit.inputs import facts
from estimator_kit.inputs.loader import Arrays, Loader, readable, require_exact
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import Model
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import Folder, RunDir, check_format
from estimator_kit.transforms.base import Chain


@dataclass(frozen=True)
class Member:
    """One set of weights."""

    config: Config
    model: Model
    step: int
    signatures: dict[str, Callable[..., Any]]
    owner: Any
    """Keeps the variables alive."""

    @classmethod
    def of_run(cls, folder: Folder, checkpoint: str | int, overrides: Overrides) -> "Member":
        run = RunDir(folder)
        chosen = run.pin(checkpoint)
        experiment = Experiment.reopen(run, overrides, chosen)
        serving = Serving(experiment, experiment.model_of(chosen))
        serving.load(chosen.prefix)
        return cls(experiment.config, serving.model, chosen.step, serving.signatures, serving)

    @classmethod
    def of_module(cls, folder: Folder, overrides: Overrides) -> "Member":
        path = absolute(os.fspath(folder))
        if "config" not in (described := modules.description(path)):
            raise UserError(f"--module: {path} is no export of a model class. Give one such as RUN/export/hub/STEP.")
        check_format(described, path)
        config, exported = _configs_of_module(path, described["config"], overrides)
        free = (*config.model.decision_options, *described.get("paths", ()))
        fixed = [
            {key: value for key, value in each.model.plain().items() if key not in free} for each in (config, exported)
        ]
        if fixed[0] != fixed[1] or config.data.transforms != exported.data.transforms:
            raise UserError(
                "--set: a module's network and transforms are fixed. Of the model's options, "
                f"only these can change: {listing(f'model.{name}' for name in free)}."
            )
        try:
            module = tf.saved_model.load(literal(path))
        except Exception as error:  # TensorFlow raises many kinds for a damaged folder
            raise UserError(f"--module: cannot load {path}: {files.reason(error)}.") from None
        return cls(
            config, config.model.given(Facts(**described["facts"])), described["step"], module.signatures, module
        )

    def __call__(self, batch: Arrays) -> Arrays:
        """Uses each signature that takes the most of the batch's fields, or other fields than those before it."""
        specs, used, outputs = self.model.facts.specs(), set[str](), dict[str, Any]()
        for name, fields in sorted(self.model.signatures().items(), key=lambda pair: -len(pair[1])):
            if set(fields) <= batch.keys() and not set(fields) <= used:
                used.update(fields)
                outputs |= self.signatures[name](**{each: tf.cast(batch[each], specs[each].dtype) for each in fields})
        return {output: np.asarray(values) for output, values in outputs.items()}


def _configs_of_module(path: str, saved: dict[str, Any], overrides: Overrides) -> tuple[Config, Config]:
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
            f"{error}\n{path} was trained with classes from {listing(paths.without_folders(names))}. A module's code "
            "is never run unasked: name your copy with --imports FILE, or import it before you make a Predictor."
        ) from None
    return load_config(settings, overrides), exported


class Predictor:
    """`Predictor(model_dir)` or `Predictor(module=folder)`. Several runs, checkpoints or modules are averaged."""

    def __init__(
        self,
        model_dir: Folder | Sequence[Folder] = (),
        checkpoint: str | int | Sequence[str | int] = "best",
        overrides: Overrides = (),
        *,
        module: Folder | Sequence[Folder] = (),
    ) -> None:
        self.members = [
            Member.of_run(run, which, overrides) for run in several(model_dir) for which in several(checkpoint)
        ]
        self.members += [Member.of_module(folder, overrides) for folder in several(module)]
        if not self.members:
            raise UserError("Give --model_dir or --module.")
        self.model, self.config = self.members[0].model, self.members[0].config
        for other in self.members[1:]:
            if not self.model.averages_with(other.model):
                raise UserError(
                    f"These cannot be averaged: {self.model.name} of {listing(self.model.facts.labels)}, "
                    f"and {other.model.name} of {listing(other.model.facts.labels)}. "
                    "Only scores for the same classes can; embeddings and boxes of different models do not line up."
                )

    def __call__(self, **example: Any) -> Row:
        """The prediction for one example, such as `predictor(image=pixels)`."""
        known = ("id", *self.model.inputs, *self.model.targets, *self.model.texts)
        for name, value in example.items():
            if self.model.texts and name not in known:  # a text that is left out counts as empty
                raise UserError(f"{self.model.name} takes no '{name}'. {suggest(name, known)}")
            if name in self.model.texts and not isinstance(value, str):
                raise UserError(f"{name}: expected the text of one example, got {type(value).__name__}.")
        encoded, batch = self.model.encode(example), {}
        for name, spec in self._specs(encoded).items():
            batch[name] = rows = np.asarray(encoded[name])[None]
            if rows.dtype.kind not in "biuf" or not spec.shape.is_compatible_with(rows.shape[1:]):
                raise UserError(f"{name}: expected numbers of shape {spec.shape}, got {rows.dtype} {rows.shape[1:]}.")
            require_exact(rows, spec, name)
        return next(self._predict(batch))

    def open(self, path: Folder) -> Source:
        source = self.config.data.open(absolute(os.fspath(path)), self.model.facts)
        if not len(source):
            raise UserError(f"--input: {path} holds no examples.")
        return source

    def over(self, source: Source, bad: dict[int, str] | None = None) -> Iterator[tuple[Example, Row]]:
        """Yields (example, prediction) pairs, in constant memory. Given `bad`, notes unreadable examples there."""
        encoded = facts.encoded(source, self.model)
        first = next(readable(encoded.read, range(len(source)), bad), None)
        if first is None:
            return
        loader = Loader(encoded, Chain([]), self._specs(first[1]), keep_examples=True)
        for batch in loader.batches(self.config.evaluation.batch_size or self.config.batch_size, bad):
            arrays = {name: np.stack([row.arrays[name] for row in batch.values()]) for name in loader.specs}
            yield from zip((row.example for row in batch.values()), self._predict(arrays), strict=True)

    def _specs(self, example: Example) -> dict[str, tf.TensorSpec]:
        if not any(set(fields) <= example.keys() for fields in self.model.signatures().values()):
            raise UserError(
                f"{self.model.name} needs {listing(self.model.inputs)}, but the example has {listing(example)}."
            )
        return {name: self.model.facts.fields[name].spec for name in self.model.inputs if name in example}

    def _predict(self, batch: Arrays) -> Iterator[Row]:
        outputs = [member(batch) for member in self.members]
        for index in range(len(next(iter(outputs[0].values())))):
            rows = [{name: values[index] for name, values in each.items()} for each in outputs]
            if len(rows) > 1:
                parts = [member.model.averageable(row) for member, row in zip(self.members, rows, strict=True)]
                shared = [name for name in parts[0] if all(name in part for part in parts)]
                rows = [{name: sum(part[name] for part in parts) / len(parts) for name in shared}]
            yield self.model.decide(rows[0])


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
