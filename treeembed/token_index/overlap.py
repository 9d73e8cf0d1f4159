"""Token overlap between trees, and a prefix-filtered set similarity join on it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from treeembed.common.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    compute_offsets,
    concatenate_ranges,
    make_readonly_array,
)
from treeembed.token_index.tokens import NO_TOKEN

# Small functions share a few tokens by chance, so the weight of a tree is its token count plus
# a padding of `min(_PADDING_SCALE_NODES // node_count, _MAX_PADDING_TOKENS)`.
_MAX_PADDING_TOKENS = 4
_PADDING_SCALE_NODES = 200
_EPSILON = 1e-9


class TokenSets(NamedTuple):
    """The sorted token ids of each tree. Ids are assigned in order of increasing frequency.

    The overlap of two trees is twice their shared token count, divided by the sum of their
    `weights`. `wordless_count` is the number of trees that are not code and have no tokens.
    """

    offsets: Int64Array
    token_ids: Int32Array
    weights: Int32Array
    vocabulary_size: int
    wordless_count: int

    @classmethod
    def from_hashes(
        cls, hashes: pa.LargeListArray, sizes: Int64Array, is_code: BoolArray
    ) -> "TokenSets":
        token_counts = hashes.value_lengths().to_numpy()
        codes = hashes.flatten().dictionary_encode().indices.to_numpy()
        frequency_ranks = np.argsort(np.argsort(np.bincount(codes), kind="stable"))
        tree_keys = np.repeat(np.arange(len(token_counts)) << 32, token_counts)
        sorted_keys = np.sort(tree_keys | frequency_ranks[codes])
        offsets = compute_offsets(token_counts)
        is_wordless = (hashes.flatten().to_numpy()[offsets[:-1]] == NO_TOKEN) & ~is_code
        padding = np.minimum(_PADDING_SCALE_NODES // sizes, _MAX_PADDING_TOKENS)
        padding[is_wordless] = 0
        return cls(
            offsets=make_readonly_array(offsets, np.int64),
            token_ids=make_readonly_array(sorted_keys & 0xFFFFFFFF, np.int32),
            weights=make_readonly_array(token_counts + padding, np.int32),
            vocabulary_size=len(frequency_ranks),
            wordless_count=int(is_wordless.sum()),
        )


class Postings(NamedTuple):
    """An inverted index from each token to the trees whose prefix contains it, by tree size.

    `suffix_lengths` is the number of a tree's tokens from the indexed token onward.
    """

    offsets: Int64Array
    tree_indices: Int32Array
    sizes: Int32Array
    suffix_lengths: Int32Array
    weights: Int32Array

    @classmethod
    def from_token_sets(
        cls, token_sets: TokenSets, tree_indices: Int64Array, sizes: Int64Array, min_overlap: float
    ) -> "Postings":
        tree_indices = tree_indices[np.argsort(sizes[tree_indices], kind="stable")]
        prefix_lengths = _compute_prefix_lengths(
            token_sets, make_readonly_array(tree_indices, np.int64), min_overlap
        )
        positions = concatenate_ranges(token_sets.offsets[tree_indices], prefix_lengths)
        token_keys = token_sets.token_ids[positions].astype(np.int64) << 32
        sorted_keys = np.sort(token_keys | np.arange(len(positions)))
        order = sorted_keys & 0xFFFFFFFF
        posting_trees = np.repeat(tree_indices, prefix_lengths)[order]
        posting_counts = np.bincount(sorted_keys >> 32, minlength=token_sets.vocabulary_size)
        suffix_lengths = token_sets.offsets[posting_trees + 1] - positions[order]
        return cls(
            offsets=make_readonly_array(compute_offsets(posting_counts), np.int64),
            tree_indices=make_readonly_array(posting_trees, np.int32),
            sizes=make_readonly_array(sizes[posting_trees], np.int32),
            suffix_lengths=make_readonly_array(suffix_lengths, np.int32),
            weights=make_readonly_array(token_sets.weights[posting_trees], np.int32),
        )


@njit(cache=True, nogil=True)
def _compute_prefix_lengths(
    token_sets: TokenSets, tree_indices: Int64Array, min_overlap: float
) -> Int64Array:
    """Return each tree's prefix length: any tree with `min_overlap` shares a token in it."""
    prefix_lengths = np.empty(len(tree_indices), np.int64)
    for index, tree in enumerate(tree_indices):
        weight = token_sets.weights[tree]
        min_shared_count = int(np.ceil(min_overlap * weight / (2 - min_overlap) - _EPSILON))
        token_count = token_sets.offsets[tree + 1] - token_sets.offsets[tree]
        prefix_lengths[index] = max(token_count - max(min_shared_count, 1) + 1, 1)
    return prefix_lengths


