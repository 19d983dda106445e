"""k-nearest-neighbour classification."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Labelled = tuple[np.ndarray, Any]
"""A vector and its class index."""
_CHUNK = 1024


def knn_accuracy(queries: Sequence[Labelled], training: Iterable[Labelled], neighbours: int) -> float:
    """Returns the accuracy of a weighted k-nearest-neighbour classifier.

    Args:
        queries: The examples to classify. One that is not finite counts as wrong.
        training: The examples that vote, read once in chunks. One that is not finite is skipped.
        neighbours: How many vote, chosen by cosine similarity. Each has the weight `exp(cosine / 0.07)`.
    """
    if not (usable := list(filter(_is_finite, queries))):
        return 0.0
    query_vectors, truth = _stacked(usable)
    similarity, labels = np.zeros((len(truth), 0), np.float32), np.zeros((len(truth), 0), int)
    remaining = filter(_is_finite, training)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        vectors, chunk_labels = _stacked(chunk)
        similarity = np.c_[similarity, query_vectors @ vectors.T]
        labels = np.c_[labels, np.broadcast_to(chunk_labels, (len(truth), len(chunk_labels)))]
        kept = np.argpartition(-similarity, min(neighbours, similarity.shape[1]) - 1, axis=1)[:, :neighbours]
        similarity, labels = np.take_along_axis(similarity, kept, 1), np.take_along_axis(labels, kept, 1)
    if not labels.size:
        return 0.0
    votes = [np.bincount(row, np.exp(cosines / 0.07)).argmax() for row, cosines in zip(labels, similarity, strict=True)]
    return int(np.count_nonzero(truth == votes)) / len(queries)


def _is_finite(pair: Labelled) -> bool:
    return bool(np.isfinite(pair[0]).all())


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scales vectors to an L2 norm of 1 along the last axis."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _stacked(pairs: Sequence[Labelled]) -> tuple[np.ndarray, np.ndarray]:
    vectors, labels = zip(*pairs, strict=True)
    return unit_length(np.array(vectors, np.float32)), np.array(labels, int)
