"""Reads a TFRecord file from any offset."""

from collections.abc import Iterator

from tensorflow.python.lib.io import tf_record


def read_records(path: str, offset: int, count: int) -> Iterator[bytes]:
    """`count` consecutive records, each checked against its checksum."""
    reader = tf_record.tf_record_random_reader(path)
    try:
        for _ in range(count):
            record, offset = reader.read(offset)
            yield record
    finally:
        reader.close()
