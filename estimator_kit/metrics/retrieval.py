"""Metrics of the predictions `image_embedding` and `text_embedding`, which have length 1."""

from collections.abc import Iterator, Sequence

import numpy as np

from estimator_kit.metrics import drawing
from estimator_kit.metrics.base import Gallery, Metric, Row, Section
from estimator_kit.metrics.neighbours import Labelled, knn_accuracy, unit_length

_DIRECTIONS, _CUTS = ("image_to_text", "text_to_image"), (1, 5, 10)
_CHUNK, _SHOWN = 256, 12
_TIE = 1e-6
"""Cosines this close are equal: rounding differs with the batch size."""


def ranks(queries: np.ndarray, wanted: np.ndarray, candidates: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each query, how many wrong candidates come before the first whose owner is the wanted one.

    A tie counts against the query, so a model that has collapsed to one point scores nothing.
    """
    found = []
    for start in range(0, len(queries), _CHUNK):
        cosines, right = queries[start : start + _CHUNK] @ candidates.T, wanted[start : start + _CHUNK, None] == owners
        best = np.where(right, cosines, -np.inf).max(1, keepdims=True)
        found.append(np.count_nonzero((cosines >= best - _TIE) & ~right, axis=1))
    return np.concatenate(found)


def _image_id(example: Row) -> str:
    return example.get("image_id", example["id"])


class Retrieval(Metric):
    """Ranks the whole set both ways. An image is found at k if any of its captions is among the first k."""

    names = (*(f"{direction}_recall_at_{cut}" for direction in _DIRECTIONS for cut in _CUTS), "mean_recall")

    def __init__(self) -> None:
        self._images: dict[str, tuple[int, np.ndarray]] = {}
        self._texts: list[tuple[int, np.ndarray, str]] = []
        self._thumbnails: list[np.ndarray] = []

    def update(self, example: Row, prediction: Row) -> None:
        number, _ = self._images.setdefault(_image_id(example), (len(self._images), prediction["image_embedding"]))
        self._texts.append((number, prediction["text_embedding"], example["caption"]))
        self._temperature = float(prediction["temperature"])
        if number == len(self._thumbnails) < _SHOWN:
            self._thumbnails.append(drawing.thumbnail(example["image"], 96))

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Image embeddings, text embeddings, and the number of each text's image."""
        owners, texts, _ = zip(*self._texts, strict=True)
        return np.array([vector for _, vector in self._images.values()]), np.array(texts), np.array(owners)

    def result(self) -> dict[str, float]:
        images, texts, owners = self._arrays()
        numbers = np.arange(len(images))
        both = ranks(images, numbers, texts, owners), ranks(texts, owners, images, numbers)
        recalls = [float(np.mean(own < cut)) for own in both for cut in _CUTS]
        found = dict(zip(self.names, [*recalls, sum(recalls) / len(recalls)], strict=True))
        return found | {"temperature": self._temperature}

    def details(self) -> list[Section]:
        images, texts, owners = self._arrays()
        pictures = []
        for number, thumbnail in enumerate(self._thumbnails):
            own, nearest = (self._texts[np.argmax(each)][2] for each in (owners == number, texts @ images[number]))
            pictures.append((f"{own}\nnearest: {nearest}", thumbnail))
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
        return {
            "knn_accuracy": knn_accuracy(queries, self._training(), self._neighbours),
            "zero_shot_accuracy": float(np.mean([(classes @ vector).argmax() == label for vector, label in queries])),
        }

    def _training(self) -> Iterator[Labelled]:
        seen = set()
        for example, row in self.run.training_predictions():
            if _image_id(example) not in seen:
                seen.add(_image_id(example))
                yield row["image_embedding"], example["label"]
