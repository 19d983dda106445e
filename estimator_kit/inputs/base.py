"""The base of data classes."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from estimator_kit.config.options import NonNegative
from estimator_kit.errors import UserError
from estimator_kit.inputs.source import Facts, Source
from estimator_kit.registry import Component
from estimator_kit.transforms.base import Transform

TRAIN, VALIDATION = "train", "validation"


@dataclass(frozen=True)
class Prepared:
    """A data set's splits by name; `train` is the one to train on."""

    splits: dict[str, Source]
    labels: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class Data(Component):
    kind: ClassVar[str] = "data"
    locations: ClassVar[tuple[str, ...]] = ("root",)
    """The options that only say where files are. They may change on a resume, if the contents do not."""

    transforms: list[Transform] = []
    """Applied in order."""
    class_weights: dict[str, NonNegative] = {}
    """A weight by class name, for cross-entropy and focal losses."""

    def prepare(self) -> Prepared:
        """Lists the examples. Reading them is left to each `Source`."""
        raise NotImplementedError

    def open(self, path: str, facts: Facts) -> Source:
        """New examples to predict for, which need no labels."""
        raise UserError(f"The data class {self.name} cannot read files to predict for: give it an `open` method.")
