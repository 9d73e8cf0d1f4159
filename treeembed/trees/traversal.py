"""Compiled traversals of trees in `offsets` and `parents` arrays, with -1 for a root."""

import numpy as np
from numba import njit, uint64

from treeembed.common.arrays import BoolArray, Int32Array, Int64Array


@njit(cache=True, nogil=True)
def compute_subtree_sizes(offsets: Int64Array, parents: Int32Array) -> Int32Array:
    """Return the node count of each subtree, including its root."""
    sizes = np.ones(len(parents), np.int32)
    for tree_index in range(len(offsets) - 1):
        root = offsets[tree_index]
        # In preorder a child follows its parent, so one backward pass suffices.
        for node in range(offsets[tree_index + 1] - 1, root, -1):
            sizes[root + parents[node]] += sizes[node]
    return sizes


@njit(cache=True, nogil=True)
def gather_ranges(values: Int32Array, starts: Int64Array, offsets: Int64Array) -> Int32Array:
    """Copy the range of `values` at `starts[i]` to `offsets[i]:offsets[i + 1]` of a new array."""
    gathered = np.empty(offsets[-1], np.int32)
    for range_index, start in enumerate(starts):
        source, target = uint64(start), uint64(offsets[range_index])
        for step in range(uint64(offsets[range_index + 1] - offsets[range_index])):
            gathered[target + step] = values[source + step]
    return gathered


@njit(cache=True, nogil=True)
def sort_into_preorder(
    offsets: Int64Array, heads: Int32Array
) -> tuple[Int32Array, Int32Array, Int64Array]:
    """Reorder nodes from surface order into preorder. Siblings remain in surface order.

    Return each node's parent and surface position, and for each tree the number of nodes reachable
    from its first root. A count below the tree's size indicates a cycle or a second root.
    """
    parents = np.zeros(len(heads), np.int32)
    positions = np.zeros(len(heads), np.int32)
    reachable_counts = np.zeros(len(offsets) - 1, np.int64)
    next_child = np.full(len(heads), -1, np.int32)
    next_sibling = np.full(len(heads), -1, np.int32)
    for tree_index in range(len(offsets) - 1):
        tree_start = offsets[tree_index]
        node = -1
        for word in range(offsets[tree_index + 1] - tree_start - 1, -1, -1):
            head = heads[tree_start + word]
            if head < 0:
                node = word
            else:
                next_sibling[tree_start + word] = next_child[tree_start + head]
                next_child[tree_start + head] = word
        count, parent = 0, -1
        while node >= 0:
            parents[tree_start + count] = parent
            positions[tree_start + count] = node
            parent = count
            count += 1
            # Ascend to the nearest ancestor that has an unvisited child.
            while parent >= 0 and next_child[tree_start + positions[tree_start + parent]] < 0:
                parent = parents[tree_start + parent]
            node = -1
            if parent >= 0:
                parent_word = tree_start + positions[tree_start + parent]
                node = next_child[parent_word]
                next_child[parent_word] = next_sibling[tree_start + node]
        reachable_counts[tree_index] = count
    return parents, positions, reachable_counts


@njit(cache=True, nogil=True)
def compute_projective_positions(
    offsets: Int64Array, parents: Int32Array, is_before: BoolArray
) -> Int32Array:
    """Return positions that make every subtree contiguous and are consistent with `is_before`."""
    sizes = compute_subtree_sizes(offsets, parents)
    positions = np.zeros(len(parents), np.int32)
    next_before = np.zeros(len(parents), np.int32)
    next_after = np.zeros(len(parents), np.int32)
    for tree_index in range(len(offsets) - 1):
        root, end = offsets[tree_index], offsets[tree_index + 1]
        # The first pass computes each node's position within its subtree. The second adds the start
        # position of that subtree.
        for node in range(root + 1, end):
            if is_before[node]:
                positions[root + parents[node]] += sizes[node]
        next_after[root] = positions[root] + 1
        for node in range(root + 1, end):
            next_positions = next_before if is_before[node] else next_after
            start = next_positions[root + parents[node]]
            next_positions[root + parents[node]] += sizes[node]
            positions[node] += start
            next_before[node], next_after[node] = start, positions[node] + 1
    return positions


@njit(cache=True, nogil=True)
def compute_parents_from_depths(offsets: Int64Array, depths: Int64Array) -> Int32Array:
    """Return the parent array that corresponds to `depths`, which are in preorder."""
    parents = np.full(len(depths), -1, np.int32)
    last_node_by_depth = np.zeros(len(depths) + 1, np.int32)
    for tree_index in range(len(offsets) - 1):
        root = offsets[tree_index]
        for node in range(root + 1, offsets[tree_index + 1]):
            parents[node] = last_node_by_depth[depths[node] - 1]
            last_node_by_depth[depths[node]] = node - root
    return parents
