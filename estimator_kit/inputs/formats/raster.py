"""The pixels of an image file as it stores them, and the limits on their size."""

from dataclasses import dataclass

import numpy as np

from estimator_kit.errors import UserError

MAX_PIXELS, MAX_BANDS, MAX_VALUES = 160_000_000, 1024, 640_000_000
UPRIGHT = 1


class Undecodable(UserError):
    """A file is damaged, or is no image."""

    def __init__(self, name: str, reason: object) -> None:
        super().__init__(f"Cannot decode {name}: {str(reason).rstrip('.')}. Replace or remove it.")


@dataclass(frozen=True)
class Raster:
    """One decoded image, before any scaling, blending or turning."""

    values: np.ndarray
    """[height, width, bands] in the file's own type; bool for one bit. With a palette, one band of indices."""
    palette: np.ndarray | None = None
    """[256, 4] of uint8: the red, green, blue and alpha of each index."""
    orientation: int = UPRIGHT
    """The EXIF orientation, from 1 to 8, which has not been applied."""
    has_alpha: bool = False
    """Whether the file calls its last band alpha."""
    alpha_may_be_data: bool = False
    """Whether that label is unreliable. GDAL gives it to the fourth band of a TIFF, whatever the band holds."""
    is_lossy: bool = False
    """Whether the file is a JPEG, whose values are not exactly those that were saved."""
    no_data: float | None = None
    """The value that marks missing pixels."""

    @property
    def is_deep(self) -> bool:
        """Whether the values are other than unsigned integers of up to 8 bits."""
        return self.values.dtype not in (np.uint8, bool)


def orient(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns and mirrors stored pixels, [height, width, ...], as an EXIF orientation asks. Returns a view."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return pixels.swapaxes(0, 1) if orientation > 4 else pixels


def valid_orientation(tag: object) -> int:
    """Returns the orientation that a tag's value names, or `UPRIGHT` if it names none."""
    if tag is None or not np.isscalar(tag):
        return UPRIGHT
    return next((each for each in range(1, 9) if tag == each), UPRIGHT)


def require_within_limits(name: str, height: int, width: int, bands: int) -> None:
    """Refuses an image by the size that its header declares, before any memory is taken for it."""
    if height * width > MAX_PIXELS:
        raise too_many_pixels(name)
    if bands > MAX_BANDS:
        raise UserError(f"{name} has {bands:,} bands, and the limit is {MAX_BANDS:,}. Save it with fewer.")
    if (count := height * width * bands) > MAX_VALUES:
        raise UserError(
            f"{name} has {count:,} values ({width}x{height} pixels of {bands} bands), and the limit is "
            f"{MAX_VALUES:,}. Cut it into parts."
        )
    if not count:
        raise Undecodable(name, "its header declares no pixels")


def too_many_pixels(name: str) -> UserError:
    return UserError(f"{name} has more than {MAX_PIXELS:,} pixels, which is the limit. Cut it into parts.")
