"""Decodes PNG, JPEG, AVIF and the other everyday formats, through Pillow."""

import contextlib
import io
import re
import struct
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import raster
from estimator_kit.inputs.formats.raster import Raster

DEEP_SUFFIXES = (".png", ".pgm", ".ppm", ".avif")
_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "BMP": rb"BM",
    "GIF": rb"GIF8",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftypavi[fs]",
    "PPM": rb"P[1-6f]\s",
}
_NOT_READ = {
    rb"\Z": "the file is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; `git lfs pull` fetches the image",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page, as a failed download leaves",
    rb"....ftyp(hei|hev|mif1)": "it is a HEIC file, which is not supported",
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "it is a JPEG 2000 file, which is not supported",
    rb"\0\0\0\x0cJXL |\xff\x0a": "it is a JPEG XL file, which is not supported",
    rb".{128}DICM": "it is a DICOM file, which is not supported",
}
_PPM_HEADER = re.compile(rb"P([2356])(?:\s|#.*\n)+(\d+)(?:\s|#.*\n)+(\d+)(?:\s|#.*\n)+(\d+)")
_ORIENTATION_TAG = 274
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_JPEG_METADATA_MARKERS = {*range(0xE0, 0xEE), 0xEF, 0xFE}  # 0xEE, Adobe's, gives the colour space

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # about metadata


def decode(content: bytes, name: str, legacy: bool = False) -> Raster:
    """Decodes any supported format but TIFF. Of an animation, it gives the first frame.

    With `legacy`, a deep PPM file is rounded to 8 bits.
    """
    try:
        if not legacy and (header := _PPM_HEADER.match(content)) and header[1] in b"36" and is_deep(content):
            return _deep_ppm(header, name)
        try:
            picture = _load(content, name)
        except UserError:
            raise
        except Exception:  # Pillow parses metadata along with the pixels, and fails on it in many ways
            bare, exif = _split_metadata(content)
            picture = _load(bare, name)
            picture.info["exif"] = exif
        orientation = _orientation(picture)
        if picture.format == "PNG" and is_deep(content) and picture.mode in ("RGB", "RGBA"):
            import imagecodecs  # Pillow keeps only the high byte of 16-bit colour

            values = imagecodecs.png_decode(_split_metadata(content)[0])
            return Raster(values, orientation=orientation, has_alpha=values.shape[2] in (2, 4))
        if picture.format == "AVIF" and (bits := _avif_bits(content)) > 8:
            return _deep_avif(content, bits, orientation)
        return to_raster(picture, orientation)
    except UnidentifiedImageError:
        raise raster.Undecodable(name, _why_unidentified(content)) from None
    except (OSError, SyntaxError, ValueError, RuntimeError, EOFError, struct.error) as error:
        raise raster.Undecodable(name, error) from None


def is_deep(start: bytes) -> bool:
    """Whether the first bytes of a file declare more than 8 bits."""
    if start.startswith(b"\x89PNG"):
        return start[24:25] == b"\x10"
    if header := _PPM_HEADER.match(start):
        return float(header[4]) > 255
    return _avif_bits(start) > 8


def to_raster(picture: Image.Image, orientation: int) -> Raster:
    """Copies the values and the palette out of a Pillow image."""
    palette, is_lossy = None, picture.format in ("JPEG", "MPO")
    if picture.mode == "P" or (picture.mode == "L" and picture.has_transparency_data):
        indices = picture.crop((0, 0, 256, 1))  # keeps the palette and its transparency
        indices.frombytes(bytes(range(256)))
        palette = np.asarray(indices.convert("RGBA"))[0]
    elif not picture.mode.startswith(("I", "F")) and picture.mode not in ("LA", "RGBA"):
        if picture.has_transparency_data:
            picture = picture.convert("RGBA")
        elif picture.mode not in ("1", "L", "RGB"):
            picture = picture.convert("RGB")
    values = np.atleast_3d(np.asarray(picture))
    if picture.mode == "1":
        values = values.view(np.uint8) > 0  # Pillow's True is the byte 255
    return Raster(values, palette, orientation, has_alpha=picture.mode in ("LA", "RGBA"), is_lossy=is_lossy)


