"""Turns the stored values of an image into a network's input: which bands, and on what scale."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats.raster import Raster

Converter = Callable[[Raster, str], np.ndarray]
"""Takes a raster and its file's name, and returns [height, width, channels] from 0 to 255."""
_FILL_MAGNITUDE = 1e30
"""Floats beyond this mark missing data, as -3.4e38 does in many GIS files."""


class PixelFormat(BaseModel):
    """How all images of a data set become values from 0 to 255. It is saved with the run and with each export."""

    model_config = ConfigDict(frozen=True)
    range: tuple[float, float] | None = None
    """The stored values that become 0 and 255 in deep images. Without it: 0 and 65535, or 0 and 1 for floats."""
    bands: list[int] | None = None
    """The bands to keep; all if None."""
    alpha: Literal["opacity", "band"] | None = None
    """What a band that the file calls alpha holds. Without it, each file is judged by its values."""
    legacy: bool = False
    """For runs that stored no format: only red, green and blue, and of 16-bit colour only the high byte."""

    def convert(self, raster: Raster, name: str) -> np.ndarray:
        """Returns [height, width, channels] from 0 to 255: uint8, or float32 for a deep image. Grey becomes RGB."""
        if raster.palette is not None:
            colours = _on_white(raster.palette[None, :, :3], raster.palette[None, :, 3])[0]
            pixels = self._chosen_bands(colours.take(raster.values[..., 0], axis=0), name)
        else:
            values, opacity = self.split(raster, name)
            if self.legacy and values.dtype == np.uint16 and raster.values.shape[2] > 1:
                values, opacity = _high_byte(values), None if opacity is None else _high_byte(opacity)
            pixels = self.scale(values, None if self.legacy else raster.no_data)
            if opacity is not None:
                pixels = _on_white(pixels, opacity)
        return _as_rgb(pixels) if pixels.shape[2] == 1 else pixels

    def split(self, raster: Raster, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the chosen bands' stored values, and the opacity, [height, width], if there is one."""
        values, opacity = raster.values, None
        if raster.has_alpha and self._is_opacity(raster):
            values, opacity = values[..., :-1], values[..., -1]
        return self._chosen_bands(values[..., :3] if self.legacy else values, name), opacity

    def scale(self, values: np.ndarray, no_data: float | None = None) -> np.ndarray:
        """Maps `range` to 0..255 and clips. Missing pixels become 0, and 8-bit values stay as they are."""
        if values.dtype in (np.uint8, bool):
            return values * np.uint8(255) if values.dtype == bool else values
        low, high = self.range or (0, 1 if values.dtype.kind == "f" else 65535)
        exact = np.result_type(values.dtype, np.float32).type
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (values.astype(exact) - exact(low)) / exact((high - low) / 255)
        scaled[is_missing(values, no_data)] = 0
        return scaled.clip(0, 255, out=scaled).astype(np.float32, copy=False)

    def _is_opacity(self, raster: Raster) -> bool:
        if self.alpha or self.legacy:
            return self.alpha != "band"
        return not raster.alpha_may_be_data or looks_like_opacity(raster.values[..., -1])

    def _chosen_bands(self, values: np.ndarray, name: str) -> np.ndarray:
        if self.bands is None or (values.shape[2] == 1 and len(self.bands) in (1, 3)):
            return values
        if max(self.bands) >= values.shape[2]:
            raise UserError(
                f"data.bands asks for band {max(self.bands)}, but those of {name} are numbered from 0 to "
                f"{values.shape[2] - 1}. Correct data.bands, or replace the file."
            )
        return values[..., self.bands]


_DEFAULT: Converter = PixelFormat().convert
_converter: ContextVar[Converter] = ContextVar("converter", default=_DEFAULT)


@contextlib.contextmanager
def converting_with(converter: Converter) -> Iterator[None]:
    """Makes the image decoder use `converter` in this thread, so that no data class has to pass a format along."""
    token = _converter.set(converter)
    try:
        yield
    finally:
        _converter.reset(token)


def convert(raster: Raster, name: str) -> np.ndarray:
    """Converts a raster in the format of the data set that is being read."""
    return _converter.get()(raster, name)


def is_missing(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """Marks NaN, infinities, fill values and the file's own no-data value."""
    with np.errstate(over="ignore"):
        missing = np.zeros(values.shape, bool) if no_data is None else values == no_data
        return missing | ~(np.abs(values) < _FILL_MAGNITUDE) if values.dtype.kind == "f" else missing


def looks_like_opacity(band: np.ndarray) -> bool:
    """Whether at least a quarter of what is visible is fully opaque, which no measured band is."""
    return bool(4 * np.count_nonzero(band == np.iinfo(band.dtype).max) >= np.count_nonzero(band))


def _on_white(pixels: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    if pixels.dtype == opacity.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        picture = Image.fromarray(np.dstack([pixels, opacity])).convert("RGBA")
        return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB"))
    weight = opacity[..., None] / np.float32(np.iinfo(opacity.dtype).max)
    return (pixels * weight + 255 * (1 - weight)).astype(pixels.dtype)


def _as_rgb(grey: np.ndarray) -> np.ndarray:
    if grey.dtype == np.uint8:  # Pillow is several times quicker at this than NumPy
        return np.asarray(Image.fromarray(grey[..., 0]).convert("RGB"))
    return np.repeat(grey, 3, axis=2)


def _high_byte(values: np.ndarray) -> np.ndarray:
    return (values >> 8).astype(np.uint8)
