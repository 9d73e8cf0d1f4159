"""Generators of candidate pairs between query and target equivalence classes.

A generator is built once for its targets and holds only arrays, so Ray workers can share it.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from treeembed.clone_detection.equivalence_classes import EquivalenceClasses
from treeembed.common.arrays import (
    FloatArray,
    Int64Array,
    concatenate_ranges,
    make_readonly_array,
    split_by_budget,
)
from treeembed.distances.threshold import FilteredPairs
from treeembed.token_index.overlap import Postings, find_overlapping_pairs

CandidateBatches = Iterator[tuple[Int64Array, Int64Array]]
_PAIR_BATCH_SIZE = 1 << 19
_INITIAL_NEIGHBOUR_COUNT = 64
_NEIGHBOUR_GROWTH_FACTOR = 4
# A query that needs a single match stops expanding once it has this many candidates.
_SUFFICIENT_CANDIDATE_COUNT = 8


class CandidateGenerator(Protocol):
    """`is_exhaustive` is True if the candidates include every pair that meets the thresholds."""

    is_exhaustive: bool

    def generate_candidates(
        self, classes: EquivalenceClasses, queries: Int64Array, needs_single_match: bool
    ) -> CandidateBatches:
        """Yield batches of (queries, targets). A query's pairs are contiguous, in one batch."""


class SizeCandidateGenerator:
    """Generates every pair whose tree sizes are compatible with the minimum similarity."""

    is_exhaustive = True

    def __init__(self, classes: EquivalenceClasses, targets: Int64Array) -> None:
        self._targets = targets[np.argsort(classes.sizes[targets], kind="stable")]
        self._sizes = classes.sizes[self._targets]

    def generate_candidates(
        self, classes: EquivalenceClasses, queries: Int64Array, needs_single_match: bool
    ) -> CandidateBatches:
        min_sizes, max_sizes = classes.compute_size_ranges(queries).T
        starts = self._sizes.searchsorted(min_sizes)
        counts = self._sizes.searchsorted(max_sizes, "right") - starts
        for batch in split_by_budget(counts, _PAIR_BATCH_SIZE):
            targets = self._targets[concatenate_ranges(starts[batch], counts[batch])]
            yield np.repeat(queries[batch], counts[batch]), targets


class TokenCandidateGenerator:
    """Generates pairs from an inverted index of each tree's rarest tokens."""

    is_exhaustive = True

    def __init__(self, classes: EquivalenceClasses, targets: Int64Array) -> None:
        self._postings = Postings.from_token_sets(
            classes.token_sets, targets, classes.sizes, classes.min_overlap
        )

    def generate_candidates(
        self, classes: EquivalenceClasses, queries: Int64Array, needs_single_match: bool
    ) -> CandidateBatches:
        while len(queries):
            first, second, processed_count = find_overlapping_pairs(
                classes.token_sets,
                self._postings,
                make_readonly_array(queries, np.int64),
                classes.compute_size_ranges(queries),
                classes.min_overlap,
                _PAIR_BATCH_SIZE,
            )
            yield first, second
            queries = queries[processed_count:]


class VectorCandidateGenerator:
    """Generates pairs by nearest-neighbour search in a FAISS index.

    A query is repeated with more neighbours while any of its lower-ranked neighbours passes the
    lower bounds on edit distance.
    """

    is_exhaustive = False

    def __init__(self, targets: Int64Array, embeddings: FloatArray) -> None:
        from treeembed.vector_index.faiss_index import PortableIndex

        self._targets = targets
        self._index = PortableIndex(embeddings[targets])
        self._embeddings = embeddings

    def generate_candidates(
        self, classes: EquivalenceClasses, queries: Int64Array, needs_single_match: bool
    ) -> CandidateBatches:
        neighbour_count = _INITIAL_NEIGHBOUR_COUNT
        while len(queries):
            neighbour_count = min(neighbour_count, len(self._targets))
            pending_queries = []
            for batch in split_by_budget(np.full(len(queries), neighbour_count), _PAIR_BATCH_SIZE):
                first, second, pending = self._search_batch(
                    classes, queries[batch], neighbour_count, needs_single_match
                )
                yield first, second
                pending_queries.append(pending)
            queries = np.concatenate(pending_queries)
            neighbour_count *= _NEIGHBOUR_GROWTH_FACTOR

    def _search_batch(
        self,
        classes: EquivalenceClasses,
        queries: Int64Array,
        neighbour_count: int,
        needs_single_match: bool,
    ) -> tuple[Int64Array, Int64Array, Int64Array]:
        """Return the pairs of the completed queries, and the queries that need more neighbours."""
        neighbours = self._index.find_nearest(self._embeddings[queries], neighbour_count)
        query_indices, ranks = np.nonzero(neighbours >= 0)
        first = queries[query_indices]
        second = self._targets[neighbours[query_indices, ranks]]
        pair_indices = FilteredPairs(
            classes.forest, first, second, classes.min_similarity
        ).pair_indices
        query_indices, ranks = query_indices[pair_indices], ranks[pair_indices]
        first, second = first[pair_indices], second[pair_indices]

        is_pending = np.zeros(len(queries), bool)
        if neighbour_count < len(self._targets):
            is_pending[query_indices[_NEIGHBOUR_GROWTH_FACTOR * ranks >= neighbour_count]] = True
        if needs_single_match:
            is_eligible = classes.compute_thresholds(first, second) <= 1
            candidate_counts = np.bincount(query_indices[is_eligible], minlength=len(queries))
            is_pending &= candidate_counts < _SUFFICIENT_CANDIDATE_COUNT
        is_complete = ~is_pending[query_indices]
        return first[is_complete], second[is_complete], queries[is_pending]
