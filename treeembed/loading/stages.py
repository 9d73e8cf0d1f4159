"""The stages that turn scan tasks into batches of rows."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from treeembed.common.errors import ParserAbortedError, UnreadableFileError
from treeembed.common.urls import is_object_url
from treeembed.execution.shared_storage import SharedPathCheck
from treeembed.execution.stage import ExpandingStage, Resources, Stage
from treeembed.loading.scanning import (
    ChunkBatch,
    FilesTask,
    FileStatus,
    RepositoryTask,
    ScanReport,
    ScanSettings,
    scan_task,
)
from treeembed.readers import formats, isolation, records
from treeembed.readers.chunks import Chunk, ParseFailure, ParseResult, hash_text
from treeembed.storage.backend import LocalStorage, StorageBackend
from treeembed.storage.layout import MANIFEST_FILE
from treeembed.store import rows, shards
from treeembed.store.chunk_table import ChunkRecord, is_record_file
from treeembed.store.manifest import Shard

# Fractions of a CPU leave room for every stage, even on one core or after most nodes are lost. The
# scan's share differs from the parser's so that Ray does not fuse them: the chunks of one large
# file are then parsed on several workers.
_SCAN_CPUS = 0.2
PARSE_RESOURCES = Resources(cpus=0.5)
INLINE_SOURCE = "-"
_MAX_CHECKED_FILES_PER_SOURCE = 5


@dataclass(frozen=True)
class RowBatch:
    """The trees of `report.entries`, or of one shard.

    Attributes:
        report: The statuses and chunk records of the scan and the parser.
        rows: One row per tree, or None if there is no tree.
        words: With `ReadOptions.reads_words`, one row per node in surface order.
        shard_key: For the rows of a store, the store's input name and the shard's index.
    """

    report: ScanReport
    rows: pa.Table | None
    words: pa.Table | None = None
    shard_key: tuple[str, int] | None = None

    def split_by_chunk(self) -> Iterator["RowBatch"]:
        """Yield one batch for each of `report.entries`. The first has the rest of the report."""
        report = self.report
        first_row = 0
        first_word = 0
        for entry in report.entries:
            table = self.rows.slice(first_row, entry.trees) if self.rows and entry.trees else None
            words = None
            if table and self.words:
                words = self.words.slice(first_word, table["size"].to_numpy().sum())
                first_word += len(words)
            first_row += entry.trees
            yield RowBatch(replace(report, entries=[entry]), table, words)
            report = ScanReport()


class ShardTask(NamedTuple):
    """One shard of a store that is used as input."""

    storage: StorageBackend
    shard: Shard
    key: tuple[str, int]


def build_scan_stage(tasks: Sequence[object], settings: ScanSettings) -> Stage:
    """Return the stage that splits the files of `tasks` into chunk batches."""
    resources = Resources(_SCAN_CPUS, is_network_bound=any(map(_is_remote_task, tasks)))
    return ExpandingStage(function=expand_task, arguments=(settings,), resources=resources)


def build_load_stage(settings: ScanSettings) -> Stage:
    """Return the stage that turns a chunk batch or a shard into a `RowBatch`."""
    return Stage(
        function=load_rows,
        arguments=(settings,),
        resources=PARSE_RESOURCES,
        cleanup=isolation.stop_parser_processes,
    )


def build_path_checks(tasks: Iterable[object]) -> list[SharedPathCheck]:
    """Return one check for each local source or store of `tasks`."""
    paths_by_source: dict[str, list[str]] = {}
    store_checks = []
    for task in tasks:
        if isinstance(task, ShardTask) and task.key[1] == 0:
            store_checks.append(
                SharedPathCheck(task.storage.location, task.storage, (MANIFEST_FILE,))
            )
        for file in task.files if isinstance(task, FilesTask) else ():
            paths = paths_by_source.setdefault(file.source, [])
            if len(paths) < _MAX_CHECKED_FILES_PER_SOURCE and not is_object_url(file.address):
                paths.append(file.physical_address)
    root = LocalStorage(os.sep)
    return store_checks + [
        SharedPathCheck(os.path.commonpath(paths), root, tuple(paths))
        for paths in paths_by_source.values()
        if paths
    ]


def _is_remote_task(task: object) -> bool:
    if isinstance(task, FilesTask):
        return any(file.etag for file in task.files[:1])
    return isinstance(task, RepositoryTask)


def expand_task(task: object, settings: ScanSettings) -> Iterator[object]:
    """Yield the chunk batches of a scan task. Any other task passes through."""
    if isinstance(task, FilesTask | RepositoryTask):
        yield from scan_task(task, settings)
    else:
        yield task


def load_rows(item: ChunkBatch | ShardTask, settings: ScanSettings) -> RowBatch:
    if isinstance(item, ChunkBatch):
        return parse_batch(item, settings)
    # Parquet's list types differ from the parser's.
    table = shards.read_shard(item.storage, item.shard, _get_parsed_schema().names).cast(
        _get_parsed_schema()
    )
    return RowBatch(ScanReport(), table, shard_key=item.key)


def parse_batch(batch: ChunkBatch, settings: ScanSettings) -> RowBatch:
    """Parse the chunks of `batch`, and record each one's tree count and rejects."""
    report = batch.report
    chunks = list(zip(batch.chunks, report.entries, strict=True))
    parse_chunks = (
        isolation.parse_in_subprocess if settings.is_isolated else isolation.parse_in_process
    )
    outcomes = parse_chunks([(chunk, entry.path) for chunk, entry in chunks], settings.options)
    entries = []
    parsed_files = []
    file_statuses = list(report.file_statuses)
    for (chunk, entry), outcome in zip(chunks, outcomes, strict=True):
        if isinstance(outcome, ParserAbortedError):
            file_statuses.append(FileStatus(entry.source, entry.path, entry.key, str(outcome)))
            continue
        if isinstance(outcome, UnreadableFileError):
            outcome = ParseResult(rejects=[ParseFailure(0, str(outcome))])
        parsed_files.append((entry.source, entry.path, outcome))
        entries.append(_complete_entry(entry, chunk, outcome, settings.keeps_text))
    report = replace(report, entries=entries, file_statuses=file_statuses)
    if not any(entry.trees for entry in entries):
        return RowBatch(report, None)
    table = pa.table(rows.build_rows(parsed_files, settings.keeps_text))
    word_tables = [result.words for _, _, result in parsed_files if result.words is not None]
    return RowBatch(report, table, pa.concat_tables(word_tables) if word_tables else None)


