"""Bounded random samples of a stream of batches, and the held-out split of training."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import BoolArray, Int64Array, hash_splitmix64
from treeembed.store.rows import split_hashes

_HELD_OUT_MODULUS = 10


class _Batch(Protocol):
    def __len__(self) -> int: ...

    def take(self, indices: Any, /) -> Self: ...


Batch = TypeVar("Batch", bound=_Batch)


def is_held_out(rows: pa.Table) -> BoolArray:
    """Mark a tenth of the trees by digest, so that every copy of a tree gets the same mark."""
    return split_hashes(rows["digest"])[:, 1] % _HELD_OUT_MODULUS == 0


class BottomKSampler(Generic[Batch]):
    """Keeps the items with the smallest hashes, which are the same in any order of arrival.

    Args:
        capacity: The size of the sample, or None to keep every item. It may be reduced later.
        concatenate: Joins batches.
        rank_items: Returns the indices of a batch's eligible items, by ascending hash.
    """

    def __init__(
        self,
        capacity: int | None,
        concatenate: Callable[[Sequence[Batch]], Batch],
        rank_items: Callable[[Batch], Int64Array],
    ) -> None:
        self.capacity = capacity
        self._concatenate = concatenate
        self._rank_items = rank_items
        self._batches: list[Batch] = []

    def add_batch(self, batch: Batch) -> None:
        self._batches.append(batch)
        if self.capacity and sum(map(len, self._batches)) > 2 * self.capacity:
            self._batches = [self.get_sample()]

    def get_sample(self) -> Batch:
        items = self._concatenate(self._batches)
        return items.take(self._rank_items(items)[: self.capacity])


def create_row_sampler(
    capacity: int, seed: int = 0, key_column: str = "digest"
) -> BottomKSampler[pa.Table]:
    """Return a sampler that keeps one row, that of the smallest id, per value of `key_column`."""

    def rank_rows(rows: pa.Table) -> Int64Array:
        first_halves, second_halves = split_hashes(rows[key_column]).T
        id_order = pc.sort_indices(rows["id"]).to_numpy()
        hashes = hash_splitmix64(hash_splitmix64(first_halves, seed) ^ second_halves)[id_order]
        return id_order[np.unique(hashes, return_index=True)[1]]

    return BottomKSampler(capacity, pa.concat_tables, rank_rows)
