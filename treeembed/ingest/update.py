"""The incremental update of a store. The same code path resumes, retries and repairs."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.config.specs import EmbedSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.ingest import redaction
from treeembed.ingest.chunk_registry import (
    ChunkRegistry,
    CommitPlan,
    FileId,
    find_files_with_trees,
    group_stored_chunks,
)
from treeembed.ingest.manifest_builder import build_manifest
from treeembed.ingest.stages import (
    Task,
    WriteResult,
    build_compaction_stages,
    build_embedding_stages,
)
from treeembed.ingest.update_config import UpdateConfig, resolve_update_config
from treeembed.loading import planning
from treeembed.loading.scanning import ScanReport
from treeembed.loading.stages import build_path_checks
from treeembed.readers.sources import parse_sources, require_sources_exist
from treeembed.results.core import Run
from treeembed.storage.backend import open_storage
from treeembed.store import chunk_table, files
from treeembed.store.manifest import Manifest
from treeembed.store.verification import verify_store
from treeembed.store.writer import StoreWriter, open_writer


def update_store(spec: EmbedSpec, progress: Progress) -> Run:
    """Embed the changes in `spec.inputs`, and commit them to the store `spec.out`."""
    start_time = time.perf_counter()
    sources = parse_sources(spec.inputs)
    storage = open_storage(spec.out)
    unlocked_manifest = files.read_manifest(storage)
    stored_sources = unlocked_manifest.sources if unlocked_manifest else {}
    require_sources_exist(
        sources, {(name, source.location) for name, source in stored_sources.items()}
    )
    with open_writer(storage) as writer:
        previous = writer.manifest
        config = resolve_update_config(spec, sources, storage, previous)
        with ExecutorProvider(spec, storage) as executors:
            update = _StoreUpdate(config, writer, executors, progress)
            update.embed_changes()
            plan = update.registry.plan_commit(config.source_names)
            redaction.drop_excluded_entries(previous, config, plan)
            _mark_corrupt_sources_stale(previous, config, plan)
            _validate_plan(previous, config, plan, spec.strict)
            if not config.context.settings.keeps_text:
                redaction.redact_reject_causes(plan)
            update.relabel_words(plan)
            update.compact_shards(plan)
            manifest = build_manifest(
                previous,
                update.verified_store,
                config,
                update.registry,
                plan,
                executors.get_executor(),
                progress,
            )
        deletes_previous = redaction.requires_immediate_deletion(
            previous, update.verified_store.chunk_records, config, plan
        )
        manifest = writer.commit_manifest(manifest, retains_previous=not deletes_previous)
        run = update.summarize_run(manifest, plan, time.perf_counter() - start_time)
    progress.record_counts(
        {
            ("trees", "reused"): max(run.trees - run.embedded, 0),
            ("trees", "rejected"): len(run.rejected) - update.recorded_reject_count,
        }
    )
    return run


class _StoreUpdate:
    """The state of one update, from the verification of the store to the commit.

    Attributes:
        verified_store: The files of the previous generation that passed verification.
        registry: The chunks that the next generation can use.
        recorded_reject_count: The rejects that were already added to the progress metrics.
    """

    def __init__(
        self,
        config: UpdateConfig,
        writer: StoreWriter,
        executors: ExecutorProvider,
        progress: Progress,
    ) -> None:
        self._config = config
        self._previous = writer.manifest
        self._executors = executors
        self._progress = progress
        self._is_model_upgrade = (
            self._previous is not None and self._previous.model.hash != config.context.model.hash
        )
        self._embedded_count = 0
        self._parsed_files: set[FileId] = set()
        self.recorded_reject_count = 0
        self.verified_store = verify_store(writer)
        self.registry = ChunkRegistry(
            self.verified_store.chunk_records,
            () if self._is_model_upgrade else self.verified_store.shards.values(),
            config.context.settings.options.unit,
        )
        self._register_uncommitted_shards(writer)

    def embed_changes(self) -> None:
        """Parse, embed and write every chunk of the sources that `registry` does not have."""
        if self._is_model_upgrade:
            self._embed_stored_trees()
        scan_plan = planning.plan_scan(
            self._config.sources,
            self._config.context.settings,
            self.registry.get_known_chunks(),
            self._find_reusable_commits(),
        )
        listing_report = ScanReport(source_statuses=scan_plan.source_statuses)
        self.registry.add_result(WriteResult(listing_report, None))
        with (
            self._progress.track_step("embedding", scan_plan.listed_bytes, "B") as advance,
            self._run_embedding_stages(scan_plan.tasks, scan_plan.new_bytes) as results,
        ):
            for result in results:
                self._record_result(result)
                self._parsed_files.update(
                    (entry.source, entry.path) for entry in result.report.entries
                )
                advance(result.report.scanned_bytes)

    def relabel_words(self, plan: CommitPlan) -> None:
        """Rewrite the retained shards that have word labels, and point `plan` at the copies."""
        context = self._config.context
        if tasks := redaction.plan_relabeling(self.registry, plan, context):
            executor = self._executors.get_executor()
            results = executor.map_tasks(redaction.relabel_words, tasks, context)
            self._record_moved_entries(results, plan)

    def compact_shards(self, plan: CommitPlan) -> None:
        """Rewrite sparse and small shards, and point `plan` at the copies."""
        tasks = self.registry.plan_compaction(plan.entries)
        stages = build_compaction_stages(self._config.context)
        with closing(self._executors.get_executor().run_stages(tasks, stages)) as results:
            self._record_moved_entries(results, plan)

    def summarize_run(self, manifest: Manifest, plan: CommitPlan, elapsed_seconds: float) -> Run:
        statuses = self.registry.source_statuses
        input_entries = [entry for entry in plan.entries if entry.source in statuses]
        skipped_counts: Counter[str] = Counter()
        for status in statuses.values():
            stored_counts = manifest.sources[status.source].skipped
            skipped_counts.update(stored_counts if status.is_unchanged else status.skipped)
        for entry in input_entries:
            skipped_counts.update(dict(entry.skipped))
        input_files = {(entry.source, entry.path) for entry in input_entries if entry.key}
        previous_files = find_files_with_trees(self.verified_store.chunk_records)
        return Run(
            engine=self._executors.get_executor().name,
            trees=manifest.tree_count,
            embedded=self._embedded_count,
            parsed_files=len(self._parsed_files),
            unchanged_files=len(input_files - self._parsed_files),
            removed_files=len(previous_files - find_files_with_trees(plan.entries)),
            rejected=list(chunk_table.iter_rejected(input_entries)),
            skipped=dict(sorted(skipped_counts.items())),
            stale=plan.stale,
            seconds=elapsed_seconds,
        )

    def _register_uncommitted_shards(self, writer: StoreWriter) -> None:
        """Register the shards that no manifest lists, if the current model embedded them."""
        config = self._config
        for shard, model_hash, entries in writer.recover_uncommitted_shards():
            unknown_sources = sorted({entry.source for entry in entries} - config.source_names)
            if unknown_sources and writer.is_published(shard) and not config.prunes:
                raise TreeembedError(
                    f"{config.context.storage.location} has lost its manifest, and contains the "
                    f'source "{unknown_sources[0]}"; add it to the inputs, or pass `prune=True`'
                )
            if model_hash == config.context.model.hash:
                self.registry.add_result(WriteResult(ScanReport(entries=entries), shard))

    def _embed_stored_trees(self) -> None:
        """Embed the stored trees with the new model, without reading their input files."""
        entries = [
            entry
            for entry in self.verified_store.chunk_records
            if entry.shard in self.verified_store.shards
            and entry.source in self._config.source_names
            and not self.registry.has_chunk(entry)
        ]
        tasks = list(group_stored_chunks(entries, self.verified_store.shards))
        with (
            self._progress.track_step("embedding again", len(tasks), "shards") as advance,
            self._run_embedding_stages(tasks, sum(entry.work for entry in entries)) as results,
        ):
            for result in results:
                self._record_result(result)
                advance(1)

    def _run_embedding_stages(
        self, tasks: Sequence[Task], input_bytes: int
    ) -> closing[Generator[WriteResult, None, None]]:
        executor = self._executors.get_executor(input_bytes)
        executor.require_shared_paths(build_path_checks(tasks))
        stages = build_embedding_stages(tasks, self._config.context)
        return closing(executor.run_stages(tasks, stages))

    def _record_result(self, result: WriteResult) -> None:
        self.registry.add_result(result)
        self._embedded_count += result.shard.rows if result.shard else 0
        reject_count = 0
        if ("trees", "read") in result.report.counts:
            reject_count = sum(len(entry.reject_lines) for entry in result.report.entries)
        self._progress.record_counts(result.report.counts | {("trees", "rejected"): reject_count})
        self.recorded_reject_count += reject_count

    def _find_reusable_commits(self) -> dict[str, str | None]:
        """Return the commit of each source that is stored completely, with the current settings."""
        if self._previous is None or self.verified_store.chunk_table_file is None:
            return {}
        settings = self._config.context.settings
        incomplete_sources = self.registry.find_incomplete_sources()
        return {
            name: source.commit
            for name, source in self._previous.sources.items()
            if source.recipe == settings.resolve_for_source(name).compute_source_fingerprint()
            and name not in incomplete_sources
        }

    def _record_moved_entries(self, results: Iterable[WriteResult], plan: CommitPlan) -> None:
        moved_entries = {}
        for result in results:
            self.registry.add_result(result)
            for entry in result.report.entries:
                moved_entries[entry.get_chunk_id()] = entry
        plan.entries = [moved_entries.get(entry.get_chunk_id(), entry) for entry in plan.entries]


def _mark_corrupt_sources_stale(
    previous: Manifest | None, config: UpdateConfig, plan: CommitPlan
) -> None:
    """Mark each source that was not read but has fewer trees, which only corruption can cause."""
    tree_counts = plan.count_trees_by_source()
    omitted_names = config.source_names - {source.name for source in config.sources}
    for name, source in previous.sources.items() if previous else ():
        if name in omitted_names and tree_counts[name] < source.trees:
            plan.stale.setdefault(name, "some of its trees were in a corrupt shard")


def _validate_plan(
    previous: Manifest | None, config: UpdateConfig, plan: CommitPlan, is_strict: bool
) -> None:
    """Raise `TreeembedError` if `plan` must not be committed."""
    requested_names = {source.name for source in config.sources}
    rejected = [
        reject
        for reject in chunk_table.iter_rejected(plan.entries)
        if reject.source in requested_names
    ]
    causes = {reject.source: str(reject) for reject in reversed(rejected)} | plan.stale
    accepted_names = {name for name, count in plan.count_trees_by_source().items() if count}
    # An unreachable source, or one whose last function was deleted, does not block the others.
    if accepted_names:
        stored_names = previous.sources.keys() if previous else set()
        accepted_names |= plan.stale.keys() | (stored_names - causes.keys())
    causes = chunk_table.explain_skipped_input(plan.entries) | causes
    planning.require_trees(config.sources, accepted_names, causes)
    settings = config.context.settings
    if (
        previous
        and plan.stale
        and (previous.unit, previous.text) != (settings.options.unit, settings.keeps_text)
    ):
        name, cause = next(iter(plan.stale.items()))
        raise TreeembedError(
            f'changing `unit` or `text` requires every source, but "{name}" is stale: {cause}'
        )
    if is_strict and rejected:
        remainder = f" (and {len(rejected) - 1:,} more)" if len(rejected) > 1 else ""
        raise TreeembedError(
            f"{rejected[0]}{remainder}; nothing was changed, because of `strict=True`"
        )
