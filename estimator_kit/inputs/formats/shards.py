"""TFRecord shards as a source: counted by their headers, and read in blocks."""

import bisect
import functools
import logging
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.records import read_records
from estimator_kit.errors import UserError, listing, map_all
from estimator_kit.inputs.order import WINDOW_BLOCKS
from estimator_kit.inputs.source import Example, Lazy, Source

log = logging.getLogger(__name__)

SUFFIXES = (".tfrecord", ".tfrecords")
_BLOCK = 32
_FRAMING_BYTES = 16
Features = dict[str, Sequence[Any]]


def shard_source(paths: Sequence[str], decode: Callable[[Features, str], Example], block: int = _BLOCK) -> Source:
    """Returns the records of TFRecord files as a source. Only block offsets and a few blocks are kept in memory.

    Args:
        paths: The shards. Empty ones are reported, and add no records.
        decode: Makes an example from a record's features and its location.
        block: How many neighbouring records are read together.
    """
    counts, offsets = zip(*map_all(lambda path: _index(path, block), paths), strict=True)
    if empty := [path for path, count in zip(paths, counts, strict=True) if not count]:
        if len(empty) == len(paths):
            raise UserError(f"There are no records in {listing(empty, 3)}.")
        log.warning("These shards are empty: %s.", listing(empty))
    firsts = np.cumsum([0, *counts]).tolist()

    def locate(index: int) -> tuple[int, int]:
        shard = bisect.bisect_right(firsts, index) - 1
        return shard, int(index) - firsts[shard]

    def name(index: int) -> str:
        shard, position = locate(index)
        return f"{os.path.basename(paths[shard])}#{position}"

    @functools.lru_cache(3 * WINDOW_BLOCKS * (block > 1))  # a block of the stream may straddle two of a shard
    def records(shard: int, index: int) -> list[bytes]:
        try:
            return list(read_records(paths[shard], offsets[shard][index], min(block, counts[shard] - index * block)))
        except (tf.errors.DataLossError, IndexError) as error:
            raise UserError(f"{paths[shard]} is damaged: {files.reason(error)}.") from None
        except tf.errors.OpError as error:
            raise files.StorageFailure(f"Cannot read {paths[shard]}: {files.reason(error)}.") from None

    def read(index: int) -> Example:
        shard, position = locate(index)
        where = f"{paths[shard]} (record {position})"
        try:
            record = tf.train.Example.FromString(records(shard, position // block)[position % block])
        except DecodeError:
            raise UserError(f"{where} is no tf.train.Example.") from None
        lists = record.features.feature.items()
        return decode(
            {key: getattr(each, kind).value for key, each in lists if (kind := each.WhichOneof("kind"))}, where
        )

    return Source(Lazy(firsts[-1], name), read, list(paths), block=block)


def is_shard(path: str) -> bool:
    """Whether a file holds TFRecords, by its suffix or its first bytes.

    A record starts with its length in eight bytes, whose upper half is zero. Text and images do not start so.
    """
    if path.lower().endswith((".tar", ".parquet", *SUFFIXES)):
        return path.lower().endswith(SUFFIXES)
    return not (files.is_folder(path) or path.lower().endswith(".bmp")) and files.read_bytes(path, 8)[4:] == bytes(4)


def first(features: Features, key: str, where: str) -> Any:
    """Returns the first value of the feature `key`. `where` names the record if it lacks that."""
    if not features.get(key):
        raise UserError(f"{where} has no '{key}'; it has {', '.join(sorted(features))}.")
    return features[key][0]


def _index(path: str, block: int) -> tuple[int, list[int]]:
    """Returns the number of records, and the offset of each block."""
    size, offset, count, offsets = files.size(path), 0, 0, []
    with files.reading(path), files.open_binary(path) as file:
        while offset + _FRAMING_BYTES <= size:
            if count % block == 0:
                offsets.append(offset)
            file.seek(offset)
            offset, count = offset + struct.unpack("<Q", file.read(8))[0] + _FRAMING_BYTES, count + 1
    if offset != size:
        raise UserError(f"{path} is cut short, compressed, or no TFRecord file.")
    return count, offsets
