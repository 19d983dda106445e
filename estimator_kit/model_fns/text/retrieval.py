"""Retrieval and classification metrics for the unit-length predictions `image_embedding` and `text_embedding`."""

from collections.abc import Iterator, Sequence

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, Metric, Row, Section, predicted_class
from estimator_kit.metrics.neighbours import Labelled, knn_accuracy, unit_length

_DIRECTIONS, _RECALL_AT = ("image_to_text", "text_to_image"), (1, 5, 10)
_CHUNK, _SHOWN = 256, 12
_TIE = 1e-6
"""Cosine similarities closer than this count as a tie, because rounding varies with the batch size."""


def ranks(queries: np.ndarray, candidates: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns the rank, from 0, of each query's best matching candidate by cosine similarity.

    Ties count against the query, so collapsed embeddings score 0. So do non-matching candidates that are not finite.

    Args:
        queries: [queries, dim].
        candidates: [candidates, dim].
        pairs: [n, 2], the (query index, candidate index) of each match.

    Returns:
        [queries]. A rank is infinite if no matching candidate has a finite similarity.
    """
    chunks = []
    for start in range(0, len(queries), _CHUNK):
        cosines = queries[start : start + _CHUNK] @ candidates.T
        chunk_pairs, is_match = pairs[pairs[:, 0] // _CHUNK == start // _CHUNK], np.zeros(cosines.shape, bool)
        is_match[chunk_pairs[:, 0] - start, chunk_pairs[:, 1]] = True
        finite = np.isfinite(cosines)
        best = np.where(is_match & finite, cosines, -np.inf).max(1, keepdims=True)
        ahead = np.count_nonzero(((cosines >= best - _TIE) | ~finite) & ~is_match, axis=1)
        chunks.append(np.where(np.isfinite(best[:, 0]), ahead, np.inf))
    return np.concatenate(chunks)


def _image_id(example: Row) -> str:
    return example.get("image_id", example["id"])


class Retrieval(Metric):
    """Image-to-text and text-to-image recall at 1, 5 and 10, over the whole split.

    An image is a hit at k if any of its captions is in the top k. A caption that several images share is a single
    candidate, which matches each of them.
    """

    names = (*(f"{direction}_recall_at_{k}" for direction in _DIRECTIONS for k in _RECALL_AT), "mean_recall")

    def __init__(self) -> None:
        self._images: dict[str, tuple[int, np.ndarray]] = {}
        self._texts: dict[str, tuple[int, np.ndarray]] = {}
        self._pairs: list[tuple[int, int]] = []
        self._shown: list[tuple[str, np.ndarray]] = []

    def update(self, example: Row, prediction: Row) -> None:
        image, _ = self._images.setdefault(_image_id(example), (len(self._images), prediction["image_embedding"]))
        text, _ = self._texts.setdefault(example["caption"], (len(self._texts), prediction["text_embedding"]))
        self._pairs.append((image, text))
        self._temperature = float(prediction["temperature"])
        if image == len(self._shown) < _SHOWN:
            self._shown.append((example["caption"], drawing.thumbnail(example["image"], 96)))

    def _embeddings(self) -> list[np.ndarray]:
        return [np.array([vector for _, vector in each.values()]) for each in (self._images, self._texts)]

    def result(self) -> dict[str, float]:
        (images, texts), pairs = self._embeddings(), np.array(self._pairs)
        both = ranks(images, texts, pairs), ranks(texts, images, pairs[:, ::-1])[pairs[:, 1]]
        recalls = [float(np.mean(rank < k)) for rank in both for k in _RECALL_AT]
        results = dict(zip(self.names, [*recalls, sum(recalls) / len(recalls)], strict=True))
        return results | {"temperature": self._temperature}

    def details(self) -> list[Section]:
        (images, texts), captions = self._embeddings(), list(self._texts)
        pictures = [
            (f"{caption}\nnearest: {captions[np.argmax(texts @ image)]}", thumbnail)
            for image, (caption, thumbnail) in zip(images, self._shown, strict=False)
        ]
        return [Gallery("Images, each with its caption and the nearest one", pictures)]


class EmbeddingAccuracy(Metric):
    """The accuracy of k-nearest-neighbour classification, and of zero-shot classification by each class's prompts."""

    names = ("knn_accuracy", "zero_shot_accuracy")

    def __init__(self, prompts: Sequence[Sequence[str]], neighbours: int) -> None:
        self._prompts, self._neighbours = prompts, neighbours
        self._queries: dict[str, Labelled] = {}

    def update(self, example: Row, prediction: Row) -> None:
        self._queries.setdefault(_image_id(example), (prediction["image_embedding"], example["label"]))
        self._any_image = example["image"]

    def result(self) -> dict[str, float]:
        queries = list(self._queries.values())
        prompted = [{"image": self._any_image, "caption": prompt} for group in self._prompts for prompt in group]
        texts = np.array([row["text_embedding"] for row in self.run.predictions(prompted)])
        classes = unit_length(texts.reshape(len(self._prompts), -1, texts.shape[-1]).mean(1))
        hits = [predicted_class(classes @ vector) == label for vector, label in queries]
        return {
            "knn_accuracy": knn_accuracy(queries, self._training_embeddings(), self._neighbours),
            "zero_shot_accuracy": float(np.mean(hits)),
        }

    def _training_embeddings(self) -> Iterator[Labelled]:
        """Yields (embedding, label) once for each training image, however many captions it has."""
        seen = set()
        for example, row in self.run.training_predictions():
            if _image_id(example) not in seen:
                seen.add(_image_id(example))
                yield row["image_embedding"], example["label"]