def parse_text(text: str, path: str, settings: ScanSettings) -> RowBatch:
    """Parse `text` as if it were the file `path` of the source `INLINE_SOURCE`."""
    stream = io.BytesIO(text.encode(errors="replace"))
    chunks = list(formats.split_into_chunks(stream, path, settings.options, is_named=True))
    entries = [ChunkRecord(INLINE_SOURCE, path, None, index) for index in range(len(chunks))]
    return parse_batch(ChunkBatch(ScanReport(entries=entries), chunks), settings)


def _complete_entry(
    entry: ChunkRecord, chunk: Chunk, result: ParseResult, keeps_text: bool
) -> ChunkRecord:
    causes = [reject.cause for reject in result.rejects]
    if not keeps_text:
        causes = [formats.redact_cause(entry.path, cause) for cause in causes]
    metadata = records.collect_metadata(chunk, result) if is_record_file(entry.path) else None
    return entry._replace(
        trees=len(result.tree_metadata),
        reject_lines=[reject.line for reject in result.rejects],
        reject_causes=causes,
        skipped=sorted(chunk.skipped.items()),
        reject_digests=_list_reject_digests(chunk, result),
        record_metadata=metadata,
    )


def _list_reject_digests(chunk: Chunk, result: ParseResult) -> list[str | None]:
    """Hash the text of each rejected function or sentence. Return None where it is unknown."""
    lines = chunk.content.split(b"\n") if len(result.rejects) > len(result.reject_digests) else []

    def hash_paragraph(line: int) -> str | None:
        start = end = line - chunk.first_line
        if not chunk.content or not 0 <= start < len(lines):
            return None
        while start and lines[start - 1].strip():
            start -= 1
        while end < len(lines) and lines[end].strip():
            end += 1
        return hash_text(b"\n".join(lines[start:end]))

    return [
        result.reject_digests.get(reject) or hash_paragraph(reject.line)
        for reject in result.rejects
    ]


@cache
def _get_parsed_schema() -> pa.Schema:
    """Computed on first use: it loads pandas and compiled code, which an unchanged run avoids."""
    return rows.build_rows([], keeps_text=True).schema
