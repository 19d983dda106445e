"""Reads the images that are embedded in Parquet files, as bytes or as Hugging Face's struct of bytes and path."""

import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator

from estimator_kit import files
from estimator_kit.errors import UserError
from estimator_kit.inputs.formats import tables, typed_tables

_REFERENCE = re.compile(r"(.*\.parquet)#(.*):(\d+)", re.IGNORECASE)
_BATCH_ROWS = 16


def insert_references(table: tables.Table, column: int, path: str) -> None:
    """Puts `FILE#COLUMN:ROW` in place of each embedded image. Rows count from 1."""
    for number, row in enumerate(table.rows, 1):
        row.cells[column] = f"{path}#{table.header.cells[column]}:{number}"


def is_reference(name: str) -> bool:
    return bool(_REFERENCE.fullmatch(name))


class EmbeddedFiles:
    """Gives the bytes of references in any order. Parquet cannot, so each row group is copied to disk on first use."""

    def __init__(self) -> None:
        self._lock, self._copy = threading.Lock(), tempfile.TemporaryFile()  # noqa: SIM115
        self._extents: dict[tuple[str, str, int], tuple[int, int]] = {}
        weakref.finalize(self, self._copy.close)

    def read(self, reference: str) -> bytes:
        path, column, row = _REFERENCE.findall(reference)[0]
        with self._lock:
            if (path, column, int(row)) not in self._extents:
                for number, content in _row_group(path, column, int(row)):
                    with files.writing(tempfile.gettempdir()):
                        self._extents[path, column, number] = self._copy.seek(0, os.SEEK_END), self._copy.write(content)
            start, size = self._extents[path, column, int(row)]
            self._copy.seek(start)
            return self._copy.read(size)


def _row_group(path: str, column: str, row: int) -> Iterator[tuple[int, bytes]]:
    """Yields the number and the bytes of each row in the group that holds `row`, a few at a time."""
    with typed_tables.open_parquet(path) as parquet:
        group, number = 0, 1
        while number + (count := parquet.metadata.row_group(group).num_rows) <= row:
            group, number = group + 1, number + count
        for batch in parquet.iter_batches(_BATCH_ROWS, [group], [column], use_threads=False):
            for value in batch.column(0).to_pylist():
                content = (value.get("bytes") if isinstance(value, dict) else value) or b""
                if not isinstance(content, bytes):
                    raise UserError(f"{path}: the column '{column}' needs one image in each row, as bytes.")
                yield number, content
                number += 1
