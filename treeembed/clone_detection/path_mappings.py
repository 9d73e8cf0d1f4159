"""Mapping of a checkout's paths to those of a store's source, which may be indexed elsewhere."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from treeembed.readers.checkout import Checkout
from treeembed.readers.sources import escape_path
from treeembed.store import shards
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.snapshot import StoreSnapshot

# A frequent file name, such as `__init__.py`, is weak evidence for a mapping.
_MAX_PATHS_PER_FILE_NAME = 8
_MAX_SAMPLED_FILES = 12
_COMPARED_COLUMNS = ["qualified_name", "digest"]


class PathMapping(NamedTuple):
    """`stored_prefix + PATH` in `source` corresponds to `repository_prefix + PATH` in git."""

    source: str
    stored_prefix: str
    repository_prefix: str

    def to_stored_path(self, repository_path: str) -> str | None:
        if not repository_path.startswith(self.repository_prefix):
            return None
        return self.stored_prefix + repository_path.removeprefix(self.repository_prefix)


def infer_mapping_from_location(
    source_name: str, location: str, stored_paths: Iterable[str], checkout: Checkout
) -> PathMapping | None:
    """Return the mapping of a source whose `location` is inside `checkout` or contains it."""
    real_path = Path(os.path.realpath(location))
    if not (os.path.isabs(location) and real_path.exists()):
        return None
    if Checkout.find_enclosing(location) == checkout:
        return PathMapping(source_name, "", checkout.get_directory_prefix(location))
    if checkout.root.is_relative_to(real_path):
        stored_prefix = escape_path(f"{checkout.root.relative_to(real_path).as_posix()}/")
        if any(path.startswith(stored_prefix) for path in stored_paths):
            return PathMapping(source_name, stored_prefix, "")
    return None


def infer_mapping_from_paths(
    source_name: str, stored_paths: Collection[str], tracked_paths: Iterable[str]
) -> PathMapping | None:
    """Return the mapping under which the most `stored_paths` correspond to `tracked_paths`."""
    paths_by_file_name = defaultdict(list)
    for path in sorted(tracked_paths):
        paths_by_file_name[path.rpartition("/")[2]].append(path)
    votes: Counter[PathMapping] = Counter()
    for stored_path in stored_paths:
        file_name = stored_path.rpartition("/")[2]
        for path in paths_by_file_name[file_name][:_MAX_PATHS_PER_FILE_NAME]:
            if f"/{path}".endswith(f"/{stored_path}"):
                votes[PathMapping(source_name, "", path.removesuffix(stored_path))] += 1
            elif stored_path.endswith(f"/{path}"):
                votes[PathMapping(source_name, stored_path.removesuffix(path), "")] += 1
    return min(votes, key=lambda mapping: (-votes[mapping], mapping), default=None)


def has_matching_content(
    mapping: PathMapping,
    store: StoreSnapshot,
    records_by_path: Mapping[str, ChunkRecord],
    tracked_paths: Collection[str],
    parse_files: Callable[[Collection[str]], Iterable[pa.Table]],
) -> bool:
    """Return True if at least half of the stored files, and of a sample of their trees, match."""
    mapped_records = {
        path: record
        for path in sorted(tracked_paths)
        if (record := records_by_path.get(mapping.to_stored_path(path) or "")) and record.shard
    }
    stored_file_count = sum(
        path.startswith(mapping.stored_prefix) and record.trees > 0
        for path, record in records_by_path.items()
    )
    if not mapped_records or 2 * len(mapped_records) < stored_file_count:
        return False

    sampled_paths = list(mapped_records)[:: math.ceil(len(mapped_records) / _MAX_SAMPLED_FILES)]
    checkout_trees = {
        tuple(row.values())
        for table in parse_files(sampled_paths)
        for row in table.select(_COMPARED_COLUMNS).to_pylist()
    }
    shards_by_name = {shard.name: shard for shard in store.manifest.shards}
    stored_rows = []
    for path in sampled_paths:
        record = mapped_records[path]
        shard = shards_by_name[record.shard or ""]
        rows = range(record.first_row, record.first_row + record.trees)
        stored_rows += shards.read_shard(store.storage, shard, _COMPARED_COLUMNS, rows).to_pylist()
    match_count = sum(tuple(row.values()) in checkout_trees for row in stored_rows)
    return 2 * match_count >= len(stored_rows)
