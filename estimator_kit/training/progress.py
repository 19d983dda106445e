"""Shows training as it goes: a bar or plain lines, the log file and TensorBoard."""

import logging
from collections import defaultdict
from contextlib import ExitStack, closing
from statistics import fmean
from typing import Any

from estimator_kit.config.layered import flattened
from estimator_kit.optimization.timeline import Timeline
from estimator_kit.report import terminal
from estimator_kit.report.events import Events
from estimator_kit.training.intervals import is_due

log = logging.getLogger(__name__)


class Progress:
    """Reports each step. Logged losses are means since the line before, and other values are the last step's."""

    def __init__(
        self, folder: str, timeline: Timeline, settings: dict[str, Any], log_steps: int, step: int, cleanup: ExitStack
    ) -> None:
        self._timeline, self._log_steps, self._step = timeline, log_steps, step
        self._meter = cleanup.enter_context(terminal.Meter("Step", timeline.total_steps, step).shown())
        self._events = cleanup.enter_context(closing(Events(folder)))
        self._events.restart_after(step)
        self._events.hyperparameters(folder, flattened(settings, "."))
        self._recent: dict[str, list[float]] = defaultdict(list)

    def update(self, step: int, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            self._recent[name].append(value)
        values = {name: fmean(seen) if name.startswith("loss") else seen[-1] for name, seen in self._recent.items()}
        brief = f"loss {terminal.number(values['loss'])}"
        if "learning_rate" in values:
            brief += f"  rate {values['learning_rate']:.3g}"
        status = self._meter.advance_to(step, brief, self._timeline.examples_per_step)
        if is_due(self._log_steps, self._step, step) or step >= self._timeline.total_steps:
            others = {name: value for name, value in values.items() if name not in ("loss", "learning_rate")}
            rest = [f"{name.removeprefix('loss/')} {terminal.number(value)}" for name, value in others.items()]
            more = f"  ({', '.join(rest)})" if rest else ""
            log.info("Step %d/%d  %s%s", step, self._timeline.total_steps, status, more, extra=terminal.ON_THE_BAR)
            self._events.scalars(step, values)
            self._recent.clear()
        self._step = step

    def flush(self) -> None:
        self._events.flush()
