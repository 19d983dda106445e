"""The verb `export`."""

from estimator_kit.config.options import absolute
from estimator_kit.config.reading import Overrides
from estimator_kit.experiment.experiment import reopen
from estimator_kit.run_dir.directory import Folder, RunDir
from estimator_kit.training.manager import Result


def export(
    model_dir: Folder, checkpoint: str | int = "best", overrides: Overrides = (), *, output: Folder | None = None
) -> Result:
    """Writes a checkpoint as a TF-Hub module: to `output`, or to `export/hub/STEP` in the run.

    The other arguments are those of `evaluate`. The `Result` names the module's folder as `export`.
    """
    run = RunDir(model_dir)
    chosen = run.pin(checkpoint)
    folder = absolute(output).rstrip("/") if output else ""
    return Result(chosen.step, export=reopen(run, overrides, chosen).export(chosen, folder))
