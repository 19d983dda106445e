"""Examples to batches, as `tf.data` datasets for Estimator.

Order, augmentation and dropout follow from the seed and an example's position in an endless
stream. So a resumed run needs no saved iterator, and replicas together see one device's batch.
"""

import contextlib
import itertools
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.workarounds import unbatch_single
from estimator_kit.errors import KitError
from estimator_kit.inputs.loader import THREADS, Arrays, Loader
from estimator_kit.inputs.order import examples_at
from estimator_kit.transforms.base import INPUT_SIZES, Chain, Tensors, fold_in

SEED, INDEX, REPLICA = "example_seed", "example_index", "replica"
"""Fields that the pipeline adds. In evaluation a row whose index is -1 is padding."""
_PATIENCE_SECONDS = 600.0


@dataclass(frozen=True)
class Stream:
    """The part of the training stream that one input pipeline delivers."""

    seed: int
    first_step: int
    batch_size: int
    """Global, for one forward pass."""
    accumulate: int = 1
    replicas: int = 1
    pipelines: int = 1
    pipeline: int = 0

    @property
    def rows(self) -> int:
        """The examples that one replica takes in a step."""
        return self.batch_size * self.accumulate // self.replicas

    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each delivered example's position within a step, and its replica: [local replicas * rows] twice."""
        in_step = np.arange(self.batch_size * self.accumulate).reshape(self.accumulate, self.replicas, -1)
        local = np.arange(self.replicas).reshape(self.pipelines, -1)[self.pipeline]
        return in_step.transpose(1, 0, 2)[local].ravel(), np.repeat(local, self.rows)


class ReadAhead:
    """Tells the training hook that the next batch cannot be read, while the session can still save."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._unread: dict[int, int] = {}
        self._errors: dict[int, KitError] = {}

    @contextlib.contextmanager
    def reading(self, step: int, examples: int, step_size: int) -> Iterator[None]:
        """Wraps the reading of some of the `step_size` examples that follow `step` finished steps."""
        try:
            yield
        except KitError as error:
            self._errors[step] = error
            raise
        finally:
            with self._changed:
                self._unread[step] = self._unread.get(step, step_size) - examples
                self._changed.notify_all()

    def error_after(self, step: int) -> KitError | None:
        """Waits for the batch that follows `step` finished steps, and returns its error, if any."""
        with self._changed:
            if self._unread.pop(step - 1, None) is not None:  # else this pipeline does not feed the session
                self._changed.wait_for(lambda: step in self._errors or self._unread.get(step) == 0, _PATIENCE_SECONDS)
        return self._errors.get(step)


def training_batches(loader: Loader, chain: Chain, stream: Stream, ahead: ReadAhead | None = None) -> tf.data.Dataset:
    """Returns an endless dataset with one batch for each local replica in turn."""
    specs = {name: spec for name, spec in loader.specs.items() if name != INPUT_SIZES}
    offsets, replicas = stream.offsets()
    # Python is entered once for a replica's whole batch, unless the examples differ in shape or may be empty.
    group = stream.rows if all(spec.shape.num_elements() for spec in specs.values()) else 1

    def read(positions: np.ndarray) -> list[np.ndarray]:
        indices = examples_at(positions, len(loader), stream.seed, loader.source.block)
        step = int(positions[0]) // (stream.batch_size * stream.accumulate)
        with ahead.reading(step, group, len(offsets)) if ahead else contextlib.nullcontext():
            arrays = files.retried(lambda: loader.stack(loader[index] for index in indices))()
        return [arrays[name] for name in specs]

    def fetch(count: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        step, part = count // (len(offsets) // group), count % (len(offsets) // group)
        in_step, replica = (tf.gather(each.reshape(-1, group), part) for each in (offsets, replicas))
        positions = step * stream.batch_size * stream.accumulate + in_step
        values = tf.numpy_function(read, [positions], [spec.dtype for spec in specs.values()], stateful=False)
        rows = {
            name: tf.ensure_shape(value, [group, *specs[name].shape])
            for name, value in zip(specs, tf.nest.flatten(values), strict=True)
        }
        return rows | {REPLICA: tf.cast(replica, tf.int32), SEED: _scramble(positions, stream.seed)}, positions

    def augment(example: Tensors, position: tf.Tensor) -> Tensors:
        return chain.augment(example, fold_in(tf.stack([tf.constant(stream.seed, tf.int64), position]), 0))

    plain = tf.autograph.experimental.do_not_convert
    dataset = tf.data.Dataset.range(stream.first_step * (len(offsets) // group), 2**62)
    dataset = dataset.map(plain(fetch), num_parallel_calls=THREADS)
    if chain.transforms or group != stream.rows:
        dataset = dataset.unbatch() if group > 1 else dataset.map(plain(unbatch_single))
        dataset = dataset.map(plain(augment), num_parallel_calls=THREADS).batch(stream.rows, drop_remainder=True)
    else:
        dataset = dataset.map(plain(lambda rows, positions: rows))
    options = tf.data.Options()
    options.threading.private_threadpool_size = THREADS
    options.threading.max_intra_op_parallelism = 1
    options.autotune.enabled = False
    return dataset.prefetch(2 * stream.replicas // stream.pipelines).with_options(options)


def _scramble(positions: tf.Tensor, seed: int) -> tf.Tensor:
    """Hashes positions to int32, by rounds of multiplying and folding the high bits down."""
    mixed = positions + (seed << 32)
    for factor in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F):
        mixed *= factor
        mixed = tf.bitwise.bitwise_xor(mixed, tf.bitwise.right_shift(mixed, 32))
    return tf.cast(mixed, tf.int32)


def evaluation_batches(loader: Loader, size: int, padded_to: int = 0) -> tf.data.Dataset:
    """Returns every example once. `padded_to` pads to that many full batches, as a TPU needs."""
    padded = bool(padded_to)

    def generate() -> Iterator[Arrays]:
        for batch in itertools.chain(loader.batches(size), [{}] * (padded_to - math.ceil(len(loader) / size))):
            missing = size - len(batch) if padded else 0
            rows = [*batch.values(), *([loader[0]] * missing if missing else ())]
            yield loader.stack(rows) | {INDEX: np.array([*batch, *[-1] * missing], np.int32)}

    return tf.data.Dataset.from_generator(
        generate, output_signature=batch_specs(loader.specs, size if padded else None)
    )


def batch_specs(specs: dict[str, tf.TensorSpec], size: int | None = None) -> dict[str, tf.TensorSpec]:
    numbered = specs | {INDEX: tf.TensorSpec([], tf.int32)}
    return {name: tf.TensorSpec([size, *spec.shape], spec.dtype) for name, spec in numbered.items()}
