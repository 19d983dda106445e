"""The base of data classes."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from estimator_kit.config.options import NonNegative
from estimator_kit.errors import UserError
from estimator_kit.inputs.pixel_format import PixelFormat, Pixels
from estimator_kit.inputs.source import Facts, Source
from estimator_kit.registry import Component
from estimator_kit.transforms.base import Transform

TRAIN, VALIDATION = "train", "validation"


@dataclass(frozen=True)
class Prepared:
    """What `Data.prepare` returns."""

    splits: dict[str, Source]
    """The splits by name. `train` is trained on, and `validation` is scored."""
    labels: list[str] = field(default_factory=list)
    """The class names, in the order of their indices."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Anything else to save with the run, as `facts.extra`. It must fit in JSON."""
    pixels: PixelFormat | None = None
    """The format that the images have been converted to already. Leave it out, and the kit finds one."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why a file, or the unused files in a folder, are left out. A reason follows a count: "12 without a label"."""
    also_read: list[str] = field(default_factory=list)
    """Files that were read but are in no source's `files`, such as lists of ids. They do not count as unused."""


class Data(Component):
    """The base class of data classes. Annotated attributes are its options."""

    kind: ClassVar[str] = "data"
    locations: ClassVar[tuple[str, ...]] = ("root",)
    """The options that only say where files are. They may change on a resume, if the contents do not."""

    transforms: list[Transform] = []
    """Applied in order."""
    class_weights: dict[str, NonNegative] = {}
    """A weight by class name, for cross-entropy and focal losses."""
    pixels: Pixels | None = None
    """For images: the `range` of deep values, the `bands` to use, and what `alpha` and `pages` mean."""

    def prepare(self) -> Prepared:
        """Lists the examples. Reading them is left to each `Source`."""
        raise NotImplementedError

    def open(self, path: str, facts: Facts) -> Source:
        """Lists the examples at the `--input` path of `predict`, which need no labels."""
        raise UserError(f"The data class {self.name} cannot read files to predict for: give it an `open` method.")

    def open_labelled(self, path: str, facts: Facts) -> Source:
        """Lists all examples at the `--input` path of `evaluate`, with the class indices of `facts.labels`."""
        raise UserError(f"The data class {self.name} cannot read --input to score: give it an `open_labelled` method.")
