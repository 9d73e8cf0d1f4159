"""A permutation test of two sets of trees on their length, feature frequencies and word order.

A test of whole tree vectors averages a change in one construction away, so this test scores each
feature separately. The features are derived from the pooled trees without regard to their set.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from treeembed.common.arrays import BoolArray, FloatArray, Int64Array, UInt64Array
from treeembed.comparison.label_features import (
    combine_hashes,
    get_tree_indices,
    hash_nodes,
    hash_trigrams,
)
from treeembed.comparison.sign_flips import Contrast
from treeembed.trees.forest import Forest

_SCREENING_BUCKET_COUNT = 32
_SCREENING_MIN_DEVIANCE = 36.0
_MAX_FREQUENCY_FEATURES = 2048
_MIN_FEATURE_TREES = 4
_MAX_ORDER_RELATIONS = 64
# The weight, in clusters, of the variance between trees when a feature's variance is estimated.
_PRIOR_CLUSTER_COUNT = 4
_MIN_VARIANCE = 1e-20
# The weight, in nodes, of the coarser context's estimate when a side probability is smoothed.
_PRIOR_NODE_COUNT = 2.0
_MIN_PROBABILITY = 1e-9
# The prior log odds that the dependents of one relation in one tree are in a reversed order.
_REVERSAL_LOG_ODDS = -2.0
# The shares of the significance level: word order, any one frequency, all frequencies, length.
_STATISTIC_WEIGHTS = np.array([0.5, 0.2, 0.2, 0.1])
# The relative difference under which two statistics tie, despite float32 rounding errors.
_TIE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class SampleFeatures:
    """One set's test sample.

    Attributes:
        forest: The trees.
        screening_shares: Of shape (tree, bucket): the share of a tree's arcs in each hash bucket.
    """

    forest: Forest
    screening_shares: FloatArray


def extract_test_features(forest: Forest) -> SampleFeatures:
    arcs = combine_hashes(0, hash_nodes(forest).relations, forest.is_before_parent())
    buckets = (arcs % np.uint64(_SCREENING_BUCKET_COUNT)).astype(np.int64)
    bucket_counts = np.bincount(
        get_tree_indices(forest) * _SCREENING_BUCKET_COUNT + buckets,
        minlength=len(forest) * _SCREENING_BUCKET_COUNT,
    ).reshape(len(forest), _SCREENING_BUCKET_COUNT)
    return SampleFeatures(forest, (bucket_counts / forest.tree_sizes[:, None]).astype(np.float32))


def compute_feature_p_value(a: SampleFeatures, b: SampleFeatures, contrast: Contrast) -> float:
    """Return the p-value for the null hypothesis that `a` and `b` have one distribution.

    The samples must have about equally many trees. Otherwise the differences of a rare feature are
    skewed, and sign flips underestimate its p-value.
    """
    # Permutations are ranked first by the screening score, if that is extreme. So the other
    # statistics are not needed for sets that differ clearly.
    shares = np.concatenate([a.screening_shares, b.screening_shares])
    screening_scores = _score_columns(shares, contrast).max(axis=0)
    is_extreme = screening_scores > _SCREENING_MIN_DEVIANCE
    if is_extreme[0]:
        return float(_compute_tail_shares(screening_scores)[0])
    statistics = np.array(_compute_statistics(Forest.concat([a.forest, b.forest]), contrast))
    # The statistics are combined by their weighted minimum p-value. The top permutation of each is
    # tied at 0, and ties are broken by the largest standardized statistic.
    tail_shares = np.array([_compute_tail_shares(values) for values in statistics])
    min_shares = ((tail_shares - 1 / statistics.shape[1]) / _STATISTIC_WEIGHTS[:, None]).min(axis=0)
    deviations = statistics.std(axis=1, keepdims=True) + _TIE_TOLERANCE
    maxima = ((statistics - statistics.mean(axis=1, keepdims=True)) / deviations).max(axis=0)
    tie_shares = _compute_tail_shares(maxima)
    is_tied = (min_shares == min_shares[0]) & (tie_shares <= tie_shares[0])
    return float((is_extreme | (min_shares < min_shares[0]) | is_tied).mean())


def _score_columns(values: np.ndarray, contrast: Contrast) -> FloatArray:
    variances = values.var(axis=0)
    return _score_differences(
        contrast.compute_differences(values), variances, len(values), contrast
    )


def _score_differences(
    differences: np.ndarray, tree_variances: np.ndarray, tree_count: int, contrast: Contrast
) -> FloatArray:
    """Return the deviances of a moderated t-test, of shape (feature, 1 + permutations).

    A squared z-score is at most the number of clusters that have the feature, however large the
    effect. The deviance is close to it for many such clusters. For few, it separates a large effect
    from chance agreement in sign.
    """
    squares = np.square(differences[1:])
    cluster_variances = squares.sum(axis=0) + _MIN_VARIANCE
    # The variance of the observed difference if trees were independent, relative to the clusters'.
    variance_ratios = (4 * tree_variances / tree_count / cluster_variances).astype(np.float32)
    effective_counts = cluster_variances**2 / (np.square(squares).sum(axis=0) + _MIN_VARIANCE**2)
    scores = contrast.compute_squared_scores(differences)
    counts = np.maximum(scores, effective_counts.astype(np.float32)[:, None])
    residuals = counts - scores + (_PRIOR_CLUSTER_COUNT * variance_ratios[:, None] + _TIE_TOLERANCE)
    return (counts + _PRIOR_CLUSTER_COUNT) * np.log1p(scores / residuals)


def _compute_statistics(forest: Forest, contrast: Contrast) -> list[FloatArray]:
    """Return the statistics of each permutation, in the order of `_STATISTIC_WEIGHTS`."""
    nodes = hash_nodes(forest)
    tree_indices = get_tree_indices(forest)
    is_before = forest.is_before_parent()
    head_tags = nodes.tags[forest.get_parent_indices()]
    arcs = combine_hashes(1, nodes.relations, nodes.tags, head_tags)
    contexts = [nodes.relations, combine_hashes(2, nodes.relations, nodes.tags), arcs]
    order_values = _compute_order_values(tree_indices, contexts, is_before)
    features = [
        combine_hashes(3, nodes.full_relations, is_before),
        combine_hashes(4, arcs, is_before),
        hash_trigrams(forest, nodes.tags),
    ]
    frequency_scores = _score_shares(_compute_frequencies(tree_indices, features), contrast)
    return [
        _compute_soft_maximum(_score_columns(order_values, contrast)),
        _compute_soft_maximum(frequency_scores),
        frequency_scores.sum(axis=0),
        _score_columns(np.log(forest.tree_sizes)[:, None], contrast)[0],
    ]


def _compute_frequencies(tree_indices: Int64Array, features: list[UInt64Array]) -> sparse.csr_array:
    """Return the square root of each tree's count of each of the most frequent features."""
    _, columns = np.unique(np.concatenate(features), return_inverse=True)
    rows = np.tile(tree_indices, len(features))
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    tree_counts = np.bincount(counts.indices)
    selected = np.argsort(-tree_counts, kind="stable")[:_MAX_FREQUENCY_FEATURES]
    return counts[:, selected[tree_counts[selected] >= _MIN_FEATURE_TREES]].sqrt()


