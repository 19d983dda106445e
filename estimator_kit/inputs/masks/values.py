"""Converts between the pixels of a mask file and class indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimator_kit.errors import UserError, listing
from estimator_kit.inputs.formats.images import decode_raster
from estimator_kit.inputs.formats.raster import Raster, orient

VOID = -1
Value = int | str
"""A grey level, palette index or category number; a colour as `#rrggbb`; or a category's name."""
_UNEXPLAINED = -2
_COLOUR = 2**24
"""Added to colours, so that none equals a grey level."""
_JPEG_NOISE = 32
"""How far compression may move a level, away from edges."""


@dataclass(frozen=True)
class MaskValues:
    """What a mask's values mean. Without `classes`, 0 is background and one of 1, 255 and 65535 is foreground."""

    classes: dict[str, list[Value]] | None = None
    void: tuple[Value, ...] = ()
    threshold: float | None = None

    def decode(self, content: bytes, name: str, page: int = 0) -> np.ndarray:
        """Returns [height, width] of int16 class indices for a mask file, turned as its EXIF data asks."""
        raster = decode_raster(content, name, page)
        return orient(self.classify(raster, name), raster.orientation)

    def classify(self, raster: Raster, name: str) -> np.ndarray:
        """Returns the class index of each stored pixel. In a JPEG, levels near a class's count as it."""
        values = self._values(raster, name)
        if self.threshold is not None:
            if values.max() >= _COLOUR:
                raise UserError(f"{name} is a colour mask; data.mask_threshold needs grey ones. Give data.classes.")
            is_void = np.isin(values, [_code(value) for value in self.void])
            return np.where(is_void, VOID, values > self.threshold).astype(np.int16)
        if raster.is_lossy and values.max() < 256:
            values = _without_noise(values, [level for level in self._meanings(np.array(255)) if level < 256])
        mask = np.full(values.shape, _UNEXPLAINED, np.int16)
        for value, meaning in self._meanings(values).items():
            np.copyto(mask, meaning, where=values == value)
        if mask.min() == _UNEXPLAINED:
            raise UserError(
                f"{name} holds the values {listing(map(_written, np.unique(values)), 8)}, and the config does not "
                f"explain {listing(map(_written, np.unique(values[mask == _UNEXPLAINED])), 8)}. "
                "Name each class's value under data.classes, "
                "or set data.void (pixels to ignore) or data.mask_threshold (foreground above it)."
            )
        return mask

    def classify_one(self, raster: Raster, name: str) -> np.ndarray:
        """Like `classify` for a file that shows one class, in any one level or colour on black: gives 1 inside it."""
        binary = MaskValues(None, tuple(value for value in self.void if not is_name(value)), self.threshold)
        values = binary._values(raster, name)
        inside = (values != 0) & (values != _COLOUR)
        if self.threshold is None and not binary.void and len(np.unique(values[inside])) < 2:
            return inside.astype(np.int16)
        try:
            return binary.classify(raster, name)
        except UserError:
            raise UserError(
                f"{name} is read as one class because of its path, but holds the values "
                f"{listing(map(_written, np.unique(values)), 8)}. Set data.mask_threshold if its edges are soft. If "
                "its values are the classes, give them under data.classes and choose the files with data.mask_suffix."
            ) from None

    def encode(self, mask: np.ndarray, labels: Sequence[str] = ()) -> np.ndarray:
        """Returns the pixels of a file for class indices: each class's first value, or its index if it has none."""
        firsts = [own[0] for own in (self.classes or {}).values()]
        if firsts and not any(map(is_name, firsts)):
            codes = np.array([_code(value) for value in firsts])
        else:
            codes = np.arange(len(labels)) if len(labels) > 2 else np.array([0, 255])
        if codes.max() >= _COLOUR:
            return (codes[:, None] >> np.array([16, 8, 0]) & 255).astype(np.uint8)[mask]
        return codes.astype(np.uint8 if codes.max() < 256 else np.uint16)[mask]

    @property
    def listed(self) -> list[Value]:
        """The values of all classes and of `void`."""
        return [*self.void, *(value for own in (self.classes or {}).values() for value in own)]

    @property
    def by_colour(self) -> bool:
        return any(is_colour(value) for own in (self.classes or {}).values() for value in own)

    def _meanings(self, values: np.ndarray) -> dict[int, int]:
        """Returns the class index for each value that may occur in a mask with `values`."""
        void = {_code(value): VOID for value in self.void}
        if self.classes:
            return void | {_code(value): index for index, own in enumerate(self.classes.values()) for value in own}
        top = values[~np.isin(values, list(void))].max(initial=0) if void else values.max()
        return {0: 0, int(top) if top in (255, 65535) else 1: 1} | void

    def _values(self, raster: Raster, name: str) -> np.ndarray:
        """Returns [height, width] of levels, palette indices, or colours as `_code` gives them."""
        pixels = raster.values
        if raster.palette is not None:
            if not self.by_colour and not self._is_black_and_white(raster.palette, pixels):
                return self._from_palette(raster.palette, pixels[..., 0])
            pixels = raster.palette[pixels[..., 0]]
        elif pixels.shape[2] == 1 and not self.by_colour:
            white = 255 if self.threshold or (self.classes and 1 not in self.listed) else 1  # in a file of one bit
            return pixels[..., 0] * np.uint8(white) if pixels.dtype == bool else pixels[..., 0]
        red, green, blue, alpha = _rgba(pixels, name)
        if raster.is_lossy and not self.by_colour and np.abs([red - green, blue - green]).max() < _JPEG_NOISE:
            return green
        is_shown = alpha > 0 if self.threshold is not None else 2 * alpha > alpha.max()
        colours = np.where(is_shown, red << 16 | green << 8 | blue, 0)
        if alpha.min() < alpha.max() and not colours.any():
            raise UserError(
                f"{name} is black with transparent parts: either could be the mask. Save it as white on black."
            )
        is_grey = np.array_equal(colours, (colours & 255) * 0x010101)
        if self.threshold is not None and alpha.min() < 255:
            if is_grey:
                return (colours & 255) * alpha / 255
            if np.ptp(colours[is_shown]) == 0:  # paint of one colour
                return alpha
        return colours & 255 if is_grey and not self.by_colour else colours + _COLOUR

    def _is_black_and_white(self, palette: np.ndarray, indices: np.ndarray) -> bool:
        """PNG optimisers turn black-and-white files into palettes whose order means nothing."""
        colours = [tuple(colour) for colour in palette[np.unique(indices), :3].tolist()]
        return not self.classes and set(colours) <= {(0, 0, 0), (255, 255, 255)} and len(set(colours)) == len(colours)

    def _from_palette(self, palette: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Returns the levels of a grey palette, unless the config explains only its indices; else the indices."""
        used, levels = np.unique(indices), palette[:, 0]
        if len(set(levels[used])) < len(used):
            levels = (levels * (palette[:, 3] / 255)).round().astype(np.uint8)
        if (palette[:, :3] != palette[:, :1]).any() or len(set(levels[used])) < len(used):
            return indices

        def are_explained(values: np.ndarray) -> bool:
            return self.threshold is not None or set(values.tolist()) <= self._meanings(values).keys()

        return indices if are_explained(used) and not are_explained(levels[: int(used.max()) + 1]) else levels[indices]


def is_colour(value: Value) -> bool:
    return isinstance(value, str) and value.startswith("#")


def is_name(value: Value) -> bool:
    return isinstance(value, str) and not is_colour(value)


def _rgba(pixels: np.ndarray, name: str) -> list[np.ndarray]:
    """Returns the red, green, blue and alpha of grey or colour pixels: each [height, width] of int32, up to 255."""
    bands = pixels.shape[2]
    if bands > 4 or pixels.dtype.kind not in "bu":
        raise UserError(f"{name} has {bands} bands of {pixels.dtype}. Save the mask as one band of class numbers.")
    planes = [plane.astype(np.int32) for plane in (pixels * np.uint8(255) if pixels.dtype == bool else pixels).T]
    planes = [plane.T >> 8 if plane.max() > 255 else plane.T for plane in planes]
    alpha = planes.pop() if bands in (2, 4) else np.full_like(planes[0], 255)
    return [*(planes * 3)[:3], alpha]


def _without_noise(values: np.ndarray, levels: list[int]) -> np.ndarray:
    """Moves each value to the nearest level, if JPEG's noise explains the distance: no 3x3 patch is far from all."""
    known = np.array(sorted(levels))
    if len(known) < 2 or np.diff(known).min() < 2 * _JPEG_NOISE or 0 < values.max() < _JPEG_NOISE:
        return values
    nearest = known[np.abs(np.arange(256)[:, None] - known).argmin(1)][values]
    is_far = np.abs(nearest - values) > _JPEG_NOISE
    is_far = is_far[:-2] & is_far[1:-1] & is_far[2:]
    return values if (is_far[:, :-2] & is_far[:, 1:-1] & is_far[:, 2:]).any() else nearest


def _code(value: Value) -> int:
    return value if isinstance(value, int) else int(value[1:], 16) + _COLOUR


def _written(code: int) -> str:
    return f"#{int(code) - _COLOUR:06x}" if _COLOUR <= code < 2 * _COLOUR else str(code)
