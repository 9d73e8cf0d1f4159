"""Deduplication of a store's rows by tree digest, relative to the previous catalog."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treeembed.common.arrays import Int64Array, UInt64Array, compute_offsets, concatenate_ranges
from treeembed.execution.executor import Executor
from treeembed.storage.backend import StorageBackend
from treeembed.store import shards
from treeembed.store.manifest import Shard
from treeembed.store.rows import get_id_prefixes, split_hashes
from treeembed.vector_index.catalog import Catalog


@dataclass(frozen=True)
class UniqueTrees:
    """The trees of the next catalog: first those kept from the previous one, then the new ones.

    Attributes:
        kept_indices: The indices of the kept trees in the previous catalog.
        new_rows: The first row of each new tree.
        catalog_arrays: The fields of the next `Catalog`, except `forest`.
    """

    kept_indices: Int64Array
    new_rows: Int64Array
    catalog_arrays: dict[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.catalog_arrays["keys"])

    def get_first_rows(self) -> Int64Array:
        return self.catalog_arrays["member_rows"][self.catalog_arrays["member_offsets"][:-1]]


def group_rows_by_digest(
    storage: StorageBackend,
    live_shards: Sequence[Shard],
    previous_catalog: Catalog | None,
    next_key: int,
    executor: Executor,
) -> UniqueTrees:
    shard_offsets = compute_offsets([shard.rows for shard in live_shards])
    heads, tails, ids = (np.empty(shard_offsets[-1], np.uint64) for _ in range(3))
    shard_hashes = executor.map_tasks(_read_hashes, live_shards, storage)
    for hashes, start, end in zip(shard_hashes, shard_offsets, shard_offsets[1:], strict=False):
        heads[start:end], tails[start:end], ids[start:end] = hashes

    # The second sort is stable, so the rows of each tree stay sorted by id.
    row_order = np.argsort(ids)
    row_order = row_order[np.argsort(heads[row_order], kind="stable")]
    heads, tails = heads[row_order], tails[row_order]
    starts = np.flatnonzero(np.append(True, (heads[1:] != heads[:-1]) | (tails[1:] != tails[:-1])))
    heads, tails = heads[starts], tails[starts]
    member_counts = np.diff(starts, append=len(row_order))

    kept_indices = kept_groups = kept_keys = np.empty(0, np.int64)
    if previous_catalog:
        matches = heads.searchsorted(previous_catalog.digest_heads).clip(max=len(heads) - 1)
        kept_indices = np.flatnonzero(
            (heads[matches] == previous_catalog.digest_heads)
            & (tails[matches] == previous_catalog.digest_tails)
        )
        kept_groups = matches[kept_indices]
        kept_keys = previous_catalog.keys[kept_indices]
    is_new = np.ones(len(starts), bool)
    is_new[kept_groups] = False
    new_groups = np.flatnonzero(is_new)
    new_groups = new_groups[np.argsort(row_order[starts[new_groups]])]
    groups = np.concatenate([kept_groups, new_groups])
    member_rows = row_order[concatenate_ranges(starts[groups], member_counts[groups])]
    catalog_arrays = {
        "keys": np.concatenate([kept_keys, next_key + np.arange(len(new_groups))]),
        "digest_heads": heads[groups],
        "digest_tails": tails[groups],
        "member_offsets": compute_offsets(member_counts[groups]),
        "member_rows": member_rows,
        "member_ids": ids[member_rows],
    }
    return UniqueTrees(kept_indices, row_order[starts[new_groups]], catalog_arrays)


def _read_hashes(shard: Shard, storage: StorageBackend) -> list[UInt64Array]:
    """Return both 64-bit halves of each row's digest, and the first 64 bits of its id."""
    rows = shards.read_shard(storage, shard, ["id", "digest"])
    return [*split_hashes(rows["digest"]).T, get_id_prefixes(rows)]
