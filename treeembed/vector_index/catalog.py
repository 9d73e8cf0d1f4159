"""The unique trees of a store, in flat files that a search memory-maps.

The index has one vector per unique tree, so any number of duplicates costs one candidate and one
edit distance computation.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treeembed.common.arrays import Int64Array, UInt64Array
from treeembed.storage.backend import StorageBackend
from treeembed.store import files
from treeembed.store.manifest import StoredIndex
from treeembed.trees.forest import Forest

_VOCABULARY_FILE = "vocabulary.json"
_DTYPE_BY_FILE = {
    "offsets": "<i8",
    "parents": "<i4",
    "positions": "<i4",
    "labels": "<i4",
    "keys": "<i8",
    "digest_heads": "<u8",
    "digest_tails": "<u8",
    "member_offsets": "<i8",
    "member_rows": "<i8",
    "member_ids": "<u8",
}


@dataclass(frozen=True)
class Catalog:
    """The unique trees, and the rows (members) that contain each.

    Attributes:
        forest: The unique trees.
        keys: The FAISS id of each tree. Keys are ascending, and are never reused.
        digest_heads: The first 64 bits of each tree's digest.
        digest_tails: The last 64 bits of each tree's digest.
        member_offsets: The offsets of the trees in `member_rows` and `member_ids`.
        member_rows: Row indices across all shards, sorted by row id within each tree.
        member_ids: The first 64 bits of each member's row id.
    """

    forest: Forest
    keys: Int64Array
    digest_heads: UInt64Array
    digest_tails: UInt64Array
    member_offsets: Int64Array
    member_rows: Int64Array
    member_ids: UInt64Array

    @classmethod
    def open(cls, storage: StorageBackend, index: StoredIndex) -> "Catalog":
        arrays = {
            name: np.asarray(
                np.memmap(files.get_local_path(storage, index.files[name]), dtype, "r")
            )
            for name, dtype in _DTYPE_BY_FILE.items()
        }
        vocabulary = json.loads(files.read_cached_file(storage, index.files[_VOCABULARY_FILE]))
        forest_arrays = {
            name: arrays.pop(name) for name in ("offsets", "parents", "positions", "labels")
        }
        return cls(Forest(**forest_arrays, vocabulary=tuple(vocabulary)), **arrays)

    def get_tree_indices(self, keys: Int64Array) -> Int64Array:
        """Return the sorted tree indices of `keys`, ignoring the padding key -1."""
        keys = np.sort(keys[keys >= 0])
        first_key = self.keys[0]
        # Keys are contiguous until a tree is removed.
        is_contiguous = self.keys[-1] - first_key < len(self.keys)
        return keys - first_key if is_contiguous else self.keys.searchsorted(keys)

    def find_tree(self, digest: bytes) -> int | None:
        head, tail = np.frombuffer(digest, "<u8")
        matches = (
            int(tree_index)
            for tree_index in np.flatnonzero(self.digest_heads == head)
            if self.digest_tails[tree_index] == tail
        )
        return next(matches, None)


class CatalogWriter:
    """Appends to the files of a catalog in a local directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._vocabulary: dict[str, int] = {}
        self._node_count = 0
        self._append_arrays(offsets=np.zeros(1))

    def add_trees(self, forest: Forest) -> None:
        used_labels = np.flatnonzero(np.bincount(forest.labels, minlength=len(forest.vocabulary)))
        codes = np.zeros(len(forest.vocabulary), np.int32)
        codes[used_labels] = [
            self._vocabulary.setdefault(forest.vocabulary[label], len(self._vocabulary))
            for label in used_labels.tolist()
        ]
        self._append_arrays(
            offsets=forest.offsets[1:] + self._node_count,
            parents=forest.parents,
            positions=forest.positions,
            labels=codes[forest.labels],
        )
        self._node_count += len(forest.parents)

    def finish_catalog(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._append_arrays(**arrays)
        (self._directory / _VOCABULARY_FILE).write_text(json.dumps(list(self._vocabulary)))

    def _append_arrays(self, **arrays: NDArray[Any]) -> None:
        for name, values in arrays.items():
            with (self._directory / name).open("ab") as file:
                file.write(np.ascontiguousarray(values, _DTYPE_BY_FILE[name]).data)
