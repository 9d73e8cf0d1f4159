"""Retrieval metrics, computed from the distances between queries and candidates.

The candidates are in random order, so a method gains nothing from ties.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from treeembed.common.arrays import FloatArray, Int64Array
from treeembed.common.threads import map_threads
from treeembed.distances.nearest import find_nearest_trees
from treeembed.distances.ted import compute_edit_distances
from treeembed.evaluation.methods import DistanceFunction
from treeembed.trees.forest import Forest

RECALL_NEIGHBOR_COUNT = 10
_QUERY_BATCH_SIZE = 128
_MAX_PAIRS_PER_QUERY = 20
_MIN_PAIRS_PER_SIZE = 10


def _iter_distance_rows(
    compute_distances: DistanceFunction, queries: Int64Array
) -> Iterator[FloatArray]:
    for start in range(0, len(queries), _QUERY_BATCH_SIZE):
        yield from compute_distances(queries[start : start + _QUERY_BATCH_SIZE])


def find_exact_neighbors(queries: Forest, candidates: Forest, k: int) -> list[Int64Array]:
    """Return each query's `k` nearest candidates by edit distance, and any tied with the last."""
    return map_threads(
        lambda index: find_nearest_trees(queries.take([index]), candidates, k)[0],
        range(len(queries)),
    )


def compute_shortlist_recall(
    compute_distances: DistanceFunction,
    queries: Int64Array,
    exact_neighbors: Sequence[Int64Array],
    shortlist_size: int,
) -> float:
    """Return the recall of the 10 exact neighbors at `shortlist_size`. Ties with the 10th count."""
    rows = _iter_distance_rows(compute_distances, queries)
    hit_counts = [
        np.isin(neighbors, np.argpartition(row, shortlist_size)[:shortlist_size]).sum()
        for neighbors, row in zip(exact_neighbors, rows, strict=True)
    ]
    return float(np.minimum(hit_counts, RECALL_NEIGHBOR_COUNT).mean() / RECALL_NEIGHBOR_COUNT)


def compute_top1_accuracy(nearest_candidates: Sequence[Int64Array], expected: Int64Array) -> float:
    """A query scores 1 / n if its `expected` candidate is one of n that tie for rank 1."""
    pairs = zip(nearest_candidates, expected, strict=True)
    return float(np.mean([(nearest == index).mean() for nearest, index in pairs]))


def find_nearest_candidates(
    compute_distances: DistanceFunction, queries: Int64Array
) -> list[Int64Array]:
    """Return, for each query, all candidates at the minimum distance."""
    rows = _iter_distance_rows(compute_distances, queries)
    return [np.flatnonzero(row == row.min()) for row in rows]


class EqualSizePairs:
    """Pairs of a query and random candidates with the same node count, with their edit distance."""

    def __init__(
        self, forest: Forest, candidate_count: int, queries: Int64Array, rng: np.random.Generator
    ) -> None:
        sizes = forest.tree_sizes
        self._queries = queries
        self._candidates_by_query = [
            rng.permutation(np.flatnonzero(sizes[:candidate_count] == size))[:_MAX_PAIRS_PER_QUERY]
            for size in sizes[queries]
        ]
        pair_queries = np.repeat(queries, list(map(len, self._candidates_by_query)))
        pair_candidates = np.concatenate(self._candidates_by_query)
        self._sizes = sizes[pair_queries]
        self._edit_distances = compute_edit_distances(
            forest.take(pair_queries), forest.take(pair_candidates)
        )

    def compute_correlation(self, compute_distances: DistanceFunction) -> float | None:
        """Return the mean over sizes of Pearson's r with edit distance, weighted by pair count."""
        rows = _iter_distance_rows(compute_distances, self._queries)
        distances = np.concatenate(
            [row[indices] for row, indices in zip(rows, self._candidates_by_query, strict=True)]
        )
        correlations, weights = [], []
        for size in np.unique(self._sizes):
            has_size = self._sizes == size
            predicted, exact = distances[has_size], self._edit_distances[has_size]
            if len(exact) >= _MIN_PAIRS_PER_SIZE and np.ptp(exact):
                correlations.append(np.corrcoef(predicted, exact)[0, 1] if np.ptp(predicted) else 0)
                weights.append(len(exact))
        return float(np.average(correlations, weights=weights)) if correlations else None


def compute_class_metrics(
    compute_distances: DistanceFunction, classes: Int64Array
) -> tuple[float, float]:
    """Return Hit@1 and MAP@R. Each tree is a query, and R counts the other trees of its class."""
    relevant_counts = np.bincount(classes)[classes] - 1
    queries = np.flatnonzero(relevant_counts)
    hits, average_precisions = [], []
    for query, row in zip(queries, _iter_distance_rows(compute_distances, queries), strict=True):
        row[query] = np.inf
        count = relevant_counts[query]
        nearest = np.argpartition(row, count - 1)[:count]
        is_relevant = classes[nearest[np.argsort(row[nearest], kind="stable")]] == classes[query]
        hits.append(is_relevant[0])
        precisions = is_relevant.cumsum() / np.arange(1, count + 1)
        average_precisions.append(np.where(is_relevant, precisions, 0).mean())
    return float(np.mean(hits)), float(np.mean(average_precisions))
