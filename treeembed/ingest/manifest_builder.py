"""Construction of the manifest of a store's next generation, and of the files that it lists."""

import uuid
from collections import Counter
from typing import Any

from treeembed.common.progress import Progress
from treeembed.execution.executor import Executor
from treeembed.ingest.chunk_registry import ChunkRegistry, CommitPlan, find_files_with_trees
from treeembed.ingest.update_config import UpdateConfig
from treeembed.store import chunk_table, files
from treeembed.store.manifest import Manifest, StoredSource
from treeembed.store.verification import VerifiedStore

# Naming the default id column explicitly resets a source's stored record options.
_DEFAULT_RECORD_OPTIONS = "--column id=id"


def build_manifest(
    previous: Manifest | None,
    verified_store: VerifiedStore,
    config: UpdateConfig,
    registry: ChunkRegistry,
    plan: CommitPlan,
    executor: Executor,
    progress: Progress,
) -> Manifest:
    """Write the model, chunk table and index if they changed, and return the manifest of `plan`."""
    storage = config.context.storage
    model = config.context.model
    settings = config.context.settings
    is_same_model = previous is not None and previous.model.hash == model.hash
    stored_model = verified_store.model if is_same_model else None
    if stored_model is None:
        stored_model = files.write_model(storage, model)
    chunk_table_file = verified_store.chunk_table_file
    if chunk_table_file is None or plan.entries != verified_store.chunk_records:
        chunk_table_file = files.write_file(
            storage,
            f"ledger/{uuid.uuid4().hex}.parquet",
            chunk_table.serialize_chunk_table(plan.entries),
        )

    shard_names = dict.fromkeys(entry.shard for entry in plan.entries)
    live_shards = [registry.shards[name] for name in shard_names if name]
    index = verified_store.index if is_same_model else None
    next_key = previous.next_key if previous else 0
    is_index_current = (
        previous and index and live_shards == previous.shards and config.profile == index.profile
    )
    if config.profile and not is_index_current:
        from treeembed.vector_index.builder import IndexBuilder

        builder = IndexBuilder(storage, live_shards, stored_model.dimension, config.profile)
        with progress.time_stage("index"):
            index, next_key = builder.build_index(storage, index, next_key, executor, progress)
    return Manifest(
        generation=previous.generation + 1 if previous else 1,
        model=stored_model,
        unit=settings.options.unit,
        text=settings.keeps_text,
        rejected=sum(len(entry.reject_lines) for entry in plan.entries),
        sources=_build_stored_sources(previous, config, registry, plan),
        shards=live_shards,
        ledger=chunk_table_file,
        index=index,
        next_key=next_key,
    )


def _build_stored_sources(
    previous: Manifest | None, config: UpdateConfig, registry: ChunkRegistry, plan: CommitPlan
) -> dict[str, StoredSource]:
    fields_by_source: dict[str, dict[str, Any]] = {name: {} for name in sorted(config.source_names)}
    for name, stored_source in previous.sources.items() if previous else ():
        if name in fields_by_source:
            fields_by_source[name] = stored_source.model_dump(exclude={"files", "trees"})
    record_options = config.context.settings.options.format_record_options()
    if record_options == _DEFAULT_RECORD_OPTIONS:
        record_options = ""
    for source in config.sources:
        status = registry.source_statuses[source.name]
        settings = config.context.settings.resolve_for_source(source.name)
        fields = fields_by_source[source.name]
        fields.setdefault("location", source.location)
        # Path filters are recorded even if the source is stale, so that the next run applies them.
        fields["exclude"] = settings.options.exclude
        fields["vendored"] = settings.options.vendored
        if status.failure:
            continue
        fields |= {
            "location": source.location,
            "commit": status.commit,
            "recipe": settings.compute_source_fingerprint(),
            "record_options": record_options,
            "stale": None,
        }
        if not status.is_unchanged:
            fields["skipped"] = status.skipped if source.kind == "git" else {}
    for name, cause in plan.stale.items():
        fields_by_source[name] |= {"stale": cause, "recipe": None}
    tree_counts = plan.count_trees_by_source()
    file_counts = Counter(name for name, _ in find_files_with_trees(plan.entries))
    return {
        name: StoredSource(**fields, files=file_counts[name], trees=tree_counts[name])
        for name, fields in fields_by_source.items()
    }
