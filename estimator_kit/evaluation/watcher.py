"""Waits for a run's checkpoints on behalf of the evaluator job."""

import logging
import math
import time
from collections.abc import Iterator
from typing import Any

from estimator_kit import files
from estimator_kit.config.reading import read_layers
from estimator_kit.errors import KitError
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.run_dir.lock import has_trainer
from estimator_kit.run_dir.tensors import DamagedCheckpoint
from estimator_kit.runtime.cluster import START_SECONDS

log = logging.getLogger(__name__)


class Watcher:
    """Gives up when it has waited `timeout` seconds for any one thing."""

    def __init__(self, run: RunDir, timeout: float | None) -> None:
        self._run, self._timeout = run, math.inf if timeout is None else timeout
        self._damaged: set[tuple[int, float]] = set()
        self._waiting: tuple[str, float] | None = None

    def wait_for_run(self, expected: dict[str, Any] | None = None) -> tuple[bytes, ...]:
        """Waits for a run whose config has the `expected` top-level settings. Returns the files that describe it."""
        run = self._run
        while not run.exists():
            self._wait(f"a trainer to start in {run.path}")
        while expected and not expected.items() <= read_layers(run.config_file)[0].items():
            self._wait(f"a trainer with {expected} to start in {run.path}", at_most=START_SECONDS)
        return tuple(files.retried(files.read_bytes)(path) for path in (run.config_file, run.manifest_file))

    def steps(self) -> Iterator[int]:
        """Yields the step of each checkpoint that is due, oldest first, until training is done and none waits."""
        run = self._run
        while self.wait_for_run():
            # Read before the backlog, which is then complete. A starting trainer may be about to extend the run.
            done = run.is_done() and not has_trainer(run.path) and run.is_done()
            backlog = [step for step in run.unscored() if self._identity(step) not in self._damaged]
            newest = max(run.checkpoints.steps(), default=0)
            if run.manifest().get("evaluation") == "inline" and has_trainer(run.path):
                self._wait(f"the trainer, which scores its own checkpoints (evaluation.mode: inline), at step {newest}")
            elif backlog:
                self._waiting = None
                yield backlog[0]
            elif done:
                return
            else:
                self._wait(f"a checkpoint after step {newest}, or the end of training")

    def skip(self, step: int, error: DamagedCheckpoint) -> None:
        """Passes over a checkpoint that could not be read."""
        if step in self._run.checkpoints.steps():
            self._damaged.add(self._identity(step))
            log.warning("%s It is skipped.", error)
        else:
            log.warning("The trainer removed the checkpoint of step %d before it could be used.", step)

    def _identity(self, step: int) -> tuple[int, float]:
        """Tells a damaged checkpoint from the one that a resumed trainer saves for the same step."""
        return step, self._run.checkpoints.note(step).saved_at

    def _wait(self, what: str, at_most: float = math.inf) -> None:
        if not self._waiting or self._waiting[0] != what:
            log.info("Waiting for %s.", what)
            self._waiting = what, time.monotonic()
        if time.monotonic() - self._waiting[1] >= (limit := min(self._timeout, at_most)):
            raise KitError(f"Gave up after {limit:g} s of waiting for {what}.")
        time.sleep(0.2 if files.is_local(self._run.path) else min(10, self._timeout))
