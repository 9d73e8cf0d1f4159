"""The scan stage: detect changed files, and split them into chunk batches of similar work."""

import contextlib
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import IO, NamedTuple

from treeembed.common.errors import UnreachableSourceError
from treeembed.common.hashing import compute_checksum
from treeembed.readers import formats, git, text_files
from treeembed.readers.archive_members import MemberStream
from treeembed.readers.chunks import Chunk, ReadOptions, get_suffix
from treeembed.readers.input_files import FileOpener, InputFile
from treeembed.readers.listing import list_source
from treeembed.readers.record_fields import parse_enclosing_partitions
from treeembed.readers.sources import Source
from treeembed.store.chunk_table import ChunkRecord, is_record_file

# A chunk batch becomes one shard. It is complete once it reaches the cost of this many full chunks,
# so it has less than twice that cost unless a single source code file is larger.
CHUNKS_PER_BATCH = 2
# The fixed cost of a file or chunk, in the same unit as `Chunk.cost_bytes`.
FILE_WORK = 2048
_MAX_BUFFERED_FILE_BYTES = 1 << 20
# Increment when the selection of a repository's files changes, so that stores list it again.
_LISTING_VERSION = 3

# The indices of a file's stored chunks by reuse key. None means that all chunks are stored.
KnownVersions = Mapping[str, frozenset[int] | None]
# The stored versions of a source's files, by path.
KnownChunks = Mapping[str, KnownVersions]


@dataclass(frozen=True)
class ScanSettings:
    """The options for listing and parsing files.

    Attributes:
        options: The read options.
        keeps_text: Whether rows include the source text.
        is_isolated: Whether native parsers run in subprocesses, whose startup time is not
            worthwhile for a single file.
        source_options: Overrides of `options` by source name. They differ only in the path filters,
            `exclude` and `vendored`, which apply when files are listed and split.
    """

    options: ReadOptions
    keeps_text: bool
    is_isolated: bool = True
    source_options: Mapping[str, ReadOptions] = field(default_factory=dict)

    def resolve_for_source(self, source_name: str) -> "ScanSettings":
        """Return these settings with the `options` that apply to `source_name`."""
        return replace(self, options=self.source_options.get(source_name, self.options))

    def resolve_for_file(self, file: InputFile) -> "ScanSettings":
        """Return the settings of the source of `file`, with the partitions of a record file."""
        settings = self.resolve_for_source(file.source)
        if not is_record_file(file.path):
            return settings
        partitions = parse_enclosing_partitions(file.address)
        return replace(settings, options=replace(settings.options, partitions=partitions))

    def get_file_fingerprint(self, suffix: str) -> str:
        """Return a fingerprint of the settings that determine the rows of a `suffix` file."""
        reader_fingerprint = formats.get_reader_fingerprint(suffix, self.options)
        return f"{reader_fingerprint}{self.keeps_text}{self.options.partitions or ''}"

    def compute_source_fingerprint(self) -> str:
        """Return a hash of the settings that determine a repository's rows at a fixed commit."""
        fingerprints = [self.get_file_fingerprint(suffix) for suffix in formats.FORMATS]
        if self.options.parser:
            fingerprints.append(self.get_file_fingerprint(text_files.SUFFIX))
        description = repr((_LISTING_VERSION, fingerprints, self.options.exclude))
        return compute_checksum(description.encode())


class FilesTask(NamedTuple):
    """Listed files to scan, and their stored chunks by source name."""

    files: list[InputFile]
    known_chunks: Mapping[str, KnownChunks]


class RepositoryTask(NamedTuple):
    """A repository to list and scan. `commit` is the commit that is completely stored, if any."""

    source: Source
    commit: str | None
    known_chunks: KnownChunks


class FileStatus(NamedTuple):
    """The result of scanning a file. Its reuse `key` is None if it could not be read."""

    source: str
    path: str
    key: str | None
    failure: str | None = None


class SourceStatus(NamedTuple):
    """The result of listing a source.

    Attributes:
        source: The source name.
        commit: The commit of a repository.
        skipped: Counts of the skipped input, by reason.
        unreadable_directories: The error for each such directory, by its path with a final `/`.
        is_unchanged: Whether the listing was skipped because `commit` is already stored.
        failure: The error, if the source is unreachable.
    """

    source: str
    commit: str | None = None
    skipped: Mapping[str, int] = {}
    unreadable_directories: Mapping[str, str] = {}
    is_unchanged: bool = False
    failure: str | None = None


@dataclass
class ScanReport:
    """The metadata that stages return to the driver. It grows with files, not with trees.

    Attributes:
        source_statuses: The status of each repository that was listed.
        file_statuses: The status of each file that was scanned to its end.
        entries: One record per chunk.
        scanned_bytes: The input bytes to add to the progress bar.
        counts: Metric increments, by metric name and label.
    """

    source_statuses: list[SourceStatus] = field(default_factory=list)
    file_statuses: list[FileStatus] = field(default_factory=list)
    entries: list[ChunkRecord] = field(default_factory=list)
    scanned_bytes: int = 0
    counts: dict[tuple[str, str], float] = field(default_factory=dict)


