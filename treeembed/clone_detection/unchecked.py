"""Input that produced no tree, and therefore could not be checked for clones."""

from collections.abc import Iterable
from typing import NamedTuple

from treeembed.loading.scanning import ScanReport
from treeembed.readers.chunks import RecordMetadata
from treeembed.readers.parsed_source import SYNTAX_ERROR
from treeembed.readers.records import MISSING_COLUMN_PREFIX, UNSUPPORTED_LANGUAGE_PREFIX
from treeembed.results.core import Rejected
from treeembed.store.chunk_table import ChunkRecord


class UncheckedInput(NamedTuple):
    """A function, sentence, record or, with `line` 0, a file.

    `digest` is a hash of its text or else of its file, and None if the file could not be read.
    """

    source: str
    path: str
    line: int
    reason: str
    digest: str | None
    record: RecordMetadata | None = None

    @property
    def identity(self) -> tuple[str, str, str]:
        """The key that matches this input to a baseline or to the merge base."""
        return self.digest or "", self.path, self.function_name

    @property
    def function_name(self) -> str:
        return self.reason.partition(f"{SYNTAX_ERROR} in ")[2].partition(", on its line")[0]

    def to_rejected(self) -> Rejected:
        cause = self.reason
        if self.record and self.record.skip_reason:
            cause = f"record {self.record.record_id}: {cause}"
        return Rejected(self.source, self.path, self.line, cause)


def collect_chunk_records(report: ScanReport) -> list[ChunkRecord]:
    """Return the records of `report`, plus one for each file that failed to read or parse."""
    return report.entries + [
        ChunkRecord(
            file.source, file.path, file.key, reject_lines=[0], reject_causes=[file.failure]
        )
        for file in report.file_statuses
        if file.failure
    ]


def list_unchecked_inputs(chunk_records: Iterable[ChunkRecord]) -> list[UncheckedInput]:
    """List the rejected and the skipped input of `chunk_records`, by source, path and line."""
    inputs = []
    for chunk in chunk_records:
        location = chunk.source, chunk.path
        records = {record.line: record for record in chunk.record_metadata or ()}
        digests = chunk.reject_digests or [None] * len(chunk.reject_lines)
        for line, cause, digest in zip(
            chunk.reject_lines, chunk.reject_causes, digests, strict=True
        ):
            if not cause.startswith(MISSING_COLUMN_PREFIX):
                record = records.get(line)
                digest = record.digest if record else digest or chunk.key
                inputs.append(UncheckedInput(*location, line, cause, digest, record))
        inputs += [
            UncheckedInput(*location, record.line, record.skip_reason, record.digest, record)
            for record in records.values()
            if record.skip_reason
        ]
        if chunk.record_metadata is None:
            # Format 1 has only a count of the records in each unsupported language.
            inputs += [
                UncheckedInput(
                    *location, 0, f"has {count:,} {kind}, an unknown language", chunk.key
                )
                for kind, count in chunk.skipped
                if kind.startswith(UNSUPPORTED_LANGUAGE_PREFIX)
            ]
    return sorted(inputs, key=lambda item: (item.source, item.path, item.line, item.reason))
