"""The diversity of one set, and the precision and recall between the distributions of two sets.

Every function takes the distances among sampled trees. Two trees of one document are never
compared, since they are more similar than two trees of the population.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from treeembed.common.arrays import Int64Array, UInt64Array, hash_splitmix64
from treeembed.results.diversity import Relationship

_MAX_JACKKNIFE_GROUPS = 50
_UPPER_QUANTILE = 0.975
# Sajjadi et al. (2018) summarize the curve by the maxima of F_8 (recall) and F_1/8 (precision).
_F_SCORE_BETA = 8
_CURVE_SLOPES = np.tan(np.linspace(0, np.pi / 2, 203)[1:-1])
# One set is narrower if the greater of precision and recall reaches this fraction of its value for
# an exact subset, is at least `_MIN_CONTAINED_SCORE`, and exceeds the other by `_MIN_SCORE_GAP`.
_MIN_SUBSET_FRACTION = 0.9
_MIN_CONTAINED_SCORE = 0.6
_MIN_SCORE_GAP = 0.15


class IntervalEstimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate_diversity(
    distances: np.ndarray, documents: UInt64Array
) -> tuple[IntervalEstimate, IntervalEstimate]:
    """Return the mean pairwise distance and the mean nearest-neighbor distance.

    The 95% intervals are from a jackknife that deletes one group of documents at a time.
    """
    is_comparable = documents[:, None] != documents
    groups = _assign_jackknife_groups(documents)
    memberships = np.eye(groups.max() + 1)[groups]
    # Row 0 is the whole sample, and each other row lacks one group.
    is_retained = np.vstack([np.ones(len(groups)), 1 - memberships.T])
    distance_sums = ((is_retained @ (distances * is_comparable)) * is_retained).sum(axis=1)
    pair_counts = ((is_retained @ is_comparable) * is_retained).sum(axis=1)

    masked = np.where(is_comparable, distances, np.inf)
    group_minima = np.column_stack([masked[:, mask > 0].min(axis=1) for mask in memberships.T])
    nearest, second_nearest = np.sort(group_minima, axis=1)[:, :2].T
    loses_nearest = np.arange(-1, memberships.shape[1])[:, None] == group_minima.argmin(axis=1)
    neighbor_distances = np.where(loses_nearest, second_nearest, nearest)
    neighbor_means = np.mean(neighbor_distances, axis=1, where=is_retained > 0)
    group_shares = memberships.mean(axis=0)
    return (
        _compute_jackknife_interval(distance_sums / pair_counts.clip(1), group_shares),
        _compute_jackknife_interval(neighbor_means, group_shares),
    )


def _assign_jackknife_groups(documents: UInt64Array) -> Int64Array:
    _, document_indices = np.unique(hash_splitmix64(documents), return_inverse=True)
    return document_indices % _MAX_JACKKNIFE_GROUPS


def _compute_jackknife_interval(values: np.ndarray, group_shares: np.ndarray) -> IntervalEstimate:
    estimate = float(values[0])
    variance_terms = (values[1:] - estimate) ** 2 * (1 - group_shares)
    standard_error = math.sqrt(variance_terms.sum())
    # A few large or unusual documents can dominate the variance, which is then uncertain itself.
    term_count = variance_terms.sum() ** 2 / max(variance_terms @ variance_terms, 1e-60)
    degrees_of_freedom = max(min(1 / (group_shares @ group_shares) - 1, term_count), 2)
    margin = float(special.stdtrit(degrees_of_freedom, _UPPER_QUANTILE)) * standard_error
    return IntervalEstimate(estimate, max(estimate - margin, 0), estimate + margin)


def estimate_precision_recall(distances: np.ndarray, documents: UInt64Array) -> tuple[float, float]:
    """Return the precision and recall of the second half of the trees against the first half.

    The precision-recall curve follows from the error rates of the best classifier of the two sets
    (Simon et al., 2019), which is estimated by a vote of each tree's nearest neighbors.
    """
    sample_size = len(documents) // 2
    is_comparable = documents[:, None] != documents
    masked = np.where(is_comparable, distances, np.inf)
    neighbor_rank = math.isqrt(sample_size) - 1
    radii = np.partition(masked, neighbor_rank, axis=1)[:, [neighbor_rank]]
    # Equidistant neighbors all vote, or the order of the sets would decide between equal trees.
    is_neighbor = is_comparable & (masked <= radii + 1e-3 * distances.mean())
    by_set = (len(documents), 2, sample_size)
    votes = is_neighbor.reshape(by_set).sum(axis=2)
    votes = votes / is_comparable.reshape(by_set).sum(axis=2).clip(1)
    scores = (votes[:, 1] / votes.sum(axis=1).clip(1e-12)).round(2)
    thresholds = np.append(np.unique(scores), -1)
    false_positive_rates = (scores[:sample_size, None] > thresholds).mean(axis=0)
    false_negative_rates = (scores[sample_size:, None] <= thresholds).mean(axis=0)
    precisions = (_CURVE_SLOPES[:, None] * false_positive_rates + false_negative_rates).min(axis=1)
    recalls = precisions / _CURVE_SLOPES
    return _compute_max_f_score(precisions, recalls), _compute_max_f_score(recalls, precisions)


def _compute_max_f_score(emphasized: np.ndarray, other: np.ndarray) -> float:
    weight = _F_SCORE_BETA**2
    scores = (1 + weight) * emphasized * other / (weight * other + emphasized).clip(1e-12)
    return min(float(scores.max()), 1.0)


def classify_difference(precision: float, recall: float) -> Relationship:
    """Return how the second of two sets that differ significantly relates to the first."""
    low, high = sorted((precision, recall))
    subset_score = _compute_max_f_score(np.ones(1), np.array([low]))
    if high < max(_MIN_SUBSET_FRACTION * subset_score, _MIN_CONTAINED_SCORE, low + _MIN_SCORE_GAP):
        return "shifted"
    return "narrower" if precision > recall else "broader"