@dataclass
class ChunkBatch:
    """Chunks to parse. `report.entries[i]` is the record of `chunks[i]`."""

    report: ScanReport = field(default_factory=ScanReport)
    chunks: list[Chunk] = field(default_factory=list)


def scan_task(task: FilesTask | RepositoryTask, settings: ScanSettings) -> Iterator[ChunkBatch]:
    """Yield the chunks of `task` that are not stored yet, in batches of about one shard."""
    if isinstance(task, FilesTask):
        with FileOpener() as opener:
            yield from _iter_chunk_batches(task.files, opener, task.known_chunks, settings)
        return
    name = task.source.name
    try:
        if task.commit and git.resolve_remote_commit(task.source) == task.commit:
            status = SourceStatus(name, task.commit, is_unchanged=True)
        else:
            options = settings.resolve_for_source(name).options
            with list_source(task.source, options) as listing, FileOpener() as opener:
                known_chunks = {name: task.known_chunks}
                yield from _iter_chunk_batches(listing.files, opener, known_chunks, settings)
            status = SourceStatus(
                name, listing.commit, listing.skipped, listing.unreadable_directories
            )
    except UnreachableSourceError as error:
        status = SourceStatus(name, failure=str(error))
    yield ChunkBatch(ScanReport(source_statuses=[status]))


def _iter_chunk_batches(
    files: Iterable[InputFile],
    opener: FileOpener,
    known_chunks: Mapping[str, KnownChunks],
    settings: ScanSettings,
) -> Iterator[ChunkBatch]:
    batch = ChunkBatch()
    batch_work = 0
    for file in files:
        versions = known_chunks.get(file.source, {}).get(file.path, {})
        reported_bytes = 0
        source_settings = settings.resolve_for_file(file)
        try:
            with _LazyFile(file, opener) as lazy_file:
                fingerprint = (
                    f"{source_settings.get_file_fingerprint(get_suffix(file.path))}{file.is_named}"
                )
                if file.is_generated is not None:
                    fingerprint += f"generated={file.is_generated}"
                key = compute_checksum(f"{lazy_file.compute_version()}{fingerprint}".encode())
                for entry, chunk in _iter_missing_chunks(
                    lazy_file, key, versions.get(key, frozenset()), source_settings
                ):
                    batch.report.entries.append(entry)
                    batch.chunks.append(chunk)
                    batch_work += entry.work
                    if batch_work >= CHUNKS_PER_BATCH * settings.options.chunk_bytes:
                        batch.report.scanned_bytes += lazy_file.get_offset() - reported_bytes
                        yield batch
                        batch = ChunkBatch()
                        batch_work = 0
                        reported_bytes = lazy_file.get_offset()
            status = FileStatus(file.source, file.path, key)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not (versions or file.entry):
                continue
            status = FileStatus(
                file.source, file.path, None, f"cannot be read: {error.strerror or error}"
            )
        batch.report.file_statuses.append(status)
        batch.report.scanned_bytes += file.size - reported_bytes
    yield batch


class _LazyFile(contextlib.ExitStack):
    """An input file that is opened on first use. A small file is buffered, so it is read once."""

    def __init__(self, file: InputFile, opener: FileOpener) -> None:
        super().__init__()
        self.file = file
        self._opener = opener

    @cached_property
    def stream(self) -> IO[bytes]:
        stream = self.enter_context(self._opener.open_file(self.file))
        if self.file.size > _MAX_BUFFERED_FILE_BYTES:
            return stream
        return io.BytesIO(stream.read())

    def compute_version(self) -> str:
        """Return the file's ETag, or else a checksum of its content."""
        if self.file.entry:
            return self.file.entry.member.version
        if self.file.etag:
            return self.file.etag
        if formats.is_oversized(self.file.path, self.file.size):
            return "oversized"
        digest = compute_checksum(self.stream)
        self.stream.seek(0)
        return digest

    def iter_chunks(self, options: ReadOptions) -> Iterator[Chunk]:
        file = self.file
        max_bytes = file.entry.max_expanded_bytes if file.entry else None
        yield from formats.split_into_chunks(
            self.stream, file.path, options, file.is_named, max_bytes
        )
        # A member's checksum is verified at its end. Otherwise a reject that corruption caused
        # would be stored under the reuse key of the intact content.
        if isinstance(self.stream, MemberStream):
            self.stream.verify_remainder()

    def get_offset(self) -> int:
        return self.file.size if self.stream.closed else self.stream.tell()


def _iter_missing_chunks(
    lazy_file: _LazyFile, key: str, stored_indices: frozenset[int] | None, settings: ScanSettings
) -> Iterator[tuple[ChunkRecord, Chunk]]:
    """Yield the chunks whose index is not in `stored_indices`. None means that all are stored."""
    if stored_indices is None:
        return
    file = lazy_file.file
    chunks = lazy_file.iter_chunks(settings.options)
    for index, (chunk, next_chunk) in enumerate(pairwise(chain(chunks, [None]))):
        if chunk and index not in stored_indices:
            chunk = replace(chunk, is_generated=file.is_generated)
            work = chunk.cost_bytes + FILE_WORK
            yield ChunkRecord(file.source, file.path, key, index, next_chunk is None, work), chunk
