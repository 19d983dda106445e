"""The verb `train`, and `build` for a loop of one's own."""

import logging
import os
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from estimator_kit.compat import tf1
from estimator_kit.config import user_flags
from estimator_kit.config.reading import ConfigSource, Overrides, as_overrides
from estimator_kit.experiment.config import Config, load_config
from estimator_kit.experiment.experiment import resolve
from estimator_kit.experiment.trainer import Built, Trainer
from estimator_kit.jobs.evaluate import watch_run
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
    """Trains, evaluates and exports. Called again with the same directory, it resumes.

    Args:
        config: The path of a YAML file, or a dict with the same keys.
        model_dir: The run directory; by default `runs/<config name>`, or `runs/run` for a dict.
        overrides: A list of `key=value` strings, as for `--set`, or a dict from dotted keys to values.
        fresh: Moves an existing run aside, and starts again.
        dry_run: Trains two steps, evaluates and exports, in a temporary folder.
        profile: Records a profile of a few steps for TensorBoard.

    Returns:
        The `Result` of the best checkpoint, or of the last if nothing is evaluated.
    """
    if dry_run:
        overrides, model_dir = [*as_overrides(overrides), *_DRY_RUN], tempfile.mkdtemp(prefix="estimator-kit-dry-run-")
    settings, run = load_config(config, overrides), run_dir(config, model_dir)
    if Cluster.from_environment().role == "evaluator":
        return _evaluator_task(settings, run, fresh)

    trainer = Trainer(resolve(settings, run, fresh))
    with trainer.running(), trainer.experiment.accepting_repairs():
        if fresh:
            trainer.move_old_run_aside()
        steps_left = trainer.recover()
        if steps_left is None:
            log.info("%s has no steps left to train.", run.path)
        else:
            # Estimator's loop. `training/hook.py` saves, evaluates, lowers the rate and answers signals from inside it.
            trainer.train(trainer.build([Profiler(run.path, steps_left)] if profile else []))
        result = _finish(trainer)
        log.info("%s", _summary(result))
    return result


def _finish(trainer: Trainer) -> Result:
    """Scores what is left, exports the result, writes the report, and marks the run done."""
    run, checkpoints, mode = trainer.run, trainer.checkpoints, trainer.experiment.evaluation_mode
    last = run.checkpoints.steps()[-1]
    if not trainer.is_chief:
        return Result(last, last_step=last)
    if trainer.is_edited:
        trainer.save_config()
    if mode != "none":
        run.checkpoints.schedule(last)
    trainer.score_pending()
    checkpoints.prune()
    result = checkpoints.export_result(unscored=len(run.unscored()) if mode == "external" else 0)
    checkpoints.close()
    if trainer.is_edited or not run.is_done():
        checkpoints.write_report(result)
        run.mark_done()
    return result


def build(config: ConfigSource, model_dir: Folder | None = None, overrides: Overrides = ()) -> Built:
    """Returns a config's Estimator, `TrainSpec` and `EvalSpec`: `tf.estimator.train_and_evaluate(*build(config))`."""
    trainer = Trainer(resolve(load_config(config, overrides), run_dir(config, model_dir)))
    with trainer.running():
        trainer.recover()
    return trainer.build([_FinishHook(trainer)])


class _FinishHook(tf1.train.SessionRunHook):
    """Finishes the run when the caller's own loop ends."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def after_create_session(self, session: Any, coord: Any) -> None:
        join = coord.join

        def join_and_release(*arguments: Any, **options: Any) -> None:  # after an error too, when `end` is not called
            with self._trainer.held:
                join(*arguments, **options)

        coord.join = join_and_release

    def end(self, session: Any) -> None:
        with self._trainer.running():
            _finish(self._trainer)


def run_dir(config: ConfigSource, model_dir: Folder | None) -> RunDir:
    return RunDir(model_dir or os.path.join("runs", "run" if isinstance(config, Mapping) else Path(config).stem))


def _evaluator_task(config: Config, run: RunDir, fresh: bool) -> Result:
    """Runs the evaluator job of a cluster. It follows the chief's run, not an older one in the same directory."""
    cluster = Cluster.from_environment()
    if fresh and cluster.trainers and run.exists():
        cluster.wait_for_chief()
    expected = {key: value for key, value in config.plain().items() if key in ("train_steps", "epochs", "seed")}
    with cluster.watched(config.runtime.peer_timeout_seconds, run.is_done, peers=cluster.trainers[:1]):
        return watch_run(run, (), None, expected)


def _summary(result: Result) -> str:
    if result.unscored:
        own_flags = [each for each in user_flags.given if not each.startswith("--verbosity")]
        command = shlex.join(["estimator-kit", "evaluate", "--model_dir", str(result.model_dir), "--watch", *own_flags])
        return (
            f"Done at step {result.last_step}. Checkpoints not scored yet: {result.unscored}. The result comes "
            f"from the evaluator job: {command}"
        )
    metrics = "".join(f", {name} {terminal.number(value)}" for name, value in result.metrics.items() if "/" not in name)
    module = f"\nModule: {result.export}" if result.export else ""
    return f"Done at step {result.last_step}. Result: step {result.step}{metrics}.{module}"
