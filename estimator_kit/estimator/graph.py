"""The ops through which the training hook reads, steers and saves Estimator's training graph."""

import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.checkpoints import whole_variables
from estimator_kit.estimator.train_step import CONTROLS, Controls

_SAVER = ("estimator_kit", "saver")
"""The graph collection that holds the saver of the `model_fn`'s scaffold, if it has one."""
_SUM_SIZE = 5
"""The values in `sum_over_workers`: a collective op keeps the shape of its first use."""


class TrainingGraph:
    """Works with any `model_fn`. Make it in a hook's `begin`, while the graph still takes new ops."""

    def __init__(self, several_workers: bool) -> None:
        self._saver = [*tf1.get_collection(_SAVER), *tf1.get_collection(tf1.GraphKeys.SAVERS)][0]
        self._step = tf.convert_to_tensor(tf1.train.get_global_step())
        self.fetches = {"loss": tf1.get_collection(tf1.GraphKeys.LOSSES)[-1]}
        """What to fetch with each step."""
        self._squares = {name: tf.nn.l2_loss(tf.cast(each, tf.float32)) for name, each in self._watched().items()}
        self._summands, self._sum = tf1.placeholder(tf.float64, [_SUM_SIZE]), None
        if several_workers:
            strategy = tf.distribute.get_strategy()
            local = len(strategy.extended.worker_devices)
            self._sum = strategy.reduce("sum", strategy.run(lambda: self._summands / local), None)

    @staticmethod
    def note_saver(spec: Any) -> Any:
        """Puts the saver of a spec's scaffold into a collection, since Estimator shows hooks no scaffold."""

        def note(scaffold: Any) -> Any:
            if scaffold and scaffold.saver:
                tf1.add_to_collection(_SAVER, scaffold.saver)
            return scaffold

        note(getattr(spec, "scaffold", None))
        if make_scaffold := getattr(spec, "scaffold_fn", None):
            return type(spec)(**spec._asdict() | {"scaffold_fn": lambda: note(make_scaffold())})
        return spec

    @staticmethod
    def variables() -> dict[str, Any]:
        """Returns the weights and statistics of the network in the current graph."""
        return whole_variables()

    def read(self, session: Any, fetched: dict[str, Any]) -> tuple[int, dict[str, float]]:
        """Returns the number of finished steps and the last one's scalars, given the values of `fetches`."""
        return int(session.run(self._step)), {name: float(value) for name, value in fetched.items()}

    def set_rate_multiplier(self, session: Any, value: float) -> None:
        """Sets the factor by which plateau decay lowers the learning rate. A user's `model_fn` has none."""

    def sum_over_workers(self, session: Any, values: Sequence[float]) -> Sequence[float]:
        """Adds up each value over all workers. Every worker must call it; it returns when all have."""
        if self._sum is None:
            return values
        return session.run(self._sum, {self._summands: np.resize(values, _SUM_SIZE)}).tolist()[: len(values)]

    def non_finite(self, session: Any) -> list[str]:
        """Returns the names of the variables that hold NaN or infinity."""
        return [name for name, value in session.run(self._squares).items() if not np.isfinite(value)]

    def save(self, session: Any, prefix: str) -> None:
        self._saver.save(session, prefix, write_meta_graph=False, write_state=False)

    def join_save(self, session: Any) -> None:
        """Runs the chief's save ops on another worker: reading a user's variable may be a sum over all workers."""
        with tempfile.TemporaryDirectory() as scratch:
            self.non_finite(session)
            self.save(session, os.path.join(scratch, "unused"))

    def _watched(self) -> dict[str, Any]:
        return {each.op.name: each for each in tf1.trainable_variables()}


class TrainStepGraph(TrainingGraph):
    """Works with the kit's `TrainStep`, which keeps its scalars and its rate multiplier in variables."""

    def __init__(self, several_workers: bool) -> None:
        super().__init__(several_workers)
        controls: Controls = tf1.get_collection(CONTROLS)[0]
        self._names, self._scalars = controls.scalar_names, tf.convert_to_tensor(controls.scalars)
        self._new_multiplier = tf1.placeholder(tf.float32, [])
        self._set_multiplier = tf.group(controls.multiplier.assign(self._new_multiplier))
        self._multiplier: float | None = None
        self.fetches = {}

    @staticmethod
    def variables() -> dict[str, Any]:
        return tf1.get_collection(CONTROLS)[0].network

    def read(self, session: Any, fetched: dict[str, Any]) -> tuple[int, dict[str, float]]:
        step, scalars = session.run([self._step, self._scalars])
        return int(step), dict(zip(self._names, scalars.tolist(), strict=True))

    def set_rate_multiplier(self, session: Any, value: float) -> None:
        if value != self._multiplier:
            session.run(self._set_multiplier, {self._new_multiplier: value})
            self._multiplier = value

    def join_save(self, session: Any) -> None:
        """Does nothing: every worker holds the same variables, so the chief saves alone."""

    def _watched(self) -> dict[str, Any]:
        return self.variables()
