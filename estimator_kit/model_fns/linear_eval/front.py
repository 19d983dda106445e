"""A frozen network in front of a model. It runs outside the training graph, so its outputs can be cached."""

from typing import Any

from estimator_kit.transforms.base import Tensors

FEATURES = "features_"
"""Starts the names of the fields that a front makes."""


class Front:
    fingerprint: str
    """Changes whenever the features would."""
    tracked: Any
    """What an export must hold for `__call__` to work."""

    def __call__(self, batch: Tensors) -> Tensors:
        """A batch of the model's `inputs`, after the transforms -> vectors by name: [batch, features]."""
        raise NotImplementedError
