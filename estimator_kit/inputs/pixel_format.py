"""The settings that say which bands of a data set's images reach the network, and on what scale."""

from typing import Annotated, Literal, Self

from pydantic import Field

from estimator_kit.config.options import NonNegativeInt, Options


class Pixels(Options):
    """How the stored values of images become the network's input. What is left out is found from the training split."""

    range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """The values that become 0 and 255 in deep images: those of more than 8 bits, signed or float."""
    bands: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    """The bands to use, in order and numbered from 0. By default all."""
    alpha: Literal["opacity", "band"] | None = None
    """What a band that a file calls alpha holds: opacity, or a measurement such as infrared."""
    pages: Literal["examples", "bands"] | None = None
    """What the pages of a TIFF are. By default examples, unless its metadata calls them channels."""

    def conflicts(self) -> dict[str, str]:
        if self.range and self.range[0] >= self.range[1]:
            return {"range": f"{self.range} should be [lowest, highest]."}
        return {}


class PixelFormat(Pixels):
    """The settings in force for a data set. They are saved with the run and with each export.

    Without a `range`, integers span 0 to 65535 and floats 0 to 1. Without `alpha`, each file is judged by its values.
    """

    legacy: bool = False
    """For runs that saved no format: at most three bands, no missing values, 8-bit colour, and a stack's first page."""

    @property
    def span(self) -> tuple[float, float]:
        """The integers that become 0 and 255."""
        low, high = self.range or (0, 65535)
        return low, high

    def updated(self, given: Pixels | None) -> Self:
        """Returns this format with the options that the user has given."""
        return self.model_copy(update=given.plain()) if given else self
