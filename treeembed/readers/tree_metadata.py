"""The location and text of parsed trees, as Python tuples or as Arrow columns."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa


class TreeMetadata(NamedTuple):
    """A tree's location and text. `occurrence` counts previous uses of `qualified_name`.

    The other fields are the columns of the same names, which `Tree` documents.
    """

    name: str
    qualified_name: str
    occurrence: int
    start_line: int
    end_line: int
    language: str
    text: str
    carried: str | None = None
    has_syntax_error: bool = False
    is_test: bool = False
    is_generated: bool = False
    cell: int | None = None
    cell_line: int | None = None


METADATA_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "qualified_name": pa.string(),
        "occurrence": pa.int64(),
        "start_line": pa.int64(),
        "end_line": pa.int64(),
        "language": pa.string(),
        "text": pa.string(),
        "carried": pa.string(),
        "has_syntax_error": pa.bool_(),
        "is_test": pa.bool_(),
        "is_generated": pa.bool_(),
        "cell": pa.int32(),
        "cell_line": pa.int32(),
    }
)


class MetadataColumns(Sequence[TreeMetadata]):
    """`TreeMetadata` in a table of `METADATA_SCHEMA`. Python objects are created only on access."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def from_columns(cls, row_count: int, **columns: Any) -> "MetadataColumns":
        """Each of `columns` is an array, or one string for all rows. The others take defaults."""
        values = TreeMetadata._field_defaults | columns
        arrays = [
            pa.repeat(pa.scalar(values[field.name], field.type), row_count)
            if isinstance(values[field.name], str | bool | None)
            else values[field.name]
            for field in METADATA_SCHEMA
        ]
        return cls(pa.table(arrays, schema=METADATA_SCHEMA))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[TreeMetadata]:
        return iter(self._rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._rows == list(other)

    @cached_property
    def _rows(self) -> list[TreeMetadata]:
        return list(map(TreeMetadata, *self.table.to_pydict().values()))


def convert_to_table(tree_metadata: Sequence[TreeMetadata]) -> pa.Table:
    if isinstance(tree_metadata, MetadataColumns):
        return tree_metadata.table
    columns = list(zip(*tree_metadata, strict=True)) or [()] * len(METADATA_SCHEMA)
    return pa.table(list(map(pa.array, columns, METADATA_SCHEMA.types)), schema=METADATA_SCHEMA)


def concat_metadata(parts: Sequence[Sequence[TreeMetadata]]) -> Sequence[TreeMetadata]:
    """Return columns if any of `parts` has that form, and otherwise a list."""
    if not any(isinstance(part, MetadataColumns) for part in parts):
        return [metadata for part in parts for metadata in part]
    tables: list[pa.Table] = []
    for is_table, group in groupby(parts, lambda part: isinstance(part, MetadataColumns)):
        members = list(group)
        tables += map(convert_to_table, members if is_table else [concat_metadata(members)])
    return MetadataColumns(pa.concat_tables(tables))
