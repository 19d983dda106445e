"""Reads a source through deterministic transforms: once into memory if it fits, else on demand."""

import collections
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import host_function
from estimator_kit.errors import KitError, UserError
from estimator_kit.inputs.source import Example, Source, spread
from estimator_kit.transforms.base import INPUT_SIZES, Chain

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
THREADS = min(32, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
_SAMPLES, _QUICK_SECONDS = 8, 0.0007
_BATCH_BYTES = 2**28


class BadExample(UserError):
    """One example cannot be read or used."""

    def __init__(self, example_id: str, message: str) -> None:
        super().__init__(message)
        self.example_id = example_id


@dataclass(frozen=True)
class Loaded:
    example: Example
    """The example as the source gave it, with its `id`."""
    arrays: Arrays
    """Its numeric fields after the transforms."""


class Loader:
    """Reads and transforms examples with the given `specs`. With `keep_examples`, the originals come along."""

    def __init__(self, source: Source, chain: Chain, specs: dict[str, tf.TensorSpec], keep_examples: bool) -> None:
        self.source, self._specs, self._keep_examples = source, specs, keep_examples
        self._transform = host_function(chain.apply, specs) if chain.changes() else None
        self._chain = chain
        self._cache: list[Loaded] | None = None
        self.specs = transformed_specs(chain.apply, specs)
        self.cached_bytes = 0
        self.failure: KitError | None = None
        """The last bad file. Raised inside `tf.data`, it would come out as TensorFlow's error."""

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Loaded:
        return self._cache[index] if self._cache else self._load(index)

    def cache_within(self, budget: float) -> None:
        """Loads everything, if that takes at most `budget` bytes. It finds any bad file before training."""
        if self.source.block > 1:
            return
        samples = [_bytes(self._load(index)) for index in spread(len(self), _SAMPLES)]
        if np.mean(samples) * len(self) > budget:
            return
        cache, total = [], 0
        for loaded in in_threads(self._load, range(len(self))):
            cache.append(loaded)
            if (total := total + _bytes(loaded)) > budget:
                return
        self._cache, self.cached_bytes = cache, total
        for name, spec in self.specs.items():
            if len(shapes := {loaded.arrays[name].shape for loaded in cache}) == 1:
                self.specs[name] = tf.TensorSpec(shapes.pop(), spec.dtype)

    def stack(self, rows: Iterable[Loaded]) -> Arrays:
        arrays = [row.arrays for row in rows]
        return {
            name: np.array([each[name] for each in arrays], spec.dtype.as_numpy_dtype)
            for name, spec in self.specs.items()
        }

    def batches(self, size: int, bad: dict[int, str] | None = None) -> Iterator[dict[int, Loaded]]:
        """Yields every example once, in batches of equal shapes. Given `bad`, notes unreadable ones there."""
        rows = enumerate(self._cache) if self._cache else readable(self._load, range(len(self)), bad)
        waiting: dict[Any, dict[int, Loaded]] = {}
        held = 0
        for index, row in rows:
            shapes = tuple(array.shape for array in row.arrays.values())
            waiting.setdefault(shapes, {})[index] = row
            held += _bytes(row)
            if len(waiting[shapes]) == size or held > _BATCH_BYTES:
                batch = waiting.pop(shapes if len(waiting[shapes]) == size else next(iter(waiting)))
                held -= sum(map(_bytes, batch.values()))
                yield batch
        yield from waiting.values()

    def _load(self, index: int) -> Loaded:
        try:
            example = {"id": self.source.ids[index], **self.source.read(index)}
            arrays = checked(example, self._specs)
        except files.StorageFailure as error:
            self.failure = error
            raise
        except UserError as error:
            self.failure = BadExample(self.source.ids[index], str(error))
            raise self.failure from None
        size = arrays["image"].shape[:2] if "image" in arrays else (0, 0)
        if self._transform and self._chain.changes(size):
            arrays = self._transform(arrays)
        else:
            arrays[INPUT_SIZES] = np.full([len(self._chain.transforms), 2], size, np.int32)
        return Loaded(example if self._keep_examples else {}, arrays)


def checked(example: Example, specs: dict[str, tf.TensorSpec]) -> Arrays:
    """Returns the fields of an example that `specs` names. Refuses one that is missing or does not fit."""
    arrays = {}
    for name, spec in specs.items():
        if name not in example:
            raise UserError(f"The example '{example['id']}' has no {name}.")
        array, what = np.asarray(example[name]), f"The {name} of the example '{example['id']}'"
        if not spec.shape.is_compatible_with(array.shape):
            raise UserError(f"{what} has shape {array.shape}; others have {spec.shape}.")
        require_exact(array, spec, what)
        arrays[name] = array
    return arrays


def require_exact(array: np.ndarray, spec: tf.TensorSpec, what: str) -> None:
    """Refuses values that a cast to an integer field would change."""
    if spec.dtype.is_integer and not np.can_cast(array.dtype, np.int32):
        with np.errstate(invalid="ignore"):
            changed = array != array.astype(np.int32)
        if changed.any():
            raise UserError(
                f"{what} holds {array[changed][0]}, but the field is int32, as the examples seen at the start were "
                "integers. Have the data class return floats for it in every example."
            )


def readable(read: Callable[[int], T], indices: Iterable[int], bad: dict[int, str] | None) -> Iterator[tuple[int, T]]:
    """Yields (index, example) in order, reading ahead in threads. Given `bad`, it notes errors there and goes on."""

    def attempt(index: int) -> list[tuple[int, T]]:
        try:
            return [(index, read(index))]
        except UserError as error:
            if bad is None:
                raise
            bad[index] = str(error)
            return []

    return itertools.chain.from_iterable(in_threads(attempt, indices))


def transformed_specs(function: Callable[..., Any], specs: dict[str, tf.TensorSpec]) -> dict[str, tf.TensorSpec]:
    """Returns the types and shapes of the fields that `function` makes of an example."""
    with tf.Graph().as_default():
        example = function({name: tf.compat.v1.placeholder(spec.dtype, spec.shape) for name, spec in specs.items()})
        return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in example.items()}


def in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Maps a function over items on all cores, in order, and only a little ahead of the reader.

    Quick calls are mostly Python, which threads only slow down. So it starts none while calls prove quick.
    """
    remaining, spent = iter(items), 0.0
    for count, item in enumerate(remaining):
        start = time.perf_counter()
        result = function(item)
        spent += time.perf_counter() - start
        yield result
        if spent > _QUICK_SECONDS * (count + 50):
            break
    with ThreadPoolExecutor(THREADS) as pool:
        ahead: collections.deque[Future[T]] = collections.deque()
        ahead.extend(pool.submit(function, item) for item in itertools.islice(remaining, 4 * THREADS))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(pool.submit(function, item) for item in itertools.islice(remaining, 1))


def _bytes(loaded: Loaded) -> int:
    values = {id(value): value for value in (*loaded.arrays.values(), *loaded.example.values())}
    return sum(getattr(value, "nbytes", 0) + 128 for value in values.values())
