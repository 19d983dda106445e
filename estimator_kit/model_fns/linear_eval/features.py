"""A frozen front's features as a source of their own: computed once, in memory or on disk."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.errors import UserError
from estimator_kit.inputs.loader import Arrays, Loader
from estimator_kit.inputs.source import Example, Source
from estimator_kit.model_fns.linear_eval.front import Front
from estimator_kit.report import terminal

log = logging.getLogger(__name__)


class Extractor:
    """Runs a front on arrays, from any thread."""

    def __init__(self, front: Front, specs: dict[str, tf.TensorSpec]) -> None:
        self.front, self.inputs = front, list(specs)
        batched = {name: tf.TensorSpec([None, *spec.shape], spec.dtype) for name, spec in specs.items()}
        self._function = tf.function(front, autograph=False).get_concrete_function(batched)
        self.widths = {name: int(tensor.shape[1]) for name, tensor in self._function.structured_outputs.items()}

    def __call__(self, batch: Arrays) -> Arrays:
        def run() -> Arrays:
            outputs = self._function({name: tf.constant(batch[name]) for name in self.inputs})
            return {name: values.numpy() for name, values in outputs.items()}

        return eagerly(run)

    def in_pipeline(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Replaces a training batch's inputs with their features."""

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            features = self(dict(zip(self.inputs, arrays, strict=True)))
            return [features[name] for name in self.widths]

        inputs = [batch[name] for name in self.inputs]
        values = tf.nest.flatten(tf.numpy_function(run, inputs, [tf.float32] * len(self.widths)))
        shapes = [[inputs[0].shape[0], width] for width in self.widths.values()]
        features = dict(zip(self.widths, map(tf.ensure_shape, values, shapes), strict=True))
        return {name: rows for name, rows in batch.items() if name not in self.inputs} | features


def feature_source(
    loader: Loader,
    extractor: Extractor,
    targets: tuple[str, ...],
    batch_size: int,
    budget: float,
    file_for: Callable[[], str],
) -> Source:
    """Features beyond `budget` bytes go to the file that `file_for` names, which a later start then reuses."""
    columns = [(name, np.float32, (width,)) for name, width in extractor.widths.items()]
    columns += [(name, loader.specs[name].dtype.as_numpy_dtype, tuple(loader.specs[name].shape)) for name in targets]
    layout = np.dtype(columns)

    def fill(table: np.ndarray) -> np.ndarray:
        with terminal.Meter("Features", len(loader)).shown() as meter:
            for batch in meter.counting(loader.batches(batch_size), len):
                arrays = loader.stack(batch.values())
                arrays |= extractor(arrays)
                for name, _, _ in columns:
                    table[name][list(batch)] = arrays[name]
        return table

    needed = layout.itemsize * len(loader)
    if needed <= budget:
        table = fill(np.empty(len(loader), layout))
    else:
        if not os.path.exists(path := file_for()):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if needed > (free := shutil.disk_usage(os.path.dirname(path)).free) * 0.9:
                raise UserError(
                    f"The features need {needed / 2**30:.1f} GB, "
                    f"and {os.path.dirname(path)} has {free / 2**30:.1f} GB free. "
                    "Free some, lower model.max_features, list fewer model.endpoints, or set XDG_CACHE_HOME."
                )
            log.info("Keeping %.1f GB of features in %s.", needed / 2**30, path)
            with files.scratch_beside(path) as partial:
                fill(np.lib.format.open_memmap(partial, "w+", layout, (len(loader),))).flush()  # type: ignore[attr-defined]
                os.replace(partial, path)
        table = np.asarray(np.load(path, mmap_mode="r"))
    by_name = {name: table[name] for name, _, _ in columns}

    def read(number: int) -> Example:
        return {name: column[number] for name, column in by_name.items()}

    return Source(loader.source.ids, read)


def cache_file(*identity: object) -> str:
    """Named after all that the features depend on, so that it never serves another module or other data."""
    return os.path.join(
        files.user_cache(), "features", hashlib.sha256(repr(identity).encode()).hexdigest()[:32] + ".npy"
    )
