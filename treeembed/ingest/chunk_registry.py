"""Merging of stored and newly written chunks into the plan for the store's next generation."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from treeembed.common.arrays import split_by_budget
from treeembed.ingest.stages import StoredChunks, WriteResult
from treeembed.loading.scanning import CHUNKS_PER_BATCH, FileStatus, KnownChunks, SourceStatus
from treeembed.readers.chunks import Unit, get_chunk_bytes
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.manifest import FORMAT_VERSION, Shard

# A source name and a path.
FileId = tuple[str, str]
# Shards below this fraction of a chunk are merged once there are more than the maximum count.
_SMALL_SHARD_FRACTION = 0.5
_MAX_SMALL_SHARD_COUNT = 8


@dataclass
class CommitPlan:
    """The content of the store's next generation.

    Attributes:
        entries: The chunk records, ordered by source, path and chunk index.
        stale: The reason why a source is not up to date, by source name.
    """

    entries: list[ChunkRecord] = field(default_factory=list)
    stale: dict[str, str] = field(default_factory=dict)

    def count_trees_by_source(self) -> Counter[str]:
        tree_counts: Counter[str] = Counter()
        for entry in self.entries:
            tree_counts[entry.source] += entry.trees
        return tree_counts


class ChunkRegistry:
    """All usable chunks: committed ones, those of an interrupted run, and those of this run.

    A chunk that a retry wrote twice is registered once. A format 1 chunk that lacks its record
    metadata at `unit` stays usable, but is parsed again when its source is next read.
    """

    def __init__(
        self,
        committed_entries: Iterable[ChunkRecord],
        shards: Iterable[Shard],
        unit: Unit | None = None,
    ) -> None:
        self._unit = unit
        self.shards = {shard.name: shard for shard in shards}
        self.source_statuses: dict[str, SourceStatus] = {}
        self._file_statuses: dict[FileId, FileStatus] = {}
        self._committed_entries: dict[FileId, list[ChunkRecord]] = defaultdict(list)
        # Indexed by file, reuse key and chunk index.
        self._chunks: dict[FileId, dict[str, dict[int, ChunkRecord]]] = defaultdict(dict)
        for entry in committed_entries:
            self._committed_entries[entry.source, entry.path].append(entry)
            self._register_chunk(entry)

    def add_result(self, result: WriteResult) -> None:
        if result.shard:
            self.shards[result.shard.name] = result.shard
        for entry in result.report.entries:
            self._register_chunk(entry)
        for status in result.report.file_statuses:
            if status.failure or (status.source, status.path) not in self._file_statuses:
                self._file_statuses[status.source, status.path] = status
        self.source_statuses |= {status.source: status for status in result.report.source_statuses}

    def has_chunk(self, entry: ChunkRecord) -> bool:
        return entry.number in self._get_chunks((entry.source, entry.path), entry.key)

    def get_known_chunks(self) -> dict[str, KnownChunks]:
        """Return the chunks that need no parsing, by source name."""
        known_chunks: dict[str, dict[str, dict[str, frozenset[int] | None]]] = defaultdict(dict)
        for (source, path), versions in self._chunks.items():
            known_chunks[source][path] = {}
            for key, chunks in versions.items():
                reusable_indices = frozenset(
                    index
                    for index, entry in chunks.items()
                    if not entry.lacks_record_metadata(self._unit)
                )
                is_complete = len(reusable_indices) == len(chunks) and self._get_complete_version(
                    (source, path), key
                )
                known_chunks[source][path][key] = None if is_complete else reusable_indices
        return dict(known_chunks)

    def find_incomplete_sources(self) -> set[str]:
        """Return the names of the sources that have a lost chunk or a file to retry."""
        return {
            source
            for (source, path), entries in self._committed_entries.items()
            if len(self._list_usable_entries((source, path))) < len(entries)
            or any(entry.lacks_record_metadata(self._unit) for entry in entries)
        }

    def plan_commit(self, source_names: Collection[str]) -> CommitPlan:
        """Select the scanned files of each listed source, and the committed files of the others.

        Args:
            source_names: The sources that the next generation has.
        """
        statuses = self.source_statuses
        plan = CommitPlan(
            stale={name: status.failure for name, status in statuses.items() if status.failure}
        )
        listed_sources = {
            name for name, status in statuses.items() if not (status.failure or status.is_unchanged)
        }
        for name in listed_sources:
            for directory, cause in statuses[name].unreadable_directories.items():
                plan.stale.setdefault(name, f"{directory}: {cause}")
        scanned_files = {file_id for file_id in self._file_statuses if file_id[0] in listed_sources}
        unlisted_files = {
            (source, path)
            for source, path in self._committed_entries
            if (
                path.startswith(tuple(statuses[source].unreadable_directories))
                if source in listed_sources
                else source in source_names
            )
        }
        for file_id in sorted(scanned_files | unlisted_files):
            if file_id in unlisted_files:
                self._add_unlisted_file(plan, file_id)
            else:
                self._add_scanned_file(plan, file_id)
        return plan

    def plan_compaction(self, entries: Sequence[ChunkRecord]) -> list[StoredChunks]:
        """Return tasks that rewrite shards with dead rows, and small shards if there are many.

        Shards of a previous format are rewritten too, so that all files have the same columns.
        """
        live_row_counts: Counter[str] = Counter()
        for entry in entries:
            if entry.shard:
                live_row_counts[entry.shard] += entry.trees
        shard_names = {
            name
            for name, row_count in live_row_counts.items()
            if row_count < self.shards[name].rows
            or self.shards[name].format_version < FORMAT_VERSION
        }
        min_work = _SMALL_SHARD_FRACTION * get_chunk_bytes()
        small_shard_names = {name for name in live_row_counts if self.shards[name].work < min_work}
        if len(small_shard_names) > _MAX_SMALL_SHARD_COUNT:
            shard_names |= small_shard_names
        moved_entries = [entry for entry in entries if entry.shard in shard_names]
        return list(group_stored_chunks(moved_entries, self.shards))

    def _add_unlisted_file(self, plan: CommitPlan, file_id: FileId) -> None:
        source, path = file_id
        committed_entries = self._committed_entries[file_id]
        failure_entries = [entry for entry in committed_entries if not entry.key]
        entries = self._list_usable_entries(file_id) + failure_entries
        plan.entries += entries
        if len(entries) < len(committed_entries):
            plan.stale.setdefault(source, f"the trees of {path} were in a corrupt shard")

    def _add_scanned_file(self, plan: CommitPlan, file_id: FileId) -> None:
        """Add the scanned version if it is complete, or else the committed one and the failure."""
        status = self._file_statuses[file_id]
        if entries := self._get_complete_version(file_id, status.key):
            plan.entries += entries
            return
        previous_entries = self._list_usable_entries(file_id)
        cause = status.failure or "changed while it was read"
        failure_entry = ChunkRecord(*file_id, None, reject_lines=[0], reject_causes=[cause])
        plan.entries += [*previous_entries, failure_entry]
        if previous_entries or status.key is None:
            plan.stale.setdefault(status.source, f"{status.path}: {cause}")

    def _register_chunk(self, entry: ChunkRecord) -> None:
        if entry.key and (entry.shard is None or entry.shard in self.shards):
            chunks = self._chunks[entry.source, entry.path].setdefault(entry.key, {})
            previous = chunks.setdefault(entry.number, entry)
            if previous.lacks_record_metadata(self._unit) and entry.record_metadata is not None:
                chunks[entry.number] = entry

    def _get_chunks(self, file_id: FileId, key: str | None) -> dict[int, ChunkRecord]:
        return self._chunks.get(file_id, {}).get(key or "", {})

    def _get_complete_version(self, file_id: FileId, key: str | None) -> list[ChunkRecord] | None:
        """Return the chunks of the file's version `key` in order, or None if one is missing."""
        chunks = self._get_chunks(file_id, key)
        last_chunk = chunks.get(len(chunks) - 1)
        is_complete = last_chunk and last_chunk.is_last and max(chunks) == last_chunk.number
        return [chunks[index] for index in range(len(chunks))] if is_complete else None

    def _list_usable_entries(self, file_id: FileId) -> list[ChunkRecord]:
        """Return the chunks of the file's committed version that are still usable."""
        entries = (
            self._chunks[file_id].get(entry.key, {}).get(entry.number)
            for entry in self._committed_entries.get(file_id, ())
            if entry.key
        )
        return [entry for entry in entries if entry]


def find_files_with_trees(entries: Iterable[ChunkRecord]) -> set[FileId]:
    return {(entry.source, entry.path) for entry in entries if entry.trees}


def group_stored_chunks(
    entries: Sequence[ChunkRecord], shards: dict[str, Shard]
) -> Iterator[StoredChunks]:
    """Split `entries` into consecutive groups, each of which becomes one shard."""
    max_work = CHUNKS_PER_BATCH * get_chunk_bytes() * 3 // 2
    for group_slice in split_by_budget([entry.work for entry in entries], max_work):
        group = entries[group_slice]
        group_shards = {entry.shard: shards[entry.shard] for entry in group if entry.shard}
        yield StoredChunks(group, group_shards)
