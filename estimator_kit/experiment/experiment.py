"""A config, its data and its run directory, and all that follows from the three."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import estimator_kit
from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.config import importing, paths
from estimator_kit.config.reading import Overrides, as_overrides, read_layers
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.estimator import probe
from estimator_kit.estimator.probe import code_digest
from estimator_kit.estimator.recipe import Recipe
from estimator_kit.evaluation.inference import Inferences, ScoredRun
from estimator_kit.evaluation.monitors import Monitors, find_monitors
from estimator_kit.evaluation.scoring import InverseTransform, Scorer
from estimator_kit.experiment.config import Config
from estimator_kit.experiment.loading import config_text, load_config
from estimator_kit.inputs import repair
from estimator_kit.inputs.base import TRAIN, VALIDATION, Prepared
from estimator_kit.inputs.datasets import Loaders
from estimator_kit.inputs.facts import digests, encoded, find_chain, find_facts
from estimator_kit.inputs.loader import transformed_specs
from estimator_kit.inputs.source import Facts, Source
from estimator_kit.model_fns.base import Model
from estimator_kit.model_fns.linear_eval.features import Extractor
from estimator_kit.optimization.timeline import Timeline, epochs_to_steps
from estimator_kit.run_dir.directory import AVERAGED, Checkpoint, RunDir
from estimator_kit.runtime import hardware, strategy
from estimator_kit.runtime.cluster import Cluster
from estimator_kit.transforms.base import Chain
from estimator_kit.warm_start import Plan, Shape, make_plan

log = logging.getLogger(__name__)


def relocation_of(run: RunDir) -> paths.Relocation:
    manifest = run.manifest()
    return paths.Relocation(manifest.get("model_dir"), manifest["working_directory"], run.path)


def saved_settings(run: RunDir) -> dict[str, Any]:
    """A run's saved config, with its paths following the project if that has moved."""
    relocation = relocation_of(run)
    importing.search_in(relocation.follow(relocation.old_working_directory))
    return relocation.follow(files.retried(read_layers)(run.config_file)[0])


def saved_config(run: RunDir, overrides: Overrides = ()) -> Config:
    return load_config(saved_settings(run), overrides, run.config_file)


