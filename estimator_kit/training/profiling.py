"""`train --profile`: a TensorBoard trace of a few steps, and the ops that take the time."""

import collections
import logging
from typing import Any

from estimator_kit.compat import tf, tf1
from estimator_kit.report import terminal

log = logging.getLogger(__name__)
_STEPS, _TOP_OPS = 5, 12


class Profiler(tf1.train.SessionRunHook):
    """Profiles five steps, after the first few of the session, which are slower."""

    def __init__(self, folder: str, steps_left: int) -> None:
        self._folder = folder
        self._skip = min(3, steps_left - 1)
        self._steps = min(_STEPS, steps_left - self._skip)
        self._runs = 0
        self._micros: collections.Counter[str] = collections.Counter()

    def before_run(self, run_context: Any) -> Any:
        if self._runs == self._skip:
            tf.profiler.experimental.start(self._folder)
        if self._skip <= self._runs < self._skip + self._steps:
            return tf1.train.SessionRunArgs([], options=tf1.RunOptions(trace_level=tf1.RunOptions.SOFTWARE_TRACE))
        return None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._runs += 1
        for device in run_values.run_metadata.step_stats.dev_stats:
            for node in device.node_stats:
                self._micros[node.timeline_label.rpartition("= ")[2].partition("(")[0]] += node.all_end_rel_micros
        if self._runs == self._skip + self._steps:
            tf.profiler.experimental.stop()
            total = self._micros.total() or 1
            rows = [
                (op, f"{micros / 1000 / self._steps:.1f}", f"{micros / total:.1%}")
                for op, micros in self._micros.most_common(_TOP_OPS)
            ]
            log.info("%s", terminal.table(f"Top ops over {self._steps} steps", ["op", "ms per step", "share"], rows))
            log.info("To see the trace: pip install xprof; tensorboard --logdir %s", self._folder)
