"""Integrity verification of a store at the start of an update."""

from dataclasses import dataclass, field

from treeembed.store import chunk_table, files, shards
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.manifest import (
    PUBLISHED_DIRECTORY,
    Shard,
    StoredFile,
    StoredIndex,
    StoredModel,
)
from treeembed.store.writer import StoreWriter


@dataclass(frozen=True)
class VerifiedStore:
    """The valid parts of a store. A corrupt part is None, or omitted from its collection."""

    shards: dict[str, Shard] = field(default_factory=dict)
    chunk_records: list[ChunkRecord] = field(default_factory=list)
    chunk_table_file: StoredFile | None = None
    model: StoredModel | None = None
    index: StoredIndex | None = None


def verify_store(writer: StoreWriter) -> VerifiedStore:
    manifest = writer.manifest
    if manifest is None:
        return VerifiedStore()
    corrupt_names = writer.find_corrupt_files()

    def is_valid(part: StoredModel | StoredIndex | None) -> bool:
        return part is not None and corrupt_names.isdisjoint(
            file.name for file in part.files.values()
        )

    valid_shards = {
        shard.name: shard for shard in manifest.shards if shard.name not in corrupt_names
    }
    chunk_table_file = None if manifest.ledger.name in corrupt_names else manifest.ledger
    if chunk_table_file:
        data = files.read_file(writer.storage, chunk_table_file)
        chunk_records = chunk_table.parse_chunk_table(data)
    else:
        chunk_records = []
        for name in valid_shards:
            written = shards.recover_shard(writer.storage, f"{PUBLISHED_DIRECTORY}/{name}")
            if written is not None:
                chunk_records += [record for record in written.chunk_records if record.trees]
        chunk_records.sort(key=ChunkRecord.get_chunk_id)
    model = manifest.model if is_valid(manifest.model) else None
    index = manifest.index if is_valid(manifest.index) else None
    return VerifiedStore(valid_shards, chunk_records, chunk_table_file, model, index)
