"""Reads JSON Lines and Parquet files, and turns their values into the text that a CSV file would hold."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from estimator_kit import files
from estimator_kit.errors import UserError, map_all

MAX_CELLS, MAX_PARQUET_BYTES = 50_000_000, 2**29
BINARY = "\0binary"
"""Stands for a value that is not text, such as an embedded image."""

Rows = list[tuple[str, list[str]]]
"""The location and the cells of each row, starting with the header."""


def json_rows(path: str, lines: Iterable[tuple[str, str]]) -> Rows:
    """Parses one JSON object from each (location, text). A key that an object lacks is an empty cell."""
    records = map_all(lambda line: (line[0], _json_object(*line)), lines)
    names = list(dict.fromkeys(name for _, record in records for name in record))
    _require_size(path, len(records) * len(names))
    return [(path, names), *((where, [_text(record.get(name)) for name in names]) for where, record in records)]


def _json_object(location: str, text: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{location}: not valid JSON: {getattr(error, 'msg', error)}.") from None
    if not isinstance(record, dict):
        raise UserError(f'{location}: each line must be a JSON object, such as {{"image": "1.jpg"}}.')
    return record


@contextlib.contextmanager
def open_parquet(path: str) -> Iterator[Any]:
    """Opens a `ParquetFile` that reads in small pieces, and turns its errors into `UserError`."""
    import pyarrow
    import pyarrow.parquet

    with files.reading(path), files.open_binary(path) as file:
        try:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"{path} is damaged or not a Parquet file: {files.reason(error)}.") from None


def parquet_rows(path: str) -> Rows:
    """Reads a Parquet file. Columns that hold bytes are not loaded: each of their cells is `BINARY`."""
    with open_parquet(path) as parquet:
        names = parquet.schema_arrow.names
        leaves = [parquet.schema.column(index) for index in range(len(parquet.schema))]
        binary = {leaf.path.split(".")[0] for leaf in leaves if _holds_bytes(leaf)}
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        loaded = [chunk for chunk in chunks if chunk.path_in_schema.split(".")[0] not in binary]
        _require_size(
            path, sum(chunk.num_values for chunk in chunks), sum(chunk.total_uncompressed_size for chunk in loaded)
        )
        rows, size, classes = [(path, names)], 0, _class_names(parquet.schema_arrow.metadata)
        # A repeated value is stored only once, so each row may be as large as a whole chunk.
        largest = max((chunk.total_uncompressed_size for chunk in loaded), default=0)
        batch_size = 1 + MAX_PARQUET_BYTES // 4 // max(largest, 2**17)
        for batch in parquet.iter_batches(batch_size, columns=[name for name in names if name not in binary]):
            for record in batch.to_pylist():
                record |= {name: own.get(str(record.get(name)), record.get(name)) for name, own in classes.items()}
                cells = [_text(record.get(name, BINARY)) for name in names]
                _require_size(path, 0, size := size + sum(map(len, cells)))
                rows.append((f"{path} (row {len(rows)})", cells))
    return rows


def _class_names(metadata: Any) -> dict[str, dict[str, str]]:
    """Returns the name of each class index, by column, from Hugging Face's metadata. -1 is a missing label."""
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: {str(index): name for index, name in enumerate(["", *feature["names"]], -1)}
            for column, feature in features.items()
            if "names" in feature
        }
    return {}


def _holds_bytes(column: Any) -> bool:
    return column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"


def _require_size(path: str, cells: int, size: int = 0) -> None:
    if cells > MAX_CELLS or size > MAX_PARQUET_BYTES:
        raise UserError(
            f"{path} holds more than {MAX_CELLS:,} values or {MAX_PARQUET_BYTES:,} bytes, which is the limit for one "
            "table. Drop unused columns, or cut it into several files."
        )


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
