"""Shards: immutable Parquet files of trees."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from treeembed.common.arrays import Indices, Int64Array, compute_offsets
from treeembed.common.errors import CorruptStoreError
from treeembed.common.hashing import compute_checksum
from treeembed.common.threads import map_threads
from treeembed.storage.backend import LocalStorage, StorageBackend
from treeembed.storage.layout import STAGING_DIRECTORY
from treeembed.store import files
from treeembed.store.chunk_table import ChunkRecord, parse_footer_record
from treeembed.store.manifest import FORMAT_VERSION, PUBLISHED_DIRECTORY, Shard
from treeembed.store.rows import FORMAT_2_SCHEMA
from treeembed.trees.annotations import WORD_COLUMNS
from treeembed.trees.forest import Forest

# Reading one row decodes its entire row group.
ROW_GROUP_SIZE = 512
# A name consists of a random id for the write attempt and the file's checksum.
SHARD_NAME_PATTERN = re.compile(r"[0-9a-f]{12}-([0-9a-f]{32})\.parquet")
# Decoding a shard's footer takes five times as long as reading a row, so readers cache footers.
FooterCache = dict[str, pq.FileMetaData]
_MAX_CACHED_FOOTER_COUNT = 600
# Up to this many rows, the overhead of threads exceeds their benefit.
_MAX_SERIAL_ROW_COUNT = 32
_FOOTER_KEY = b"treeembed"
_LABEL_COLUMN_PATH = "labels.list.element"
_STRING_LIST_COLUMN_PATHS = [
    *(f"{name}.list.element" for name in ("labels", *WORD_COLUMNS)),
    "metadata.key_value.key",
    "metadata.key_value.value",
]
_NODE_INTEGER_COLUMN_PATHS = [
    f"{name}.list.element" for name in ("parents", "positions", "span_starts", "span_ends")
]


class WrittenShard(NamedTuple):
    """A shard, the hash of the model that embedded it, and the records of its chunks."""

    shard: Shard
    model_hash: str
    chunk_records: list[ChunkRecord]


def write_shard(
    storage: StorageBackend, rows: pa.Table, chunk_records: Sequence[ChunkRecord], model_hash: str
) -> WrittenShard:
    """Write `rows` as a staged shard. Its footer lists `chunk_records`, for resuming a run."""
    sink, rows = pa.BufferOutputStream(), _drop_unused_labels(rows)
    with pq.ParquetWriter(
        sink,
        rows.schema,
        # Without the Arrow schema, every reader sees the labels as plain lists of strings.
        store_schema=False,
        compression=dict.fromkeys(
            ["text", "carried", *_STRING_LIST_COLUMN_PATHS, *_NODE_INTEGER_COLUMN_PATHS], "zstd"
        ),
        use_dictionary=["source", "path", "language", "document", *_STRING_LIST_COLUMN_PATHS],
        column_encoding=dict.fromkeys(_NODE_INTEGER_COLUMN_PATHS, "DELTA_BINARY_PACKED"),
        write_statistics=["source", "path", "language", "size"],
        write_page_checksum=True,
    ) as writer:
        writer.write_table(rows, row_group_size=ROW_GROUP_SIZE)
        # Deleting a file without trees rewrites no shard, so its reject causes must not be here.
        footer_records = [
            record._replace(shard=None, first_row=0)._asdict()
            for record in chunk_records
            if record.trees
        ]
        footer = {"model": model_hash, "entries": footer_records, "format_version": FORMAT_VERSION}
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})
    data = sink.getvalue().to_pybytes()
    name = f"{uuid.uuid4().hex[:12]}-{compute_checksum(data)}.parquet"
    storage.write_bytes(f"{STAGING_DIRECTORY}/{name}", data)
    return _describe_shard(name, len(data), model_hash, chunk_records, FORMAT_VERSION)


def _drop_unused_labels(rows: pa.Table) -> pa.Table:
    """Parquet writes a dictionary whole, including the labels of rows that were removed."""
    forest = Forest.from_arrow(rows)
    is_used = np.bincount(forest.labels, minlength=len(forest.vocabulary)) > 0
    if is_used.all():
        return rows
    labels = (np.cumsum(is_used, dtype=np.int32) - 1)[forest.labels]
    forest = replace(forest, labels=labels, vocabulary=tuple(compress(forest.vocabulary, is_used)))
    return rows.set_column(rows.column_names.index("labels"), "labels", forest.to_arrow()["labels"])


def recover_shard(storage: StorageBackend, file_name: str) -> WrittenShard | None:
    """Describe the shard `file_name` from its footer. Return None if its checksum is invalid."""
    name = file_name.rpartition("/")[2]
    if not SHARD_NAME_PATTERN.fullmatch(name):
        return None
    data = storage.read_bytes(file_name)
    if not name.endswith(f"-{compute_checksum(data)}.parquet"):
        return None
    footer = json.loads(pq.read_metadata(pa.BufferReader(data)).metadata[_FOOTER_KEY])
    chunk_records = [parse_footer_record(record) for record in footer["entries"]]
    format_version = footer.get("format_version", 1)
    return _describe_shard(name, len(data), footer["model"], chunk_records, format_version)


def _describe_shard(
    name: str,
    byte_count: int,
    model_hash: str,
    chunk_records: Sequence[ChunkRecord],
    format_version: int,
) -> WrittenShard:
    offsets = compute_offsets([record.trees for record in chunk_records]).tolist()
    work = sum(record.work for record in chunk_records if record.trees)
    checksum = name.removesuffix(".parquet").partition("-")[2]
    located_records = [
        record._replace(
            shard=name if record.trees else None, first_row=first_row if record.trees else 0
        )
        for record, first_row in zip(chunk_records, offsets, strict=False)
    ]
    shard = Shard(
        name=name,
        bytes=byte_count,
        checksum=checksum,
        rows=offsets[-1],
        work=work,
        format_version=format_version,
    )
    return WrittenShard(shard, model_hash, located_records)


def read_shard(
    storage: StorageBackend,
    shard: Shard,
    columns: Sequence[str] | None = None,
    row_indices: Indices | None = None,
    footer_cache: FooterCache | None = None,
) -> pa.Table:
    """Read `row_indices` (by default all rows), decoding only the row groups that contain them.

    The columns that a format 1 shard lacks are null.
    """
    groups = np.arange(-(-shard.rows // ROW_GROUP_SIZE))
    if row_indices is not None:
        groups, group_indices = np.unique(
            np.asarray(row_indices) // ROW_GROUP_SIZE, return_inverse=True
        )
    with files.open_file(storage, shard) as stream:
        try:
            file = pq.ParquetFile(
                stream,
                metadata=footer_cache.get(shard.name) if footer_cache else None,
                read_dictionary=[_LABEL_COLUMN_PATH],
                pre_buffer=not isinstance(storage, LocalStorage),
                page_checksum_verification=True,
            )
            if footer_cache is not None and len(footer_cache) < _MAX_CACHED_FOOTER_COUNT:
                footer_cache[shard.name] = file.metadata
            parts = [
                file.read_row_group(group, columns, use_threads=False) for group in groups.tolist()
            ]
        except (pa.ArrowException, OSError, IndexError) as error:
            problem = files.verify_file(storage, shard)
            if problem is None and not isinstance(error, FileNotFoundError):
                raise
            raise CorruptStoreError(
                storage.location, problem or f"{PUBLISHED_DIRECTORY}/{shard.name} moved"
            ) from None
    table = pa.concat_tables(parts)
    if row_indices is not None and len(row_indices) == 1:
        table = table.slice(int(row_indices[0]) % ROW_GROUP_SIZE, 1)
    elif row_indices is not None:
        table = table.take(
            group_indices * ROW_GROUP_SIZE + np.asarray(row_indices) % ROW_GROUP_SIZE
        )
    return _add_missing_columns(table, columns)


def _add_missing_columns(table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    """Return `table` with `columns` in that order. The default is all, with the embedding last."""
    stored_names = table.column_names
    if columns is None:
        names = dict.fromkeys([*stored_names, *FORMAT_2_SCHEMA.names])
        columns = sorted(names, key=lambda name: name == "embedding")
    for name in columns:
        if name not in stored_names:
            table = table.append_column(
                name, pa.nulls(len(table), FORMAT_2_SCHEMA.field(name).type)
            )
    return table.select(columns)


def group_rows_by_shard(
    shards: Sequence[Shard], row_indices: Indices
) -> Iterator[tuple[Shard, Int64Array]]:
    """Split ascending store-wide `row_indices` into (shard, shard-local row indices) pairs."""
    row_indices = np.asarray(row_indices, np.int64)
    shard_offsets = compute_offsets([shard.rows for shard in shards])
    offsets = row_indices.searchsorted(shard_offsets)
    for index in np.flatnonzero(np.diff(offsets)).tolist():
        shard_rows = row_indices[offsets[index] : offsets[index + 1]]
        yield shards[index], shard_rows - shard_offsets[index]


def fetch_rows(
    storage: StorageBackend,
    shards: Sequence[Shard],
    columns: Sequence[str],
    row_indices: Indices,
    footer_cache: FooterCache | None = None,
) -> pa.Table:
    """Read the rows with the store-wide `row_indices`, in that order."""
    unique_rows, order = np.unique(row_indices, return_inverse=True)
    is_serial = isinstance(storage, LocalStorage) and len(unique_rows) <= _MAX_SERIAL_ROW_COUNT
    parts = (map if is_serial else map_threads)(
        lambda part: read_shard(storage, part[0], columns, part[1], footer_cache),
        list(group_rows_by_shard(shards, unique_rows)),
    )
    return pa.concat_tables(parts).take(order)
