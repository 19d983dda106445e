"""Resolves a config, its data and its run directory into one frozen value."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import estimator_kit
from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.config import importing, paths, yaml_text
from estimator_kit.config.reading import Overrides, as_overrides, read_layers
from estimator_kit.errors import UserError, suggest
from estimator_kit.estimator.backend import Backend
from estimator_kit.estimator.probe import Probe, code_digest, probe_changes
from estimator_kit.estimator.train_step import Recipe
from estimator_kit.evaluation.monitors import find_monitors
from estimator_kit.experiment.config import Config, backend_class, load_config
from estimator_kit.experiment.facts import find_chain, find_facts
from estimator_kit.export.saved_model import publish
from estimator_kit.inputs import repair
from estimator_kit.inputs.base import TRAIN, VALIDATION, Prepared
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.formats.pixel_survey import prepare_in_format
from estimator_kit.inputs.loader import BadExample
from estimator_kit.inputs.source import Facts
from estimator_kit.metrics.base import Metric, Section
from estimator_kit.model_fns.base import Model, with_facts
from estimator_kit.optimization.timeline import Timeline, epochs_to_steps
from estimator_kit.run_dir.directory import AVERAGED, Checkpoint, RunDir
from estimator_kit.run_dir.records import EvalRecord
from estimator_kit.runtime import hardware
from estimator_kit.runtime.cluster import Cluster
from estimator_kit.training.decisions import Rules
from estimator_kit.training.intervals import Intervals, find_intervals
from estimator_kit.training.manager import CheckpointManager
from estimator_kit.warm_start import Plan, Shape, make_plan

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Everything that follows from a config. Only `jobs` and this package hold one; other parts get pieces."""

    config: Config
    run: RunDir
    cluster: Cluster
    model: Model
    """The config's model, with the facts of its data."""
    datasets: Datasets
    backend: Backend
    timeline: Timeline
    intervals: Intervals
    evaluation_mode: str
    rules: Rules

    def checkpoint_manager(self) -> CheckpointManager:
        exports = self.config.export.checkpoint if self.backend.can_export() else "none"
        return CheckpointManager(self.run, self.rules, self.config.checkpoint, exports, self.evaluate, self.export)

    def evaluate(
        self, checkpoint: Checkpoint, split: str | None = None, extra_metrics: Sequence[Metric] = ()
    ) -> tuple[EvalRecord, list[Section]]:
        """Scores a checkpoint on a split, by default those of `evaluation.split`. Returns its record and details."""
        split, *others = [split] if split else self.config.evaluation.splits
        metrics, examples, details = self.backend.score(checkpoint.prefix, split, extra_metrics)
        for other in others:
            found = self.backend.score(checkpoint.prefix, other).metrics
            metrics |= {f"{other}/{name}": value for name, value in found.items()}
        note, limit = self.run.checkpoints.note(checkpoint.step), self.datasets.eval_limit
        size = len(self.datasets.extra_splits.get(split) or self.datasets.prepare().splits.get(split, ()))
        capped = bool(limit and (limit < size or not size))
        record = EvalRecord(checkpoint.step, metrics, examples, note.learning_rate, note.multiplier, split, capped)
        return record, details

    def export(
        self, checkpoint: Checkpoint, folder: str = "", prunable: bool = False, metrics: dict[str, float] | None = None
    ) -> str:
        """Writes a checkpoint as a module, and returns its folder. An evaluator job may delete a `prunable` one."""
        folder, model = folder or self.run.export_folder(checkpoint.name), self.model_for(checkpoint, metrics)
        write = functools.partial(self.backend.write_module, model, checkpoint.prefix)
        publish(folder, write, step=checkpoint.step, prunable=prunable)
        log.info("Exported step %d to %s", checkpoint.step, folder)
        return folder

    def model_for(self, checkpoint: Checkpoint, metrics: dict[str, float] | None = None) -> Model:
        """Returns the model with the options that suit a checkpoint, which is scored if they depend on that."""

        def score() -> dict[str, float]:
            if record := checkpoint.name != AVERAGED and self.run.record(checkpoint.step):
                return record.metrics
            can_score = self.config.evaluation.splits[0] in self.model.facts.counts
            return self.evaluate(checkpoint)[0].metrics if can_score else {}

        return self.model.model_copy(update=self.model.export_spec().options_for(lambda: metrics or score()))

    def warm_start_plan(self, shapes: dict[str, Shape]) -> Plan:
        """Matches variables of these shapes with the warm start's sources."""
        settings, encoder = self.config.checkpoint.warm_start, getattr(self.model, "encoder", None)
        assert settings
        return make_plan(settings, shapes, self.datasets.chain.normalizes, self.model.facts.labels, encoder)

    def code_digest(self) -> str:
        return code_digest(self.config, self.backend.code())

    def save(self, probe: Probe | None) -> None:
        """Writes `config.yaml` and `run.json`, from which every other verb reopens the run."""
        manifest = {
            "versions": {"estimator_kit": estimator_kit.__version__, "tensorflow": tf.__version__},
            "working_directory": os.getcwd(),
            "model_dir": self.run.path,
            "evaluation": self.evaluation_mode,
            "code": self.code_digest(),
            "probe": probe,
            "precision": self.backend.recipe.dtype.name,
            "monitor": dataclasses.asdict(self.rules.monitors.best),
            "facts": self.model.facts.model_dump(),
        }
        self.run.write_config(yaml_text.dump(self.config.plain(brief=True)), manifest)

    @contextlib.contextmanager
    def accepting_repairs(self) -> Iterator[None]:
        """If the block stops on a bad example, prepares the run to go on once that is repaired."""
        try:
            yield
        except BadExample as error:
            if not (self.run.exists() and self.run.checkpoints.steps()):
                raise
            saved = self.run.manifest()["facts"]["fingerprints"]
            repair.note_bad_example(self.run.repair_file, self.datasets.prepare().splits, saved, error)
            raise UserError(f"{error} After that repair alone, run the same command again to go on.") from None


