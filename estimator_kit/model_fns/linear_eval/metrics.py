"""The metrics of linear evaluation."""

from collections.abc import Sequence

from estimator_kit.metrics.base import MeanOverExamples, Metric, Row, in_top
from estimator_kit.metrics.neighbours import Labelled, knn_accuracy


class EndpointAccuracy(MeanOverExamples):
    """Top-1 and top-5 accuracy of each endpoint's classifier.

    `top1_accuracy` and `top5_accuracy` repeat those of the endpoint `chosen`, by default the one with the best top-1.
    """

    def __init__(self, endpoints: Sequence[str], chosen: str | None = None) -> None:
        super().__init__()
        self._endpoints, self._chosen = endpoints, chosen
        suffixes = ["", *(f"_{name}" for name in endpoints)]
        self.names = tuple(f"top{k}_accuracy{suffix}" for suffix in suffixes for k in (1, 5))

    def score(self, example: Row, prediction: Row) -> tuple[float, ...]:
        probabilities = [prediction[f"probabilities_{name}"] for name in self._endpoints]
        # The two zeros are placeholders, which `result` replaces.
        return (0, 0, *(in_top(each, int(example["label"]), k) for each in probabilities for k in (1, 5)))

    def result(self) -> dict[str, float]:
        results = super().result()
        best = self._chosen or max(self._endpoints, key=lambda name: results[f"top1_accuracy_{name}"])
        return results | {f"top{k}_accuracy": results[f"top{k}_accuracy_{best}"] for k in (1, 5)}


class NearestNeighbours(Metric):
    """The accuracy of a k-nearest-neighbour classifier on the features in one `field` of the examples."""

    names = ("knn_accuracy",)

    def __init__(self, field: str, neighbours: int) -> None:
        self._field, self._neighbours = field, neighbours
        self._queries: list[Labelled] = []

    def update(self, example: Row, prediction: Row) -> None:
        self._queries.append((example[self._field], example["label"]))

    def result(self) -> dict[str, float]:
        training = ((example[self._field], example["label"]) for example in self.run.training_examples())
        return {"knn_accuracy": knn_accuracy(self._queries, training, self._neighbours)}
