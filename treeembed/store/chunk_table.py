"""The chunk table, which maps each chunk of each file to its rows for incremental updates."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from treeembed.readers import formats, records
from treeembed.readers.chunks import RecordMetadata, Unit
from treeembed.readers.languages import LANGUAGE_NAMES
from treeembed.results.core import Rejected

_SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "path": pa.string(),
        "key": pa.string(),
        "number": pa.int32(),
        "is_last": pa.bool_(),
        "work": pa.int64(),
        "trees": pa.int64(),
        "reject_lines": pa.list_(pa.int64()),
        "reject_causes": pa.list_(pa.string()),
        "skipped": pa.map_(pa.string(), pa.int64()),
        "shard": pa.string(),
        "first_row": pa.int64(),
        "reject_digests": pa.list_(pa.string()),
        "record_metadata": pa.list_(
            pa.struct(dict.fromkeys(RecordMetadata._fields, pa.string()) | {"line": pa.int64()})
        ),
    }
)
_MAX_EXPLAINED_KINDS = 5
_NO_FUNCTION_KIND = "records without a function"
_REMEDIES_BY_KIND_PREFIX = {
    records.UNSUPPORTED_LANGUAGE_PREFIX: f"the supported languages are {', '.join(LANGUAGE_NAMES)}",
    _NO_FUNCTION_KIND: "omit `unit` for one tree per record",
    "data files without trees": (
        "a record needs a code, func, content or parents column, or one that `columns` specifies; "
        "pass one of the files for details"
    ),
}


class ChunkRecord(NamedTuple):
    """One chunk of a file. Its trees are consecutive rows of one shard.

    The field names are a stored format: the chunk table's columns and the keys in shard footers.

    Attributes:
        source: The name of the source.
        path: The path of the file within the source.
        key: A hash of the file's content and of every setting that affects its trees. A record
            without a key only stores the cause of a failure, and is never reused.
        number: The 0-based index of the chunk in its file.
        is_last: True for the file's final chunk.
        work: The chunk's input size, in the units that limit batches and shards.
        trees: The number of trees.
        reject_lines: The line of each rejected input.
        reject_causes: The cause of each rejection.
        skipped: The counts of skipped input, by reason.
        shard: The name of the shard, or None if there are no trees.
        first_row: The row of the first tree in `shard`.
        reject_digests: The digest of each rejected input. None in format 1.
        record_metadata: Metadata of the JSONL or Parquet records. None in format 1, and for other
            file types.
    """

    source: str
    path: str
    key: str | None
    number: int = 0
    is_last: bool = True
    work: int = 0
    trees: int = 0
    reject_lines: Sequence[int] = ()
    reject_causes: Sequence[str] = ()
    skipped: Sequence[tuple[str, int]] = ()
    shard: str | None = None
    first_row: int = 0
    reject_digests: Sequence[str | None] | None = None
    record_metadata: Sequence[RecordMetadata] | None = None

    def get_chunk_id(self) -> tuple[str, str, str, int]:
        """Return a unique key that sorts the chunks of a file consecutively."""
        return self.source, self.path, self.key or "", self.number

    def lacks_record_metadata(self, unit: Unit | None) -> bool:
        """Return True for a format 1 chunk, read at `unit`, that may have records with no tree."""
        if self.record_metadata is not None or not self.key or not is_record_file(self.path):
            return False
        if any(self.reject_lines) or (unit == "function" and self.trees):
            return True
        if any(
            reason.startswith(records.UNSUPPORTED_LANGUAGE_PREFIX) for reason, _ in self.skipped
        ):
            return True
        return unit == "function" and not (self.skipped or self.reject_lines)


def is_record_file(path: str) -> bool:
    """Return True if `path` names a JSON, JSONL or Parquet file."""
    file_format = formats.get_format(path)
    return file_format is not None and file_format.parse_chunk is records.parse_chunk


def parse_footer_record(fields: dict[str, Any]) -> ChunkRecord:
    """Restore a record from its JSON form, in which tuples are lists."""
    record = ChunkRecord(**fields)
    return record._replace(
        skipped=[(reason, count) for reason, count in record.skipped],
        record_metadata=record.record_metadata
        and [RecordMetadata(*values) for values in record.record_metadata],
    )


def iter_rejected(chunk_records: Iterable[ChunkRecord]) -> Iterator[Rejected]:
    for record in chunk_records:
        for line, cause in zip(record.reject_lines, record.reject_causes, strict=True):
            yield Rejected(record.source, record.path, line, cause)


def explain_skipped_input(chunk_records: Iterable[ChunkRecord]) -> dict[str, str]:
    """Return, by source name, why records or files were skipped, for a source with no tree."""
    counts_by_source: dict[str, Counter[str]] = defaultdict(Counter)
    for record in chunk_records:
        counts = counts_by_source[record.source]
        counts.update(dict(record.skipped))
        counts[_NO_FUNCTION_KIND] += sum(
            metadata.skip_reason == records.NO_FUNCTION_REASON
            for metadata in record.record_metadata or ()
        )
    explanations = {}
    for source, counts in counts_by_source.items():
        if largest_counts := (+counts).most_common(_MAX_EXPLAINED_KINDS):
            summary = ", ".join(f"{kind}: {count:,}" for kind, count in largest_counts)
            remedies = [
                remedy
                for prefix, remedy in _REMEDIES_BY_KIND_PREFIX.items()
                if any(kind.startswith(prefix) for kind, _ in largest_counts)
            ]
            explanations[source] = "; ".join([f"its input was skipped ({summary})", *remedies])
    return explanations


def serialize_chunk_table(chunk_records: Sequence[ChunkRecord]) -> bytes:
    columns = [[record[index] for record in chunk_records] for index in range(len(_SCHEMA))]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, schema=_SCHEMA), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def parse_chunk_table(data: bytes) -> list[ChunkRecord]:
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    columns = dict.fromkeys(ChunkRecord._fields, [None] * len(table)) | table.to_pydict()
    columns["record_metadata"] = [
        metadata and [RecordMetadata(**fields) for fields in metadata]
        for metadata in columns["record_metadata"]
    ]
    return list(map(ChunkRecord, *(columns[name] for name in ChunkRecord._fields)))
