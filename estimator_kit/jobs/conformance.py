"""The conformance suite: checks that a config's classes keep the promises that the kit's own do."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from estimator_kit.compat import tf
from estimator_kit.config.reading import ConfigSource, Overrides, as_overrides
from estimator_kit.errors import KitError, UserError, listing, raise_all, suggest
from estimator_kit.jobs.evaluate import evaluate
from estimator_kit.jobs.train import train
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.training.manager import Result

log = logging.getLogger(__name__)

_USUAL_CAUSES = {
    "export": "random ops outside training, or an op that cannot be saved",
    "resume": "tf.random instead of tf.random.stateless_* with scope.seed(), or a `read` that is random",
    "batch_size": "a loss or output that depends on other examples of the batch; see `compares_examples`",
    "mirrored": "a sum or mean over the batch, or random ops that are not seeded by the example",
    "tpu_estimator": "shapes that are not known when the graph is built",
    "bfloat16": "a sum over many values, or a tiny constant, that needs float32",
}
CHECKS = tuple(_USUAL_CAUSES)
_RUNTIMES = {"mirrored": "runtime.replicas=2", "tpu_estimator": "runtime={strategy: tpu, use_tpu: false}"}
_TWO_STEPS = [
    *("batch_size=4", "train_steps=2", "checkpoint.save_steps=1", "evaluation={every_steps: 2, mode: inline}"),
    *("optimizer={class: SGD}", "learning_rate={base: 1e-3, warmup_steps: 0, schedule: Constant}"),
    *("runtime.precision=float32", "export.checkpoint=none"),
]


def check_conformance(config: ConfigSource, overrides: Overrides = (), *, checks: Sequence[str] = CHECKS) -> None:
    """Trains a config for two steps in several ways, and raises a `UserError` that lists what differs.

    The checks: `export` answers as the checkpoint does; `resume` is exact; the evaluation's `batch_size` changes no
    metric; and `mirrored`, `tpu_estimator` and `bfloat16` make the same update as one device in float32. They need
    only a CPU, and write to a temporary folder. Use `overrides` to make the data and the network small.
    """
    problems = []
    if unknown := set(checks) - set(CHECKS):
        raise UserError(f"There is no check '{min(unknown)}'. {suggest(min(unknown), CHECKS)}")
    with tempfile.TemporaryDirectory() as folder:
        suite = Suite(config, overrides, folder)
        for name in checks:
            if name == "mirrored" and len(tf.config.list_physical_devices("GPU")) == 1:
                log.warning("Conformance: mirrored is skipped with one GPU. To run it, set CUDA_VISIBLE_DEVICES=''.")
                continue
            try:
                with _without_logs():
                    suite.check(name)
                log.info("Conformance: %s passed.", name)
            except KitError as error:
                reason = str(error).partition("\nWays out")[0]  # they would be about the temporary run
                problems.append(f"{name}: {reason}\n  The usual cause: {_USUAL_CAUSES[name]}.")
    raise_all("The conformance suite failed:", problems)


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Hides the progress of the suite's own runs."""
    logger = logging.getLogger("estimator_kit")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class Suite:
    """Runs the checks of one config below a folder. They share its reference run."""

    def __init__(self, config: ConfigSource, overrides: Overrides, folder: str) -> None:
        self.config, self.overrides, self._folder = config, [*_TWO_STEPS, *as_overrides(overrides)], folder

    def check(self, name: str) -> None:
        """Raises a `KitError` if one of the `CHECKS` fails."""
        match name:
            case "export":
                self._train("reference", "export.checkpoint=best")
            case "resume":
                for steps in (1, 2):
                    resumed = self._train("resumed", f"train_steps={steps}", "evaluation.mode=none")
                left, right = (dict(tensors.read(_prefix(each))) for each in (self.reference, resumed))
                _require_none("These differ", [each for each in left if not np.array_equal(left[each], right[each])])
            case "batch_size":
                self._require_metrics(
                    evaluate(self.reference.model_dir or "", "best", ["evaluation.batch_size=3"]), 1e-5
                )
            case "mirrored" | "tpu_estimator":
                errors = self.update_errors(result := self._train(name, _RUNTIMES[name]))
                _require_none("Other updates", [each for each, error in errors.items() if error > 0.05])
                self._require_metrics(result, 1e-3, ["loss"])
            case "bfloat16":  # rounding flips ReLUs and maxima, so single variables may be far off
                errors = self.update_errors(self._train(name, "runtime.precision=bfloat16"))
                _require_none("Other updates", list(errors) if np.median(list(errors.values())) > 0.5 else [])

    @cached_property
    def reference(self) -> Result:
        return self._train("reference")

    def update_errors(self, result: Result) -> dict[str, float]:
        """Returns `|found - reference| / |reference - initial|` for each variable: 1 for a missing or doubled update.

        An update that is zero but for rounding is measured against 1% of the largest of its kind, weight or statistic.
        """
        runs = (self._train("initial", "train_steps=0", "evaluation.mode=none"), self.reference, result)
        initial, expected, found = (tensors.evaluated_weights(_prefix(each)) for each in runs)
        sizes, errors = {name: np.linalg.norm(expected[name] - initial[name]) for name in initial}, {}
        if not any(sizes.values()):
            raise KitError("Two steps of training changed no variable.")
        for name, size in sizes.items():
            largest = max(each for other, each in sizes.items() if ("/moving_" in other) == ("/moving_" in name))
            errors[name] = float(np.linalg.norm(found[name] - expected[name]) / max(size, largest / 100, 1e-12))
        return errors

    def _train(self, name: str, *overrides: str) -> Result:
        return train(self.config, os.path.join(self._folder, name), [*self.overrides, *overrides])

    def _require_metrics(self, result: Result, tolerance: float, names: Sequence[str] = ()) -> None:
        expected = self.reference.metrics
        close = {name: np.isclose(result.metrics[name], expected[name], tolerance, 1e-5) for name in names or expected}
        _require_none("These differ", [name for name, is_close in close.items() if not is_close])


def _prefix(result: Result) -> str:
    return RunDir(result.model_dir or "").choose("latest").prefix


def _require_none(what: str, names: list[str]) -> None:
    if names:
        raise KitError(f"{what}: {listing(names)}.")
