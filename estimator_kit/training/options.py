"""The `checkpoint` and `export` sections of a config, and the entries of `hooks`."""

import inspect
from typing import Any, Literal

from estimator_kit.compat import tf1
from estimator_kit.config import importing
from estimator_kit.config.options import Options, Positive, PositiveInt
from estimator_kit.errors import UserError
from estimator_kit.warm_start import WarmStart


class Checkpointing(Options):
    save_steps: PositiveInt | None = None
    """Without any of the three intervals: at each evaluation, and every 600 seconds."""
    save_epochs: Positive | None = None
    save_seconds: Positive | None = None
    keep: PositiveInt = 5
    """The newest to keep, beside the best and those not yet scored."""
    keep_every_hours: Positive | None = None
    """Also keeps the first checkpoint of each such period."""
    max_unscored: PositiveInt = 50
    """If more than this wait for an evaluator, the oldest are dropped."""
    warm_start: WarmStart | None = None


class Exporting(Options):
    checkpoint: Literal["best", "latest", "every", "none"] = "best"
    """Which checkpoints become modules."""


class Hook(Options):
    """A `SessionRunHook` class, or a function that returns a hook, and its arguments."""

    function: importing.Reference
    arguments: dict[str, Any] = {}

    def build(self) -> Any:
        """Calls the function with its arguments, and returns the hook."""
        make = importing.resolve(self.function)
        try:
            inspect.signature(make).bind(**self.arguments)
        except TypeError as error:
            raise UserError(f"hooks: the arguments do not fit {self.function}: {error}.") from None
        if not isinstance(hook := make(**self.arguments), tf1.train.SessionRunHook):
            raise UserError(f"hooks: {self.function} gave {hook!r}, which is no tf.estimator.SessionRunHook.")
        return hook
