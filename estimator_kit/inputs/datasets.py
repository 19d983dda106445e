"""A run's splits as the network sees them: encoded, transformed, and cached within one memory budget."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from estimator_kit.compat import tf
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.inputs import pipeline, repair
from estimator_kit.inputs.base import TRAIN, VALIDATION, Prepared
from estimator_kit.inputs.loader import Arrays, Loader
from estimator_kit.inputs.source import Example, Facts, Source, fingerprints, is_same, spread
from estimator_kit.transforms.base import Chain, Tensors

log = logging.getLogger(__name__)


@dataclass
class Datasets:
    """Reads each split when it is first asked for, so that an export needs no data."""

    prepare: Callable[[], Prepared]
    """Lists the splits. It must cache its result."""
    encode: Callable[[Example], Example]
    facts: Facts
    chain: Chain
    cache_bytes: float
    eval_batch_size: int
    eval_limit: int | None
    """The most examples that an evaluation scores."""
    read_ahead: pipeline.ReadAhead = field(default_factory=pipeline.ReadAhead)
    loaders: dict[tuple[str, str], Loader] = field(default_factory=dict)
    extra_splits: dict[str, Source] = field(default_factory=dict)
    """Splits that the data class does not list, such as that of `evaluate --input`."""

    def source(self, split: str) -> Source:
        """Returns a split's encoded examples."""
        if split in self.extra_splits:
            return self.extra_splits[split].map(self.encode)
        data = self.prepare()
        if split not in data.splits:
            raise UserError(f"The data has no split '{split}'. {suggest(split, self.facts.counts | data.splits)}")
        if data.labels != self.facts.labels:
            raise UserError(
                f"The data's classes are {listing(data.labels)}, but the run's are {listing(self.facts.labels)}."
            )
        return data.splits[split].map(self.encode)

    def training(self) -> Loader:
        """Returns the training split, through the transforms before the first random one."""
        if ("training", TRAIN) not in self.loaders:
            loader = Loader(self.source(TRAIN), self.chain.split()[0], self.facts.specs(), keep_examples=False)
            loader.cache_within(self.free_bytes())
            self.loaders["training", TRAIN] = loader
        return self.loaders["training", TRAIN]

    def training_batches(self, stream: pipeline.Stream) -> tf.data.Dataset:
        """Returns the endless, augmented training input."""
        loader = self.training()
        read_ahead = None if loader.cached_bytes else self.read_ahead
        return pipeline.training_batches(loader, self.chain.split()[1], stream, read_ahead)

    def evaluation(self, split: str, capped: bool = True) -> Loader:
        """Returns a split through the fixed form of all transforms. A cap takes evenly spread examples."""
        source, limit = self.source(split), self.eval_limit
        is_cut = capped and limit is not None and limit < len(source)
        if (key := ("capped" if is_cut else "whole", split)) not in self.loaders:
            loader = self.load(source.take(spread(len(source), limit or 0)) if is_cut else source, self.chain, split)
            loader.cache_within(self.free_bytes())
            self.loaders[key] = loader
        return self.loaders[key]

    def load(self, source: Source, chain: Chain, split: str | None = None) -> Loader:
        """Returns a loader of what the network reads for a source, which may be a `split` or part of one."""
        return Loader(source, chain, self.facts.specs(), keep_examples=True)

    def dummy_batch(self, size: int, chain: Chain) -> Arrays:
        """Returns what the network reads for the first few dummy examples."""
        loader = self.load(Source([""] * size, self.facts.dummy_example), chain)
        return loader.stack(loader[index] for index in range(size))

    def network_inputs(self, batch: Tensors) -> Tensors:
        """Does in an export's graph whatever `load` does after the transforms."""
        return batch

    def trackables(self) -> dict[str, Any]:
        """Returns the objects that an export must hold for `network_inputs`."""
        return {}

    def free_bytes(self) -> float:
        return self.cache_bytes - sum(loader.cached_bytes for loader in self.loaders.values())

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Raises the error that stopped an input pipeline, in place of TensorFlow's report of it."""
        try:
            yield
        except tf.errors.OpError as error:
            raise next(filter(None, (loader.failure for loader in self.loaders.values())), error) from None

    def is_unchanged(self, split: str, repair_file: str) -> bool:
        """Whether a split holds what it held when the run began, apart from the repair of a bad file."""
        splits, saved = self.prepare().splits, self.facts.fingerprints
        if split not in saved or split not in splits:
            return True
        found = fingerprints({split: splits[split]})[split]
        return is_same(found, saved[split]) or repair.is_repair(repair_file, splits, saved)

    def changes_since(self, saved: Facts, repair_file: str) -> list[str]:
        """Describes how the data differs from that of a run with the `saved` facts."""
        facts = self.facts
        if facts.labels != saved.labels:
            return [f"data: the classes were {listing(saved.labels)} and are now {listing(facts.labels)}"]
        for name, old in saved.fields.items():
            if facts.fields.get(name, old).dtype != old.dtype:
                return [f"data: '{name}' was read as {old.dtype}, and is {facts.fields[name].dtype}"]
        changes = [
            f"data: the files of the split '{split}' have changed "
            f"({saved.counts.get(split, 0)} examples then, {facts.counts.get(split, 0)} now), or how they are read"
            for split in dict.fromkeys([*saved.fingerprints, VALIDATION])  # any other new split steers nothing
            if not is_same(facts.fingerprints.get(split), saved.fingerprints.get(split))
        ]
        if changes and repair.is_repair(repair_file, self.prepare().splits, saved.fingerprints):
            log.info("The bad example that stopped the run has been repaired or removed.")
            return []
        return changes