@njit(inline="always")
def _count_shared_tokens(token_sets: TokenSets, tree_a: int, tree_b: int) -> int:
    offsets = token_sets.offsets
    index_a, index_b = offsets[tree_a], offsets[tree_b]
    shared_count = 0
    while index_a < offsets[tree_a + 1] and index_b < offsets[tree_b + 1]:
        token_a = token_sets.token_ids[np.uint64(index_a)]
        token_b = token_sets.token_ids[np.uint64(index_b)]
        shared_count += token_a == token_b
        index_a += token_a <= token_b
        index_b += token_a >= token_b
    return shared_count


@njit(cache=True, nogil=True)
def compute_overlaps(
    token_sets: TokenSets, first: Int64Array, second: Int64Array
) -> NDArray[np.float64]:
    overlaps = np.empty(len(first))
    for index in range(len(first)):
        tree_a, tree_b = first[index], second[index]
        total_weight = token_sets.weights[tree_a] + token_sets.weights[tree_b]
        overlaps[index] = 2 * _count_shared_tokens(token_sets, tree_a, tree_b) / total_weight
    return overlaps


@njit(cache=True, nogil=True)
def find_overlapping_pairs(
    token_sets: TokenSets,
    postings: Postings,
    queries: Int64Array,
    size_ranges: Int64Array,
    min_overlap: float,
    pair_budget: int,
) -> tuple[Int64Array, Int64Array, int]:
    """Pair each query with the indexed trees that have `min_overlap` or an identical token set.

    `size_ranges` holds the minimum and maximum tree size for each query's matches. The search
    stops after the query that reaches `pair_budget` pairs. Return the two columns of the pairs,
    and the number of queries processed.
    """
    first = np.empty(pair_budget + len(token_sets.weights), np.int64)
    second = np.empty_like(first)
    pair_count = 0
    query_index = 0
    # For each tree, one more than the index of the last query that was compared with it.
    last_visits = np.zeros(len(token_sets.weights), np.int32)
    prefix_lengths = _compute_prefix_lengths(token_sets, queries, min_overlap)
    while query_index < len(queries) and pair_count < pair_budget:
        query = queries[query_index]
        start, end = token_sets.offsets[query], token_sets.offsets[query + 1]
        query_weight = token_sets.weights[query]
        for position in range(start, start + prefix_lengths[query_index]):
            token = token_sets.token_ids[position]
            list_start = postings.offsets[token]
            sizes = postings.sizes[list_start : postings.offsets[token + 1]]
            low = list_start + np.searchsorted(sizes, size_ranges[query_index, 0])
            high = list_start + np.searchsorted(sizes, size_ranges[query_index, 1], "right")
            for posting in range(np.uint64(low), np.uint64(high)):
                weight = postings.weights[posting]
                min_shared_count = min(
                    min_overlap * (query_weight + weight) / 2 - _EPSILON,
                    max(query_weight, weight) - _MAX_PADDING_TOKENS,
                )
                # If this is the first shared token, the shorter suffix bounds the shared count.
                if min(end - position, postings.suffix_lengths[posting]) < min_shared_count:
                    continue
                tree = postings.tree_indices[posting]
                if last_visits[tree] <= query_index:
                    last_visits[tree] = query_index + 1
                    first[pair_count] = query
                    second[pair_count] = tree
                    pair_count += _count_shared_tokens(token_sets, query, tree) >= min_shared_count
        query_index += 1
    return first[:pair_count].copy(), second[:pair_count].copy(), query_index
