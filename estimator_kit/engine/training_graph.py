"""What the supervisor needs of Estimator's training graph: to read it, set the rate and save it."""

from typing import Any

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.model_fns.train_step import CONTROLS, Controls

SAVER = ("estimator_kit", "saver")
"""The graph collection that holds the saver of the `model_fn`'s scaffold, if it has one."""


class TrainingGraph:
    """Made in a hook's `begin`, while the graph still takes new ops. A user's own `model_fn` has no `Controls`."""

    def __init__(self) -> None:
        self._controls: Controls | None = next(iter(tf1.get_collection(CONTROLS)), None)
        self._saver = [*tf1.get_collection(SAVER), *tf1.get_collection(tf1.GraphKeys.SAVERS)][0]
        self.loss = None if self._controls else tf1.get_collection(tf1.GraphKeys.LOSSES)[-1]
        self._reads = [tf.convert_to_tensor(tf1.train.get_global_step())]
        if self._controls:
            self._reads += [tf.convert_to_tensor(self._controls.scalars)]
            self._multiplier = tf1.placeholder(tf.float32, [])
            self._set_multiplier = tf.group(self._controls.multiplier.assign(self._multiplier))
        variables = (
            self._controls.network if self._controls else {each.op.name: each for each in tf1.trainable_variables()}
        )
        self._squares = {name: tf.nn.l2_loss(tf.cast(each, tf.float32)) for name, each in variables.items()}

    def read(self, session: Any) -> tuple[int, dict[str, float]]:
        """The number of finished steps, and the last one's scalars."""
        step, *scalars = session.run(self._reads)
        return int(step), dict(
            zip(self._controls.scalar_names, scalars[0].tolist(), strict=True)
        ) if self._controls else {}

    def set_multiplier(self, session: Any, value: float) -> None:
        if self._controls:
            session.run(self._set_multiplier, {self._multiplier: value})

    def non_finite(self, session: Any) -> list[str]:
        return [name for name, value in session.run(self._squares).items() if not np.isfinite(value)]

    def save(self, session: Any, prefix: str) -> None:
        self._saver.save(session, prefix, write_meta_graph=False, write_state=False)
