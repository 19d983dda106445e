"""Turns the pixels of a mask file into class numbers, and class numbers back into pixels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from estimator_kit.errors import UserError, listing
from estimator_kit.inputs.formats.images import open_picture

VOID = -1
Value = int | str
"""A grey level or palette index, or a colour as `#rrggbb`."""
_UNEXPLAINED = -2
_COLOUR = 2**24
"""Added to colours, so that none equals a grey level."""


@dataclass(frozen=True)
class MaskValues:
    """Without `classes` a mask is binary: 0 is background, and one of 1, 255 and 65535 is foreground."""

    classes: dict[str, list[Value]] | None = None
    void: tuple[Value, ...] = ()
    threshold: float | None = None

    def decode(self, content: bytes, name: str) -> np.ndarray:
        """[height, width] of int16."""
        values = self._values(open_picture(content, name), name)
        meanings = {_code(value): VOID for value in self.void}
        if self.threshold is not None:
            if values.max() >= _COLOUR:
                raise UserError(f"{name} is a colour mask; data.mask_threshold needs grey ones. Give data.classes.")
            return np.where(np.isin(values, list(meanings)), VOID, values > self.threshold).astype(np.int16)
        if self.classes:
            meanings |= {_code(value): number for number, own in enumerate(self.classes.values()) for value in own}
        else:
            top = int(values[~np.isin(values, list(meanings))].max(initial=0) if meanings else values.max())
            meanings = {0: 0, top if top in (255, 65535) else 1: 1} | meanings
        mask = np.full(values.shape, _UNEXPLAINED, np.int16)
        for value, meaning in meanings.items():
            np.copyto(mask, meaning, where=values == value)
        if mask.min() == _UNEXPLAINED:
            raise UserError(
                f"{name} holds the values {listing(map(_written, np.unique(values)), 8)}, and the config does not "
                f"explain {listing(map(_written, np.unique(values[mask == _UNEXPLAINED])), 8)}. "
                "Name each class's value under data.classes, "
                "or set data.void (pixels to ignore) or data.mask_threshold (foreground above it)."
            )
        return mask

    def encode(self, mask: np.ndarray) -> np.ndarray:
        """The pixels of a file that `decode` reads back as `mask`."""
        codes = np.array([_code(own[0]) for own in self.classes.values()] if self.classes else [0, 255])
        if codes.max() >= _COLOUR:
            return (codes[:, None] >> np.array([16, 8, 0]) & 255).astype(np.uint8)[mask]
        return codes.astype(np.uint8 if codes.max() < 256 else np.uint16)[mask]

    def _values(self, picture: Image.Image, name: str) -> np.ndarray:
        by_colour = any(isinstance(value, str) for own in (self.classes or {}).values() for value in own)
        if not by_colour and len(picture.getbands()) == 1 and not self._is_compressed_binary(picture):
            values = np.asarray(picture)
            return values.astype(np.uint8) if values.dtype == bool else values
        red, green, blue, alpha = np.asarray(picture.convert("RGBA")).astype(np.int32).transpose(2, 0, 1)
        colours = np.where(alpha > 0, red << 16 | green << 8 | blue, 0)
        if alpha.min() < alpha.max() and not colours.any():
            raise UserError(
                f"{name} is black with transparent parts: either could be the mask. Save it as white on black."
            )
        is_grey = np.array_equal(colours, (colours & 255) * 0x010101)
        return colours & 255 if is_grey and not by_colour else colours + _COLOUR

    def _is_compressed_binary(self, picture: Image.Image) -> bool:
        """PNG optimisers turn black-and-white files into palettes whose order means nothing."""
        if picture.mode != "P" or self.classes:
            return False
        colours = {colour for _, colour in picture.convert("RGB").getcolors(256) or []}
        return colours <= {(0, 0, 0), (255, 255, 255)} and len(colours) == len(picture.getcolors() or [])


def _code(value: Value) -> int:
    return value if isinstance(value, int) else int(value[1:], 16) + _COLOUR


def _written(code: int) -> str:
    return f"#{code - _COLOUR:06x}" if code >= _COLOUR else str(code)
