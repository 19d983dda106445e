"""TFRecord shards as a source: counted by their headers, and read in blocks."""

import bisect
import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.records import read_records
from estimator_kit.errors import UserError
from estimator_kit.inputs.order import WINDOW_BLOCKS
from estimator_kit.inputs.source import Example, Lazy, Source

SUFFIXES = (".tfrecord", ".tfrecords")
_BLOCK = 32
_FRAMING_BYTES = 16
Features = dict[str, Sequence[Any]]


def shard_source(paths: Sequence[str], decode: Callable[[Features, str], Example], block: int = _BLOCK) -> Source:
    """`decode` gets a record's features and its place. Memory holds each block's offset, and a window of blocks."""
    counts, offsets = zip(*(_index(path, block) for path in paths), strict=True)
    firsts = np.cumsum([0, *counts]).tolist()

    def locate(number: int) -> tuple[int, int]:
        shard = bisect.bisect_right(firsts, number) - 1
        return shard, int(number) - firsts[shard]

    def name(number: int) -> str:
        shard, place = locate(number)
        return f"{os.path.basename(paths[shard])}#{place}"

    @functools.lru_cache(3 * WINDOW_BLOCKS * (block > 1))  # a block of the stream may straddle two of a shard
    def records(shard: int, number: int) -> list[bytes]:
        try:
            return list(read_records(paths[shard], offsets[shard][number], min(block, counts[shard] - number * block)))
        except (tf.errors.DataLossError, IndexError) as error:
            raise UserError(f"{paths[shard]} is damaged: {files.reason(error)}.") from None
        except tf.errors.OpError as error:
            raise files.StorageFailure(f"Cannot read {paths[shard]}: {files.reason(error)}.") from None

    def read(number: int) -> Example:
        shard, place = locate(number)
        where = f"{paths[shard]} (record {place})"
        try:
            record = tf.train.Example.FromString(records(shard, place // block)[place % block])
        except DecodeError:
            raise UserError(f"{where} is no tf.train.Example.") from None
        lists = record.features.feature.items()
        return decode(
            {key: getattr(each, kind).value for key, each in lists if (kind := each.WhichOneof("kind"))}, where
        )

    return Source(Lazy(firsts[-1], name), read, list(paths), block=block)


def is_shard(path: str) -> bool:
    """A record's length comes first, in eight bytes. In text and in images, their upper half is never zero."""
    return not (files.is_folder(path) or path.lower().endswith(".bmp")) and files.read_bytes(path, 8)[4:] == bytes(4)


def first(features: Features, key: str, where: str) -> Any:
    if not features.get(key):
        raise UserError(f"{where} has no '{key}'; it has {', '.join(sorted(features))}.")
    return features[key][0]


def _index(path: str, block: int) -> tuple[int, list[int]]:
    """The number of records, and the offset of each block's first."""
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
