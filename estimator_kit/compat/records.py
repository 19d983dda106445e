"""Reads a TFRecord file from any offset, which only a private reader of TensorFlow 2.15 and 2.22 can do."""

from collections.abc import Iterator

from tensorflow.python.lib.io import tf_record


def read_records(path: str, offset: int, count: int) -> Iterator[bytes]:
    """Yields `count` consecutive records from byte `offset` of a file, and verifies their checksums."""
    reader = tf_record.tf_record_random_reader(path)
    try:
        for _ in range(count):
            record, offset = reader.read(offset)
            yield record
    finally:
        reader.close()