def _score_shares(values: sparse.csr_array, contrast: Contrast) -> FloatArray:
    """Score each column's share of the total, which depends much less on length than its mean."""
    tree_count = values.shape[0]
    means = values.sum(axis=0) / tree_count
    shares = means / means.sum()
    differences = contrast.compute_differences(values)
    differences -= np.outer(differences.sum(axis=1), shares)
    tree_totals = values.sum(axis=1)
    squares = values.power(2).sum(axis=0) - 2 * shares * (tree_totals @ values)
    variances = (squares + shares**2 * (tree_totals @ tree_totals)) / tree_count
    return _score_differences(differences, variances.clip(0), tree_count, contrast)


def _compute_order_values(
    tree_indices: Int64Array, contexts: list[UInt64Array], is_before: BoolArray
) -> np.ndarray:
    """Return two values per tree for each relation that occurs on both sides of its head.

    One is the excess of dependents before their head over the number that their contexts predict.
    The other is the probability that the tree reverses the predicted order. `contexts` has a hash
    per node at each level, from the relation to the finest context.
    """
    probabilities = np.full(len(is_before), 0.5)
    for level in contexts:
        _, groups = np.unique(level, return_inverse=True)
        node_counts = np.bincount(groups)[groups]
        before_counts = np.bincount(groups, is_before)[groups]
        # The node itself is left out, so that an order that occurs once is improbable.
        probabilities = (before_counts - is_before + _PRIOR_NODE_COUNT * probabilities) / (
            node_counts - 1 + _PRIOR_NODE_COUNT
        )
    excesses = is_before - before_counts / node_counts
    log_odds = logit(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    _, relations = np.unique(contexts[0], return_inverse=True)
    minority_counts = np.minimum(
        np.bincount(relations, is_before), np.bincount(relations, ~is_before)
    )
    selected = np.argsort(-minority_counts, kind="stable")[:_MAX_ORDER_RELATIONS]
    selected = selected[minority_counts[selected] > 0]

    def sum_by_tree_and_relation(values: np.ndarray) -> np.ndarray:
        return sparse.csr_array((values, (tree_indices, relations)))[:, selected].toarray()

    is_present = sum_by_tree_and_relation(np.ones(len(is_before))) > 0
    reversal_log_odds = sum_by_tree_and_relation(np.where(is_before, -log_odds, log_odds))
    reversals = expit(reversal_log_odds + _REVERSAL_LOG_ODDS) * is_present
    reversals -= is_present * reversals.sum(axis=0) / is_present.sum(axis=0)
    return np.hstack([sum_by_tree_and_relation(excesses), reversals])


def _compute_soft_maximum(scores: FloatArray) -> FloatArray:
    """Return the log of 1 plus the summed likelihood ratios of the deviances `scores`."""
    maxima = scores.max(axis=0, initial=0)
    return maxima / 2 + np.log(np.exp((scores - maxima) / 2).sum(axis=0) + np.exp(-maxima / 2))


def _compute_tail_shares(statistics: FloatArray) -> np.ndarray:
    """Return, for each of `statistics`, the share of them that are at least as large."""
    thresholds = statistics - _TIE_TOLERANCE * (1 + np.abs(statistics))
    return (len(statistics) - np.searchsorted(np.sort(statistics), thresholds)) / len(statistics)
