"""Random trees from the context-free dependency grammar of a treebank."""

from typing import NamedTuple

import numpy as np
from numba import njit

from treeembed.common.arrays import BoolArray, Indices, Int32Array, Int64Array, compute_offsets
from treeembed.trees.forest import Forest
from treeembed.trees.random_trees import build_projective_forest

_MAX_ATTEMPTS_PER_TREE = 300
_MIN_ATTEMPTS = 200_000


class Grammar(NamedTuple):
    """Every observation in a treebank, so that uniform sampling follows their frequencies.

    Attributes:
        roots: The word id of each tree's root.
        occurrence_offsets: For each word id, its range of rows in `modifier_counts`.
        modifier_counts: For each occurrence, the number of modifiers after and before the word.
        modifier_offsets: Ranges of `modifiers`. The key is `2 * word_id` for the modifiers after a
            word, and `2 * word_id + 1` for those before it.
        modifiers: The word id of each modifier.
    """

    roots: Int64Array
    occurrence_offsets: Int64Array
    modifier_counts: Int64Array
    modifier_offsets: Int64Array
    modifiers: Int64Array

    @classmethod
    def from_forest(cls, forest: Forest, word_ids: Indices) -> "Grammar":
        """Extract the grammar of `forest`. `word_ids` has one id for each node."""
        word_ids, is_modifier = np.asarray(word_ids, np.int64), forest.parents >= 0
        heads = forest.get_parent_indices()[is_modifier]
        sides = forest.is_before_parent()[is_modifier]
        occurrence_counts = np.bincount(word_ids)
        modifier_counts = np.bincount(2 * heads + sides, minlength=2 * len(word_ids)).reshape(-1, 2)
        keys = 2 * word_ids[heads] + sides
        return cls(
            word_ids[forest.offsets[:-1]],
            compute_offsets(occurrence_counts),
            modifier_counts[np.argsort(word_ids, kind="stable")],
            compute_offsets(np.bincount(keys, minlength=2 * len(occurrence_counts))),
            word_ids[is_modifier][np.argsort(keys, kind="stable")],
        )

    def sample_trees(self, sizes: Indices, rng: np.random.Generator) -> Forest:
        """Sample one tree for each of `sizes` by rejection, in random order.

        If a size is not produced within the attempt limit, a tree of another size replaces it.
        """
        quota_by_size = np.bincount(sizes)
        remaining_count = len(sizes)
        parts = []
        while remaining_count:
            attempt_count = max(_MAX_ATTEMPTS_PER_TREE * remaining_count, _MIN_ATTEMPTS)
            sampled = _sample_by_rejection(self, quota_by_size, remaining_count, attempt_count, rng)
            parts.append(build_projective_forest(*sampled))
            remaining_count -= len(parts[-1])
            quota_by_size = np.full(2 * len(quota_by_size), remaining_count)
        return Forest.concat(parts).take(rng.permutation(len(sizes)))


@njit(cache=True, nogil=True)
def _derive_tree(
    grammar: Grammar,
    parents: Int32Array,
    is_before: BoolArray,
    stack: Int64Array,
    rng: np.random.Generator,
) -> int:
    """Derive a tree into `parents` and `is_before`. Return its size, or 0 if it overflows them."""
    stack[0] = grammar.roots[int(rng.random() * len(grammar.roots))], -1, 0
    size, stack_size = 0, 1
    while stack_size:
        stack_size -= 1
        word = stack[stack_size, 0]
        parents[size] = stack[stack_size, 1]
        is_before[size] = stack[stack_size, 2]
        # The stack is LIFO, so the modifiers before the word (side 1) are pushed last.
        for side in range(2):
            start = grammar.occurrence_offsets[word]
            end = grammar.occurrence_offsets[word + 1]
            count = grammar.modifier_counts[start + int(rng.random() * (end - start)), side]
            if size + 1 + stack_size + count > len(parents):
                return 0
            start = grammar.modifier_offsets[2 * word + side]
            choice_count = grammar.modifier_offsets[2 * word + side + 1] - start
            for _ in range(count):
                modifier = grammar.modifiers[start + int(rng.random() * choice_count)]
                stack[stack_size] = modifier, size, side
                stack_size += 1
        size += 1
    return size


@njit(cache=True, nogil=True)
def _sample_by_rejection(
    grammar: Grammar,
    quota_by_size: Int64Array,
    tree_count: int,
    attempt_count: int,
    rng: np.random.Generator,
) -> tuple[Int64Array, Int32Array, BoolArray]:
    """Sample up to `tree_count` trees, with at most `quota_by_size[size]` of each size."""
    max_size = len(quota_by_size) - 1
    offsets = np.zeros(tree_count + 1, np.int64)
    accepted_count = 0
    quota_node_count = (quota_by_size * np.arange(len(quota_by_size))).sum()
    capacity = min(quota_node_count, tree_count * max_size) + max_size
    parents, is_before = np.empty(capacity, np.int32), np.empty(capacity, np.bool_)
    stack = np.empty((max_size, 3), np.int64)
    while accepted_count < tree_count and attempt_count:
        nodes = slice(offsets[accepted_count], offsets[accepted_count] + max_size)
        size = _derive_tree(grammar, parents[nodes], is_before[nodes], stack, rng)
        attempt_count -= 1
        if size and quota_by_size[size]:
            quota_by_size[size] -= 1
            offsets[accepted_count + 1] = offsets[accepted_count] + size
            accepted_count += 1
    node_count = offsets[accepted_count]
    return offsets[: accepted_count + 1], parents[:node_count], is_before[:node_count]
