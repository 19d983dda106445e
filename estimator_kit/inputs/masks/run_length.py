"""Run-length coding: `start length` pairs, with pixels numbered from 1 down the columns."""

import numpy as np

from estimator_kit.errors import UserError


def encode(mask: np.ndarray) -> str:
    edges = np.flatnonzero(np.diff(mask.ravel("F") > 0, prepend=False, append=False)) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


def decode(text: str, size: tuple[int, ...], place: str) -> np.ndarray:
    """[height, width] of 0 and 1. `place` says where the text is from."""
    words = text.split()
    if len(words) % 2 or not all(word.isdecimal() for word in words):
        raise UserError(f"{place}: '{text[:40]}' is not pairs of 'start length'. An empty mask is an empty cell.")
    pixels = np.zeros(size[0] * size[1], np.int16)
    for start, length in zip(map(int, words[::2]), map(int, words[1::2]), strict=True):
        if start < 1 or start + length - 1 > pixels.size:
            raise UserError(f"{place}: the run '{start} {length}' is outside pixels 1 to {pixels.size} of its image.")
        pixels[start - 1 : start - 1 + length] = 1
    return pixels.reshape(size, order="F")
