"""Lines a mask up with an image that its EXIF data turns.

Some annotation tools show such an image turned, and others show its stored pixels. A mask file does not say which.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats.raster import UPRIGHT, Raster, orient

DrawnOn = Literal["shown", "stored"]


@dataclass(frozen=True)
class Alignment:
    """For one image. `drawn_on` is the option `data.masks_drawn_on`."""

    image: Raster
    name: str
    drawn_on: DrawnOn | None

    @property
    def shown_size(self) -> tuple[int, int]:
        height, width = orient(self.image.values, self.image.orientation).shape[:2]
        return height, width

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.image.values.shape[0], self.image.values.shape[1]

    def align(self, mask: np.ndarray, name: str, is_shown: bool = False) -> np.ndarray:
        """Returns a mask, [height, width], that lies on the image as shown. `is_shown` says that it is known to."""
        orientation = self.image.orientation
        if orientation != UPRIGHT and not is_shown and mask.shape == self.stored_size:
            turned = orient(mask, orientation)
            if self.drawn_on == "stored":
                return turned
            if not (self.drawn_on or np.array_equal(mask, turned)):
                raise self.ambiguous(
                    name, " This one has the size of the stored pixels." if mask.shape != self.shown_size else ""
                )
        if mask.shape != self.shown_size or (self.drawn_on == "stored" and not is_shown and orientation != UPRIGHT):
            size = self.stored_size if self.drawn_on == "stored" and not is_shown else self.shown_size
            note = "" if orientation == UPRIGHT else " Its EXIF data turns it: see data.masks_drawn_on."
            raise UserError(
                f"The mask {name} is {mask.shape[1]}x{mask.shape[0]} pixels, but its image is {size[1]}x{size[0]}. "
                f"Save them at one size.{note}"
            )
        return mask

    def ambiguous(self, name: str, note: str = "") -> UserError:
        return UserError(
            f"{self.name} is turned or mirrored by its EXIF orientation ({self.image.orientation}), and its mask in "
            f"{name} is not. Set data.masks_drawn_on: stored if masks were drawn on the stored pixels, or shown if "
            f"they were drawn on the images as a viewer shows them.{note}"
        )
