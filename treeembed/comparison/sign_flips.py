"""The permutation scheme of the two-sample tests, which exchanges whole documents.

The documents of both sets are dealt into clusters, and the trees are weighted so that a cluster has
the same weight in both sets. A permutation exchanges the two parts of some clusters, which negates
their differences. Unlike a free permutation of documents, this remains valid if the sets' documents
differ in number or size, and if the sets share documents or are translations.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from treeembed.common.arrays import FloatArray, Int64Array, UInt64Array, hash_splitmix64
from treeembed.comparison.documents import MIN_TEST_DOCUMENTS

_MAX_CLUSTERS = 256
_MIN_PERMUTATIONS = 1000
_PERMUTATIONS_PER_SET = 25
# With this many times the other set's documents, a set's clusters can match the other's in size.
_MIN_DOCUMENT_RATIO_FOR_FILLING = 2
_MIN_FILLING_DOCUMENTS_PER_CLUSTER = 4
_DOCUMENTS_PER_FILLED_CLUSTER = 2
# The permutations of this many clusters allow a p-value of 0.001.
_MIN_FILLED_CLUSTERS = 11
_BALANCING_ROUNDS = 3
# A smaller difference of weighted means is a rounding error.
MIN_DIFFERENCE = 1e-10


class Clusters(NamedTuple):
    """`indices` and `is_first` have an element for each tree of the first set, then the second."""

    indices: Int64Array
    is_first: np.ndarray
    signs: FloatArray


def compute_permutation_count(set_count: int) -> int:
    """Return a count that lets the adjusted p-values of one outlier set's pairs fall below 0.05."""
    return max(_MIN_PERMUTATIONS, _PERMUTATIONS_PER_SET * set_count) - 1


def create_clusters(
    first_documents: UInt64Array,
    second_documents: UInt64Array,
    permutation_count: int,
    seed: int,
    file_positions: Int64Array | None = None,
) -> Clusters:
    """Cluster the trees of two sets, given each tree's document key.

    The sets must have equally many trees. Otherwise a rare feature that the smaller set lacks by
    chance has a difference of the same sign in every cluster.

    If only one set has documents, the other's may be merely unmarked. With `file_positions`, which
    has an element for each tree of both sets, its clusters are then runs of consecutive trees.
    """
    is_first = np.arange(len(first_documents) + len(second_documents)) < len(first_documents)
    keys = hash_splitmix64(np.concatenate([first_documents, second_documents]), seed)
    is_coarse = is_first == (len(np.unique(first_documents)) <= len(np.unique(second_documents)))
    coarse, fine = np.unique_all(keys[is_coarse]), np.unique_all(keys[~is_coarse])
    fine_ranks = np.arange(len(fine.values))
    if file_positions is not None and fine.counts.max() == 1 < coarse.counts.max():
        fine_ranks = file_positions[~is_coarse][fine.indices]
    coarse_clusters, fine_clusters = _deal_documents(
        coarse.values, coarse.counts, fine.values, fine.counts, fine_ranks
    )
    indices = np.empty(len(keys), np.int64)
    indices[is_coarse] = coarse_clusters[coarse.inverse_indices]
    indices[~is_coarse] = fine_clusters[fine.inverse_indices]
    signs = _generate_signs(int(indices.max()) + 1, permutation_count, seed)
    return Clusters(indices, is_first, signs)


def _deal_documents(
    coarse_keys: UInt64Array,
    coarse_sizes: Int64Array,
    fine_keys: UInt64Array,
    fine_sizes: Int64Array,
    fine_ranks: Int64Array,
) -> tuple[Int64Array, Int64Array]:
    """Return the cluster of each document. The fine set has no fewer, dealt by `fine_ranks`."""
    cluster_count = min(len(coarse_keys), _MAX_CLUSTERS)
    max_filled_count = len(fine_keys) // _MIN_FILLING_DOCUMENTS_PER_CLUSTER
    matches_sizes = (
        len(fine_keys) >= _MIN_DOCUMENT_RATIO_FOR_FILLING * len(coarse_keys)
        and max_filled_count >= MIN_TEST_DOCUMENTS
    )
    if matches_sizes:
        # Unequal documents are not exchangeable, and the fine set's may be unmarked parts of larger
        # ones. Both matter less in clusters that are larger than a typical document.
        effective_count = coarse_sizes.sum() ** 2 / (coarse_sizes @ coarse_sizes)
        large_count = max(
            int(effective_count / _DOCUMENTS_PER_FILLED_CLUSTER), _MIN_FILLED_CLUSTERS
        )
        cluster_count = min(cluster_count, max_filled_count, large_count)
    # Shared documents come first and in the same order, so each has one cluster in both sets.
    is_shared = np.isin(fine_keys, coarse_keys, assume_unique=True)
    coarse_ranks = np.argsort(np.argsort(~np.isin(coarse_keys, fine_keys), kind="stable"))
    fine_order = np.lexsort([np.where(is_shared, 0, fine_ranks), ~is_shared])
    coarse_clusters, fine_clusters = (
        coarse_ranks % cluster_count,
        np.argsort(fine_order) % cluster_count,
    )
    if matches_sizes:
        shared, unshared = np.split(fine_order, [is_shared.sum()])
        targets = np.bincount(coarse_clusters, coarse_sizes) * fine_sizes.sum() / coarse_sizes.sum()
        filled = np.bincount(fine_clusters[shared], fine_sizes[shared], cluster_count)
        deficits = (targets - filled).clip(0)
        sizes = fine_sizes[unshared]
        midpoints = (sizes.cumsum() - sizes / 2) / sizes.sum()
        # Each cluster without a shared document receives at least one other.
        offsets = midpoints.searchsorted(deficits.cumsum() / deficits.sum())
        min_offsets = np.cumsum(filled == 0)
        spare_counts = np.maximum.accumulate(
            (offsets - min_offsets).clip(0, len(unshared) - min_offsets[-1])
        )
        fine_clusters[unshared] = (min_offsets + spare_counts).searchsorted(
            np.arange(len(unshared)), "right"
        )
    return coarse_clusters, fine_clusters


