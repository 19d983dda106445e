"""Finds the format of a data set's pixels from a fixed sample of its training images."""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.inputs.base import TRAIN, Data, Prepared
from estimator_kit.inputs.formats import conversion
from estimator_kit.inputs.formats.images import is_deep
from estimator_kit.inputs.formats.raster import Raster
from estimator_kit.inputs.loader import in_threads
from estimator_kit.inputs.pixel_format import PixelFormat, Pixels
from estimator_kit.inputs.source import HASHED_FILES, Source, spread

log = logging.getLogger(__name__)
_FIRST_IMAGES, _MOST_IMAGES, _MOST_VALUES = 12, 128, 2**30
_VALUES_PER_IMAGE = 2**17
_BACKGROUND_FRACTION = 0.05
"""With this fraction of its alpha at 0, an image may show something on a transparent background."""


def prepare_in_format(data: Data, saved: PixelFormat | None = None) -> Prepared:
    """Calls `data.prepare`, and puts all splits in one pixel format.

    Args:
        data: The data class.
        saved: The format of a run that has begun. Without it, one is found from the training split.

    Returns:
        The prepared data, with that format as `pixels`.
    """
    with conversion.paging(saved.updated(data.pixels) if saved else data.pixels):
        prepared = data.prepare()
    if prepared.pixels and prepared.pixels.updated(data.pixels) != prepared.pixels:
        raise UserError("data.pixels differs from what this data was converted with. Remove it, or convert again.")
    if known := saved or prepared.pixels:
        pixels = known.updated(data.pixels)
    else:
        pixels = find_pixel_format(prepared.splits.get(TRAIN, Source([], lambda index: {})), data.pixels)
    splits = {name: conversion.in_format(source, pixels) for name, source in prepared.splits.items()}
    return replace(prepared, splits=splits, pixels=pixels)


def find_pixel_format(source: Source, given: Pixels | None) -> PixelFormat:
    """Completes the user's options from a sample of the source. The same examples always give the same result.

    Args:
        source: The training split, not yet in any format.
        given: The option `data.pixels`.

    Returns:
        The format. It has a range only if one was given, or deep images were found.
    """
    with conversion.paging(given):
        pixels, rasters = PixelFormat().updated(given), list(_sample(source))
        deep = [raster for raster in rasters if raster.is_deep]
        if len(deep) < len(rasters):  # deep images may be too rare for the sample
            deep = [raster for raster in _sample(_deep_examples(source)) if raster.is_deep] or deep
    if given and given.plain() and not rasters:
        raise UserError("data.pixels cannot take effect: the data class decodes no image file. Remove the option.")
    if not pixels.alpha:
        pixels = pixels.model_copy(update={"alpha": _find_alpha(rasters)})
    if deep and not pixels.range:
        pixels = pixels.model_copy(update={"range": _find_range([_valid_values(each, pixels) for each in deep])})
        log.info("Values from %g to %g are scaled to 0..255. data.pixels.range sets others.", *pixels.range or ())
    elif pixels.range and not deep:
        log.warning("data.pixels.range scales only deep images, and the %d sampled ones have 8 bits.", len(rasters))
    return pixels


def _deep_examples(source: Source) -> Source:
    """Returns the examples whose files' headers declare deep values. It looks at a bounded number of them."""
    paths = {index: source.image_files[index] for index in spread(len(source.image_files), HASHED_FILES)}
    distinct = list(dict.fromkeys(paths.values()))
    deep = set(itertools.compress(distinct, in_threads(is_deep, distinct)))
    return source.take([index for index, path in paths.items() if path in deep])


