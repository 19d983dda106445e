"""Decodes image files by their content, whatever their names say."""

import io
import os
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.source import Source

MAX_PIXELS = 160_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


def open_picture(content: bytes, name: str) -> Image.Image:
    """The decoded picture, turned as its EXIF data asks."""
    too_large = UserError(f"{name} has more than {MAX_PIXELS:,} pixels, which is the limit. Cut it into parts.")
    try:
        picture = Image.open(io.BytesIO(content), formats=_FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise too_large
        ImageOps.exif_transpose(picture, in_place=True)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        reason = f"it is none of {', '.join(_FORMATS)}" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(f"Cannot decode {name}: {reason}. Replace or remove it.") from None
    return picture


def decode_image(content: bytes, name: str) -> np.ndarray:
    """[height, width, 3] from 0 to 255: uint8, or float32 for a 16-bit file. Transparency shows white."""
    picture = open_picture(content, name)
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture)
        if picture.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise UserError(f"{name} holds 32-bit values of unknown range. Save it with 8 or 16 bits.")
        return np.repeat(values[..., None] / np.float32(257), 3, axis=-1).astype(np.float32)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def read_image(path: str) -> np.ndarray:
    return decode_image(files.read_bytes(path), path)


def encode_png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def image_source(paths: dict[str, str]) -> Source:
    """Images without labels, from paths by id."""
    listed = list(paths.values())
    return Source(list(paths), lambda number: {"image": read_image(listed[number])}, listed)


def images_at(path: str, keep_suffix: bool = False) -> Source:
    """One image, or all below a folder. An id is the path from there."""
    is_folder = files.is_folder(path)
    paths = folders.images_under(path) if is_folder else folders.expand("", [path], "--input")
    if not paths:
        raise UserError(f"{path} holds no images ({', '.join(folders.IMAGE_SUFFIXES)}).")
    names = [each.removeprefix(path).lstrip("/") if is_folder else os.path.basename(each) for each in paths]
    ids = names if keep_suffix else [os.path.splitext(name)[0] for name in names]
    return image_source(folders.by_id(zip(ids, paths, strict=True)))
