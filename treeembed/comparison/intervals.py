"""The uncertainty of a mean over trials that sample the same two corpora."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from treeembed.common.arrays import (
    FloatArray,
    Int64Array,
    UInt64Array,
    compute_offsets,
    hash_splitmix64,
)

_MIN_STRATUM_TREES = 4
_UPPER_QUANTILE = 0.975
_MIN_DEGREES_OF_FREEDOM = 2.0
_REPLICATE_COUNT = 100
# The bootstrap resamples this many hash buckets of documents, the same ones for every pair.
_BOOTSTRAP_BUCKET_COUNT = 2048
_MAX_DOCUMENT_SHARE = 0.6


def compute_influences(potentials: np.ndarray, quotas: Int64Array) -> np.ndarray:
    """Return each tree's influence on a transport objective: (potential - stratum mean) / n.

    The mean of a very small stratum would absorb its variance, so adjacent strata are merged.
    """
    offsets = compute_offsets(quotas)
    sample_size = offsets[-1]
    starts = [0]
    for offset in offsets.tolist():
        if min(offset - starts[-1], sample_size - offset) >= _MIN_STRATUM_TREES:
            starts.append(offset)
    sizes = np.diff(starts, append=sample_size)
    means = np.add.reduceat(potentials, starts, axis=-1) / sizes
    bias_corrections = (sizes / (sizes - 1)).repeat(sizes)
    return (potentials - means.repeat(sizes, axis=-1)) * bias_corrections / sample_size


def compute_leverage_corrections(documents: UInt64Array) -> FloatArray:
    """Return the factor by which each influence understates the effect of omitting its document.

    A document pulls the mean of its sample, the last axis of `documents`, towards itself.
    """
    shares = np.empty(documents.shape, np.float32)
    for sample_index in np.ndindex(documents.shape[:-1]):
        _, indices, counts = np.unique(
            documents[sample_index], return_inverse=True, return_counts=True
        )
        shares[sample_index] = counts[indices] / documents.shape[-1]
    return 1 / (1 - shares.clip(max=_MAX_DOCUMENT_SHARE))


def compute_quota_variance(
    potentials: np.ndarray, quotas: Int64Array, matchable_tree_count: int
) -> float:
    """Return the variance due to the randomness of `quotas`, which is 0 for a single stratum.

    The quotas follow the lengths of the matchable trees, which would differ for other corpora.
    """
    sizes = quotas[quotas > 0]
    means = np.add.reduceat(potentials, compute_offsets(sizes)[:-1]) / sizes
    return float(means.repeat(sizes).var()) / matchable_tree_count


def compute_confidence_interval(
    values: np.ndarray,
    documents: UInt64Array,
    influences: np.ndarray,
    quota_variance: float,
    document_count: float,
) -> tuple[float, float]:
    """Return the 95% interval of the mean of `values`. The arrays have one row for each trial.

    `document_count` is the effective number of documents in the set that has fewer.

    As for a squared quantity, the variance of a small divergence is proportional to the divergence
    plus its margin of error, so the lower bound comes from an interval for the square root. A low
    estimate also underestimates its margin, so the upper bound uses the variance at that bound, as
    the Wilson interval does.
    """
    mean = float(values.mean())
    margin = _compute_margin_of_error(values, documents, influences, quota_variance, document_count)
    shift = margin**2 / (2 * (max(mean, 0) + margin)) if margin else 0.0
    return mean + shift / 2 - margin, mean + shift + math.hypot(margin, shift)


def _compute_margin_of_error(
    values: np.ndarray,
    documents: UInt64Array,
    influences: np.ndarray,
    quota_variance: float,
    document_count: float,
) -> float:
    """The mean's variance is the covariance of two trials plus `var(values) / len(values)`.

    The covariance is due to the documents that trials share, so it is the variance of the corpus.
    """
    trial_count = len(values)
    influences = influences.reshape(trial_count, -1)
    indices = np.unique(documents, return_inverse=True)[1].reshape(trial_count, -1)
    # Of shape (trial, document).
    sums = np.array(
        [
            np.bincount(trial_documents, trial_influences, indices.max() + 1)
            for trial_documents, trial_influences in zip(indices, influences, strict=True)
        ]
    )
    squared_totals = sums.sum(axis=0) ** 2
    contributions, sampling_variance = squared_totals, 0.0
    if trial_count > 1:
        products = squared_totals - (sums**2).sum(axis=0)
        contributions = products / (trial_count * (trial_count - 1))
        sampling_variance = values.var(ddof=1) / trial_count
    # The bootstrap's variance estimates the same sum, and is less noisy.
    variance = quota_variance + max(
        max(contributions.sum(), 0) + sampling_variance, squared_totals.sum() / trial_count**2
    )
    if variance == 0:
        return 0.0
    # The Welch-Satterthwaite approximation. Documents that dominate the variance count as few.
    corpus_term = max(
        (variance - sampling_variance) ** 2 / max(document_count - 1, 1),
        contributions @ contributions / 2,
    )
    sampling_term = sampling_variance**2 / max(trial_count - 1, 1)
    degrees_of_freedom = max(variance**2 / (corpus_term + sampling_term), _MIN_DEGREES_OF_FREEDOM)
    return float(stdtrit(degrees_of_freedom, _UPPER_QUANTILE) * variance**0.5)


def compute_replicates(
    values: np.ndarray, documents: UInt64Array, influences: np.ndarray, seed: int
) -> FloatArray:
    """Return bootstrap replicates of the mean of `values`, to first order in the influences."""
    buckets = hash_splitmix64(documents.ravel(), seed) % np.uint64(_BOOTSTRAP_BUCKET_COUNT)
    totals = np.bincount(buckets.astype(np.int64), influences.ravel(), _BOOTSTRAP_BUCKET_COUNT)
    return (values.mean() + _draw_weight_changes(seed) @ totals / len(values)).astype(np.float32)


@lru_cache(maxsize=1)
def _draw_weight_changes(seed: int) -> np.ndarray:
    """Return how many more times than once each replicate draws each bucket."""
    probabilities = np.full(_BOOTSTRAP_BUCKET_COUNT, 1 / _BOOTSTRAP_BUCKET_COUNT)
    rng = np.random.default_rng(seed)
    return rng.multinomial(_BOOTSTRAP_BUCKET_COUNT, probabilities, _REPLICATE_COUNT) - 1.0
