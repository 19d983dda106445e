"""Reads and writes checkpoints as NumPy arrays."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.host import eagerly
from estimator_kit.compat.paths import literal_prefix
from estimator_kit.errors import UserError, listing

MOVING_AVERAGE = "/moving_average"
"""Ends the name of a weight's moving average."""
TRAINING_STATE = "training/"
"""Starts the names of optimiser slots and the like."""
_UNREADABLE = (tf.errors.OpError, RuntimeError, ValueError, IndexError)
_CORRUPTION = re.compile(
    r"checksum|corrupt|sstable|less bytes|truncated|not parseable|bad (block|entry)|invalid (size|tensorshape)|"
    r"no such file|failed to find|not found|end of file|eof reached|does not exist",
    re.IGNORECASE,
)
"""TensorFlow's checkpoint reader gives all its errors one type, so only their words tell damage from an outage."""


class DamagedCheckpoint(UserError):
    def __init__(self, prefix: str, reason: str) -> None:
        super().__init__(f"Cannot read the checkpoint {prefix}: {reason}.")
        self.reason = reason


@contextlib.contextmanager
def explaining_damage(prefix: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        reason = files.reason(error)
        if _CORRUPTION.search(reason.replace(literal_prefix(prefix), "")):
            raise DamagedCheckpoint(prefix, reason) from None
        raise files.StorageFailure(f"Cannot read the checkpoint {prefix}: {reason}.") from None


@contextlib.contextmanager
def opened(prefix: str) -> Iterator[Any]:
    with explaining_damage(prefix):
        yield tf.compat.v1.train.NewCheckpointReader(literal_prefix(prefix))


def read(prefix: str, without_training_state: bool = False) -> Iterator[tuple[str, np.ndarray]]:
    """Yields every (name, tensor). The reader verifies their checksums."""
    with opened(prefix) as reader:
        for name in sorted(reader.get_variable_to_shape_map()):
            if not (without_training_state and name.startswith(TRAINING_STATE)):
                yield name, reader.get_tensor(name)


@files.retried
def damage(prefix: str) -> str | None:
    """Returns what is wrong with a checkpoint's files, if anything.

    Damage counts as proven only if the reader fails again after plain reads of all the files have worked.
    """
    if _first_problem(prefix) is None:
        return None
    folder, stem = os.path.split(prefix)
    for name in files.names_in(folder):
        if name.startswith(f"{stem}."):
            with contextlib.suppress(files.Missing):
                files.digest(os.path.join(folder, name))
    return _first_problem(prefix)


def _first_problem(prefix: str) -> str | None:
    try:
        return None if "global_step" in [name for name, _ in read(prefix)] else "it holds no step"
    except DamagedCheckpoint as error:
        return error.reason


@files.retried
def evaluated_weights(prefix: str) -> dict[str, np.ndarray]:
    """Reads the network's weights by name, each from its moving average if it has one."""
    with opened(prefix) as reader:
        names = reader.get_variable_to_shape_map()
        return {
            name: reader.get_tensor(name + MOVING_AVERAGE if name + MOVING_AVERAGE in names else name)
            for name in sorted(names)
            if not (name.startswith(TRAINING_STATE) or name.endswith(MOVING_AVERAGE) or name == "global_step")
        }


def weights_for(variables: dict[str, tf.Variable], prefix: str, without: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """Reads the values of these variables. Refuses a checkpoint with others, unless their prefix is in `without`."""
    values = {name: value for name, value in evaluated_weights(prefix).items() if not name.startswith(without)}
    shapes = [{name: tuple(each.shape) for name, each in side.items()} for side in (variables, values)]
    if differing := [name for name in shapes[0] | shapes[1] if shapes[0].get(name) != shapes[1].get(name)]:
        raise UserError(
            f"The model does not fit {prefix}: they differ in {listing(differing, 3)}. Use the model that was trained."
        )
    return values


def write(prefix: str, arrays: dict[str, np.ndarray]) -> None:
    """Writes an ordinary name-based checkpoint."""
    names = list(arrays)

    def save() -> None:
        values = list(map(tf.constant, arrays.values()))
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values)

    files.make_folder(os.path.dirname(prefix))
    with files.writing(prefix):
        eagerly(save)
