"""A permutation test for a difference between the mean vectors of two sets."""

from collections.abc import Sequence

import numpy as np

from treeembed.comparison.sign_flips import MIN_DIFFERENCE, Contrast

# The relative difference under which two statistics tie, despite float32 rounding errors.
_TIE_TOLERANCE = 1e-5


def compute_mean_p_value(vectors: np.ndarray, contrasts: Sequence[Contrast]) -> float:
    """Return one p-value for all `contrasts`, which have the same permutations.

    The permutations are ordered by their smallest p-value under any contrast, and then by their
    largest statistic.
    """
    statistics = np.array([_compute_statistics(vectors, contrast) for contrast in contrasts])
    thresholds = statistics * (1 - _TIE_TOLERANCE)
    ranks = np.max(list(map(np.searchsorted, np.sort(statistics), thresholds)), axis=0)
    is_tied = (ranks == ranks[0]) & (statistics.max(axis=0) >= thresholds[:, 0].max())
    return float(((ranks > ranks[0]) | is_tied).mean())


def _compute_statistics(vectors: np.ndarray, contrast: Contrast) -> np.ndarray:
    """Return the ridge Hotelling statistic as observed, and then under each permutation."""
    differences = contrast.compute_differences(vectors)
    covariance = differences[1:].T @ differences[1:]
    mean_eigenvalue = np.trace(covariance) / min(contrast.cluster_count, len(covariance))
    if mean_eigenvalue > MIN_DIFFERENCE**2:
        factor = np.linalg.cholesky(covariance + mean_eigenvalue * np.eye(len(covariance)))
        differences = np.linalg.solve(factor, differences.T).T
    return np.square(contrast.permute_differences(differences)).sum(axis=1)
