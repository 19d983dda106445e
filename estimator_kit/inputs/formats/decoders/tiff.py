"""Decodes TIFF files of any depth, number of bands and number of pages, through `tifffile`."""

import contextlib
import json
import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import raster
from estimator_kit.inputs.formats.decoders import bitmaps
from estimator_kit.inputs.formats.raster import Raster

log = logging.getLogger(__name__)
logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it reports each odd tag at each read

SUFFIXES = (".tif", ".tiff")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES = 50_000
_ORIENTATION_TAG, _NO_DATA_TAG = 274, 42113
_BLACK_IS_ZERO, _RGB = 1, 2
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_JPEG_COMPRESSIONS = (6, 7)
_MOST_TRAILING_BANDS = 16


@dataclass(frozen=True)
class _Stack:
    """How a file's directories (IFDs) make up its images."""

    directories: range | list[int]
    """The positions of those that hold full-size pixels."""
    channels: int = 1
    """How many directories make one image, each giving some of its bands."""
    stride: int = 1
    """The distance between those of one image."""
    are_rows: bool = False
    """Whether each directory is one row, [width, bands], of a single image."""

    def __len__(self) -> int:
        return len(self.directories) // self.channels

    def of_image(self, index: int) -> list[int]:
        first = index // self.stride * self.stride * self.channels + index % self.stride
        return [self.directories[first + channel * self.stride] for channel in range(self.channels)]


def page_count(file: Any, name: str, as_bands: bool) -> int:
    """Counts the images in an open TIFF file, without decoding any. A damaged file counts 1."""
    with contextlib.suppress(raster.Undecodable), _opened(file, name) as tiff:
        count = len(_stack(tiff, name, as_bands))
        file.seek(tiff.pages.next_page_offset)
        if int.from_bytes(file.read(tiff.tiff.offsetsize)):
            log.warning("%s is cut short or damaged after page %d. Any later pages are not used.", name, count)
        return count
    return 1


def is_deep(file: Any, name: str) -> bool:
    """Whether an open TIFF file's first page holds other than unsigned integers of up to 8 bits."""
    with contextlib.suppress(raster.Undecodable), _opened(file, name) as tiff:
        return tiff.pages.first.dtype not in (np.uint8, bool)
    return False


def decode(file: Any, name: str, page: int | None, as_bands: bool) -> Raster:
    """Decodes one image of an open TIFF file, and reads only that part. `as_bands` makes one image of all."""
    with _opened(file, name) as tiff:
        stack = _stack(tiff, name, as_bands)
        if page is None and len(stack) > 1:
            raise UserError(
                f"{name} is a stack of {len(stack)} pages, where one image is expected. Save each page as a file, or "
                "set data.pixels.pages: bands if they are one image's bands. In Python, choose one with `page`."
            )
        page = page or 0
        if not 0 <= page < len(stack):
            raise UserError(f"{name} has no page {page}: its pages are numbered from 0 to {len(stack) - 1}.")
        parts = [tiff.pages[position] for position in stack.of_image(page)]
        first = parts[0]
        if stack.are_rows:
            raster.require_within_limits(name, len(parts), first.imagelength, first.imagewidth)
        else:
            raster.require_within_limits(name, first.imagelength, first.imagewidth, first.samplesperpixel * len(parts))
        for part in parts:
            _require_readable(part, first, name)
        orientation = raster.valid_orientation(first.tags.valueof(_ORIENTATION_TAG))
        if len(parts) == 1 and _needs_colour_conversion(first):
            return _through_pillow(file, first.index, orientation)
        values = np.dstack([_values(part) for part in parts]) if len(parts) > 1 else _values(first)
        if stack.are_rows:
            return Raster(values.transpose(2, 0, 1))
        decoded = Raster(values, orientation=orientation, no_data=_no_data(first))
        is_alpha = tuple(first.extrasamples) in ((_ALPHA,), (_PREMULTIPLIED_ALPHA,)) or not first.extrasamples
        if is_alpha and len(parts) == 1 and values.shape[2] == (4 if first.photometric == _RGB else 2):
            return replace(decoded, has_alpha=values.dtype.kind == "u", alpha_may_be_data=True)
        return decoded