def _sample(source: Source) -> Iterator[Raster]:
    """Yields some pixels of each of some images. It stops early if the first are all ordinary 8-bit ones."""
    count, seen, is_ordinary = min(len(source), _MOST_IMAGES), 0, True
    for position, stratum in enumerate(np.random.RandomState(0).permutation(count).tolist()):
        if seen > _MOST_VALUES or (is_ordinary and position == _FIRST_IMAGES):
            return
        for raster in _rasters(source, stratum * len(source) // count):
            is_ordinary &= not (raster.is_deep or raster.alpha_may_be_data or _is_translucent(raster))
            seen += raster.values.size
            height, width, bands = raster.values.shape
            kept = max(1024, _VALUES_PER_IMAGE // bands)
            if height * width > kept:
                rows, columns = np.random.RandomState(0).randint([[height], [width]], size=(2, kept))
                raster = replace(raster, values=raster.values[rows, columns][None])
            yield raster


def _rasters(source: Source, index: int) -> list[Raster]:
    with conversion.recording() as rasters:
        try:
            origin = conversion.origin_of(source.read(index).get("image"))
        except files.StorageFailure:
            raise
        except UserError:  # loading reports a bad example
            return rasters
    return [origin[0]] if origin else rasters


def _find_alpha(rasters: list[Raster]) -> str | None:
    """Decides by a vote whether the images' alpha band is a measurement. None leaves it to each file."""
    voters = [each for each in rasters if not each.has_alpha or each.values[..., -1].any()]
    if tiffs := [each.values[..., -1] for each in voters if each.has_alpha and each.alpha_may_be_data]:
        if 2 * sum(map(conversion.looks_like_opacity, tiffs)) >= len(tiffs):
            return "opacity"
    else:
        soft = [each.values[..., -1] for each in voters if _is_translucent(each)]
        if 2 * len(soft) <= len(voters):
            return None
        without_background = sum(np.mean(band == 0) < _BACKGROUND_FRACTION for band in soft)
        if 2 * without_background <= len(voters) or not all(each.has_alpha for each in voters):
            raise UserError(
                "The alpha band of most training images is seldom opaque, so it could be opacity or a measurement "
                "such as infrared. Set data.pixels.alpha to opacity (blend with white) or band (one more channel)."
            )
    log.info("The images' alpha band is read as one more channel. data.pixels.alpha: opacity blends it instead.")
    return "band"


def _is_translucent(raster: Raster) -> bool:
    """Whether an image has alpha, and is neither a cut-out with a solid part nor a drawing in one colour."""
    if not (raster.has_alpha and len(visible := raster.values[raster.values[..., -1] > 0])):
        return False
    colours, alpha = visible[:, :-1], visible[:, -1]
    return bool(np.mean(alpha >= 0.98 * alpha.max()) < 0.25 and (colours != colours[0]).any())


def _valid_values(raster: Raster, pixels: PixelFormat) -> np.ndarray:
    """Returns an image's values in order, without missing ones or a fill value that lies far from all others."""
    stored, opacity = conversion.split_bands(raster, "the training images", pixels)
    stored = stored if opacity is None else stored[opacity > 0]
    values = np.sort(stored[~conversion.is_missing(stored, raster.no_data)]).astype(np.float64)
    if not len(values):
        return values
    low = values[0] if values[0] < 0 else -math.inf  # such as -9999
    high = np.iinfo(stored.dtype).max if stored.dtype.kind in "iu" else math.inf
    rest = values[(low < values) & (values < high)]
    if not len(rest) or not (span := rest[-1] - rest[0]):
        return values
    return values[(rest[0] - 2 * span <= values) & (values <= rest[-1] + 2 * span)]


def _find_range(images: list[np.ndarray]) -> list[float]:
    """Returns the lowest and highest of the images' sorted values that are not outliers.

    The core range leaves out each image's outermost 0.05% and then the outermost 5% of the images, so hot pixels and
    an odd file do not move it. An outlier lies beyond the core by more than the core's width.
    """
    varied = [values for values in images if len(values) and values[0] < values[-1]]
    if not varied:
        levels = [float(values[0]) for values in images if len(values)] or [0.0]
        return [min(0.0, *levels), max(1.0, *levels)]
    tails = [min(max(3, len(values) // 2000), len(values) // 4) for values in varied]
    ends = np.array([values[[0, tail, -1 - tail, -1]] for values, tail in zip(varied, tails, strict=True)])
    low, high = np.quantile(ends[:, 1], 0.05, method="higher"), np.quantile(ends[:, 2], 0.95, method="lower")
    inliers = ends[(2 * low - high <= ends) & (ends <= 2 * high - low)] if low < high else ends
    return [float(inliers.min()), float(inliers.max())]