class Experiment:
    """Data is read only when something asks for it, so exporting needs none."""

    def __init__(self, config: Config, run: RunDir, facts: Facts | None = None, fresh: bool = False) -> None:
        self.config, self.run = config, run
        has_begun = not (facts or fresh) and run.exists() and run.checkpoints.steps()
        studied = run.manifest()["facts"].get("studied", {}) if has_begun else {}
        self.facts = facts or find_facts(config, self.data, studied)
        self.model = config.model.given(self.facts)
        self.chain = find_chain(config, self.facts)
        self.precision: str = config.runtime.precision
        if self.precision == "auto":
            on_tpu = config.runtime.use_tpu and strategy.wants_tpu(config)
            self.precision = "float32" if self.model.trains_itself else hardware.fastest_precision(on_tpu)
        self.cluster = Cluster.from_environment()
        self.loaders = Loaders(self)
        if facts is None and self.extractor:
            known = {"features": self.extractor.widths, "front": self.extractor.front.fingerprint}
            self.facts = self.facts.model_copy(update={"extra": self.facts.extra | known})
            self.model = config.model.given(self.facts)

    @classmethod
    def reopen(cls, run: RunDir, overrides: Overrides = (), checkpoint: Checkpoint | None = None) -> "Experiment":
        """With a `checkpoint`, the settings that `analyze` found for it apply, unless they are overridden."""
        overrides = [*(run.tuning(checkpoint.name) if checkpoint else ()), *as_overrides(overrides)]
        manifest = run.manifest()
        config, facts = saved_config(run, overrides), Facts(**manifest["facts"])
        experiment = cls(config, run, facts)
        if "probe" in manifest:
            imports = [each for each in as_overrides(overrides) if each.startswith("imports")]
            plain = cls(saved_config(run, imports), run, facts) if len(imports) < len(overrides) else experiment
            if changes := probe.changes(manifest["probe"], plain.probe(manifest["probe"])):
                raise UserError(
                    "\n  ".join([f"The code no longer computes the network that {run.path} trained:", *changes])
                    + "\nUndo the edit, name a copy of the old code with --set imports=[FILE], or train again."
                )
        return experiment

    def probe(self, saved: dict[str, Any] | None = None) -> dict[str, Any] | None:
        """What the user's code computes for a made-up input; None if the config has only built-in classes."""
        if self.model.has_own_model_fn:
            return self._own_probe(saved)
        if not any(probe.own_classes(self.config.model, self.config.data.transforms)):
            return None
        return probe.of_model(self.model, self.chain, self.extractor.widths if self.extractor else None)

    def _own_probe(self, saved: dict[str, Any] | None) -> dict[str, Any]:
        from estimator_kit.estimator import estimators, input_fns

        estimator = estimators.make_estimator(self, self.run.path, strategy.Placement(), self.recipe())
        return probe.of_estimator(estimator, input_fns.training_input(self), (saved or {}).get("inputs"))

    def describe(self, probe: dict[str, Any] | None) -> None:
        """Writes what every other verb needs into the run directory."""
        manifest = {
            "versions": {"estimator_kit": estimator_kit.__version__, "tensorflow": tf.__version__},
            "working_directory": os.getcwd(),
            "model_dir": self.run.path,
            "evaluation": self.evaluation_mode,
            "code": code_digest(self.config),
            **({"probe": probe} if probe else {}),
            "precision": self.precision,
            "monitor": dataclasses.asdict(self.monitors.best),
            "facts": self.facts.model_dump(),
        }
        self.run.describe(config_text(self.config), manifest)

    def headline(self) -> str:
        how = "" if self.model.trains_itself else f" in {self.precision}"
        where = "" if self.strategy == "single" else f" ({self.strategy})"
        counts = listing(f"{count:,} in '{split}'" for split, count in self.facts.counts.items() if count)
        examples = f" Examples: {counts}." if any(self.facts.counts.values()) else ""
        classes = f" Classes: {listing(self.facts.labels, 10)}." if self.facts.labels else ""
        return f"Training {self.model.name}{how}{where} for {self.timeline.total_steps:,} steps.{examples}{classes}"

    @cached_property
    def extractor(self) -> Extractor | None:
        """The model's frozen front, if it has one."""
        if type(self.model).front is Model.front:
            return None
        specs = transformed_specs(self.chain.apply, self.facts.specs())
        specs = {name: specs[name] for name in self.model.inputs}
        if not all(spec.shape.is_fully_defined() for spec in specs.values()):
            raise UserError(f"data.transforms: {self.model.name} needs one size in evaluation too. Use Resize or Crop.")
        extractor = eagerly(lambda: Extractor(self.model.front(specs), specs))  # type: ignore[arg-type]
        if self.facts.extra.get("front", extractor.front.fingerprint) != extractor.front.fingerprint:
            raise UserError(f"The frozen module of {self.run.path} is no longer the one that it was trained on.")
        return extractor

    @property
    def export_chain(self) -> Chain:
        return self.chain.unstacked() if self.model.exports_endpoints else self.chain

    def model_of(self, checkpoint: Checkpoint, metrics: dict[str, float] | None = None) -> Model:
        """The model as a checkpoint's export and predictions use it. It is scored now if that matters and is due."""

        def score() -> dict[str, float]:
            record = None if checkpoint.name == AVERAGED else self.run.record(checkpoint.step)
            if record or self.config.evaluation.split not in self.facts.counts:
                return record.metrics if record else {}
            return self.score(checkpoint.prefix, self.config.evaluation.split).result()

        return self.model.settled_by(lambda: metrics or score())

    def score(self, prefix: str, split: str, also: Sequence[Any] = ()) -> Scorer:
        """Feeds a split through a checkpoint into a new scorer, which `also` adds metrics to."""
        loader, scorer = self.loaders.scored(split), self.new_scorer(split, prefix)
        scorer.metrics += also
        for batch, rows in self.inferences.restored(prefix, loader.specs).over(loader, self.evaluation_batch_size):
            scorer.update(rows, lambda number, batch=batch: batch[number].example)  # type: ignore[misc]
        return scorer

    @cached_property
    def strategy(self) -> str:
        return strategy.choose_strategy(self.config, self.cluster)

    @cached_property
    def data(self) -> Prepared:
        return self.config.data.prepare()

    @cached_property
    def timeline(self) -> Timeline:
        config = self.config
        examples = config.batch_size * config.update.accumulate
        per_epoch = (self.facts.counts[TRAIN] or 0) / examples
        return Timeline(
            epochs_to_steps(config.epochs, per_epoch) if config.epochs else config.train_steps or 0, per_epoch, examples
        )

    @cached_property
    def evaluation_mode(self) -> str:
        """The configured mode; `external` in a cluster with an evaluator, `none` with nothing to evaluate on."""
        evaluation = self.config.evaluation
        if evaluation.split in self.facts.counts:
            return "external" if evaluation.mode == "inline" and "evaluator" in self.cluster.jobs else evaluation.mode
        if evaluation.split != VALIDATION:
            raise UserError(
                f"evaluation.split: there is no split '{evaluation.split}'. "
                f"{suggest(evaluation.split, self.facts.counts)}"
            )
        return "none"

    @cached_property
    def monitors(self) -> Monitors:
        return find_monitors(self.config, self.model, self.evaluation_mode)

    @property
    def evaluation_batch_size(self) -> int:
        return self.config.evaluation.batch_size or self.config.batch_size

    @property
    def evaluation_limit(self) -> int | None:
        """The most examples that an evaluation scores."""
        batches = self.config.evaluation.max_batches
        return batches and batches * self.evaluation_batch_size

    @cached_property
    def unframer(self) -> InverseTransform:
        return InverseTransform(self.model, self.chain)

    @cached_property
    def inferences(self) -> Inferences:
        return Inferences(self.model)

    def new_scorer(self, split: str | None = None, prefix: str | None = None) -> Scorer:
        def example_at(number: int) -> Any:
            return self.loaders.scored(split or self.config.evaluation.split)[number].example

        scorer = Scorer(self.model, self.unframer, example_at, self.config.batch_size)
        for metric in scorer.metrics:
            metric.run = ScoredRun(self, lambda: prefix or self.run.checkpoints.prefix(scorer.step))
        return scorer

    def warm_start_plan(self, shapes: dict[str, Shape]) -> Plan:
        assert self.config.checkpoint.warm_start
        encoder = getattr(self.model, "encoder", None)
        return make_plan(self.config.checkpoint.warm_start, shapes, self.chain.normalizes, self.facts.labels, encoder)

    def recipe(self) -> Recipe:
        config = self.config
        return Recipe(
            seed=config.seed,
            timeline=self.timeline,
            optimizer=config.optimizer,
            learning_rate=config.learning_rate,
            update=config.update,
            new_scorer=self.new_scorer,
            dtype=tf.as_dtype(self.precision),
            sync_batch_norm=config.runtime.sync_batch_norm,
            xla=config.runtime.xla,
        )

    def has_same_data(self, split: str) -> bool:
        """Whether a split holds what it held when the run began, repairs aside."""
        if split not in self.facts.fingerprints or split not in self.data.splits:
            return True
        is_same = digests({split: self.data.splits[split]})[split] == self.facts.fingerprints[split]
        return is_same or repair.is_repair(self.run, self.data.splits)

    def source(self, split: str) -> Source:
        if split not in self.data.splits:
            raise UserError(f"The data has no split '{split}'. {suggest(split, self.facts.counts | self.data.splits)}")
        if self.data.labels != self.facts.labels:
            raise UserError(
                f"The data's classes are {listing(self.data.labels)}, but the run's are {listing(self.facts.labels)}."
            )
        return encoded(self.data.splits[split], self.model)
