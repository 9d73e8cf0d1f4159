"""An in-memory catalog of a store's trees, with labels that include their annotation."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from treeembed.common.errors import TreeembedError
from treeembed.common.threads import map_threads
from treeembed.config.specs import Labels
from treeembed.readers.conllu import LANGUAGE
from treeembed.storage.backend import StorageBackend
from treeembed.store import rows, shards
from treeembed.store.manifest import Shard
from treeembed.trees.annotations import LABEL_COLUMNS, select_labels
from treeembed.trees.forest import Forest
from treeembed.vector_index.catalog import Catalog

_COLUMNS = ("id", "source", "language", *rows.FOREST_COLUMNS, *LABEL_COLUMNS)


def load_annotated_catalog(
    storage: StorageBackend, stored_shards: Sequence[Shard], labels: Labels
) -> Catalog:
    """Return a catalog for exhaustive search. Each row is a tree of its own, with no digest."""

    def load_shard(shard: Shard) -> tuple[Forest, np.ndarray]:
        table = shards.read_shard(storage, shard, _COLUMNS)
        is_outdated = pc.and_(pc.equal(table["language"], LANGUAGE), table["upos"].is_null())
        if sources := table["source"].filter(is_outdated):
            raise TreeembedError(
                f'`labels="{labels}"` requires annotation, which version 0.1.0 did not store; '
                f'index the source "{sources[0]}" again'
            )
        forest = select_labels(Forest.from_arrow(table), table, labels)
        return forest, rows.get_id_prefixes(table)

    forests, ids = zip(*map_threads(load_shard, stored_shards), strict=True)
    forest = Forest.concat(forests)
    offsets = np.arange(len(forest) + 1)
    no_digests = np.empty(0, np.uint64)
    return Catalog(
        forest, offsets[:-1], no_digests, no_digests, offsets, offsets[:-1], np.concatenate(ids)
    )