def _deep_ppm(header: re.Match[bytes], name: str) -> Raster:
    """Pillow keeps 16 bits only of grey, so this reads the file as a PGM of three times the width."""
    kind, width, height, maximum = map(int, header.groups())
    grey = b"P%d %d %d %d" % (kind - 1, 3 * width, height, maximum) + header.string[header.end() :]
    return Raster(np.asarray(_load(grey, name), np.uint16).reshape(height, width, 3))


def _avif_bits(content: bytes) -> int:
    """Returns the greatest depth that the file's AV1 configuration boxes declare."""
    flags = re.findall(rb"av1C\x81.(.)", content.partition(b"mdat")[0], re.DOTALL)
    return max((12 if flag & 0x20 else 10 if flag & 0x40 else 8 for (flag,) in flags), default=8)


def _deep_avif(content: bytes, bits: int, orientation: int) -> Raster:
    """Widens the values to 16 bits, as Pillow does a PGM's, so that white is the same at every depth."""
    import imagecodecs  # Pillow gives only 8 bits

    values = np.atleast_3d(imagecodecs.avif_decode(content, index=0))
    if values.dtype != np.uint8:  # else only an auxiliary image is deep
        values = values << (16 - bits) | values >> (2 * bits - 16)
    return Raster(values, orientation=orientation, has_alpha=values.shape[2] in (2, 4))


def _load(content: bytes, name: str) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(content), formats=list(_SIGNATURES))
    except Image.DecompressionBombError:
        raise raster.too_many_pixels(name) from None
    raster.require_within_limits(name, picture.height, picture.width, len(picture.getbands()))
    picture.load()
    return picture


def _orientation(picture: Image.Image) -> int:
    if picture.info:  # most small files have no metadata, and asking for it takes long
        with contextlib.suppress(Exception):  # an unreadable EXIF block has no orientation
            return raster.valid_orientation(picture.getexif().get(_ORIENTATION_TAG))
    return raster.UPRIGHT


def _split_metadata(content: bytes) -> tuple[bytes, bytes]:
    """Returns a PNG or JPEG file without its metadata, and its EXIF block. Other formats stay as they are."""
    if re.match(_SIGNATURES["PNG"], content):
        chunks = list(_png_chunks(content))
        exif = next((chunk[8:-4] for chunk in chunks if chunk[4:8] == b"eXIf"), b"")
        return content[:8] + b"".join(chunk for chunk in chunks if chunk[4:8] in _PNG_PIXEL_CHUNKS), exif
    if re.match(_SIGNATURES["JPEG"], content):
        segments = list(_jpeg_segments(content))
        exif = next((segment[4:] for segment in segments if segment[4:10] == b"Exif\0\0"), b"")
        kept = b"".join(segment for segment in segments if segment[1] not in _JPEG_METADATA_MARKERS)
        return content[:2] + kept + content[2 + sum(map(len, segments)) :], exif
    return content, b""


def _png_chunks(content: bytes) -> Iterator[bytes]:
    start = 8
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        yield content[start:end]
        start = end


def _jpeg_segments(content: bytes) -> Iterator[bytes]:
    """Yields the segments before the first scan."""
    start = 2
    while start + 4 <= len(content) and content[start] == 0xFF and content[start + 1] not in (0xDA, 0xFF):
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        yield content[start:end]
        start = end


def _why_unidentified(content: bytes) -> str:
    reasons = {signature: f"its {kind} header is damaged" for kind, signature in _SIGNATURES.items()} | _NOT_READ
    unknown = f"it is none of {', '.join(_SIGNATURES)}, TIFF"
    return next((why for signature, why in reasons.items() if re.match(signature, content, re.DOTALL)), unknown)
