"""Decodes image files by their content, whatever their names say."""

import contextlib
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.formats.conversion import is_legacy, pages_are_bands, to_image
from estimator_kit.inputs.formats.decoders import bitmaps, tiff
from estimator_kit.inputs.formats.raster import Raster
from estimator_kit.inputs.source import Example, Source, page_id

_HEADER_BYTES = 4096


def read_image(path: str | os.PathLike[str], page: int | None = None) -> np.ndarray:
    """Reads an image file as a network's input.

    The image is turned as its EXIF data asks, grey becomes RGB, and transparency shows white. Deep values (more than
    8 bits, signed or float) are scaled by the data set's range if the call is made inside a `Source`'s `read`.
    Elsewhere, integers are divided by 257 and floats are multiplied by 255, until the unchanged result is given to a
    `Predictor` or returned as an example's `image`. For masks and other exact values, use `read_raster`.

    Args:
        path: A local path or a URL. The file may be PNG, JPEG, TIFF, AVIF, WebP, BMP, GIF or PPM.
        page: The image to read from a TIFF stack, from 0. A stack needs it; `page_count` gives their number.

    Returns:
        [height, width, channels] from 0 to 255: uint8, or float32 for a deep file.

    Raises:
        UserError: The file is missing, damaged or above a limit, or is a stack and no page is given.
    """
    return to_image(read_raster(path, page), os.fspath(path))


def decode_image(content: bytes, name: str, page: int | None = None) -> np.ndarray:
    """Decodes the bytes of an image file, as `read_image` does a file.

    Args:
        content: The whole file.
        name: What error messages call it.
        page: The image to decode from a TIFF stack, from 0. A stack needs it.

    Returns:
        [height, width, channels] from 0 to 255: uint8, or float32 for a deep file.

    Raises:
        UserError: The content is damaged or above a limit, or is a stack and no page is given.
    """
    return to_image(decode_raster(content, name, page), name)


def page_count(path: str | os.PathLike[str]) -> int:
    """Counts the images in a TIFF stack, without its thumbnails and overviews.

    A file that is not named as a TIFF counts 1 and is not opened. So does a damaged one: reading it gives the error.
    """
    if not (path := os.fspath(path)).lower().endswith(tiff.SUFFIXES):
        return 1
    with files.reading(path), files.open_binary(path) as file:
        return tiff.page_count(file, path, pages_are_bands()) if file.read(4) in tiff.SIGNATURES else 1


def is_deep(path: str) -> bool:
    """Whether a file's header declares more than 8 bits, or signed values. A JPEG or the like is not opened."""
    if not path.lower().endswith((*tiff.SUFFIXES, *bitmaps.DEEP_SUFFIXES)):
        return False
    with contextlib.suppress(files.Missing), files.reading(path), files.open_binary(path) as file:
        start = file.read(_HEADER_BYTES)
        return tiff.is_deep(file, path) if start.startswith(tiff.SIGNATURES) else bitmaps.is_deep(start)
    return False  # reading the example reports it


def read_raster(path: str | os.PathLike[str], page: int | None = None) -> Raster:
    """Reads a file's stored values, palette and EXIF orientation, and applies none of them."""
    path = os.fspath(path)
    with files.reading(path), files.open_binary(path) as file:
        if (signature := file.read(4)) in tiff.SIGNATURES:
            return _decode_tiff(file, path, page)
        content = signature + file.read()
    return decode_raster(content, path, page)


def decode_raster(content: bytes, name: str, page: int | None = None) -> Raster:
    """Decodes the bytes of a file, as `read_raster` does a file."""
    if content.startswith(tiff.SIGNATURES):
        return _decode_tiff(io.BytesIO(content), name, page)
    if page:
        raise UserError(f"{name} has no page {page}: it is a single image.")
    return bitmaps.decode(content, name, is_legacy())


def _decode_tiff(file: Any, name: str, page: int | None) -> Raster:
    return tiff.decode(file, name, 0 if page is None and is_legacy() else page, pages_are_bands())


def encode_png(pixels: np.ndarray) -> bytes:
    """Returns the PNG file of grey or RGB pixels."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def paged_source(
    ids: Sequence[str],
    paths: Sequence[str],
    read: Callable[[int, int | None], Example],
    all_files: Sequence[str],
    only_images: bool = True,
) -> Source:
    """Returns a source with one example for each image file, or for each page of a stack: `ID#page0007`.

    Args:
        ids: The id of each image file.
        paths: The image files.
        read: Reads an example, given the position of its file in `paths` and its page, which is None for a single
            image. So a stack that is not named as a TIFF, and was not counted, is refused.
        all_files: Every file that the examples come from.
        only_images: Whether each example's image is its file as it stands, which `convert` may then copy.
    """
    counts = list(map(page_count, paths))
    pages = [(index, page if count > 1 else None) for index, count in enumerate(counts) for page in range(count)]
    names = [ids[index] if page is None else page_id(ids[index], page) for index, page in pages]
    originals = paths if only_images and len(pages) == len(paths) else []
    image_files = paths if len(pages) == len(paths) else [paths[index] for index, _ in pages]
    return Source(names, lambda at: read(*pages[at]), all_files, originals=originals, image_files=image_files)


def image_source(paths: dict[str, str]) -> Source:
    """Returns images without labels, from paths by id."""
    listed = list(paths.values())
    return paged_source(list(paths), listed, lambda index, page: {"image": read_image(listed[index], page)}, listed)


def images_at(path: str, keep_suffix: bool = False) -> Source:
    """Returns one image, or all below a folder. An id is the path from there."""
    is_folder = files.is_folder(path)
    paths = folders.images_under(path) if is_folder else folders.expand("", [path], "--input")
    if not paths:
        raise UserError(f"{path} holds no images ({', '.join(folders.IMAGE_SUFFIXES)}).")
    names = [each.removeprefix(path).lstrip("/") if is_folder else os.path.basename(each) for each in paths]
    ids = names if keep_suffix else [os.path.splitext(name)[0] for name in names]
    return image_source(folders.by_id(zip(ids, paths, strict=True)))