@contextlib.contextmanager
def _opened(file: Any, name: str) -> Iterator[Any]:
    import tifffile

    try:
        file.seek(0)
        # These dialects make tifffile parse a vendor's metadata, or open other files that the metadata names.
        with tifffile.TiffFile(file, name="image.tif", is_ome=False, is_scanimage=False, is_lsm=False) as tiff:
            yield tiff
    except (UserError, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs have no common class of error
        if (isinstance(error, OSError) and error.errno not in (None, 22)) or hasattr(error, "error_code"):
            raise  # the storage failed, not the file
        raise raster.Undecodable(name, f"its TIFF data is damaged or unsupported ({error})") from None


def _stack(tiff: Any, name: str, as_bands: bool) -> _Stack:
    with contextlib.suppress(IndexError):
        tiff.pages[MAX_PAGES]
        raise UserError(f"{name} has more than {MAX_PAGES:,} pages, which is the limit. Split it into several files.")
    count = len(tiff.pages)
    if not count:
        raise raster.Undecodable(name, "it is a TIFF file that is cut short before its first page")
    stack = _Stack(range(count))
    if count > 1 and any(_is_auxiliary(tiff.pages[position]) for position in (0, 1, count - 1)):
        stack = _Stack([position for position in range(count) if not _is_auxiliary(tiff.pages[position])] or [0])
    first, size = tiff.pages.first, tiff.filehandle.size
    declared = int(match[1]) if (match := re.match(r"ImageJ=.*\nimages=(\d+)", first.description)) else 1
    if count == 1 and declared > 1 and first.dataoffsets[0] + declared * first.nbytes <= size:
        raise UserError(
            f"{name} is an ImageJ stack of {declared} images that lists only its first, as ImageJ saves those "
            "above 4 GB. Save it as BigTIFF or in parts."
        )
    if len(stack.directories) > 1:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # a bad description says nothing
            stack = _described(stack, first)
    return _Stack(stack.directories, len(stack.directories)) if as_bands and len(stack) > 1 else stack


def _is_auxiliary(page: Any) -> bool:
    """Whether a directory holds a thumbnail, an overview or a validity mask."""
    return bool(page.is_reduced or page.is_mask)


def _described(stack: _Stack, first: Any) -> _Stack:
    """Groups the directories that ImageJ's, OME's or tifffile's description calls the channels of one image."""
    count, description = len(stack.directories), first.description
    if description.startswith("ImageJ="):
        channels, stride = int(dict(re.findall(r"(\w+)=(.*)", description))["channels"]), 1
    elif description.startswith("{"):
        described = json.loads(description)
        shape, axes = described["shape"], described.get("axes", "")
        if not axes.endswith(("YX", "YXS")) and len(shape) == 3 and shape[0] == count and first.ndim == 2:
            # Given [height, width, bands] and no more, tifffile writes a directory for each row.
            are_rows = axes.endswith("C") or shape[2] <= _MOST_TRAILING_BANDS and shape[2] < min(shape[:2])
            return replace(stack, channels=count, are_rows=True) if are_rows else stack
        channels, stride = shape[axes.index("C")], math.prod(shape[axes.index("C") + 1 : axes.index("Y")])
    else:
        sizes = dict(re.findall(r"""\b(Size[CZT]|DimensionOrder)=["'](\w+)""", description))
        faster = sizes["DimensionOrder"][2:].partition("C")[0]
        channels = int(sizes["SizeC"]) // first.samplesperpixel
        stride = math.prod(int(sizes[f"Size{axis}"]) for axis in faster)
    fits = min(channels, stride) > 0 and count % (channels * stride) == 0
    return replace(stack, channels=channels, stride=stride) if fits else stack


def _require_readable(page: Any, first: Any, name: str) -> None:
    if page.shaped != first.shaped:
        raise raster.Undecodable(name, "its channels differ in size")
    if page.imagedepth > 1:
        raise UserError(f"{name} holds a volume in one TIFF page. Save it with a page for each slice.")
    if page.dtype is None or page.dtype.kind not in "biuf":
        kind = page.dtype or f"{page.bitspersample}-bit"
        raise UserError(f"{name} holds {kind} values, which are not supported. Save it as integers or real numbers.")
    if math.prod(page.chunks) > raster.MAX_VALUES:
        raise raster.Undecodable(name, f"each of its tiles has more than {raster.MAX_VALUES:,} values")
    size = page.parent.filehandle.size
    if page.compression == 1 and page.is_contiguous:
        end = page.dataoffsets[0] + page.nbytes
    else:
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    if end > size:
        raise raster.Undecodable(name, f"it is cut short: its pixels end at byte {end:,}, and it has {size:,}")
    if not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked):
        raise raster.Undecodable(name, "some of its strips or tiles are missing")


def _needs_colour_conversion(page: Any) -> bool:
    """Whether the page is a palette, fax, CMYK, JPEG or similar picture, and not plain measurements."""
    if page.dtype.kind not in "bu" or page.bitspersample > 8:
        return page.photometric == 5  # CMYK
    if page.photometric > _RGB:
        return True
    is_plain = page.bitspersample == 8 and page.compression not in _JPEG_COMPRESSIONS
    if page.samplesperpixel == 1:
        return not (is_plain and page.photometric == _BLACK_IS_ZERO)
    is_premultiplied = tuple(page.extrasamples) == (_PREMULTIPLIED_ALPHA,)
    return page.photometric == _RGB and (is_premultiplied or (page.samplesperpixel == 3 and not is_plain))


def _through_pillow(file: Any, position: int, orientation: int) -> Raster:
    file.seek(0)
    picture = Image.open(file, formats=["TIFF"])
    picture.seek(position)
    picture.load()
    turned = bitmaps.to_raster(picture, orientation)  # Pillow turns a TIFF as it loads it
    return replace(turned, values=raster.orient(turned.values, {6: 8, 8: 6}.get(orientation, orientation)))


def _values(page: Any) -> np.ndarray:
    """[height, width, bands], whether the bands are interleaved or planar."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _no_data(page: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError):
        return float(page.tags.valueof(_NO_DATA_TAG))
    return None