@lru_cache(maxsize=8)
def _generate_signs(cluster_count: int, permutation_count: int, seed: int) -> FloatArray:
    """Return signs of shape (permutation, cluster), exhaustively if there are few permutations.

    The identity is omitted. Negating every sign changes no statistic, so one sign is fixed.
    """
    if 2 ** (cluster_count - 1) <= permutation_count + 1:
        bits = np.arange(1, 2 ** (cluster_count - 1))[:, None] >> np.arange(cluster_count) & 1
    else:
        shape = permutation_count, cluster_count
        bits = np.random.default_rng(seed).integers(2, size=shape, dtype=np.int8)
    return (1 - 2 * bits).astype(np.float32)


class Contrast:
    """The difference between two sets' means of tree values, as observed and under permutations.

    Args:
        clusters: The clusters of the trees.
        strata: The stratum of each tree. The difference is a weighted mean of those within strata.

    Attributes:
        cluster_count: The number of clusters that have weight.
    """

    def __init__(self, clusters: Clusters, strata: Int64Array) -> None:
        self._signs = clusters.signs
        is_first = clusters.is_first
        weights = 1 / np.where(is_first, is_first.sum(), (~is_first).sum())
        for groups in (clusters.indices, strata) * (_BALANCING_ROUNDS if strata.any() else 1):
            weights = _balance_weights(weights, groups, is_first)
        self.cluster_count = np.count_nonzero(np.bincount(clusters.indices, weights))
        signed_weights = np.where(is_first, weights, -weights)
        leverages = _divide(weights, np.bincount(strata, weights)[strata])
        # Subtracting a stratum's mean reduces the variance of its trees' values by this factor.
        variance_ratios = 1 - 2 * leverages + np.bincount(strata, leverages**2)[strata]
        scaled_weights = _divide(signed_weights, np.sqrt(variance_ratios.clip(0)))
        self._row_count = 1 + self._signs.shape[1]
        stratum_count = int(strata.max()) + 1
        # The rows sum all trees, each cluster, and each stratum.
        rows = np.column_stack([0 * strata, 1 + clusters.indices, self._row_count + strata])
        values = np.column_stack([signed_weights, scaled_weights, leverages])
        self._aggregation = sparse.csc_array(
            (values.ravel(), rows.ravel(), np.arange(0, rows.size + 1, 3)),
            shape=(self._row_count + stratum_count, len(strata)),
        )
        cells = rows[:, 1] * stratum_count + strata
        imbalances = np.bincount(cells, scaled_weights, self._row_count * stratum_count)
        self._imbalances = imbalances.reshape(self._row_count, stratum_count)

    def compute_differences(self, values: np.ndarray | sparse.csr_array) -> np.ndarray:
        """Return the observed difference in row 0, and then each cluster's part of it.

        `values` has the shape (tree, feature). The result is linear in `values`.
        """
        sums = self._aggregation @ values
        sums = sums.toarray() if sparse.issparse(sums) else sums
        return sums[: self._row_count] - self._imbalances @ sums[self._row_count :]

    def permute_differences(self, differences: np.ndarray) -> FloatArray:
        """Return the observed difference in row 0, and then that of each permutation."""
        differences = np.where(np.abs(differences) < MIN_DIFFERENCE, 0, differences)
        differences = differences.astype(np.float32)
        return np.concatenate([differences[:1], self._signs @ differences[1:]])

    def compute_squared_scores(self, differences: np.ndarray) -> FloatArray:
        """Return squared z-scores of shape (feature, 1 + permutations). Column 0 is observed."""
        deviations = np.linalg.norm(differences[1:], axis=0)
        deviations[deviations < MIN_DIFFERENCE] = np.inf
        return np.square(self.permute_differences(differences / deviations)).T


def _balance_weights(weights: np.ndarray, groups: Int64Array, is_first: np.ndarray) -> np.ndarray:
    """Scale each group's total weight in each set to the harmonic mean of the two totals."""
    cells = 2 * groups + is_first
    totals = np.bincount(cells, weights, 2 * groups.max() + 2)
    return weights * _divide(2 * totals[cells ^ 1], totals[cells] + totals[cells ^ 1])


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return the quotients, and 0 where the denominator is 0."""
    return numerators / np.where(denominators > 0, denominators, np.inf)
