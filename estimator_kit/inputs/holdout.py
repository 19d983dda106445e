"""Validation sets cut from the training data by hashing ids."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from estimator_kit.config.options import BelowOne, NonNegativeInt, PositiveInt
from estimator_kit.config.patterns import Pattern
from estimator_kit.errors import UserError, listing
from estimator_kit.inputs.base import TRAIN, VALIDATION, Data
from estimator_kit.inputs.loader import in_threads
from estimator_kit.inputs.source import Example, Source, file_id

_RUNS_OF_PAGES = 10


class HoldoutData(Data):
    """Data that holds out a fraction of `train`, or one fold of it, when it comes with no validation split.

    `group_by` is a regular expression searched in each id: examples with the same match stay together.
    """

    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = (("holdout", "folds"),)

    holdout: BelowOne | None = None
    """The fraction of `train` that becomes `validation` if there is none; by default 0.2. 0 trains without."""
    folds: Annotated[int, Field(ge=2)] | None = None
    """Holds out one of this many folds instead."""
    fold: PositiveInt = 1
    """Which one, from 1."""
    split_seed: NonNegativeInt = 0
    """Chooses the hold-out; `seed` does not."""
    group_by: Pattern | None = None
    """A regular expression. Ids with the same match stay on one side of the hold-out."""
    stratify: bool = False
    """Balances the hold-out by class, or by tenths of mask coverage."""

    def conflicts(self) -> dict[str, str]:
        return {"fold": f"{self.fold} needs 'folds' of at least that."} if self.fold > (self.folds or 1) else {}

    def hold_out(
        self, splits: dict[str, Source], groups: Sequence[str] | None = None, strata: Sequence[Any] | None = None
    ) -> dict[str, Source]:
        """Cuts a validation split from `train`, unless there is one already or `holdout` is 0.

        Args:
            splits: The sources by name, with `train` among them.
            groups: A name for each training example; equal names stay on one side. By default, the ids.
            strata: A value for each training example, to balance the hold-out by. If there is none and `stratify` is
                set, the examples are read for their `label`, their `mask` or their only integer.

        Returns:
            The splits, with `validation`.
        """
        if VALIDATION in splits:
            if self.holdout or self.folds:
                raise UserError("data.holdout and data.folds cannot apply: the data has a validation split already.")
            return splits
        if self.holdout == 0 or not len(splits.get(TRAIN, ())):  # the caller reports a missing or empty split
            return splits
        source = splits[TRAIN]
        groups = [self._group(name) for name in groups or (source.ids if self.group_by else _stack_groups(source.ids))]
        if self.stratify and strata is None:
            strata = list(in_threads(lambda index: _stratum(source.read(index)), range(len(source))))
        fraction = 1 / self.folds if self.folds else self.holdout or 0.2
        held = held_out(groups, (self.fold - 1) * fraction, self.fold * fraction, self.split_seed, strata)
        if len(held) == len(set(groups)):
            raise UserError(
                f"Cannot hold out validation data from the one example or group '{groups[0]}'. "
                "Add more, or set data.holdout: 0 to train without validation."
            )
        return splits | {
            name: source.take([index for index, group in enumerate(groups) if (group in held) == wanted])
            for name, wanted in [(TRAIN, False), (VALIDATION, True)]
        }

    def _group(self, name: str) -> str:
        if self.group_by is None:
            return name
        found = re.search(self.group_by, name)
        if not found:
            raise UserError(f"data.group_by: '{self.group_by}' finds nothing in the id '{name}'.")
        return found.group(1 if found.groups() else 0)


def _stack_groups(ids: Sequence[str]) -> list[str]:
    """Returns a hold-out group for each example. Neighbouring pages are nearly alike, so a stack stays together.

    A stack that is more than half of the data is cut into runs of pages instead.
    """
    stacks = list(map(file_id, ids))
    largest, size = Counter(stacks).most_common(1)[0] if ids else ("", 0)
    pages = [index for index, stack in enumerate(stacks) if stack == largest != ids[index]]
    for page, index in enumerate(pages if 2 * size > len(ids) else ()):
        stacks[index] += f"#{page * _RUNS_OF_PAGES // size}"
    return stacks


def held_out(groups: Sequence[str], low: float, high: float, seed: int, strata: Sequence[Any] | None) -> set[str]:
    """Returns the groups whose position lies in [low, high); never none, and never all of two or more.

    A group's position is its hash, which no other file affects. With strata it is the hash's rank in
    the stratum, so a new file can move the one group at each border of the range.
    """
    positions = {group: _hash(f"{seed}:{group}") for group in groups}
    if strata is not None:
        members = defaultdict(list)
        for group, stratum in dict(zip(groups, strata, strict=True)).items():
            members[stratum].append(group)
        for stratum, names in members.items():
            offset = _hash(f"{seed}:{stratum}")
            positions |= {
                name: (rank + offset) / len(names) for rank, name in enumerate(sorted(names, key=positions.__getitem__))
            }
    held = {group for group, position in positions.items() if low <= position < high}
    nearest_first = sorted(positions, key=lambda group: (positions[group] - low) % 1)
    return (held - {nearest_first[-1]}) or {nearest_first[0]}


def _stratum(example: Example) -> int | str:
    """Returns an example's class. For a mask, that is 0 if it is empty, else 1 to 10 by its fraction of foreground."""
    if "mask" in example and "label" not in example:
        return int(np.ceil(10 * np.mean(np.asarray(example["mask"]) > 0)))
    if isinstance(label := example.get("label"), str):
        return label
    arrays = {name: np.asarray(value) for name, value in example.items() if name == "label" or label is None}
    integers = [array for array in arrays.values() if array.size == 1 and array.dtype.kind in "biu"]
    if len(integers) != 1:
        raise UserError(
            f"data.stratify needs a 'mask' or an integer 'label', and the examples have {listing(example)}. "
            "Remove it, or let the data class pass `strata` to `hold_out`."
        )
    return int(integers[0].item())


def _hash(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:6]) / 2**48
