"""Lower bounds on tree edit distance, from one query to many trees, or for many pairs."""

import numpy as np
from numba import njit, uint64

from treeembed.common.arrays import Int32Array, Int64Array
from treeembed.distances.postorder import Postorder

# Comparing the label strings of a larger pair would take seconds.
_MAX_STRING_CELLS = 200_000**2


@njit(cache=True, nogil=True)
def compute_label_bounds(
    query: Int32Array,
    label_count: int,
    offsets: Int64Array,
    labels: Int32Array,
    tree_indices: Int64Array,
) -> Int32Array:
    """Return the label multiset bound between the labels `query` and each of `tree_indices`.

    It is the number of nodes in the larger tree that cannot be matched to an equal label.
    """
    query_counts = np.zeros(label_count, np.int32)
    for label in query:
        query_counts[label] += 1
    unmatched_counts = query_counts.copy()
    bounds = np.empty(len(tree_indices), np.int32)
    for index, tree_index in enumerate(tree_indices):
        start, end = uint64(offsets[tree_index]), uint64(offsets[tree_index + 1])
        shared_count = 0
        for node in range(start, end):
            label = uint64(labels[node])
            shared_count += unmatched_counts[label] > 0
            unmatched_counts[label] -= 1
        for node in range(start, end):
            unmatched_counts[uint64(labels[node])] = query_counts[uint64(labels[node])]
        bounds[index] = (
            max(len(query), offsets[tree_index + 1] - offsets[tree_index]) - shared_count
        )
    return bounds


@njit(cache=True, nogil=True)
def compute_string_bounds(
    trees: Postorder, view: int, query: int, tree_indices: Int64Array, label_count: int
) -> Int32Array:
    """Return the Levenshtein distances between the postorder labels of `query` and other trees.

    One tree edit is one edit of that string, so this is a lower bound. In Myers's bit-parallel
    algorithm, a table column is two bit vectors that mark its +1 and -1 vertical deltas.
    """
    pattern = trees.labels[view, trees.offsets[query] : trees.offsets[query + 1]]
    word_count = (len(pattern) + 63) // 64
    slots, slot_count = np.zeros(label_count, np.uint32), 1
    for label in pattern:
        if slots[label] == 0:
            slots[label] = slot_count
            slot_count += 1
    zero = uint64(0)
    one = uint64(1)
    high_bit = uint64(63)
    match_masks = np.zeros((slot_count, word_count), np.uint64)
    for position, label in enumerate(pattern):
        match_masks[slots[label], position // 64] |= one << uint64(position % 64)

    last_bit = uint64((len(pattern) - 1) % 64)
    positive_deltas = np.empty(word_count, np.uint64)
    negative_deltas = np.empty(word_count, np.uint64)
    bounds = np.empty(len(tree_indices), np.int32)
    for index, tree_index in enumerate(tree_indices):
        for word in range(word_count):
            positive_deltas[word], negative_deltas[word] = ~zero, zero
        distance = np.int64(len(pattern))
        for node in range(uint64(trees.offsets[tree_index]), uint64(trees.offsets[tree_index + 1])):
            slot = slots[uint64(trees.labels[view, node])]
            positive_carry, negative_carry = one, zero
            horizontal_positive = horizontal_negative = zero
            for word in range(uint64(word_count)):
                match_mask = match_masks[slot, word]
                vertical_positive = positive_deltas[word]
                vertical_negative = negative_deltas[word]
                vertical = match_mask | vertical_negative
                match_mask |= negative_carry
                horizontal = (
                    ((match_mask & vertical_positive) + vertical_positive) ^ vertical_positive
                ) | match_mask
                horizontal_positive = vertical_negative | ~(horizontal | vertical_positive)
                horizontal_negative = vertical_positive & horizontal
                shifted_positive = horizontal_positive << one | positive_carry
                shifted_negative = horizontal_negative << one | negative_carry
                positive_deltas[word] = shifted_negative | ~(vertical | shifted_positive)
                negative_deltas[word] = shifted_positive & vertical
                positive_carry = horizontal_positive >> high_bit
                negative_carry = horizontal_negative >> high_bit
            distance += np.int64(horizontal_positive >> last_bit & one) - np.int64(
                horizontal_negative >> last_bit & one
            )
        bounds[index] = distance
    return bounds


@njit(inline="always")
def _find_run_end(first: Int64Array, start: int) -> int:
    end = start + 1
    while end < len(first) and first[end] == first[start]:
        end += 1
    return end


@njit(cache=True, nogil=True)
def compute_pair_label_bounds(
    offsets: Int64Array, labels: Int32Array, label_count: int, first: Int64Array, second: Int64Array
) -> Int32Array:
    """Return the label bound of each pair. It is fastest if equal `first` values are adjacent."""
    bounds, start = np.empty(len(first), np.int32), 0
    while start < len(first):
        end, query = _find_run_end(first, start), first[start]
        query_labels = labels[offsets[query] : offsets[query + 1]]
        bounds[start:end] = compute_label_bounds(
            query_labels, label_count, offsets, labels, second[start:end]
        )
        start = end
    return bounds


@njit(cache=True, nogil=True)
def compute_pair_string_bounds(
    trees: Postorder, view: int, label_count: int, first: Int64Array, second: Int64Array
) -> Int32Array:
    bounds, start = np.zeros(len(first), np.int32), 0
    while start < len(first):
        end, query = _find_run_end(first, start), first[start]
        if (trees.offsets[query + 1] - trees.offsets[query]) ** 2 <= _MAX_STRING_CELLS:
            bounds[start:end] = compute_string_bounds(
                trees, view, query, second[start:end], label_count
            )
        start = end
    return bounds
