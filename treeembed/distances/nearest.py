"""Exact k-nearest-neighbour search under tree edit distance."""

from dataclasses import replace

import numpy as np

from treeembed.common.arrays import Int32Array, Int64Array
from treeembed.distances.bounds import compute_label_bounds, compute_string_bounds
from treeembed.distances.postorder import build_postorder
from treeembed.distances.ted import compute_pair_distances
from treeembed.trees.forest import Forest

_INITIAL_BLOCK_SIZE = 256
_MAX_BLOCK_SIZE = 16_384


class _TopK:
    """The `k` nearest trees so far, including all trees tied with the k-th."""

    def __init__(self, k: int) -> None:
        self.k = k
        self.tree_indices = np.empty(0, np.int64)
        self.edits = np.empty(0, np.int32)
        self.max_edits = np.iinfo(np.int32).max

    def add_candidates(self, tree_indices: Int64Array, edits: Int32Array) -> None:
        tree_indices = np.append(self.tree_indices, tree_indices)
        edits = np.append(self.edits, edits)
        if len(edits) >= self.k:
            self.max_edits = int(np.partition(edits, self.k - 1)[self.k - 1])
        is_retained = edits <= self.max_edits
        self.tree_indices, self.edits = tree_indices[is_retained], edits[is_retained]


def find_nearest_trees(
    query: Forest, forest: Forest, k: int, candidate_indices: Int64Array | None = None
) -> tuple[Int64Array, Int32Array]:
    """Return the indices and distances of the `k` trees nearest to `query`, including ties.

    `query` contains one tree. The trees `candidate_indices` of `forest` (by default all) are
    evaluated in order of a lower bound, until that bound exceeds the k-th distance.
    """
    query = query.recode_labels(forest.vocabulary)
    forest = replace(forest, vocabulary=query.vocabulary)
    candidate_indices = np.arange(len(forest)) if candidate_indices is None else candidate_indices
    pending = np.arange(len(candidate_indices))
    block_size = _INITIAL_BLOCK_SIZE
    top_k = _TopK(k)
    label_count = len(query.vocabulary)
    bounds = compute_label_bounds(
        query.labels, label_count, forest.offsets, forest.labels, candidate_indices
    )
    while len(pending):
        if len(pending) > block_size:
            pending = pending[np.argpartition(bounds[pending], block_size)]
        block = candidate_indices[pending[:block_size]]
        pending = pending[block_size:]
        _search_block(Forest.concat([forest.take(block), query]), block, top_k)
        pending = pending[bounds[pending] <= top_k.max_edits]
        block_size = min(8 * block_size, _MAX_BLOCK_SIZE)
    order = np.lexsort((top_k.tree_indices, top_k.edits))
    return top_k.tree_indices[order], top_k.edits[order]


def _search_block(block: Forest, tree_indices: Int64Array, top_k: _TopK) -> None:
    """Add to `top_k` the trees of `block` that pass the bounds. Its last tree is the query."""
    trees, query = build_postorder(block), len(tree_indices)
    pending, bounds = np.arange(query), np.zeros(query, np.int32)
    for view in range(2):
        string_bounds = compute_string_bounds(trees, view, query, pending, len(block.vocabulary))
        bounds[pending] = np.maximum(bounds[pending], string_bounds)
        pending = pending[bounds[pending] <= top_k.max_edits]
    pending = pending[np.argsort(bounds[pending], kind="stable")]
    batch_size = top_k.k
    while len(pending):
        batch, pending = pending[:batch_size], pending[batch_size:]
        top_k.add_candidates(
            tree_indices[batch], compute_pair_distances(trees, [query] * len(batch), batch)
        )
        pending = pending[bounds[pending] <= top_k.max_edits]
        batch_size = 2 * batch_size
