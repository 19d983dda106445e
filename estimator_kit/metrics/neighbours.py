"""Classification by the nearest training examples."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Labelled = tuple[np.ndarray, Any]
"""A vector and its class's number."""
_CHUNK = 1024


def knn_accuracy(queries: Sequence[Labelled], training: Iterable[Labelled], neighbours: int) -> float:
    """The nearest by cosine vote, each with the weight exp(cosine / 0.07). `training` is read once, in chunks.

    A query that is not finite is a miss, and a training vector that is not finite has no vote.
    """
    if not (usable := list(filter(_is_finite, queries))):
        return 0.0
    asked, truth = _stacked(usable)
    nearest, labels = np.zeros((len(truth), 0), np.float32), np.zeros((len(truth), 0), int)
    remaining = filter(_is_finite, training)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        vectors, own = _stacked(chunk)
        nearest = np.c_[nearest, asked @ vectors.T]
        labels = np.c_[labels, np.broadcast_to(own, (len(truth), len(own)))]
        kept = np.argpartition(-nearest, min(neighbours, nearest.shape[1]) - 1, axis=1)[:, :neighbours]
        nearest, labels = np.take_along_axis(nearest, kept, 1), np.take_along_axis(labels, kept, 1)
    if not labels.size:
        return 0.0
    votes = [np.bincount(row, np.exp(cosines / 0.07)).argmax() for row, cosines in zip(labels, nearest, strict=True)]
    return int(np.count_nonzero(truth == votes)) / len(queries)


def _is_finite(pair: Labelled) -> bool:
    return bool(np.isfinite(pair[0]).all())


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _stacked(pairs: Sequence[Labelled]) -> tuple[np.ndarray, np.ndarray]:
    vectors, labels = zip(*pairs, strict=True)
    return unit_length(np.array(vectors, np.float32)), np.array(labels, int)
