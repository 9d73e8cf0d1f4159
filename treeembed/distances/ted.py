"""Exact tree edit distance (TED) with unit costs.

This is Zhang and Shasha's recurrence, reformulated as a score maximization: a mapped node pair
scores 2 if the labels are equal and 1 otherwise, and the distance is the sum of the tree sizes
minus the best score. In this form a pair with a leaf needs no table, and one branch-free loop fills
a row of all tables.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, uint64

from treeembed.common.arrays import (
    FloatArray,
    Indices,
    Int32Array,
    Int64Array,
    UInt16Array,
    UInt32Array,
    split_by_budget,
)
from treeembed.common.errors import TreeembedError
from treeembed.common.threads import map_threads
from treeembed.distances.postorder import Postorder, build_postorder, select_cheaper_view
from treeembed.trees.forest import Forest

# Up to this product of tree sizes, a score fits in 16 bits and the score table in 2 GiB.
MAX_NODE_PAIRS = 32_767**2
MAX_CELLS = 10**11
_MAX_ROW_CELLS = 2**28
# float32 represents integers exactly up to twice this value.
_MAX_WIDTH = 2**23
_CELLS_PER_TASK = 10**7


class _Scratch(NamedTuple):
    pair_scores: UInt16Array
    rows: FloatArray
    row_stack: Int64Array
    columns: UInt32Array


def compute_edit_distances(a: Forest, b: Forest) -> Int32Array:
    """Return the edit distance between each tree of `a` and the corresponding tree of `b`."""
    if len(a) != len(b):
        raise ValueError(f"cannot pair {len(a)} trees with {len(b)}")
    first = np.arange(len(a))
    return compute_pair_distances(build_postorder(Forest.concat([a, b])), first, first + len(a))


def compute_pair_distances(trees: Postorder, first: Indices, second: Indices) -> Int32Array:
    """Return the edit distance between trees `first[i]` and `second[i]`, using all cores."""
    a, b = np.asarray(first, np.int64), np.asarray(second, np.int64)
    estimated_cells = np.minimum(
        trees.cell_counts[0, a] * 1.0 * trees.cell_counts[0, b] + 200, _CELLS_PER_TASK
    )
    tasks = split_by_budget(estimated_cells.astype(np.int64), _CELLS_PER_TASK)
    parts = map_threads(lambda pairs: _compute_distances(trees, a[pairs], b[pairs]), tasks)
    edits = np.concatenate([np.empty(0, np.int32), *parts])
    if (edits < 0).any():
        sizes, pair_index = np.diff(trees.offsets), edits.argmin()
        raise TreeembedError(
            f"two trees of {sizes[a[pair_index]]:,} and {sizes[b[pair_index]]:,} nodes exceed the "
            f"limit of exact edit distance ({MAX_NODE_PAIRS:,} node pairs, {MAX_CELLS:,} steps); "
            'compute their distance with `metric="embedding"`'
        )
    return edits


@njit(cache=True, nogil=True, fastmath=True)
def _compute_distances(trees: Postorder, first: Int64Array, second: Int64Array) -> Int32Array:
    """Return the distance of each pair, or -1 for a pair that exceeds the limits."""
    edits = np.empty(len(first), np.int32)
    pair_scores, rows = np.empty(0, np.uint16), np.empty(0, np.float32)
    row_stack, columns = np.empty(0, np.int64), np.empty((5, 0), np.uint32)
    offsets, cell_counts = trees.offsets, trees.cell_counts
    for pair_index in range(len(first)):
        a, b = first[pair_index], second[pair_index]
        if _is_equal_pair(trees, a, b):
            edits[pair_index] = 0
            continue
        view = select_cheaper_view(trees, a, b)
        if cell_counts[view, a] > cell_counts[view, b]:
            a, b = b, a  # Few long rows run faster than many short ones.
        size_a, size_b = offsets[a + 1] - offsets[a], offsets[b + 1] - offsets[b]
        width, height = cell_counts[view, b] + 2, trees.keyroot_depths[view, a] + 1
        if (
            size_a * size_b > MAX_NODE_PAIRS
            or 1.0 * cell_counts[view, a] * width > MAX_CELLS
            or height * width > _MAX_ROW_CELLS
            or width > _MAX_WIDTH
        ):
            edits[pair_index] = -1
            continue
        if len(pair_scores) < size_a * (size_b + 1):
            pair_scores = np.empty(size_a * (size_b + 1), np.uint16)
        if len(rows) < height * width:
            rows = np.empty(height * width, np.float32)
        if len(row_stack) < height:
            row_stack = np.empty(height, np.int64)
        if columns.shape[1] < width:
            columns = np.empty((5, width), np.uint32)
        scratch = _Scratch(pair_scores, rows, row_stack, columns)
        edits[pair_index] = size_a + size_b - _compute_best_score(trees, view, a, b, scratch)
    return edits


@njit(inline="always")
def _is_equal_pair(trees: Postorder, a: int, b: int) -> bool:
    start_a, start_b = trees.offsets[a], trees.offsets[b]
    size = trees.offsets[a + 1] - start_a
    if size != trees.offsets[b + 1] - start_b:
        return False
    for node in range(size):
        i, j = start_a + node, start_b + node
        if (
            trees.labels[0, i] != trees.labels[0, j]
            or trees.subtree_sizes[0, i] != trees.subtree_sizes[0, j]
        ):
            return False
    return True


@njit(inline="always")
def _select_max(a: np.float32, b: np.float32) -> np.float32:
    """Return the maximum. Scores are floats because an integer running maximum branches."""
    return a if a > b else b


# The rows of `_Scratch.columns`.
_NODE = 0
_PREFIX_COLUMN = 1
_INNER_NODE = 2
_INNER_CHILDREN_COLUMN = 3
_INNER_SCORE_OFFSET = 4


@njit(inline="always")
def _initialize_columns(
    trees: Postorder, view: int, tree_index: int, scratch: _Scratch
) -> tuple[int, int]:
    """Concatenate the columns of all the tree's keyroot tables, and fill their first row.

    Each table starts with a column for the empty forest. Its scores are offset above every score to
    its left, so a running maximum over the entire row does not cross tables. Return the row width
    and the number of inner nodes.
    """
    columns, start = scratch.columns, trees.offsets[tree_index]
    size = trees.offsets[tree_index + 1] - start
    width = inner_count = 0
    for keyroot in range(size):
        subtree_size = trees.subtree_sizes[view, start + keyroot]
        is_root = keyroot == size - 1
        if not (is_root or (trees.is_keyroot[view, start + keyroot] and subtree_size > 1)):
            continue
        empty_column, score_offset = width, 2 * width
        columns[_NODE, empty_column] = size
        columns[_PREFIX_COLUMN, empty_column] = empty_column
        scratch.rows[empty_column] = score_offset
        for node in range(keyroot - subtree_size + 1, keyroot + 1):
            width += 1
            prefix_column = width - trees.subtree_sizes[view, start + node]
            columns[_NODE, width] = node
            columns[_PREFIX_COLUMN, width] = prefix_column
            scratch.rows[width] = score_offset
            columns[_INNER_NODE, inner_count] = node
            columns[_INNER_CHILDREN_COLUMN, inner_count] = width - 1
            columns[_INNER_SCORE_OFFSET, inner_count] = score_offset
            inner_count += (prefix_column == empty_column) & (width > empty_column + 1)
        # Only the last column of the root's table is read.
        width += is_root
    return width, inner_count


@njit(inline="always")
def _compute_best_score(trees: Postorder, view: int, a: int, b: int, scratch: _Scratch) -> int:
    """Return the score of the best mapping between trees `a` and `b`.

    `pair_scores[i, j]` is the best score of the subtrees of i and j with i mapped to j: the score
    of their labels, plus that of their child forests once a table has computed it. Unsigned indices
    avoid numba's negative-index check.
    """
    pair_scores, rows, stack, columns = scratch
    start_a, start_b = trees.offsets[a], trees.offsets[b]
    size_a, size_b = trees.offsets[a + 1] - start_a, trees.offsets[b + 1] - start_b
    width, inner_count = _initialize_columns(trees, view, b, scratch)
    for i in range(size_a):
        label = trees.labels[view, start_a + i]
        score_start = uint64(i * (size_b + 1))
        for j in range(uint64(size_b)):
            pair_scores[score_start + j] = 1 + (label == trees.labels[view, uint64(start_b) + j])
        pair_scores[score_start + uint64(size_b)] = 0
    for level in range(trees.keyroot_depths[view, a] + 1):
        stack[level] = level * width

    best_score = np.float32(0)
    for keyroot in range(size_a):
        subtree_size = trees.subtree_sizes[view, start_a + keyroot]
        is_root = keyroot == size_a - 1
        if not (is_root or (trees.is_keyroot[view, start_a + keyroot] and subtree_size > 1)):
            continue
        # The top of the stack is the latest row. Below it is the row that precedes each unfinished
        # subtree.
        top = 0
        for i in range(keyroot - subtree_size + 1, keyroot + 1):
            score_start, previous_row = uint64(i * (size_b + 1)), uint64(stack[top])
            if trees.subtree_sizes[view, start_a + i] == 1:
                top += 1
            elif top == 1:
                for k in range(uint64(inner_count)):
                    child_score = (
                        rows[previous_row + columns[_INNER_CHILDREN_COLUMN, k]]
                        - columns[_INNER_SCORE_OFFSET, k]
                    )
                    pair_scores[score_start + columns[_INNER_NODE, k]] += np.int32(child_score)
            if i == keyroot and not is_root:
                break
            row, prefix_row = uint64(stack[top]), uint64(stack[top - 1])
            best_score = np.float32(0)
            for column in range(uint64(width)):
                mapped_score = rows[prefix_row + columns[_PREFIX_COLUMN, column]]
                mapped_score += np.float32(pair_scores[score_start + columns[_NODE, column]])
                best_score = _select_max(
                    best_score, _select_max(mapped_score, rows[previous_row + column])
                )
                rows[row + column] = best_score
            if trees.is_keyroot[view, start_a + i]:
                stack[top - 1], stack[top] = stack[top], stack[top - 1]
                top -= 1
    return int(best_score - 2 * (width - size_b - 1))
