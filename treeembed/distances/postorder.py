"""The input layout of the edit distance kernels: the postorder of each tree and its mirror."""

from typing import NamedTuple

import numpy as np
from numba import njit

from treeembed.common.arrays import BoolArray, Int32Array, Int64Array
from treeembed.trees.forest import Forest
from treeembed.trees.traversal import compute_subtree_sizes


class Postorder(NamedTuple):
    """Trees in postorder. Except in `offsets`, the first axis is the view: 0 plain, 1 mirrored.

    Attributes:
        offsets: Tree `t` has the nodes `offsets[t]:offsets[t + 1]`.
        labels: Each node's label code.
        subtree_sizes: The node count of each node's subtree.
        is_keyroot: True for a root, and for a node that is not its parent's first child.
        cell_counts: For each tree, the total subtree size of its non-leaf keyroots.
        keyroot_depths: For each tree, the maximum number of keyroots on a root-to-leaf path.
    """

    offsets: Int64Array
    labels: Int32Array
    subtree_sizes: Int32Array
    is_keyroot: BoolArray
    cell_counts: Int64Array
    keyroot_depths: Int64Array


def build_postorder(forest: Forest) -> Postorder:
    sizes = compute_subtree_sizes(forest.offsets, forest.parents)
    return Postorder(
        forest.offsets, *_build_views(forest.offsets, forest.parents, forest.labels, sizes)
    )


@njit(cache=True, nogil=True)
def select_cheaper_view(trees: Postorder, a: int, b: int) -> int:
    """Return the view in which the tables for trees `a` and `b` have fewer cells."""
    cell_counts = trees.cell_counts
    plain_cost = float(cell_counts[0, a]) * cell_counts[0, b]
    mirrored_cost = float(cell_counts[1, a]) * cell_counts[1, b]
    return int(mirrored_cost < plain_cost)


@njit(cache=True, nogil=True)
def _build_views(
    offsets: Int64Array, parents: Int32Array, labels: Int32Array, sizes: Int32Array
) -> tuple[Int32Array, Int32Array, BoolArray, Int64Array, Int64Array]:
    view_labels = np.empty((2, len(parents)), np.int32)
    view_sizes = np.empty((2, len(parents)), np.int32)
    keyroot_mask = np.empty((2, len(parents)), np.bool_)
    cell_counts = np.zeros((2, len(offsets) - 1), np.int64)
    keyroot_depths = np.zeros((2, len(offsets) - 1), np.int64)
    depths = np.zeros(len(parents), np.int32)
    path_keyroot_counts = np.zeros(len(parents), np.int32)
    for view in range(2):
        for tree_index in range(len(offsets) - 1):
            root, end = offsets[tree_index], offsets[tree_index + 1]
            for node in range(root, end):
                is_keyroot, ancestor_keyroot_count = True, 0
                if node > root:
                    parent = root + parents[node]
                    depths[node] = depths[parent] + 1
                    is_first = node == parent + 1
                    is_last = node + sizes[node] == parent + sizes[parent]
                    is_keyroot = not (is_last if view else is_first)
                    ancestor_keyroot_count = path_keyroot_counts[parent]
                path_keyroot_counts[node] = ancestor_keyroot_count + is_keyroot
                # The mirror image's postorder is the preorder reversed.
                postorder_index = (
                    root + end - 1 - node if view else node - depths[node] + sizes[node] - 1
                )
                view_labels[view, postorder_index] = labels[node]
                view_sizes[view, postorder_index] = sizes[node]
                keyroot_mask[view, postorder_index] = is_keyroot
                cell_counts[view, tree_index] += sizes[node] * (is_keyroot & (sizes[node] > 1))
                keyroot_depths[view, tree_index] = max(
                    keyroot_depths[view, tree_index], path_keyroot_counts[node]
                )
    return view_labels, view_sizes, keyroot_mask, cell_counts, keyroot_depths
