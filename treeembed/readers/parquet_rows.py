"""Streaming of the rows of a Parquet file."""

import contextlib
import json
from collections.abc import Collection, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from treeembed.common.errors import UnreadableFileError
from treeembed.readers.json_rows import Row

_BATCH_SIZE = 256
_UNNAMED_INDEX = "__index_level_0__"


class ParquetRows:
    """The rows of a Parquet file, including a `RangeIndex` that pandas stored only as metadata.

    Attributes:
        column_names: The names of all columns.
        index_column: The column that holds the labels of a pandas index, or None. An unnamed index
            of integers has only row numbers.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        with _translate_arrow_errors():
            # In nanoseconds, Spark's INT96 timestamps overflow after the year 2262.
            self._file = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            schema = self._file.schema_arrow
        index_names, self._ranges = _read_pandas_index(schema, self._file.metadata.num_rows)
        self.column_names: list[str] = [*schema.names, *self._ranges]
        self.index_column = index_names[0] if len(index_names) == 1 else None
        if self.index_column == _UNNAMED_INDEX and (
            self._ranges or pa.types.is_integer(schema.field(_UNNAMED_INDEX).type)
        ):
            self.index_column = None

    def iter_rows(self, requested_names: Collection[str]) -> Iterator[Row]:
        """Yield the existing columns of `requested_names`. A row's line is its 1-based number."""
        names = [name for name in self._file.schema_arrow.names if name in requested_names]
        row_count = 0
        with _translate_arrow_errors():
            for batch in self._file.iter_batches(_BATCH_SIZE, columns=names, use_threads=False):
                columns = dict(
                    zip(batch.schema.names, map(_convert_column, batch.columns), strict=True)
                )
                for name, values in self._ranges.items():
                    columns[name] = list(values[row_count : row_count + len(batch)])
                for row in zip(*columns.values(), strict=True):
                    row_count += 1
                    yield Row(row_count, row_count, dict(zip(columns, row, strict=True)))


@contextlib.contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, UnicodeDecodeError, OSError) as error:
        # Arrow reports some corruption as `OSError`, but only an I/O failure has an `errno`.
        if getattr(error, "errno", None):
            raise
        raise UnreadableFileError(f"invalid Parquet data: {str(error).splitlines()[0]}") from None


def _read_pandas_index(schema: pa.Schema, row_count: int) -> tuple[list[str], dict[str, range]]:
    """Return the column name of each index level, and the values of a `RangeIndex` by name.

    Tools copy the metadata when they filter or partition a table, so it may not describe the file.
    """
    names = []
    ranges = {}
    with contextlib.suppress(ValueError, KeyError, TypeError):
        for level in json.loads(schema.metadata[b"pandas"])["index_columns"]:
            if isinstance(level, dict):
                name = str(level["name"] or _UNNAMED_INDEX)
                values = range(level["start"], level["stop"], level["step"])
                if len(values) == row_count and name not in schema.names:
                    names.append(name)
                    ranges[name] = values
            elif schema.names.count(level) == 1:
                names.append(level)
    return names, ranges


def _convert_column(column: pa.Array) -> list[Any]:
    if not _contains_temporal_type(column.type):
        with contextlib.suppress(UnicodeDecodeError):
            return list(column.to_pylist())
    return [_convert_scalar(scalar) for scalar in column]


def _contains_temporal_type(data_type: pa.DataType) -> bool:
    return pa.types.is_temporal(data_type) or any(
        _contains_temporal_type(data_type.field(index).type)
        for index in range(data_type.num_fields)
    )


def _convert_scalar(scalar: pa.Scalar) -> Any:
    """Return `scalar.as_py()`, but text for a time and bytes for a string that Python rejects."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return {name: _convert_scalar(value) for name, value in scalar.items()}
    if isinstance(scalar, pa.MapScalar):
        return [tuple(_convert_scalar(entry).values()) for entry in scalar.values]
    if isinstance(scalar, pa.ListScalar):
        return _convert_column(scalar.values)
    if isinstance(scalar, pa.DictionaryScalar):
        return _convert_scalar(scalar.value)
    if pa.types.is_temporal(scalar.type):
        return _format_temporal_scalar(scalar)
    try:
        return scalar.as_py()
    except UnicodeDecodeError:
        return scalar.as_buffer().to_pybytes()


def _format_temporal_scalar(scalar: pa.Scalar) -> str:
    # DuckDB and PostgreSQL represent infinity by the extreme values of the integer type.
    if abs(scalar.value) >= (1 << (scalar.type.bit_width - 1)) - 1:
        return "infinity" if scalar.value > 0 else "-infinity"
    with contextlib.suppress(OverflowError, ValueError):
        return str(scalar.as_py())
    if pa.types.is_timestamp(scalar.type):
        text = str(np.datetime64(scalar.value, scalar.type.unit)).replace("T", " ")
        return f"{text}+00:00" if scalar.type.tz else text
    if pa.types.is_date(scalar.type):
        return str(np.datetime64(scalar.value, "D" if pa.types.is_date32(scalar.type) else "ms"))
    return f"{scalar.value} {scalar.type.unit}"