def resolve(config: Config, run: RunDir, fresh: bool = False) -> Experiment:
    """Reads a config's data for training. A run that has begun keeps its `studied` facts, pixels and precision."""
    has_begun = not fresh and run.exists() and run.checkpoints.steps()
    manifest = run.manifest() if has_begun else {"facts": {}}
    pixels = Facts(**manifest["facts"]).pixels if has_begun else None
    prepare = functools.cache(lambda: prepare_in_format(config.data, pixels))
    studied = manifest["facts"].get("studied", {})
    facts = backend_class(config.model, config.data).facts(config.data, lambda: find_facts(config, prepare(), studied))
    keeps_precision = has_begun and saved_settings(run)["runtime"]["precision"] == config.runtime.precision
    precision = manifest["precision"] if keeps_precision else config.runtime.precision
    return _assemble(config, run, facts, prepare, precision)


def reopen(run: RunDir, overrides: Overrides = (), checkpoint: Checkpoint | None = None) -> Experiment:
    """Opens a run from its saved config, without reading data. Refuses code that computes another network now.

    With a `checkpoint`, the settings that `analyze` found for it apply, unless they are overridden.
    """
    manifest = run.manifest()
    overrides = [*(run.tuning(checkpoint.name) if checkpoint else ()), *as_overrides(overrides)]

    def open_with(overrides: list[str]) -> Experiment:
        config = load_config(saved_settings(run), overrides, run.config_file)
        facts = Facts(**manifest["facts"])
        prepare = functools.cache(lambda: prepare_in_format(config.data, facts.pixels))
        return _assemble(config, run, facts, prepare, config.runtime.precision)

    experiment = open_with(overrides)
    if saved := manifest.get("probe"):
        imports = [each for each in overrides if each.startswith("imports")]
        as_trained = experiment if imports == overrides else open_with(imports)
        if changes := probe_changes(saved, as_trained.backend.probe(saved)):
            raise UserError(
                "\n  ".join([f"The code no longer computes the network that {run.path} trained:", *changes])
                + "\nUndo the edit, name a copy of the old code with --set imports=[FILE], or train again. "
                "If the code reads absl flags, pass the same ones as in training."
            )
    return experiment


def relocation_of(run: RunDir) -> paths.Relocation:
    manifest = run.manifest()
    return paths.Relocation(manifest.get("model_dir"), manifest["working_directory"], run.path)


def saved_settings(run: RunDir) -> dict[str, Any]:
    """Reads a run's saved config, with its paths following the project if that has moved."""
    relocation = relocation_of(run)
    importing.search_in(relocation.follow(relocation.old_working_directory))
    return relocation.follow(files.retried(read_layers)(run.config_file)[0])


def _assemble(config: Config, run: RunDir, facts: Facts, prepare: Callable[[], Prepared], precision: str) -> Experiment:
    runtime, evaluation, cluster = config.runtime, config.evaluation, Cluster.from_environment()
    model, batch_size = with_facts(config.model, facts), evaluation.batch_size or config.batch_size
    cache_bytes = hardware.cache_budget() if runtime.cache_gigabytes is None else runtime.cache_gigabytes * 2**30
    limit = evaluation.max_batches and evaluation.max_batches * batch_size
    datasets = Datasets(prepare, model.encode, facts, find_chain(config, facts), cache_bytes, batch_size, limit)
    datasets = model.wrap_datasets(datasets)
    model = with_facts(model, datasets.facts)

    examples = config.batch_size * config.update.accumulate
    per_epoch = (facts.counts[TRAIN] or 0) / examples
    steps = epochs_to_steps(config.epochs, per_epoch) if config.epochs else config.train_steps or 0
    timeline, mode = Timeline(steps, per_epoch, examples), _evaluation_mode(config, facts, cluster)
    intervals = find_intervals(timeline, config.checkpoint, evaluation, mode, config.log_steps)

    kind, rate = backend_class(model, config.data), config.learning_rate
    dtype = tf.as_dtype(kind.auto_precision(runtime) if precision == "auto" else precision)
    recipe = Recipe(
        config.seed,
        config.batch_size,
        timeline,
        intervals.log_steps,
        config.optimizer,
        rate,
        config.update,
        dtype,
        runtime.sync_batch_norm,
        runtime.xla,
    )
    backend = kind(model, config.data, datasets, recipe, runtime, run.checkpoints, config.imports)
    monitors = find_monitors(evaluation, rate.plateau, backend.metric_directions())
    rules = Rules(monitors, rate.plateau, evaluation.early_stop, rate.peak(timeline))
    return Experiment(config, run, cluster, model, datasets, backend, timeline, intervals, mode, rules)


def _evaluation_mode(config: Config, facts: Facts, cluster: Cluster) -> str:
    """Returns the configured mode; but `external` in a cluster with an evaluator, and `none` without data to score."""
    mode, splits = config.evaluation.mode, config.evaluation.splits
    if not (missing := [split for split in splits if split not in facts.counts]):
        return "external" if mode == "inline" and "evaluator" in cluster.jobs else mode
    if splits != [VALIDATION]:
        raise UserError(f"evaluation.split: there is no split '{missing[0]}'. {suggest(missing[0], facts.counts)}")
    return "none"
