"""Classification metrics for the prediction `probabilities`, and a table of the most frequent errors."""

import collections
from collections.abc import Sequence

from estimator_kit.metrics.base import NO_CLASS, Metric, Row, Section, Table, class_name, predicted_class

_MAX_CLASSES_IN_MATRIX, _MAX_ERRORS = 40, 20


class LabelScores(Metric):
    """Accuracy, per-class F1 and a confusion matrix. `macro_f1` averages the classes that occur or are predicted."""

    names = ("accuracy", "macro_f1")

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._confusion: collections.Counter[tuple[int, int]] = collections.Counter()

    def update(self, example: Row, prediction: Row) -> None:
        self._confusion[int(example["label"]), predicted_class(prediction["probabilities"])] += 1

    def _by_class(self) -> dict[int, tuple[float, float, float, int]]:
        """Returns (precision, recall, F1, support) by class index."""
        true, predicted = collections.Counter[int](), collections.Counter[int]()
        for (label, answer), count in self._confusion.items():
            true[label] += count
            predicted[answer] += count
        scores = {}
        for label in sorted((true | predicted).keys() - {NO_CLASS}):
            hits, support, positives = self._confusion[label, label], true[label], predicted[label]
            scores[label] = hits / (positives or 1), hits / (support or 1), 2 * hits / (positives + support), support
        return scores

    def result(self) -> dict[str, float]:
        f1 = {f"f1/{self._labels[label]}": scores[2] for label, scores in self._by_class().items()}
        correct = sum(count for (label, answer), count in self._confusion.items() if label == answer)
        return {"accuracy": correct / self._confusion.total(), "macro_f1": sum(f1.values()) / len(f1), **f1}

    def details(self) -> list[Section]:
        by_class, names = self._by_class(), self._labels
        scores = [[names[label], *values] for label, values in by_class.items()]
        shown = sorted(sorted(by_class, key=lambda label: -by_class[label][3])[:_MAX_CLASSES_IN_MATRIX])
        matrix = [[names[label], *(self._confusion[label, answer] for answer in shown)] for label in shown]
        part = "" if len(shown) == len(by_class) else f" of the {len(shown)} largest classes"
        return [
            Table("Scores by class", ["class", "precision", "recall", "F1", "examples"], scores),
            Table(f"Confusion matrix{part}", ["true \\ predicted", *(names[label] for label in shown)], matrix),
        ]


class FrequentErrors(Metric):
    """Reports the most often misclassified spans, each with an example of its context. It has no scalar result."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._seen: collections.Counter[tuple[str, str]] = collections.Counter()
        self._errors: collections.Counter[tuple[str, str, str]] = collections.Counter()
        self._contexts: dict[tuple[str, str, str], str] = {}

    def update(self, example: Row, prediction: Row) -> None:
        span, label = example.get("span", example["id"]).strip(), self._labels[example["label"]]
        self._seen[span, label] += 1
        if (answer := class_name(self._labels, predicted_class(prediction["probabilities"]))) != label:
            self._errors[span, label, answer] += 1
            context = f"{example.get('left', '')[-40:]}[{span}]{example.get('right', '')[:40]}"
            self._contexts.setdefault((span, label, answer), context)

    def result(self) -> dict[str, float]:
        return {}

    def details(self) -> list[Section]:
        commonest = self._errors.most_common(_MAX_ERRORS)
        rows = [[*key, count, self._seen[key[:2]], self._contexts[key]] for key, count in commonest]
        return [Table("The most frequent errors", ["span", "label", "taken for", "errors", "of", "for example"], rows)]
