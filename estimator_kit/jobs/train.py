"""`train` and `build`."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from estimator_kit.config.reading import ConfigSource, Overrides, as_overrides
from estimator_kit.estimator.estimators import Built
from estimator_kit.evaluation.watcher import Watcher
from estimator_kit.experiment.config import Config
from estimator_kit.experiment.experiment import Experiment
from estimator_kit.experiment.loading import load_config
from estimator_kit.experiment.trainer import Trainer
from estimator_kit.inputs import repair
from estimator_kit.report import terminal
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.runtime.cluster import Cluster
from estimator_kit.training.manager import Result
from estimator_kit.training.profiling import Profiler

log = logging.getLogger(__name__)

_DRY_RUN = [
    *("train_steps=2", "evaluation.mode=inline", "evaluation.every_steps=2", "evaluation.max_batches=4"),
    *("export.checkpoint=best", "runtime.cache_gigabytes=0"),
]


def train(
    config: ConfigSource,
    model_dir: Folder | None = None,
    overrides: Overrides = (),
    *,
    fresh: bool = False,
    dry_run: bool = False,
    profile: bool = False,
) -> Result:
    """Trains, evaluates and exports. Called again, it resumes."""
    if dry_run:
        overrides = [*as_overrides(overrides), *_DRY_RUN]
        model_dir = tempfile.mkdtemp(prefix="estimator-kit-dry-run-")
    if Cluster.from_environment().role == "evaluator":
        return _evaluator_task(config, _run_dir(config, model_dir), overrides, fresh)
    trainer = _trainer(config, model_dir, overrides, fresh)
    with trainer.cleanup:
        trainer.hold()
        if fresh:
            trainer.start_afresh()
        trainer.resume()
        with repair.noting_bad_examples(trainer.run, trainer.experiment.data.splits):
            if trainer.steps_left is None:
                log.info("%s has no steps left to train.", trainer.run.path)
            else:
                trainer.train([Profiler(trainer.run.path, trainer.steps_left)] if profile else [])
            result = trainer.result or trainer.finish()
        log.info("%s", _summary(result))
    return result


def build(config: ConfigSource, model_dir: Folder | None = None, overrides: Overrides = ()) -> Built:
    """The Estimator, `TrainSpec` and `EvalSpec` of a config: `tf.estimator.train_and_evaluate(*build(config))`."""
    trainer = _trainer(config, model_dir, overrides)
    with trainer.cleanup:
        trainer.hold()
        trainer.resume()
    return trainer.build(release_at_end=True)


def _trainer(config: ConfigSource, model_dir: Folder | None, overrides: Overrides, fresh: bool = False) -> Trainer:
    return Trainer(Experiment(load_config(config, overrides), _run_dir(config, model_dir), fresh=fresh))


def _run_dir(config: ConfigSource, model_dir: Folder | None) -> RunDir:
    return RunDir(model_dir or os.path.join("runs", "run" if isinstance(config, Mapping) else Path(config).stem))


def _evaluator_task(source: ConfigSource, run: RunDir, overrides: Overrides, fresh: bool) -> Result:
    """The evaluator job of a cluster. It follows the chief's run, not an older one in the same directory."""
    config, cluster = load_config(source, overrides), Cluster.from_environment()
    if fresh and cluster.trainers and run.exists():
        cluster.wait_for_chief()
    with cluster.watched(config.runtime.peer_timeout_seconds, run.is_done, peers=cluster.trainers[:1]):
        return Watcher(run, (), None, expected=_shape_of(config)).follow()


def _shape_of(config: Config) -> dict[str, Any]:
    """The settings that tell one run from an earlier one, and that every machine resolves alike."""
    return {key: value for key, value in config.plain().items() if key in ("train_steps", "epochs", "seed")}


def _summary(result: Result) -> str:
    if result.unscored:
        return (
            f"Done at step {result.last_step}. {result.unscored} checkpoints are not scored yet, so the result comes "
            f"from the evaluator job: estimator-kit evaluate --model_dir {result.model_dir} --watch"
        )
    metrics = "".join(f", {name} {terminal.number(value)}" for name, value in result.metrics.items() if "/" not in name)
    module = f"\nModule: {result.export}" if result.export else ""
    return f"Done at step {result.last_step}. Result: step {result.step}{metrics}.{module}"
