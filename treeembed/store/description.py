"""Summarizes a store from its manifest."""

from treeembed.results.core import IndexInfo, Info, SourceInfo
from treeembed.store import files
from treeembed.store.manifest import VECTORS_FILE
from treeembed.store.snapshot import StoreSnapshot


def describe_store(snapshot: StoreSnapshot, verify_checksums: bool) -> Info:
    manifest = snapshot.manifest
    stored_files = manifest.list_stored_files()
    index_info = problems = None
    if index := manifest.index:
        index_bytes = index.files[VECTORS_FILE].bytes
        index_info = IndexInfo(
            index.factory, index.vectors, index.probes, index.recall, index_bytes
        )
    if verify_checksums:
        results = (files.verify_file(snapshot.storage, file) for file in stored_files)
        problems = [problem for problem in results if problem]
    return Info(
        trees=manifest.tree_count,
        files=sum(source.files for source in manifest.sources.values()),
        rejected=manifest.rejected,
        model=manifest.model.name,
        format_version=manifest.format_version,
        model_hash=manifest.model.hash,
        dimension=manifest.model.dimension,
        shards=len(manifest.shards),
        bytes=sum(file.bytes for file in stored_files),
        index=index_info,
        sources=[
            SourceInfo(
                name, source.location, source.commit, source.files, source.trees, source.stale
            )
            for name, source in manifest.sources.items()
        ],
        problems=problems,
    )
