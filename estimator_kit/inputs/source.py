"""A source of examples, and the frozen facts about a data set."""

import hashlib
import itertools
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.inputs.pixel_format import PixelFormat

Example = dict[str, Any]
"""Arrays and numbers by name. Anything else, such as text, stays on the host."""

_OPEN_AXES = {"image": 2, "mask": 2}
"""How many leading axes of a kind of field may differ between examples."""
_SAMPLES = 9
HASHED_FILES, HASHED_BYTES = 20_000, 2**30
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet")


class Lazy(Sequence[Any]):
    """A sequence whose items are made when they are asked for."""

    def __init__(self, length: int, item: Callable[[int], Any]) -> None:
        self._length, self._item = length, item

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._item(range(self._length)[index])


@dataclass(frozen=True)
class Source:
    """The examples of one split, which can be read by their index, from several threads at once."""

    ids: Sequence[str]
    """A stable name for each example. A hold-out hashes them, and `predict` writes them."""
    read: Callable[[int], Example]
    """Returns the example at an index, the same every time: a dict of arrays, numbers and text."""
    files: Sequence[str] = ()
    """The files that the examples come from. A resumed run is refused if they have changed."""
    block: int = 1
    """How many neighbouring examples are cheapest to read together. Above 1, the source is always streamed."""
    originals: Sequence[str] = ()
    """The file of each example's image, if the image is that whole file. `convert` then copies its bytes."""
    image_files: Sequence[str] = ()
    """The file that holds each example's image. Their headers show which images are deep."""

    def __post_init__(self) -> None:
        for name in ("files", "originals"):
            if len(paths := getattr(self, name)) and not isinstance(paths[0], str):
                object.__setattr__(self, name, list(map(os.fspath, paths)))

    def __len__(self) -> int:
        return len(self.ids)

    def map(self, function: Callable[[Example], Example]) -> "Source":
        """Returns a source that applies `function` to each example as it is read."""
        return replace(self, read=lambda index: function(self.read(index)))

    def samples(self) -> list[Example]:
        """Reads a few evenly spread examples."""
        return [self.read(index) for index in spread(len(self), _SAMPLES)]

    def take(self, indices: Sequence[int]) -> "Source":
        """Returns a source of the examples at these indices."""
        chosen = np.asarray(indices, np.int32)
        return replace(
            self,
            ids=Lazy(len(chosen), lambda position: self.ids[chosen[position]]),
            read=lambda position: self.read(chosen[position]),
            originals=self.originals and Lazy(len(chosen), lambda position: self.originals[chosen[position]]),
            image_files=self.image_files and Lazy(len(chosen), lambda position: self.image_files[chosen[position]]),
        )


class Field(BaseModel):
    """The type and shape of one numeric field of an example."""

    model_config = ConfigDict(frozen=True)
    dtype: str
    shape: list[int | None]
    typical_shape: list[int]

    @property
    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec(self.shape, self.dtype)


class Facts(BaseModel):
    """What is known of a data set once it has been listed. It is saved with the run, and with each export."""

    model_config = ConfigDict(frozen=True)
    labels: list[str] = []
    class_weights: list[float] | None = None
    counts: dict[str, int | None] = {}
    fields: dict[str, Field] = {}
    fingerprints: dict[str, str] = {}
    extra: dict[str, Any] = {}
    """Whatever else a data class must remember."""
    studied: dict[str, Any] = {}
    """What the model's `study` found, such as a vocabulary."""
    pixels: PixelFormat = PixelFormat(legacy=True)
    """How image files become the network's input."""

    def specs(self) -> dict[str, tf.TensorSpec]:
        return {name: field.spec for name, field in self.fields.items()}

    def dummy_example(self, seed: int) -> Example:
        """Returns an example that any model can take: noise for floats, and 0 or 1 for integers."""

        def noise(name: str, shape: list[int]) -> np.ndarray:
            return np.random.RandomState(seed).uniform(0, 255 if name == "image" else 2, shape)

        return {name: np.asarray(noise(name, each.typical_shape), each.dtype) for name, each in self.fields.items()}


def page_id(name: str, page: int) -> str:
    """Returns the id of one page of the stack whose id is `name`."""
    return f"{name}#page{page:04}"


def file_id(example_id: str) -> str:
    """Returns an example's id without its page."""
    return re.sub(r"#page\d+$", "", example_id)


def spread(count: int, most: int) -> list[int]:
    """Returns up to `most` indices, spread evenly below `count`."""
    return sorted({index * count // most for index in range(most)}) if count else []


def is_float(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f"


def describe_fields(samples: Sequence[Example], ragged: Sequence[str] = ()) -> dict[str, Field]:
    """Infers the types and shapes of the numeric fields. Images are float32; other fields, float32 or int32."""
    fields = {}
    for name, value in samples[0].items():
        if isinstance(value, str | bytes) or np.asarray(value).dtype.kind not in "biuf":
            continue
        shapes = np.array([np.shape(sample[name]) for sample in samples], int)
        typical = np.sort(shapes, axis=0)[len(samples) // 2].tolist()
        is_open = [axis < _OPEN_AXES.get(name, name in ragged) for axis in range(len(typical))]
        fields[name] = Field(
            dtype="float32" if name == "image" or any(is_float(sample[name]) for sample in samples) else "int32",
            shape=[None if varies else size for varies, size in zip(is_open, typical, strict=True)],
            typical_shape=typical,
        )
    return fields


def fingerprints(sources: Mapping[str, Source]) -> dict[str, str]:
    """Hashes each split's ids, sample examples, file sizes and contents, but not paths or dates, so data may move.

    Up to 20,000 evenly spaced files are read, and of each its equal share of 1 GiB. A label table among many images
    would hardly be read, so a hash of the tables alone follows. Compare fingerprints with `is_same`.
    """
    digests, by_files, tails = {}, defaultdict(list), dict[str, str]()
    for split, source in sources.items():
        digest = digests[split] = hashlib.sha256()
        for name in source.ids:
            digest.update(f"{name}\n".encode(errors="surrogateescape"))
        for value in (value for sample in source.samples() for value in sample.values()):
            digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
        by_files[tuple(source.files)].append(split)
    for paths, splits in by_files.items():  # both sides of a hold-out have the same files, which are read once
        for part in itertools.chain([repr([files.size(path) for path in paths]).encode()], _sampled_contents(paths)):
            for split in splits:
                digests[split].update(part)
        tables = [path for path in paths if path.lower().endswith(TABLE_SUFFIXES)]
        checksums = [zlib.crc32(part) for part in _sampled_contents(tables)] if len(tables) < len(paths) else []
        tails |= dict.fromkeys(splits, f"{zlib.crc32(repr(checksums).encode()):08x}" if checksums else "")
    return {split: digest.hexdigest()[:32] + tails[split] for split, digest in digests.items()}


def is_same(found: str | None, saved: str | None) -> bool:
    """Whether a fingerprint matches a saved one, which may lack the hash of the tables. None is a missing split."""
    return found == saved or bool(found and saved and found.startswith(saved))


def _sampled_contents(paths: Sequence[str]) -> Iterator[bytes]:
    hashed = paths[:: 1 + len(paths) // HASHED_FILES]
    return (files.read_bytes(path, HASHED_BYTES // len(hashed)) for path in hashed)
