"""Scores by class for the prediction `probabilities`, and the spans that are most often mistaken."""

import collections
from collections.abc import Sequence

from estimator_kit.metrics.base import NO_CLASS, Metric, Row, Section, Table, class_name, predicted_class

_MOST_CLASSES_IN_MATRIX, _MOST_ERRORS = 40, 20


class LabelScores(Metric):
    """`macro_f1` is the mean over the classes that occur or are predicted."""

    names = ("accuracy", "macro_f1")

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()

    def update(self, example: Row, prediction: Row) -> None:
        self._pairs[int(example["label"]), predicted_class(prediction["probabilities"])] += 1

    def _by_class(self) -> dict[int, tuple[float, float, float, int]]:
        """(precision, recall, F1, examples)."""
        true, said = collections.Counter[int](), collections.Counter[int]()
        for (label, answer), count in self._pairs.items():
            true[label] += count
            said[answer] += count
        hits = {label: self._pairs[label, label] for label in sorted(true | said) if label != NO_CLASS}
        return {
            label: (
                hit / (said[label] or 1),
                hit / (true[label] or 1),
                2 * hit / (said[label] + true[label]),
                true[label],
            )
            for label, hit in hits.items()
        }

    def result(self) -> dict[str, float]:
        f1 = {f"f1/{self._labels[label]}": scores[2] for label, scores in self._by_class().items()}
        right = sum(count for (label, answer), count in self._pairs.items() if label == answer)
        return {"accuracy": right / self._pairs.total(), "macro_f1": sum(f1.values()) / len(f1), **f1}

    def details(self) -> list[Section]:
        by_class, names = self._by_class(), self._labels
        scores = [[names[label], *own] for label, own in by_class.items()]
        shown = sorted(sorted(by_class, key=lambda label: -by_class[label][3])[:_MOST_CLASSES_IN_MATRIX])
        matrix = [[names[label], *(self._pairs[label, answer] for answer in shown)] for label in shown]
        part = "" if len(shown) == len(by_class) else f" of the {len(shown)} largest classes"
        return [
            Table("Scores by class", ["class", "precision", "recall", "F1", "examples"], scores),
            Table(f"Confusion matrix{part}", ["true \\ predicted", *(names[label] for label in shown)], matrix),
        ]


class FrequentErrors(Metric):
    """Adds no number: only a table of the spans with the most errors, each with one of its contexts."""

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
        commonest = self._errors.most_common(_MOST_ERRORS)
        rows = [[*key, count, self._seen[key[:2]], self._contexts[key]] for key, count in commonest]
        return [Table("The most frequent errors", ["span", "label", "taken for", "errors", "of", "for example"], rows)]
