"""A TF-Hub module as a frozen feature extractor."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.batch_of_one import with_batch_of_two
from estimator_kit.compat.paths import literal
from estimator_kit.config.options import Location, Options, PositiveInt, Strings
from estimator_kit.errors import UserError, listing, suggest
from estimator_kit.inputs.source import Source, fingerprints
from estimator_kit.model_fns.linear_eval.pooling import PoolMode, pool_to
from estimator_kit.pretrained.sources import resolve_module
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.transforms.base import Tensors

FEATURES = "image/"
"""Starts the names of the fields that hold an endpoint's features."""

_MERGES = {"avg": tf.reduce_mean, "max": tf.reduce_max}


class ModuleOptions(Options):
    """Which module to read, and how its endpoints become vectors."""

    hub_module: Location
    """A module's folder, a run directory or a TF-Hub handle."""
    input_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """For other people's modules, of which most take [0, 1]."""
    signature: str | None = None
    endpoints: Strings = []
    """By default all."""
    pool: PoolMode = "adaptive_max"
    """How a feature map is shrunk to about `max_features`."""
    max_features: PositiveInt = 9000
    merge_patches: Literal["avg", "max", "concat"] = "avg"
    """For transforms with `Patches`."""
    fresh_augmentation: bool = False
    """Runs the module on newly augmented images at every step, instead of once."""


class FrozenModule:
    """Computes a module's features. Make it in eager mode, for images of one `shape`, or stacks of them."""

    def __init__(self, options: ModuleOptions, shape: tf.TensorShape) -> None:
        self._options, self._shape = options, shape
        folder = _module_folder(options.hub_module)
        if ("config" in modules.description(folder)) == bool(options.input_range):
            raise UserError(
                f"model.input_range: {folder} is the kit's own, and takes raw pixels. Remove the key."
                if options.input_range
                else f"model.input_range is needed, as {folder} is not the kit's own. Most modules take [0, 1]."
            )
        paths = [
            os.path.join(folder, name)
            for name in files.files_under(folder)
            if name.startswith(("saved_model", "variables"))
        ]
        self.fingerprint = fingerprints({"": Source([], lambda number: {}, paths)})[""]
        self.tracked = tf.saved_model.load(
            literal(folder), tags=[] if files.exists(f"{folder}/tfhub_module.pb") else None
        )
        self._call = self._find_function()
        try:
            found = self._endpoints(tf.zeros([2, *shape[-3:]]))
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise UserError(
                f"model.hub_module does not take images of {shape[-3:]}; set data.transforms. {files.reason(error)}."
            ) from None
        usable = {
            name: each.shape[1:] for name, each in found.items() if each.dtype.is_floating and each.shape.rank in (2, 4)
        }
        for name in options.endpoints:
            if name not in usable:
                raise UserError(f"model.endpoints: the module has no endpoint '{name}'. {suggest(name, usable)}")
        if not usable:
            raise UserError(f"model.hub_module returns no vectors or feature maps, only {listing(found)}.")
        self._shapes = {name: usable[name] for name in options.endpoints or sorted(usable.keys() - {"probabilities"})}

    def __call__(self, batch: Tensors) -> Tensors:
        """Returns each endpoint's features for a batch of images: [batch, features]."""
        options, patches = self._options, self._shape[0] if self._shape.rank == 4 else 1
        found = with_batch_of_two(self._endpoints, tf.reshape(batch["image"], [-1, *self._shape[-3:]]))
        budget = options.max_features / (patches if options.merge_patches == "concat" else 1)
        features = {}
        for name, shape in self._shapes.items():
            x = pool_to(tf.ensure_shape(tf.cast(found[name], tf.float32), [None, *shape]), budget, options.pool)
            x = tf.reshape(x, [-1, patches, x.shape[-1]])
            merge = _MERGES.get(options.merge_patches)
            features[FEATURES + name] = merge(x, 1) if merge else tf.reshape(x, [-1, patches * x.shape[-1]])
        return features

    def _endpoints(self, images: tf.Tensor) -> Tensors:
        low, high = self._options.input_range or (0, 255)
        outputs = self._call(images * ((high - low) / 255) + low)
        if isinstance(outputs, list | tuple) and not hasattr(outputs, "_asdict"):
            outputs = {f"output_{index}": each for index, each in enumerate(outputs)}
        named = outputs._asdict() if hasattr(outputs, "_asdict") else outputs
        if not isinstance(named, Mapping):
            return {"default": outputs}
        nested = {name: tf.nest.flatten(each) for name, each in named.items()}
        return {
            name if len(parts) == 1 else f"{name}_{index}": part
            for name, parts in nested.items()
            for index, part in enumerate(parts)
        }

    def _find_function(self) -> Any:
        wanted, signatures = self._options.signature, self.tracked.signatures
        if not wanted and callable(self.tracked):
            return self.tracked
        for name in [wanted] if wanted else ("representation", "image_feature_vector", "serving_default", "default"):
            if name in signatures:
                return signatures[name]
        raise UserError(f"model.signature: choose one of the module's signatures: {listing(signatures)}.")


def _module_folder(handle: str) -> str:
    if handle.startswith(("http://", "https://")):
        return resolve_module(handle)
    if (run := RunDir(handle)).exists():
        name, exported = run.choose("best").name, run.exported_steps()
        if not exported:
            raise UserError(f"model.hub_module: {handle} has no export. Run: estimator-kit export --model_dir {handle}")
        return run.export_folder(name if run.is_exported(name) else exported[-1])
    if not modules.is_complete(handle):
        raise UserError(f"model.hub_module: {handle} is neither a module's folder nor a run directory.")
    return handle
