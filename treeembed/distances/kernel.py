"""The distance that Collins and Duffy's subset-tree kernel induces."""

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

from treeembed.common.arrays import Int32Array, Int64Array, UInt64Array
from treeembed.common.errors import TreeembedError
from treeembed.trees.forest import Forest
from treeembed.trees.traversal import compute_subtree_sizes

DECAY = 0.4
# Time and memory are proportional to the number of node pairs with equal productions.
MAX_NODE_PAIRS = 50_000_000


def compute_kernel_distances(a: Forest, b: Forest) -> NDArray[np.float64]:
    """Return sqrt(K(a, a) + K(b, b) - 2 K(a, b)) for each pair of corresponding trees.

    K counts the fragments that two trees share, each weighted by `DECAY` per production. A
    production is a node's label together with its children's labels.
    """
    forest = Forest.concat([a, b])
    sizes = compute_subtree_sizes(forest.offsets, forest.parents)
    productions = _hash_productions(forest.hash_labels()[forest.labels], sizes)
    for tree_index in np.flatnonzero(forest.tree_sizes**2 > MAX_NODE_PAIRS):
        tree_productions = productions[forest.offsets[tree_index] : forest.offsets[tree_index + 1]]
        _, counts = np.unique(tree_productions[tree_productions > 0], return_counts=True)
        if (counts**2).sum() > MAX_NODE_PAIRS:
            raise TreeembedError(
                f"a tree of {len(tree_productions):,} nodes exceeds the kernel's limit of "
                f"{MAX_NODE_PAIRS:,} node pairs with equal productions; use another `metric`"
            )
    distances = _compute_distances(forest.offsets, productions, sizes)
    if not np.isfinite(distances).all():
        raise TreeembedError(
            f"the fragment count of pair {np.isfinite(distances).argmin() + 1} overflows float64; "
            "use another `metric`"
        )
    return distances


@njit(cache=True, nogil=True)
def _hash_productions(labels: UInt64Array, sizes: Int32Array) -> UInt64Array:
    """Return the hash of each node's production, or 0 for a leaf."""
    productions = np.zeros(len(labels), np.uint64)
    for node in np.flatnonzero(sizes > 1):
        state, child = labels[node], node + 1
        while child < node + sizes[node]:
            state = (state ^ (state >> uint64(29))) * uint64(0x9E3779B97F4A7C15) + labels[child]
            child += sizes[child]
        productions[node] = state | uint64(1)
    return productions


@njit(cache=True, nogil=True)
def _compute_kernel(productions: UInt64Array, sizes: Int32Array, a: int, b: int) -> float:
    """Return K for the trees rooted at nodes `a` and `b`.

    K sums, over the node pairs with equal productions, the weighted count of the fragments rooted
    at both. Only the pair of parents reads a pair's count, so a reverse traversal of `a` retains
    just the counts of the nodes whose parents are unvisited.
    """
    by_production = np.argsort(productions[b : b + sizes[b]], kind="mergesort") + b
    sorted_productions = productions[by_production]
    ranks = np.empty(sizes[b], np.int64)
    ranks[by_production - b] = np.arange(sizes[b]) - np.searchsorted(
        sorted_productions, sorted_productions
    )
    total, count_stack = 0.0, [np.empty(0)]
    for node in range(a + sizes[a] - 1, a - 1, -1):
        if sizes[node] == 1:
            continue
        start = np.searchsorted(sorted_productions, productions[node])
        matches = by_production[
            start : np.searchsorted(sorted_productions, productions[node], "right")
        ]
        counts = np.full(len(matches), DECAY)
        matched_children = matches + 1
        child = node + 1
        while child < node + sizes[node]:
            child_counts = count_stack.pop() if sizes[child] > 1 else count_stack[0]
            for index, matched_child in enumerate(matched_children):
                if sizes[child] > 1 and productions[matched_child] == productions[child]:
                    counts[index] *= 1 + child_counts[ranks[matched_child - b]]
                matched_children[index] += sizes[matched_child]
            child += sizes[child]
        total += counts.sum()
        count_stack.append(counts)
    return total


@njit(cache=True, nogil=True)
def _compute_distances(
    offsets: Int64Array, productions: UInt64Array, sizes: Int32Array
) -> NDArray[np.float64]:
    distances = np.empty(len(offsets) // 2)
    for pair_index in range(len(distances)):
        a, b = offsets[pair_index], offsets[pair_index + len(distances)]
        self_kernel_sum = _compute_kernel(productions, sizes, a, a) + _compute_kernel(
            productions, sizes, b, b
        )
        squared_distance = self_kernel_sum - 2 * _compute_kernel(productions, sizes, a, b)
        distances[pair_index] = 0 if squared_distance < 0 else np.sqrt(squared_distance)
    return distances
