"""The pq-gram distance of Augsten, Böhlen and Gamper, with p = 2 and q = 3."""

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

from treeembed.common.arrays import Int32Array, Int64Array, UInt64Array
from treeembed.trees.forest import Forest
from treeembed.trees.traversal import compute_subtree_sizes


def compute_pq_gram_distances(a: Forest, b: Forest) -> NDArray[np.float64]:
    """Return 1 - 2 |shared grams| / |all grams| for corresponding trees, counting multisets."""
    return _compute_distances(*compute_pq_gram_profiles(Forest.concat([a, b])))


def compute_pq_gram_profiles(forest: Forest) -> tuple[Int64Array, UInt64Array]:
    """Return the offsets of each tree's grams, and the gram hashes, sorted within each tree."""
    sizes = compute_subtree_sizes(forest.offsets, forest.parents)
    return _compute_profiles(
        forest.offsets, forest.parents, forest.hash_labels()[forest.labels], sizes
    )


@njit(inline="always")
def _hash_gram(stem: np.uint64, first: np.uint64, second: np.uint64, third: np.uint64) -> np.uint64:
    for label in (first, second, third):
        stem = (stem ^ (stem >> uint64(29))) * uint64(0x9E3779B97F4A7C15) + label
    return stem


@njit(cache=True, nogil=True)
def _compute_profile(parents: Int32Array, labels: UInt64Array, sizes: Int32Array) -> UInt64Array:
    """Hash each node with its parent and each three consecutive children, padded with nulls."""
    grams = np.empty(3 * len(parents), np.uint64)
    count = 0
    null_label = uint64(0)
    for node in range(len(parents)):
        stem = _hash_gram(
            null_label, labels[parents[node]] if node else null_label, labels[node], null_label
        )
        first = second = null_label
        child = node + 1
        while child < node + sizes[node]:
            grams[count] = _hash_gram(stem, first, second, labels[child])
            first, second = second, labels[child]
            child += sizes[child]
            count += 1
        for _ in range(2 if sizes[node] > 1 else 1):
            grams[count] = _hash_gram(stem, first, second, null_label)
            first, second = second, null_label
            count += 1
    return np.sort(grams[:count])


@njit(cache=True, nogil=True)
def _compute_profiles(
    offsets: Int64Array, parents: Int32Array, labels: UInt64Array, sizes: Int32Array
) -> tuple[Int64Array, UInt64Array]:
    gram_offsets = np.zeros(len(offsets), np.int64)
    grams = np.empty(3 * len(parents), np.uint64)
    for tree_index in range(len(offsets) - 1):
        nodes = slice(offsets[tree_index], offsets[tree_index + 1])
        profile = _compute_profile(parents[nodes], labels[nodes], sizes[nodes])
        gram_offsets[tree_index + 1] = gram_offsets[tree_index] + len(profile)
        grams[gram_offsets[tree_index] : gram_offsets[tree_index + 1]] = profile
    return gram_offsets, grams[: gram_offsets[-1]]


@njit(cache=True, nogil=True)
def _compute_distances(gram_offsets: Int64Array, grams: UInt64Array) -> NDArray[np.float64]:
    distances = np.empty(len(gram_offsets) // 2)
    for pair_index in range(len(distances)):
        other_index = pair_index + len(distances)
        left = grams[gram_offsets[pair_index] : gram_offsets[pair_index + 1]]
        right = grams[gram_offsets[other_index] : gram_offsets[other_index + 1]]
        i = j = shared_count = 0
        while i < len(left) and j < len(right):
            shared_count += left[i] == right[j]
            i, j = i + (left[i] <= right[j]), j + (left[i] >= right[j])
        distances[pair_index] = 1 - 2 * shared_count / (len(left) + len(right))
    return distances
