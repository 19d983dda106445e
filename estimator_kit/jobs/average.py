"""The verb `average`."""

import logging
from collections.abc import Sequence

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError, listing
from estimator_kit.run_dir import modules, tensors
from estimator_kit.run_dir.checkpoints import Checkpoints
from estimator_kit.run_dir.directory import AVERAGED, Folder, RunDir
from estimator_kit.training.manager import Result

log = logging.getLogger(__name__)


def average(model_dir: Folder, checkpoints: Sequence[str | int] = (), *, last: int | None = None) -> Result:
    """Averages the named checkpoints, the `last` few, or all. `evaluate` and `export` then take `average`."""
    run = RunDir(model_dir)
    run.manifest()
    trained = [step for step in run.checkpoints.steps() if step]  # step 0 is a warm start's, and untrained
    if last is not None and (checkpoints or not 0 < last <= len(trained)):
        raise UserError(
            f"--last {last}: give it without --checkpoints, and at most the {len(trained)} that the run has."
        )
    chosen = {each.step: each for each in map(run.pin, checkpoints or trained[-(last or 0) :])}
    steps = sorted(chosen)
    if len(steps) < 2:
        raise UserError(f"Averaging needs at least two checkpoints, but got: {listing(steps)}.")

    sums: dict[str, np.ndarray] = {}
    for step in steps:
        latest = dict(tensors.read(chosen[step].prefix, without_training_state=True))
        for name, value in latest.items():
            if np.asarray(value).dtype.kind == "f":
                sums[name] = sums.get(name, 0) + value.astype(np.float64)
    means = {name: (total / len(steps)).astype(latest[name].dtype) for name, total in sums.items()}

    folder = Checkpoints(run / AVERAGED)
    with files.scratch_beside(run / AVERAGED) as partial:
        tensors.write(Checkpoints(partial).prefix(steps[-1]), latest | means)
        modules.remove(run.export_folder(AVERAGED))
        stale = [run / f"analysis/{AVERAGED}.{suffix}" for suffix in ("json", "csv")]
        for path in stale + [path for paths in folder.paths().values() for path in paths]:
            files.remove(path)
        files.move(partial, run / AVERAGED, last=f"model.ckpt-{steps[-1]}.index")
    log.info("Averaged steps %s. Use it with: --checkpoint average", listing(steps, 20))
    return Result(steps[-1])
