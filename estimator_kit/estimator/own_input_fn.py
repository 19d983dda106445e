"""The `InputFn` data class, for Estimator input functions that the user already has."""

from collections.abc import Callable
from typing import Any

from estimator_kit.config import importing
from estimator_kit.inputs.base import TRAIN, VALIDATION, Data, Prepared
from estimator_kit.registry import register


@register
class InputFn(Data):
    """Runs input functions unchanged. `eval` must come to an end; `predict` finds its path in `params["input"]`."""

    train: importing.Reference
    """Each of the three is `package.module:name` or `file.py:name`."""
    eval: importing.Reference | None = None
    predict: importing.Reference | None = None

    def conflicts(self) -> dict[str, str]:
        return {"transforms": "cannot take effect: the input functions make the batches."} if self.transforms else {}

    def prepare(self) -> Prepared:
        return Prepared({})

    def input_functions(self) -> dict[str, Callable[..., Any]]:
        named = {TRAIN: self.train, VALIDATION: self.eval, "predict": self.predict}
        return {split: importing.resolve(reference) for split, reference in named.items() if reference}
