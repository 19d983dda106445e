"""Converts the stored values of an image to a network's input, in the format of the data set that is being read."""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats.raster import Raster, orient
from estimator_kit.inputs.pixel_format import PixelFormat, Pixels
from estimator_kit.inputs.source import Example, Source

T = TypeVar("T")
_FILL_MAGNITUDE = 1e30
"""Floats beyond this mark missing data, as -3.4e38 does in many GIS files."""
_DEFAULT = PixelFormat()

# The decoder finds the format here, so that no data class, a user's included, has to pass it along.
_format: ContextVar[PixelFormat | None] = ContextVar("format", default=None)
_paging: ContextVar[Pixels | None] = ContextVar("paging", default=None)
_recorded: ContextVar[list[Raster] | None] = ContextVar("recorded", default=None)


class Provisional(np.ndarray):
    """A deep image that was decoded with no data set's range in force. It can be converted again from `origin`."""

    origin: tuple[Raster, str] | None = None
    """The raster and its file's name. Slices and other arrays that derive from the image have none."""


def in_format(source: Source, pixels: PixelFormat) -> Source:
    """Returns the source, with every image that it decodes converted in this format."""

    def read(index: int) -> Example:
        with _setting(_format, pixels):
            example = source.read(index)
        origin = origin_of(example.get("image"))  # it was decoded earlier and kept
        return example | {"image": convert(*origin, pixels)} if origin else example

    return dataclasses.replace(source, read=read)


def paging(pixels: Pixels | None) -> contextlib.AbstractContextManager[Pixels | None]:
    """Applies `pages` and `legacy`, which matter already when examples are listed."""
    return _setting(_paging, pixels)


def recording() -> contextlib.AbstractContextManager[list[Raster]]:
    """Gives a list that receives each raster that this thread converts to an image."""
    return _setting(_recorded, [])


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def pages_are_bands() -> bool:
    pixels = _format.get() or _paging.get()
    return pixels is not None and pixels.pages == "bands"


def is_legacy() -> bool:
    """Whether files are being decoded for a run that saved no format."""
    pixels = _format.get() or _paging.get()
    return isinstance(pixels, PixelFormat) and pixels.legacy


def current_format() -> PixelFormat:
    """Returns the format of the source that is being read, or the default."""
    return _format.get() or _DEFAULT


def origin_of(image: object) -> tuple[Raster, str] | None:
    return image.origin if isinstance(image, Provisional) else None


def to_image(raster: Raster, name: str) -> np.ndarray:
    """Converts a raster to what `read_image` returns."""
    if (recorded := _recorded.get()) is not None:
        recorded.append(raster)
    pixels = _format.get()
    image = convert(raster, name, pixels or _DEFAULT)
    if pixels or not raster.is_deep:
        return image
    provisional = image.view(Provisional)
    provisional.origin, provisional.flags.writeable = (raster, name), False
    return provisional


def convert_array(image: object, pixels: PixelFormat) -> object:
    """Converts an image that a user holds in memory: a file's stored values, or what `read_image` returned."""
    if origin := origin_of(image):
        return convert(*origin, pixels)
    values = np.asarray(image)
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3):
        return image  # the check of its shape explains
    if pixels.range:
        return convert(Raster(np.atleast_3d(values)), "the image", pixels)
    return _chosen_bands(values, "the image", pixels) if values.ndim == 3 else values


def rescale(images: np.ndarray, source: PixelFormat, target: PixelFormat) -> np.ndarray:
    """Moves converted images from one format's range to another's. 8-bit images stay as they are."""
    if images.dtype == np.uint8 or source.span == target.span:
        return images
    low, high = source.span
    return scale(low + images.astype(np.float64) * ((high - low) / 255), PixelFormat(range=list(target.span)))


