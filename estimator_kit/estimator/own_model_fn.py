"""The `ModelFn` model class, for an Estimator `model_fn` that the user already has."""

import copy
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.config import importing
from estimator_kit.model_fns.base import Model
from estimator_kit.registry import register


@register
class ModelFn(Model):
    """Runs `function` unchanged. Beside a data class of the kit, `labels` names the field that it gets as labels."""

    trains_itself = True

    function: importing.Reference
    """`package.module:name` or `file.py:name`."""
    params: dict[str, Any] = {}
    serving_input_fn: importing.Reference | None = None
    """Without it, nothing is exported."""
    labels: str | None = None

    def estimator_params(self) -> dict[str, Any]:
        return copy.deepcopy(self.params)

    def serving_input(self) -> Any:
        return self.serving_input_fn and importing.resolve(self.serving_input_fn)

    def model_fn(self, features: Any, labels: Any, mode: str, params: dict[str, Any]) -> Any:
        if self.labels and mode != tf.estimator.ModeKeys.PREDICT:
            features = dict(features)
            labels = features.pop(self.labels)
        offered = {"labels": labels, "mode": mode, "config": params.pop("estimator_kit_run_config")}
        offered["params"] = {key: value for key, value in params.items() if not key.startswith("estimator_kit_")}
        return importing.call_with(importing.resolve(self.function), offered, features=features)
