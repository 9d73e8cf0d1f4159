"""Removing word labels from stored bracket trees.

Format-1 stores may hold bracket trees whose leaves are labelled with their words. An update
rewrites those trees. Until then, a reader sees relabelled copies of their shards.
"""

import io
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.arrays import BoolArray
from treeembed.models.config import Model
from treeembed.readers import brackets, formats
from treeembed.storage.backend import StorageBackend
from treeembed.storage.layout import STAGING_DIRECTORY
from treeembed.store import chunk_table, files, rows, shards
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.manifest import Manifest, Shard
from treeembed.trees.forest import Forest

# `_find_word_labels` puts `WORD_LABEL` first in the vocabulary.
_WORD_CODE = 0
_DETECTION_COLUMNS = ("language", *rows.FOREST_COLUMNS, *rows.SPAN_COLUMNS)


def select_bracket_records(chunk_records: Iterable[ChunkRecord]) -> list[ChunkRecord]:
    return [
        record for record in chunk_records if record.shard and formats.is_bracket_file(record.path)
    ]


def find_shards_with_word_labels(
    storage: StorageBackend, stored_shards: Iterable[Shard], chunk_records: Iterable[ChunkRecord]
) -> list[Shard]:
    """Return the shards with a bracket file of `chunk_records` and at least one word label."""
    candidate_names = {record.shard for record in select_bracket_records(chunk_records)}
    return [
        shard
        for shard in stored_shards
        if shard.name in candidate_names
        and _find_word_labels(shards.read_shard(storage, shard, _DETECTION_COLUMNS))[1].any()
    ]


def _find_word_labels(table: pa.Table) -> tuple[Forest, BoolArray]:
    """Return the trees of `table`, and a mask of the nodes that are labelled with a word."""
    forest = Forest.from_arrow(table).recode_labels([brackets.WORD_LABEL])
    is_bracket_tree = pc.equal(table["language"], brackets.LANGUAGE).to_numpy()
    is_leaf = np.ones(len(forest.parents), bool)
    is_leaf[forest.get_parent_indices()] = False
    starts, ends = (pc.list_flatten(table[name]).to_numpy() for name in rows.SPAN_COLUMNS)
    # A word spans exactly its label, and a childless bracket also spans its parentheses. The text
    # may not be stored, and normalization changes lengths, so any non-ASCII leaf counts as a word.
    label_lengths = np.array([len(label) for label in forest.vocabulary])[forest.labels]
    is_ascii = np.array([label.isascii() for label in forest.vocabulary])[forest.labels]
    is_word = is_leaf & ((ends - starts == label_lengths) | ~is_ascii)
    is_word &= np.repeat(is_bracket_tree, forest.tree_sizes)
    return forest, is_word & (forest.labels != _WORD_CODE)


def remove_word_labels(table: pa.Table, model: Model) -> pa.Table:
    """Return `table` with `WORD_LABEL` on every word, and with matching digests and embeddings."""
    from treeembed.models.embedder import get_cached_embedder

    forest, is_word_label = _find_word_labels(table)
    forest = replace(forest, labels=np.where(is_word_label, _WORD_CODE, forest.labels))
    changed_trees = np.flatnonzero(np.logical_or.reduceat(is_word_label, forest.offsets[:-1]))
    vectors = rows.get_embeddings(table, model.config.architecture.dimension)
    vectors[changed_trees] = get_cached_embedder(model).embed_forest(forest.take(changed_trees))
    for name, column in (
        ("labels", forest.to_arrow()["labels"]),
        ("digest", pa.array(forest.compute_digests(), pa.binary(16))),
    ):
        table = table.set_column(table.column_names.index(name), name, column)
    return rows.append_embedding(table.drop_columns("embedding"), vectors)


def open_without_word_labels(
    storage: StorageBackend, manifest: Manifest
) -> tuple[StorageBackend, Manifest]:
    """Return a view of a store in which no word is a label. The store itself is not written.

    The arguments are returned unchanged if there are no word labels. Otherwise the view's manifest
    has no index, because the stored one describes the previous labels.
    """
    if manifest.format_version > 1:
        return storage, manifest
    chunk_records = chunk_table.parse_chunk_table(files.read_file(storage, manifest.ledger))
    outdated_shards = find_shards_with_word_labels(storage, manifest.shards, chunk_records)
    if not outdated_shards:
        return storage, manifest
    overlay = _MemoryOverlay(storage)
    model = files.read_model(storage, manifest.model)
    for shard in outdated_shards:
        table = remove_word_labels(shards.read_shard(storage, shard), model)
        written = shards.write_shard(cast(StorageBackend, overlay), table, [], model.hash)
        overlay.replace_shard(shard, written.shard)
    return cast(StorageBackend, overlay), manifest.model_copy(update={"index": None})


class _MemoryOverlay:
    """A `StorageBackend` that keeps written files in memory, and reads others from `base`."""

    def __init__(self, base: StorageBackend) -> None:
        self._base = base
        self._contents: dict[str, bytes] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Unpickling looks up attributes before `_base` is set.
            raise AttributeError(name)
        return getattr(self._base, name)

    def open_file(self, name: str) -> IO[bytes]:
        return (
            io.BytesIO(self._contents[name])
            if name in self._contents
            else self._base.open_file(name)
        )

    def write_bytes(self, name: str, data: bytes) -> None:
        self._contents[name] = data

    def prune_cache(self, live_names: Iterable[str]) -> None:
        """Leave the cache of `base` unchanged: the view's manifest omits the stored index."""

    def replace_shard(self, original: Shard, replacement: Shard) -> None:
        """Serve the content of the staged shard `replacement` under the name of `original`."""
        content = self._contents.pop(f"{STAGING_DIRECTORY}/{replacement.name}")
        self._contents[files.list_candidate_names(original)[0]] = content
