"""The similarity join: candidate generation and edit distance verification, on any executor."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from treeembed.clone_detection.candidates import (
    CandidateGenerator,
    SizeCandidateGenerator,
    TokenCandidateGenerator,
    VectorCandidateGenerator,
)
from treeembed.clone_detection.equivalence_classes import EquivalenceClasses
from treeembed.clone_detection.tree_table import TreeTable
from treeembed.common.arrays import BoolArray, Int32Array, Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.distances.banded import LIMIT_EXCEEDED
from treeembed.distances.threshold import FilteredPairs
from treeembed.execution.executor import Executor

MAX_PAIRS = 5_000_000
TOO_MANY_PAIRS_MESSAGE = (
    f"there are more than {MAX_PAIRS:,} pairs; omit `pairs` to get groups, "
    "or increase `min_similarity` or `min_nodes`"
)
# Up to this many classes, comparing all pairs is faster than computing embeddings.
_MAX_BRUTE_FORCE_CLASSES = 4000
_TARGET_TASK_COUNT = 32
_MIN_QUERIES_PER_TASK = 8
_MAX_QUERIES_PER_TASK = 4096


class Edges(NamedTuple):
    """Pairs of class indices. `edits` is `PAST_LIMIT` where a pair could not be verified."""

    first: Int64Array
    second: Int64Array
    edits: Int32Array

    @classmethod
    def concat(cls, batches: Iterable["Edges"]) -> "Edges":
        empty = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int32))
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def take(self, indices: Int64Array | BoolArray) -> "Edges":
        return Edges(self.first[indices], self.second[indices], self.edits[indices])

    def swap_endpoints(self) -> "Edges":
        return Edges(self.second, self.first, self.edits)

    def swap_where(self, mask: BoolArray) -> "Edges":
        first, second, edits = self
        return Edges(np.where(mask, second, first), np.where(mask, first, second), edits)

    def drop_duplicates(self) -> "Edges":
        """Return each unordered pair once, with the lower class index first."""
        edges = self.swap_where(self.first > self.second)
        return edges.take(np.unique(edges.first << 32 | edges.second, return_index=True)[1])


class SimilarityJoin:
    """Finds verified pairs. Pairs beyond the edit distance limit go to `unverified_edges`."""

    def __init__(
        self, tree_table: TreeTable, classes: EquivalenceClasses, is_exact: bool, executor: Executor
    ) -> None:
        self._classes = classes
        self._executor = executor
        self._unverified_batches: list[Edges] = []
        self._create_generator: Callable[[Int64Array], CandidateGenerator]
        wordless_count = classes.token_sets.wordless_count
        pair_count = int(classes.scope.is_anchor.sum()) * len(classes)
        if not is_exact and classes.min_overlap and wordless_count <= _MAX_BRUTE_FORCE_CLASSES:
            self._create_generator = partial(TokenCandidateGenerator, classes)
        elif is_exact or pair_count <= _MAX_BRUTE_FORCE_CLASSES**2:
            self._create_generator = partial(SizeCandidateGenerator, classes)
        else:
            embeddings = tree_table.compute_embeddings(classes.first_rows, classes.forest)
            self._create_generator = partial(VectorCandidateGenerator, embeddings=embeddings)

    @property
    def unverified_edges(self) -> Edges:
        return Edges.concat(self._unverified_batches).drop_duplicates()

    def find_all_pairs(
        self,
        queries: Int64Array,
        targets: Int64Array,
        on_progress: Callable[[int], object] | None = None,
    ) -> Edges:
        """Return each matching pair once. `queries` must be a subset of `targets`."""
        is_query = np.zeros(len(self._classes), bool)
        is_query[queries] = True
        batches = []
        pair_count = 0
        for query_count, edges in self._run_tasks(queries, targets, is_query):
            batches.append(edges)
            pair_count += len(edges.edits)
            if pair_count > 2 * MAX_PAIRS:
                raise TreeembedError(TOO_MANY_PAIRS_MESSAGE)
            if on_progress:
                on_progress(query_count)
        return Edges.concat(batches).drop_duplicates()

    def find_best_matches(self, queries: Int64Array, targets: Int64Array) -> Edges:
        """Pair each query with its matching target of smallest lower bound, if it has a match."""
        return Edges.concat(edges for _, edges in self._run_tasks(queries, targets, None))

    def _run_tasks(
        self, queries: Int64Array, targets: Int64Array, is_query: BoolArray | None
    ) -> Iterator[tuple[int, Edges]]:
        """Yield the query count and the verified edges of each task."""
        if not (len(queries) and len(targets)):
            return
        task_size = len(queries) // _TARGET_TASK_COUNT
        task_size = min(max(task_size, _MIN_QUERIES_PER_TASK), _MAX_QUERIES_PER_TASK)
        tasks = np.split(queries, range(task_size, len(queries), task_size))
        generator = self._create_generator(targets)
        results = self._executor.map_tasks(_join_queries, tasks, self._classes, generator, is_query)
        for task, edges in zip(tasks, results, strict=True):
            self._unverified_batches.append(edges.take(edges.edits == LIMIT_EXCEEDED))
            yield len(task), edges.take(edges.edits != LIMIT_EXCEEDED)


def _join_queries(
    queries: Int64Array,
    classes: EquivalenceClasses,
    generator: CandidateGenerator,
    is_query: BoolArray | None,
) -> Edges:
    """Return all matches of `queries`, or only one for each if `is_query` is None."""
    needs_single_match = is_query is None
    batches = []
    for first, second in generator.generate_candidates(classes, queries, needs_single_match):
        if is_query is not None and generator.is_exhaustive:
            # A pair of two queries is generated in both orders, so verify only one of them.
            is_canonical = (first < second) | ~is_query[second]
            first, second = first[is_canonical], second[is_canonical]
        thresholds = classes.compute_thresholds(first, second)
        is_eligible = thresholds <= 1
        first, second = first[is_eligible], second[is_eligible]
        filtered_pairs = FilteredPairs(classes.forest, first, second, thresholds[is_eligible])
        first, second = first[filtered_pairs.pair_indices], second[filtered_pairs.pair_indices]
        if needs_single_match:
            match_indices, edits = _verify_until_first_match(filtered_pairs, first, second)
        else:
            edits, is_match = filtered_pairs.compute_distances(np.arange(len(first)))
            match_indices, edits = np.flatnonzero(is_match), edits[is_match]
        batches.append(Edges(first[match_indices], second[match_indices], edits))
    return Edges.concat(batches)


def _verify_until_first_match(
    filtered_pairs: FilteredPairs, first: Int64Array, second: Int64Array
) -> tuple[Int64Array, Int32Array]:
    """Verify each query's pairs by increasing lower bound, in batches that double in size.

    Return the indices and edit distances of each query's first match, and of unverifiable pairs.
    """
    pending = np.lexsort((second, filtered_pairs.lower_bounds / filtered_pairs.larger_sizes, first))
    selected_indices = [pending[:0]]
    selected_edits = [np.empty(0, np.int32)]
    pairs_per_query = 1
    while len(pending):
        ranks = np.arange(len(pending)) - first[pending].searchsorted(first[pending])
        is_in_batch = ranks < pairs_per_query
        batch, pending = pending[is_in_batch], pending[~is_in_batch]
        edits, is_match = filtered_pairs.compute_distances(batch)
        verified = np.flatnonzero(is_match & (edits != LIMIT_EXCEEDED))
        matched_queries, first_matches = np.unique(first[batch[verified]], return_index=True)
        selected = np.append(verified[first_matches], np.flatnonzero(edits == LIMIT_EXCEEDED))
        selected_indices.append(batch[selected])
        selected_edits.append(edits[selected])
        pending = pending[~np.isin(first[pending], matched_queries)]
        pairs_per_query *= 2
    return np.concatenate(selected_indices), np.concatenate(selected_edits)
