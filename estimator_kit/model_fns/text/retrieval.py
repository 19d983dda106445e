"""Metrics of the predictions `image_embedding` and `text_embedding`, which have length 1."""

from collections.abc import Iterator, Sequence

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, Metric, Row, Section, predicted_class
from estimator_kit.metrics.neighbours import Labelled, knn_accuracy, unit_length

_DIRECTIONS, _CUTS = ("image_to_text", "text_to_image"), (1, 5, 10)
_CHUNK, _SHOWN = 256, 12
_TIE = 1e-6
"""Cosines this close are equal: rounding differs with the batch size."""


def ranks(queries: np.ndarray, candidates: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each query, how many wrong candidates come before its first right one. pairs: [n, 2] of their numbers.

    A tie counts against the query, so a model that has collapsed to one point scores nothing. So does a wrong
    candidate that is not finite. The rank is infinite if no right candidate has a finite cosine.
    """
    found = []
    for start in range(0, len(queries), _CHUNK):
        cosines = queries[start : start + _CHUNK] @ candidates.T
        own, right = pairs[pairs[:, 0] // _CHUNK == start // _CHUNK], np.zeros(cosines.shape, bool)
        right[own[:, 0] - start, own[:, 1]] = True
        finite = np.isfinite(cosines)
        best = np.where(right & finite, cosines, -np.inf).max(1, keepdims=True)
        ahead = np.count_nonzero(((cosines >= best - _TIE) | ~finite) & ~right, axis=1)
        found.append(np.where(np.isfinite(best[:, 0]), ahead, np.inf))
    return np.concatenate(found)


def _image_id(example: Row) -> str:
    return example.get("image_id", example["id"])


class Retrieval(Metric):
    """Ranks the whole set both ways. An image is found at k if any of its captions is among the first k.

    A caption that several images have is one candidate, and right for each of them.
    """

    names = (*(f"{direction}_recall_at_{cut}" for direction in _DIRECTIONS for cut in _CUTS), "mean_recall")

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
        recalls = [float(np.mean(own < cut)) for own in both for cut in _CUTS]
        found = dict(zip(self.names, [*recalls, sum(recalls) / len(recalls)], strict=True))
        return found | {"temperature": self._temperature}

    def details(self) -> list[Section]:
        (images, texts), captions = self._embeddings(), list(self._texts)
        pictures = [
            (f"{own}\nnearest: {captions[np.argmax(texts @ image)]}", thumbnail)
            for image, (own, thumbnail) in zip(images, self._shown, strict=False)
        ]
        return [Gallery("Images, each with its caption and the nearest one", pictures)]


class EmbeddingAccuracy(Metric):
    """Classifies each image by the nearest training images, and by the nearest class's prompts."""

    names = ("knn_accuracy", "zero_shot_accuracy")

    def __init__(self, prompts: Sequence[Sequence[str]], neighbours: int) -> None:
        self._prompts, self._neighbours = prompts, neighbours
        self._queries: dict[str, Labelled] = {}

    def update(self, example: Row, prediction: Row) -> None:
        self._queries.setdefault(_image_id(example), (prediction["image_embedding"], example["label"]))
        self._any_image = example["image"]

    def result(self) -> dict[str, float]:
        queries = list(self._queries.values())
        asked = [{"image": self._any_image, "caption": prompt} for own in self._prompts for prompt in own]
        texts = np.array([row["text_embedding"] for row in self.run.predictions(asked)])
        classes = unit_length(texts.reshape(len(self._prompts), -1, texts.shape[-1]).mean(1))
        hits = [predicted_class(classes @ vector) == label for vector, label in queries]
        return {
            "knn_accuracy": knn_accuracy(queries, self._training(), self._neighbours),
            "zero_shot_accuracy": float(np.mean(hits)),
        }

    def _training(self) -> Iterator[Labelled]:
        seen = set()
        for example, row in self.run.training_predictions():
            if _image_id(example) not in seen:
                seen.add(_image_id(example))
                yield row["image_embedding"], example["label"]