def convert(raster: Raster, name: str, pixels: PixelFormat) -> np.ndarray:
    """Returns the upright image, [height, width, channels] from 0 to 255: uint8, or float32 if it is deep."""
    if raster.palette is not None:
        colours = _rgba_on_white(raster.palette[None])[0]
        image = _chosen_bands(colours.take(raster.values[..., 0], axis=0), name, pixels)
    else:
        if pixels.legacy and raster.values.dtype == np.uint16 and raster.values.shape[2] > 1:
            raster = dataclasses.replace(raster, values=(raster.values >> 8).astype(np.uint8))
        values, opacity = split_bands(raster, name, pixels)
        if raster.is_deep and not (pixels.range or pixels.legacy or pixels is _DEFAULT):
            _require_full_range(values[~is_missing(values, raster.no_data)], name)
        image = scale(values, pixels, None if pixels.legacy else raster.no_data)
        if opacity is not None:
            is_plain = not (raster.is_deep or pixels.bands)
            image = _rgba_on_white(raster.values) if is_plain else _on_white(image, opacity)
    return np.ascontiguousarray(orient(_as_rgb(image) if image.shape[2] == 1 else image, raster.orientation))


def split_bands(raster: Raster, name: str, pixels: PixelFormat) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the stored values of the format's bands, and the opacity, [height, width], if there is one."""
    values, opacity = raster.values, None
    if raster.has_alpha and _is_opacity(raster, pixels):
        values, opacity = values[..., :-1], values[..., -1]
    return _chosen_bands(values[..., :3] if pixels.legacy else values, name, pixels), opacity


def scale(values: np.ndarray, pixels: PixelFormat, no_data: float | None = None) -> np.ndarray:
    """Maps the format's range to 0..255, and clips. Missing values become 0, and 8-bit values stay as they are."""
    if values.dtype in (np.uint8, bool):
        return values * np.uint8(255) if values.dtype == bool else values
    low, high = (0, 1) if values.dtype.kind == "f" and not pixels.range else pixels.span
    exact = np.result_type(values.dtype, np.float32).type
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (values.astype(exact) - exact(low)) / exact((high - low) / 255)
    scaled[is_missing(values, no_data)] = 0
    return scaled.clip(0, 255, out=scaled).astype(np.float32, copy=False)


def is_missing(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """Marks NaN, infinities, fill values and the file's own no-data value."""
    with np.errstate(over="ignore"):
        missing = np.zeros(values.shape, bool) if no_data is None else values == no_data
        return missing | ~(np.abs(values) < _FILL_MAGNITUDE) if values.dtype.kind == "f" else missing


def looks_like_opacity(band: np.ndarray) -> bool:
    """Whether at least a quarter of what is visible is fully opaque, which no measured band is."""
    return bool(4 * np.count_nonzero(band == np.iinfo(band.dtype).max) >= np.count_nonzero(band))


def _require_full_range(values: np.ndarray, name: str) -> None:
    """Refuses deep values that the default range would clip, or leave with less than a quarter of the contrast."""
    if not values.any():
        return
    low, high, white = values.min().item(), values.max().item(), 1 if values.dtype.kind == "f" else 65535
    if low < 0 or high > white or high - low < white / 4:
        raise UserError(
            f"{name} is a deep image with values from {low:g} to {high:g}, but the training images gave no range to "
            "scale it by. Set data.pixels.range to the values that are black and white, or save it with 8 bits."
        )


def _is_opacity(raster: Raster, pixels: PixelFormat) -> bool:
    if pixels.alpha or pixels.legacy:
        return pixels.alpha != "band"
    return not raster.alpha_may_be_data or looks_like_opacity(raster.values[..., -1])


def _chosen_bands(values: np.ndarray, name: str, pixels: PixelFormat) -> np.ndarray:
    bands, count = pixels.bands, values.shape[2]
    if bands is None or (count == 1 and max(bands) < 3 and len(bands) in (1, 3)):  # grey stands for RGB
        return values
    if max(bands) >= count:
        raise UserError(
            f"data.pixels.bands asks for band {max(bands)}, but those of {name} are numbered from 0 to {count - 1}. "
            "Correct the option, or replace the file."
        )
    return values[..., bands]


def _rgba_on_white(values: np.ndarray) -> np.ndarray:
    """Blends 8-bit grey or RGB values, whose last band is their opacity."""
    picture = Image.fromarray(values).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB"))


def _on_white(image: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    weight = opacity[..., None] / np.float32(np.iinfo(opacity.dtype).max)
    return (image * weight + 255 * (1 - weight)).astype(image.dtype)


def _as_rgb(grey: np.ndarray) -> np.ndarray:
    if grey.dtype == np.uint8:  # Pillow is several times quicker at this than NumPy
        return np.asarray(Image.fromarray(grey[..., 0]).convert("RGB"))
    return np.repeat(grey, 3, axis=2)
