"""Predicts with a loaded model, or with the average of several."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from estimator_kit.compat import tf
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.inputs.base import Data
from estimator_kit.inputs.formats import conversion
from estimator_kit.inputs.loader import Arrays, Loader, readable, require_exact
from estimator_kit.inputs.pixel_format import PixelFormat, Pixels
from estimator_kit.inputs.source import Example, Source
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import Model
from estimator_kit.transforms.base import Chain


@dataclass(frozen=True)
class LoadedModel:
    """The signatures of one set of weights, and the classes that read their inputs and post-process their outputs."""

    model: Model
    data: Data
    step: int
    batch_size: int
    signatures: dict[str, Callable[..., Any]] = field(default_factory=dict)
    owner: Any = None
    """Keeps the variables alive."""
    others: Sequence["LoadedModel"] = ()
    """The further members of an ensemble."""

    @property
    def pixels(self) -> PixelFormat:
        """The format that these weights take images in."""
        return self.model.facts.pixels.updated(self.data.pixels)

    @property
    def input_pixels(self) -> PixelFormat:
        """The format to read images in. Its range covers those of all members, as folds differ a little in theirs."""
        lows, highs = zip(*(member.pixels.span for member in (self, *self.others)), strict=True)
        covering = (min(lows), max(highs))
        return self.pixels if covering == self.pixels.span else self.pixels.updated(Pixels(range=list(covering)))

    def averaged_with(self, others: Sequence["LoadedModel"]) -> Self:
        """Returns the ensemble of this model and others. Refuses models whose predictions do not line up."""
        key = self.model.export_spec().ensemble_key
        for other in others:
            if key is None or other.model.export_spec().ensemble_key != key:
                names = [f"{each.name} of {listing(each.facts.labels)}" for each in (self.model, other.model)]
                raise UserError(
                    f"These cannot be averaged: {names[0]}, and {names[1]}. Only scores for the same classes can; "
                    "embeddings and boxes of different models do not line up."
                )
            if other.pixels.bands != self.pixels.bands:
                raise UserError(
                    f"These cannot be averaged: one has data.pixels.bands {self.pixels.bands}, and another "
                    f"{other.pixels.bands}. Choose models that read the same bands."
                )
        return replace(self, others=others)

    def predict(self, example: Example) -> Row:
        """Returns the prediction for one example, after checking its fields."""
        model = self.model
        known = ("id", *model.inputs, *model.targets, *model.texts)
        for name, value in example.items():
            if model.texts and name not in known:  # a text that is left out counts as empty
                raise UserError(f"{model.name} takes no '{name}'. {suggest(name, known)}")
            if name in model.texts and not isinstance(value, str):
                raise UserError(f"{name}: expected the text of one example, got {type(value).__name__}.")
        if "image" in example:
            example = example | {"image": conversion.convert_array(example["image"], self.input_pixels)}
        encoded, batch = model.encode(example), {}
        for name, spec in self._specs(encoded).items():
            batch[name] = rows = np.asarray(encoded[name])[None]
            if rows.dtype.kind not in "biuf" or not spec.shape.is_compatible_with(rows.shape[1:]):
                raise UserError(f"{name}: expected numbers of shape {spec.shape}, got {rows.dtype} {rows.shape[1:]}.")
            require_exact(rows, spec, name)
        return next(self._predict_batch(batch))

    def open(self, path: str) -> Source:
        """Lists the examples at a path, through the data class."""
        with conversion.paging(self.pixels):
            source = self.data.open(path, self.model.facts)
        if not len(source):
            raise UserError(f"--input: {path} holds no examples.")
        return source

    def over(self, source: Source, bad: dict[int, str] | None = None) -> Iterator[tuple[Example, Row]]:
        """Yields (example, prediction) pairs, in constant memory. Given `bad`, notes unreadable examples there."""
        encoded = conversion.in_format(source, self.input_pixels).map(self.model.encode)
        first = next(readable(encoded.read, range(len(source)), bad), None)
        if first is None:
            return
        loader = Loader(encoded, Chain([]), self._specs(first[1]), keep_examples=True)
        for batch in loader.batches(self.batch_size, bad):
            arrays = {name: np.stack([row.arrays[name] for row in batch.values()]) for name in loader.specs}
            yield from zip((row.example for row in batch.values()), self._predict_batch(arrays), strict=True)

    def _specs(self, example: Example) -> dict[str, tf.TensorSpec]:
        model = self.model
        if not any(set(fields) <= example.keys() for fields in model.signatures().values()):
            raise UserError(f"{model.name} needs {listing(model.inputs)}, but the example has {listing(example)}.")
        return {name: model.facts.fields[name].spec for name in model.inputs if name in example}

    def _predict_batch(self, batch: Arrays) -> Iterator[Row]:
        members = [self, *self.others]
        for rows in zip(*(member._run(batch, self.input_pixels) for member in members), strict=True):
            if self.others:
                parts = [
                    each.model.export_spec().ensemble_outputs(row) for each, row in zip(members, rows, strict=True)
                ]
                shared = [name for name in parts[0] if all(name in part for part in parts)]
                rows = ({name: sum(part[name] for part in parts) / len(parts) for name in shared},)
            yield self.model.decide(rows[0])

    def _run(self, batch: Arrays, pixels: PixelFormat) -> list[Row]:
        """Calls the signatures that cover the batch's fields, those with the most inputs first."""
        if "image" in batch:
            batch = batch | {"image": conversion.rescale(batch["image"], pixels, self.pixels)}
        specs, used, outputs = self.model.facts.specs(), set[str](), dict[str, Any]()
        for name, fields in sorted(self.model.signatures().items(), key=lambda pair: -len(pair[1])):
            if set(fields) <= batch.keys() and not set(fields) <= used:
                used.update(fields)
                outputs |= self.signatures[name](**{each: tf.cast(batch[each], specs[each].dtype) for each in fields})
        return [dict(zip(outputs, row, strict=True)) for row in zip(*map(np.asarray, outputs.values()), strict=True)]
