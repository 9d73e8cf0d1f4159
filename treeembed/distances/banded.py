"""Banded tree edit distance, and the node mapping that achieves it.

A mapping with few insertions and deletions pairs only nodes with similar postorder indices. Zhang
and Shasha's tables then reduce to a band of diagonals, so time and memory are proportional to the
number of edits. Scores are defined as in `ted`. For any band, a score is that of a valid mapping.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, uint64

from treeembed.common.arrays import FloatArray, Int32Array, Int64Array
from treeembed.distances.postorder import Postorder, select_cheaper_view

MAX_STEPS = 2 * 10**9
MAX_BAND_CELLS = 50 * 10**6
LIMIT_EXCEEDED = -1
_INITIAL_SLACK_EDITS = 8


class _Band(NamedTuple):
    """Banded score tables for trees a and b.

    In both tables, row `i + 1` is node i of a, and column `j - i - min_diagonal` is node j of b.
    The last column is always 0 and represents every cell outside the band. `forest_scores` scores
    the prefixes that end at i and j in the current subtrees, and `child_scores` the descendants of
    i and j.
    """

    labels_a: Int32Array
    sizes_a: Int32Array
    labels_b: Int32Array
    sizes_b: Int32Array
    min_diagonal: int
    forest_scores: FloatArray
    child_scores: FloatArray


@njit(cache=True, nogil=True)
def compute_bounded_distances(
    trees: Postorder,
    first: Int64Array,
    second: Int64Array,
    lower_bounds: Int32Array,
    max_edits: Int32Array,
) -> Int32Array:
    """Return the distance between trees `first[i]` and `second[i]` if at most `max_edits[i]`.

    Otherwise the result is a larger value, or `LIMIT_EXCEEDED` if the pair exceeds `MAX_STEPS` or
    `MAX_BAND_CELLS`. A narrow band usually attains `lower_bounds[i]`, which proves optimality.
    """
    edits = np.empty(len(first), np.int32)
    for pair_index in range(len(first)):
        a, b = first[pair_index], second[pair_index]
        size_difference = abs(_get_tree_size(trees, a) - _get_tree_size(trees, b))
        max_indels = min(
            size_difference + _INITIAL_SLACK_EDITS, max(size_difference, max_edits[pair_index])
        )
        step_count = 0
        while True:
            edits[pair_index] = LIMIT_EXCEEDED
            if _get_tree_size(trees, a) * (max_indels + 2) > MAX_BAND_CELLS:
                break
            distance, step_count = _solve_band(_allocate_band(trees, a, b, max_indels), step_count)
            edits[pair_index] = distance
            if (
                distance <= max(lower_bounds[pair_index], max_indels + 1)
                or max_indels >= max_edits[pair_index]
            ):
                break
            max_indels = min(
                distance - 1,
                max_edits[pair_index],
                size_difference + 8 * (max_indels - size_difference + 1),
            )
    return edits


def compute_node_mapping(trees: Postorder, a: int, b: int, edits: int) -> Int64Array:
    """Return an optimal mapping between trees `a` and `b`, whose distance is `edits`.

    Element i is the preorder index in `b` of the node that node i of `a` maps to, or -1.
    """
    postorder_mapping = _backtrack_mapping(trees, a, b, edits)
    view = select_cheaper_view(trees, a, b)
    order_a, order_b = (_compute_preorder(trees, view, tree_index) for tree_index in (a, b))
    mapping = postorder_mapping[order_a]
    return np.where(mapping < 0, -1, np.argsort(order_b)[mapping])


def _compute_preorder(trees: Postorder, view: int, tree_index: int) -> Int64Array:
    sizes = trees.subtree_sizes[view, trees.offsets[tree_index] : trees.offsets[tree_index + 1]]
    indices = np.arange(len(sizes))
    return indices[::-1] if view else np.lexsort((-indices, indices - sizes))


@njit(inline="always")
def _get_tree_size(trees: Postorder, tree_index: int) -> int:
    return trees.offsets[tree_index + 1] - trees.offsets[tree_index]


@njit(cache=True, nogil=True)
def _allocate_band(trees: Postorder, a: int, b: int, max_indels: int) -> _Band:
    """Allocate a band that contains every mapping with at most `max_indels` unmapped nodes."""
    view = select_cheaper_view(trees, a, b)
    size_change = _get_tree_size(trees, b) - _get_tree_size(trees, a)
    max_deletions = (max_indels - size_change) // 2
    max_insertions = (max_indels + size_change) // 2
    shape = _get_tree_size(trees, a) + 1, max_deletions + max_insertions + 2
    start_a, end_a = trees.offsets[a], trees.offsets[a + 1]
    start_b, end_b = trees.offsets[b], trees.offsets[b + 1]
    return _Band(
        trees.labels[view][start_a:end_a],
        trees.subtree_sizes[view][start_a:end_a],
        trees.labels[view][start_b:end_b],
        trees.subtree_sizes[view][start_b:end_b],
        -max_deletions,
        np.zeros(shape, np.float32),
        np.zeros(shape, np.float32),
    )


@njit(inline="always")
def _find_keyroots(sizes: Int32Array) -> Int64Array:
    """Return, for each leaf, the highest node whose leftmost leaf it is; 0 for other nodes."""
    keyroots = np.zeros(len(sizes), np.int64)
    for node in range(len(sizes)):
        keyroots[node - sizes[node] + 1] = node
    return keyroots


@njit(cache=True, nogil=True, fastmath=True)
def _solve_band(band: _Band, step_count: int) -> tuple[int, int]:
    """Return the minimum edit count within `band`, and the updated `step_count`."""
    size_a, size_b = len(band.sizes_a), len(band.sizes_b)
    width = band.forest_scores.shape[1] - 1
    keyroots_a = _find_keyroots(band.sizes_a)
    keyroots_b = _find_keyroots(band.sizes_b)
    # In reverse order, a subtree precedes those that contain it, and the roots come last.
    for leaf_a in range(size_a - 1, -1, -1):
        if keyroots_a[leaf_a] <= leaf_a and leaf_a > 0:
            continue
        min_leaf_b = max(leaf_a + band.min_diagonal, 0)
        max_leaf_b = min(leaf_a + band.min_diagonal + width, size_b) - 1
        for leaf_b in range(max_leaf_b, min_leaf_b - 1, -1):
            if keyroots_b[leaf_b] > leaf_b or leaf_b == 0:
                step_count += _fill_table(
                    band, leaf_a, keyroots_a[leaf_a], leaf_b, keyroots_b[leaf_b]
                )
                if step_count > MAX_STEPS:
                    return LIMIT_EXCEEDED, step_count
    best_score = band.forest_scores[size_a, size_b - size_a - band.min_diagonal]
    return size_a + size_b - int(best_score), step_count


@njit(inline="always")
def _fill_table(band: _Band, first_a: int, last_a: int, first_b: int, last_b: int) -> int:
    """Score the prefixes of two ranges of complete subtrees. Return the number of steps."""
    labels_a, sizes_a, labels_b, sizes_b, min_diagonal, forest_scores, child_scores = band
    width, step_count = forest_scores.shape[1] - 1, 0
    end_column = min(last_b - first_a - min_diagonal + 2, width)
    for column in range(first_b - first_a - min_diagonal, end_column):
        forest_scores[uint64(first_a), uint64(column)] = 0
    for i in range(first_a, min(last_a, last_b - min_diagonal) + 1):
        start = max(first_b - i - min_diagonal, 0)
        end = min(last_b - i - min_diagonal + 1, width)
        row = uint64(i + 1)
        size = sizes_a[i]
        shift = i + min_diagonal
        if start:
            forest_scores[row, uint64(start - 1)] = 0
        if i - size + 1 == first_a:
            for column in range(start, end):
                j = column + shift
                if j - sizes_b[uint64(j)] + 1 == first_b:
                    child_scores[row, uint64(column)] = forest_scores[uint64(i), uint64(column)]
        best_score = np.float32(0)
        label = labels_a[i]
        prefix_row = uint64(i + 1 - size)
        for column in range(uint64(start), uint64(end)):
            node = column + uint64(shift)
            prefix_column = min(column + uint64(size - sizes_b[node]), uint64(width))
            mapped_score = forest_scores[prefix_row, prefix_column] + child_scores[row, column]
            mapped_score += np.float32(1 + (label == labels_b[node]))
            skipped_score = forest_scores[uint64(i), column + uint64(1)]
            cell_score = mapped_score if mapped_score > skipped_score else skipped_score
            best_score = best_score if best_score > cell_score else cell_score
            forest_scores[row, column] = best_score
        step_count += end - start + 4
    return step_count


@njit(cache=True, nogil=True, fastmath=True)
def _backtrack_mapping(trees: Postorder, a: int, b: int, edits: int) -> Int64Array:
    """Widen the band until it contains a mapping of cost `edits`, then backtrack through it."""
    size_difference = abs(_get_tree_size(trees, a) - _get_tree_size(trees, b))
    slack = _INITIAL_SLACK_EDITS
    band = _allocate_band(trees, a, b, min(size_difference + slack, edits))
    while _solve_band(band, -MAX_STEPS)[0] != edits and size_difference + slack < edits:
        slack *= 2
        band = _allocate_band(trees, a, b, min(size_difference + slack, edits))
    labels_a, sizes_a, labels_b, sizes_b, min_diagonal, forest_scores, child_scores = band
    width = forest_scores.shape[1] - 1
    mapping = np.full(len(sizes_a), -1, np.int64)
    stack = [(0, len(sizes_a) - 1, 0, len(sizes_b) - 1)]
    while stack:
        first_a, i, first_b, j = stack.pop()
        _fill_table(band, first_a, i, first_b, j)
        while i >= first_a and j >= first_b and 0 <= j - i - min_diagonal < width:
            column = j - i - min_diagonal
            before_a = i - sizes_a[i]
            before_b = j - sizes_b[j]
            prefix_column = min(uint64(before_b - before_a - min_diagonal), uint64(width))
            score = forest_scores[i + 1, column]
            child_score = child_scores[i + 1, column]
            prefix_score = forest_scores[before_a + 1, prefix_column]
            if score == prefix_score + child_score + 1 + (labels_a[i] == labels_b[j]):
                mapping[i] = j
                if before_a < first_a and before_b < first_b:
                    # The children's scores are in the current table.
                    before_a, before_b = i - 1, j - 1
                elif child_score:
                    stack.append((before_a + 1, i - 1, before_b + 1, j - 1))
                i, j = before_a, before_b
            elif score == forest_scores[i, column + 1]:
                i -= 1
            else:
                j -= 1
    return mapping
