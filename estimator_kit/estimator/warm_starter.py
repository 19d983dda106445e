"""Loads a warm start's weights through Estimator's `WarmStartSettings`."""

import os
import re
import tempfile
from collections.abc import Callable, Collection

from estimator_kit.compat import tf
from estimator_kit.compat.workarounds import SharedList
from estimator_kit.run_dir import tensors
from estimator_kit.warm_start import Plan, Shape


class WarmStarter:
    """Gives Estimator a scratch checkpoint to warm-start from, and fills it once the variables are known.

    Estimator itself reads only name-based checkpoints, and cannot transpose.
    """

    def __init__(self, make_plan: Callable[[dict[str, Shape]], Plan]) -> None:
        self._make_plan = make_plan
        self._scratch = tempfile.TemporaryDirectory(prefix="estimator-kit-warm-start-")
        prefix = os.path.join(self._scratch.name, "weights")
        self.estimator_settings = tf.estimator.WarmStartSettings(prefix, SharedList())
        self.plan: Plan | None = None

    def __call__(self, variables: dict[str, tf.Variable]) -> Collection[str]:
        """Chooses what to load into `variables`, moving averages included. Each replica calls it."""
        if self.plan is None:
            weights = {name: each for name, each in variables.items() if not name.endswith(tensors.MOVING_AVERAGE)}
            self.plan = self._make_plan({name: tuple(each.shape) for name, each in weights.items()})
            values, loaded = {}, self.plan.loaded
            for name, variable in variables.items():
                if (weight := name.removesuffix(tensors.MOVING_AVERAGE)) in loaded:
                    value = self.plan.value(weight).astype(variable.dtype.as_numpy_dtype)
                    values[variable.name.removesuffix(":0")] = value
            tensors.write(self.estimator_settings.ckpt_to_initialize_from, values)
            self.estimator_settings.vars_to_warm_start.extend(rf"{re.escape(name)}(/part_\d+)?:0$" for name in values)
        return self.plan.loaded
