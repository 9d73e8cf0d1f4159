"""Removal of text from the entries that an update retains without reading their files."""

from collections import Counter
from collections.abc import Sequence

from treeembed.ingest import stages
from treeembed.ingest.chunk_registry import ChunkRegistry, CommitPlan, group_stored_chunks
from treeembed.ingest.stages import IngestContext, StoredChunks, WriteResult
from treeembed.ingest.update_config import UpdateConfig
from treeembed.loading.stages import RowBatch
from treeembed.readers import formats
from treeembed.readers.filters import PathFilter
from treeembed.store import word_labels
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.manifest import Manifest


def find_refiltered_sources(previous: Manifest | None, config: UpdateConfig) -> set[str]:
    """Return the names of the stored sources whose path filters this run changes."""
    stored_sources = previous.sources if previous else {}
    return {
        name
        for name, options in config.context.settings.source_options.items()
        if (stored := stored_sources.get(name))
        and (stored.exclude, stored.vendored) != (options.exclude, options.vendored)
    }


def drop_excluded_entries(
    previous: Manifest | None, config: UpdateConfig, plan: CommitPlan
) -> None:
    """Apply changed path filters to the stored files of sources that could not be listed."""
    source_names = find_refiltered_sources(previous, config) & plan.stale.keys()
    settings = config.context.settings
    sources = {source.name: source for source in config.sources if source.name in source_names}
    filters = {
        name: PathFilter(
            settings.resolve_for_source(name).options, source.pattern, Counter(), lambda _: True
        )
        for name, source in sources.items()
    }

    def is_included(entry: ChunkRecord) -> bool:
        if entry.source not in sources:
            return True
        # Path filters do not apply to a source that is a single file.
        is_single_file = sources[entry.source].location.rpartition("/")[2] == entry.path
        return is_single_file or filters[entry.source].is_reachable(entry.path)

    plan.entries = list(filter(is_included, plan.entries))


def redact_reject_causes(plan: CommitPlan) -> None:
    """Remove the input that reject causes quote, for a store that keeps no text."""
    plan.entries = [
        entry._replace(
            reject_causes=[formats.redact_cause(entry.path, cause) for cause in entry.reject_causes]
        )
        if entry.reject_causes
        else entry
        for entry in plan.entries
    ]


def plan_relabeling(
    registry: ChunkRegistry, plan: CommitPlan, context: IngestContext
) -> list[StoredChunks]:
    """Return tasks that rewrite the shards with word labels, among files that were not read."""
    unread_entries = [
        entry
        for entry in word_labels.select_bracket_records(plan.entries)
        if entry.source in plan.stale or entry.source not in registry.source_statuses
    ]
    outdated_shards = word_labels.find_shards_with_word_labels(
        context.storage, registry.shards.values(), unread_entries
    )
    shard_names = {shard.name for shard in outdated_shards}
    entries = [entry for entry in plan.entries if entry.shard in shard_names]
    return list(group_stored_chunks(entries, registry.shards))


def relabel_words(stored: StoredChunks, context: IngestContext) -> WriteResult:
    """Copy the entries of `stored` to a new shard in which no word is a label."""
    batch = stages.load_stored_chunks(stored, context.storage)
    table = word_labels.remove_word_labels(batch.rows, context.model)
    return stages.write_batch(RowBatch(batch.report, table), context)


def requires_immediate_deletion(
    previous: Manifest | None,
    previous_entries: Sequence[ChunkRecord],
    config: UpdateConfig,
    plan: CommitPlan,
) -> bool:
    """Return True if the previous generation holds text that the user has asked not to store."""
    if previous is None:
        return False
    if previous.sources.keys() - config.source_names or find_refiltered_sources(previous, config):
        return True
    if config.context.settings.keeps_text:
        return False
    # Replaced bracket shards may have had word labels.
    bracket_shards = {entry.shard for entry in word_labels.select_bracket_records(previous_entries)}
    return previous.text or bool(bracket_shards - {entry.shard for entry in plan.entries})
