"""Replaces a data set's images with a frozen module's features, which are computed once and kept."""

import hashlib
import logging
import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.errors import UserError
from estimator_kit.inputs import pipeline
from estimator_kit.inputs.base import TRAIN
from estimator_kit.inputs.datasets import Datasets
from estimator_kit.inputs.loader import Arrays, Loader, transformed_specs
from estimator_kit.inputs.source import Facts, Source, fingerprints
from estimator_kit.model_fns.linear_eval.frozen_module import FEATURES, FrozenModule, ModuleOptions
from estimator_kit.report import terminal
from estimator_kit.transforms.base import Chain, Tensors

log = logging.getLogger(__name__)
_SAVED_PREFIX = "features_"


def feature_widths(facts: Facts) -> dict[str, int]:
    """Returns the number of features of each endpoint, as a run has saved them."""
    return {name.removeprefix(_SAVED_PREFIX): width for name, width in facts.extra["features"].items()}


@dataclass(kw_only=True)
class FeatureDatasets(Datasets):
    """Wraps each source of images in a source of their features. A new run adds the module's facts to its own."""

    options: ModuleOptions

    def __post_init__(self) -> None:
        if "features" not in self.facts.extra:
            outputs = self._function.structured_outputs.items()
            widths = {_SAVED_PREFIX + name.removeprefix(FEATURES): int(each.shape[1]) for name, each in outputs}
            extra = self.facts.extra | {"features": widths, "front": self._module.fingerprint}
            self.facts = self.facts.model_copy(update={"extra": extra})

    def training(self) -> Loader:
        return super().training() if self.options.fresh_augmentation else self.evaluation(TRAIN, capped=False)

    def training_batches(self, stream: pipeline.Stream) -> tf.data.Dataset:
        if self.options.fresh_augmentation:
            return super().training_batches(stream).map(self._in_pipeline)
        return pipeline.training_batches(self.training(), Chain([]), stream)

    def load(self, source: Source, chain: Chain, split: str | None = None) -> Loader:
        images = super().load(source, chain)
        specs = self._specs() | {"label": images.specs["label"]}
        layout = np.dtype([(name, spec.dtype.as_numpy_dtype, tuple(spec.shape)) for name, spec in specs.items()])
        if split is None or layout.itemsize * len(source) <= self.free_bytes():
            table = self._fill(np.empty(len(source), layout), images)
        else:
            table = self._on_disk(images, layout, fingerprints({split: source}))
        columns = {name: table[name] for name in specs}
        features = Source(source.ids, lambda index: {name: column[index] for name, column in columns.items()})
        return Loader(features, Chain([]), specs, keep_examples=True)

    def network_inputs(self, batch: Tensors) -> Tensors:
        return self._module(batch)

    def trackables(self) -> dict[str, Any]:
        return {"front": self._module.tracked}

    def changes_since(self, saved: Facts, repair_file: str) -> list[str]:
        if saved.extra.get("front") != self.facts.extra["front"]:
            return ["model: the frozen module has changed"]
        return super().changes_since(saved, repair_file)

    @cached_property
    def _image_shape(self) -> tf.TensorShape:
        shape = transformed_specs(self.chain.apply, self.facts.specs())["image"].shape
        if not shape.is_fully_defined():
            raise UserError("data.transforms: a frozen module needs one size in evaluation too. Use Resize or Crop.")
        return shape

    @cached_property
    def _module(self) -> FrozenModule:
        module = eagerly(lambda: FrozenModule(self.options, self._image_shape))
        if self.facts.extra.get("front", module.fingerprint) != module.fingerprint:
            raise UserError(f"{self.options.hub_module} is no longer the one that this run was trained on.")
        return module

    @cached_property
    def _function(self) -> Any:
        spec = {"image": tf.TensorSpec([None, *self._image_shape])}
        return eagerly(lambda: tf.function(self._module.__call__, autograph=False).get_concrete_function(spec))

    def _specs(self) -> dict[str, tf.TensorSpec]:
        return {FEATURES + name: tf.TensorSpec([width]) for name, width in feature_widths(self.facts).items()}

    def _extract(self, images: np.ndarray) -> Arrays:
        return eagerly(lambda: tf.nest.map_structure(np.asarray, self._function({"image": tf.constant(images)})))

    def _in_pipeline(self, batch: Tensors) -> Tensors:
        """Replaces the images of an augmented training batch with their features."""
        specs, rest = self._specs(), {name: rows for name, rows in batch.items() if name != "image"}

        def extract(images: np.ndarray) -> list[np.ndarray]:
            return list(map(self._extract(images).__getitem__, specs))

        values = tf.nest.flatten(tf.numpy_function(extract, [batch["image"]], [tf.float32] * len(specs)))
        shapes = [[batch["image"].shape[0], *spec.shape] for spec in specs.values()]
        return rest | dict(zip(specs, map(tf.ensure_shape, values, shapes), strict=True))

    def _fill(self, table: np.ndarray, images: Loader) -> np.ndarray:
        with terminal.Meter("Features", len(images)).shown() as meter:
            for batch in meter.counting(images.batches(self.eval_batch_size), len):
                arrays = images.stack(batch.values())
                for name, values in ({"label": arrays["label"]} | self._extract(arrays["image"])).items():
                    table[name][list(batch)] = values
        return table

    def _on_disk(self, images: Loader, layout: np.dtype, data: dict[str, str]) -> np.ndarray:
        """Maps a file in the user's cache, which is named after all that the features depend on."""
        identity = repr([self._module.fingerprint, self.options.plain(), self.chain, layout, self.facts, data])
        folder = os.path.join(files.user_cache(), "features")
        path = os.path.join(folder, hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32] + ".npy")
        if not os.path.exists(path):
            os.makedirs(folder, exist_ok=True)
            needed, free = layout.itemsize * len(images) / 2**30, shutil.disk_usage(folder).free / 2**30
            if needed > free * 0.9:
                raise UserError(
                    f"The features need {needed:.1f} GB, and {folder} has {free:.1f} GB free. "
                    "Free some, lower model.max_features, list fewer model.endpoints, or set XDG_CACHE_HOME."
                )
            log.info("Keeping %.1f GB of features in %s.", needed, path)
            with files.scratch_beside(path) as partial:
                self._fill(table := np.lib.format.open_memmap(partial, "w+", layout, (len(images),)), images)
                table.flush()
                os.replace(partial, path)
        return np.asarray(np.load(path, mmap_mode="r"))
