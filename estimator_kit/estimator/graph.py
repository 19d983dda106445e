"""What the supervisor needs of Estimator's training graph: to read it, steer it and save it."""

import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.estimator.train_step import CONTROLS, Controls

SAVER = ("estimator_kit", "saver")
"""The graph collection that holds the saver of the `model_fn`'s scaffold, if it has one."""
_VOTES = 5
"""A collective op keeps the shape of its first use."""


class TrainingGraph:
    """Made in a hook's `begin`, while the graph still takes new ops. A user's own `model_fn` has no `Controls`."""

    def __init__(self, several_workers: bool) -> None:
        self.controls: Controls | None = next(iter(tf1.get_collection(CONTROLS)), None)
        self._saver = [*tf1.get_collection(SAVER), *tf1.get_collection(tf1.GraphKeys.SAVERS)][0]
        self.loss = None if self.controls else tf1.get_collection(tf1.GraphKeys.LOSSES)[-1]
        self._reads = [tf.convert_to_tensor(tf1.train.get_global_step())]
        if self.controls:
            self._reads += [tf.convert_to_tensor(self.controls.scalars)]
            self._multiplier = tf1.placeholder(tf.float32, [])
            self._set_multiplier = tf.group(self.controls.multiplier.assign(self._multiplier))
        self._current_multiplier: float | None = None
        watched = self.controls.network if self.controls else {each.op.name: each for each in tf1.trainable_variables()}
        self._squares = {name: tf.nn.l2_loss(tf.cast(each, tf.float32)) for name, each in watched.items()}
        self._votes, self._tally = tf1.placeholder(tf.float64, [_VOTES]), None
        if several_workers:
            strategy = tf.distribute.get_strategy()
            local = len(strategy.extended.worker_devices)
            self._tally = strategy.reduce("sum", strategy.run(lambda: self._votes / local), None)

    def read(self, session: Any) -> tuple[int, dict[str, float]]:
        """The number of finished steps, and the last one's scalars."""
        step, *scalars = session.run(self._reads)
        if not self.controls:
            return int(step), {}
        return int(step), dict(zip(self.controls.scalar_names, scalars[0].tolist(), strict=True))

    def sum_over_workers(self, session: Any, values: Sequence[float]) -> Sequence[float]:
        """Every worker must call it; it returns when all have."""
        if self._tally is None:
            return values
        return session.run(self._tally, {self._votes: np.resize(values, _VOTES)}).tolist()[: len(values)]

    def set_multiplier(self, session: Any, value: float) -> None:
        if self.controls and value != self._current_multiplier:
            session.run(self._set_multiplier, {self._multiplier: value})
            self._current_multiplier = value

    def non_finite(self, session: Any) -> list[str]:
        return [name for name, value in session.run(self._squares).items() if not np.isfinite(value)]

    def save(self, session: Any, prefix: str) -> None:
        self._saver.save(session, prefix, write_meta_graph=False, write_state=False)

    def accompany_save(self, session: Any) -> None:
        """A user's variables may be summed over workers when they are read, so the chief cannot save alone."""
        if not self.controls:
            with tempfile.TemporaryDirectory() as scratch:
                self.non_finite(session)
                self.save(session, os.path.join(scratch, "unused"))
