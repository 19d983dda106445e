"""Reads every example of a data set once, for `inspect`. Memory grows only by a digest for each example."""

import collections
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimator_kit.errors import UserError
from estimator_kit.inputs import folders
from estimator_kit.inputs.formats.images import page_count, read_raster
from estimator_kit.inputs.loader import readable
from estimator_kit.inputs.source import Example, Source

_CONTENT = ("image", "points", "tokens", "left", "span", "right")
"""The fields that make two examples duplicates. Of an example without any, all fields count."""
_DUPLICATES_SHOWN = 20


@dataclass(frozen=True)
class _Summary:
    """What is kept of one example."""

    digest: bytes
    fields: dict[str, dict[str, Any]]
    class_counts: np.ndarray


def survey(splits: Mapping[str, Source], labels: Sequence[str], check: Callable[[Example], Any]) -> dict[str, Any]:
    """Reads all examples, and goes on after bad ones.

    Args:
        splits: The sources by name.
        labels: The class names.
        check: Raises `UserError` for an example that can be read but not used.

    Returns:
        `splits`: for each, its `examples`, the shapes and ranges of its `fields`, and its `class_shares`.
        `duplicates`: the `count` of examples that an earlier split holds too, and the first few `pairs`.
        `bad`: the `split`, `id` and `error` of every bad example.
    """
    found: dict[str, Any] = {"splits": {}, "duplicates": {"count": 0, "pairs": []}, "bad": []}
    seen: dict[bytes, tuple[str, int]] = {}
    for split, source in splits.items():
        if twin := next((name for name in found["splits"] if splits[name].ids is source.ids), None):
            found["splits"][split] = found["splits"][twin]  # data.validate_on gives one split two names
            continue

        def summarize(index: int, source: Source = source) -> _Summary:
            check({"id": source.ids[index], **(example := source.read(index))})
            return _summarize(example, source.ids[index], len(labels))

        fields: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        counts, errors = np.zeros(len(labels) + 1, np.int64), dict[int, str]()
        for index, summary in readable(summarize, range(len(source)), errors):
            counts += summary.class_counts
            for name, extremes in summary.fields.items():
                _widen(fields[name], extremes)
            other, other_index = seen.setdefault(summary.digest, (split, index))
            if other != split:
                found["duplicates"]["count"] += 1
                if len(pairs := found["duplicates"]["pairs"]) < _DUPLICATES_SHOWN:
                    pairs.append({other: splits[other].ids[other_index], split: source.ids[index]})
        shares = dict(zip(labels, (counts[:-1] / counts[-1]).tolist(), strict=True)) if counts[-1] else {}
        found["splits"][split] = {"examples": len(source), "fields": dict(fields), "class_shares": shares}
        distinct = {error: index for index, error in sorted(errors.items())}  # an image may have several captions
        found["bad"] += [{"split": split, "id": source.ids[index], "error": error} for error, index in distinct.items()]
    return found


def damaged_images(folder: str) -> list[dict[str, Any]]:
    """Decodes every image below a folder, and returns entries of `bad` for those that fail."""
    paths, errors = folders.images_under(folder), dict[int, str]()

    def decode(index: int) -> None:
        for page in range(page_count(paths[index])):
            read_raster(paths[index], page)

    collections.deque(readable(decode, range(len(paths)), errors), maxlen=0)
    return [{"split": None, "id": None, "error": error} for _, error in sorted(errors.items())]


def _summarize(example: Example, example_id: str, classes: int) -> _Summary:
    digest, fields = hashlib.blake2b(digest_size=12), {}
    for name in [name for name in _CONTENT if name in example] or sorted(example):
        value = example[name]
        is_array = isinstance(value, np.ndarray)
        digest.update(repr(value.shape).encode() + value.tobytes() if is_array else ascii(value).encode())
    for name, value in example.items():
        if not isinstance(value, int | float | list | np.generic | np.ndarray):
            continue
        if (array := np.asarray(value)).dtype.kind not in "biuf":
            continue
        fields[name] = {"min_shape": list(array.shape), "max_shape": list(array.shape)}
        if array.size:
            fields[name] |= {"min": array.min().item(), "max": array.max().item()}
            if np.isnan(fields[name]["min"]):
                raise UserError(f"The {name} of the example '{example_id}' holds NaN.")
    return _Summary(digest.digest(), fields, _class_counts(example, classes))


def _class_counts(example: Example, classes: int) -> np.ndarray:
    """Returns the count of each class, followed by the number of labelled things: pixels, or the one example."""
    if classes and np.shape(example.get("labels", 0)) == (classes,):
        return np.append(example["labels"], 1).astype(np.int64)
    indices = np.ravel(example["mask"] if "mask" in example else example.get("label", []))
    indices = indices[(indices >= 0) & (indices < classes)] if indices.dtype.kind in "biu" else indices[:0]
    return np.append(np.bincount(indices.astype(np.int64), minlength=classes), len(indices))


def _widen(extremes: dict[str, Any], other: dict[str, Any]) -> None:
    """Updates the least and greatest value, and size of each axis, with those of one more example."""
    for key, value in other.items():
        choose = min if key.startswith("min") else max
        earlier = extremes.get(key, value)
        extremes[key] = list(map(choose, earlier, value)) if key.endswith("shape") else choose(earlier, value)
