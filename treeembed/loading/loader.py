"""The loader that reads files, repositories and stores into memory for every command."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from treeembed.common.errors import PathNotSharedError, TreeembedError
from treeembed.common.progress import Progress
from treeembed.common.skipped import report_skipped
from treeembed.execution.executor import Executor
from treeembed.execution.local_executor import LocalExecutor
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading import planning
from treeembed.loading.scanning import FilesTask, ScanReport, ScanSettings, SourceStatus
from treeembed.loading.stages import (
    RowBatch,
    ShardTask,
    build_load_stage,
    build_path_checks,
    build_scan_stage,
)
from treeembed.readers.input_files import InputFile
from treeembed.readers.records import UNSUPPORTED_LANGUAGE_PREFIX
from treeembed.readers.sources import Source, require_sources_exist
from treeembed.results.core import Rejected
from treeembed.store import chunk_table
from treeembed.store.snapshot import open_source_as_store
from treeembed.store.word_labels import open_without_word_labels

FileMapper = Callable[[InputFile], InputFile | None]
_logger = logging.getLogger(__name__)


class InputLoader:
    """Yields the trees of `sources` as row batches, in any order. It can be iterated once.

    Args:
        sources: Files, directories, repositories, bucket prefixes or stores.
        settings: The options for listing and parsing files.
        executors: Provides the executor that parses. Defaults to a `LocalExecutor`.
        progress: Shows the bytes that have been read.
        map_file: Maps each listed file to a new source name and path, or to None to drop it.
        requires_trees: Whether an input that yields no tree is an error.
        reports_skipped: Whether to log the counts in `skipped` after the last batch.

    Attributes:
        source_statuses: The outcome of listing each source that is not a store.
        rejected: The input that could not be parsed into a tree.
        skipped: Counts of the skipped input, by reason.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        settings: ScanSettings,
        *,
        executors: ExecutorProvider | None = None,
        progress: Progress | None = None,
        map_file: FileMapper | None = None,
        requires_trees: bool = True,
        reports_skipped: bool = True,
    ) -> None:
        require_sources_exist(sources)
        self._settings = settings
        self._executors = executors
        self._progress = progress or Progress(False)
        self._reports_skipped = reports_skipped
        self.requires_trees = requires_trees
        self._shard_tasks: list[ShardTask] = []
        self._file_sources = [source for source in sources if not self._add_store(source)]
        self._plan = planning.plan_scan(self._file_sources, settings)
        self._input_names = {source.name: source.name for source in sources}
        if map_file:
            self._map_files(map_file)
        self.source_statuses: list[SourceStatus] = self._plan.source_statuses
        self.rejected: list[Rejected] = []
        self.skipped: Counter[str] = Counter()
        self._entries_without_trees: list[chunk_table.ChunkRecord] = []

    def __iter__(self) -> Iterator[RowBatch]:
        tasks = [*self._shard_tasks, *self._plan.tasks]
        stages = [build_scan_stage(tasks, self._settings), build_load_stage(self._settings)]
        executor = self._select_executor(tasks)
        inputs_with_trees: set[str] = set()
        total_bytes = None if self._shard_tasks else self._plan.listed_bytes
        with self._progress.track_step("reading", total_bytes, "B") as advance:
            for batch in executor.run_stages(tasks, stages):
                advance(batch.report.scanned_bytes)
                self._record_report(batch.report)
                inputs_with_trees.update(
                    self._input_names[entry.source] for entry in batch.report.entries if entry.trees
                )
                yield batch
        self._finish_loading(inputs_with_trees)

    def load_batches(self) -> list[RowBatch]:
        """Return the batches that have rows, ordered by source, path and position in the file."""

        def get_sort_key(batch: RowBatch) -> tuple[str, str, str, int]:
            if batch.shard_key:
                return batch.shard_key[0], "", "", batch.shard_key[1]
            return batch.report.entries[0].get_chunk_id()

        batches = [batch for batch in self if batch.rows is not None]
        if self._plan.has_archive_members:
            # Members are read in the order of their archive, not of their paths.
            batches = [
                part
                for batch in batches
                for part in ([batch] if batch.shard_key else batch.split_by_chunk())
                if part.rows is not None
            ]
        return sorted(batches, key=get_sort_key)

    def load_table(self, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of all rows, in the order of `load_batches`."""
        tables = (batch.rows for batch in self.load_batches())
        return pa.concat_tables(table.select(columns) for table in tables if table is not None)

    def _add_store(self, source: Source) -> bool:
        """Plan to read the shards of `source` and return True, if it is a store."""
        # A store has no word forms, so for a treebank it is only a directory without CoNLL-U.
        store = None if self._settings.options.reads_words else open_source_as_store(source)
        if store is None:
            return False
        if not store.manifest.tree_count:
            raise TreeembedError(f"{source.argument} is a store that has no trees yet")
        storage, manifest = open_without_word_labels(*store)
        self._shard_tasks += [
            ShardTask(storage, shard, (source.name, index))
            for index, shard in enumerate(manifest.shards)
        ]
        return True

    def _map_files(self, map_file: FileMapper) -> None:
        for task in self._plan.tasks:
            if isinstance(task, FilesTask):
                pairs = [(mapped, file) for file in task.files if (mapped := map_file(file))]
                self._input_names |= {mapped.source: file.source for mapped, file in pairs}
                task.files[:] = [mapped for mapped, _ in pairs]

    def _select_executor(self, tasks: Sequence[object]) -> Executor:
        if self._executors is None:
            return LocalExecutor()
        executor = self._executors.get_executor(self._plan.listed_bytes or 0)
        try:
            executor.require_shared_paths(build_path_checks(tasks))
        except PathNotSharedError as error:
            _logger.warning("reading on the driver, because %s", error)
            return LocalExecutor()
        return executor

    def _record_report(self, report: ScanReport) -> None:
        self.source_statuses += report.source_statuses
        self.rejected += chunk_table.iter_rejected(report.entries)
        self.rejected += [
            Rejected(status.source, status.path, 0, status.failure)
            for status in report.file_statuses
            if status.failure
        ]
        for entry in report.entries:
            self.skipped.update(dict(entry.skipped))
            if not entry.trees:
                self._entries_without_trees.append(entry)
            self.rejected += [
                Rejected(entry.source, entry.path, 0, f"has {count:,} {kind}, an unknown language")
                for kind, count in entry.skipped
                if kind.startswith(UNSUPPORTED_LANGUAGE_PREFIX)
            ]

    def _finish_loading(self, inputs_with_trees: set[str]) -> None:
        for status in self.source_statuses:
            if status.failure:
                raise TreeembedError(status.failure)
            self.skipped.update(status.skipped)
            self.rejected += [
                Rejected(status.source, path, 0, cause)
                for path, cause in status.unreadable_directories.items()
            ]
        if self._reports_skipped:
            report_skipped(self.skipped)
        self.rejected.sort(key=lambda reject: (reject.source, reject.path, reject.line))
        if self.requires_trees:
            explanations = chunk_table.explain_skipped_input(self._entries_without_trees)
            first_causes = {self._input_names[name]: text for name, text in explanations.items()}
            first_causes |= {
                self._input_names[reject.source]: str(reject) for reject in reversed(self.rejected)
            }
            planning.require_trees(self._file_sources, inputs_with_trees, first_causes)
