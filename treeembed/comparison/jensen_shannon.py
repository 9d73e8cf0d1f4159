"""The counting baseline: Jensen-Shannon divergence between the trigram distributions of sets."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from treeembed.common.arrays import UInt64Array
from treeembed.comparison.label_features import hash_nodes, hash_trigrams
from treeembed.trees.forest import Forest


class TrigramDistribution(NamedTuple):
    """The sorted hashes of the distinct trigrams, and their probabilities."""

    trigrams: UInt64Array
    masses: NDArray[np.float64]


def count_trigrams(forest: Forest, weights: np.ndarray | None = None) -> TrigramDistribution:
    """Return the distribution of trigrams in a non-empty `forest`. `weights` has one per tree.

    The trigrams are of UPOS tags in surface order, with a boundary symbol at each end of a tree. A
    node without a tag contributes its relation or its label.
    """
    trigrams = hash_trigrams(forest, hash_nodes(forest).tags)
    unique_trigrams, indices = np.unique(trigrams, return_inverse=True)
    counts = np.bincount(
        indices, None if weights is None else np.repeat(weights, forest.tree_sizes)
    )
    return TrigramDistribution(unique_trigrams, counts / counts.sum())


def compute_jensen_shannon(first: TrigramDistribution, second: TrigramDistribution) -> float:
    """Return the divergence in bits, from 0 to 1."""
    _, first_indices, second_indices = np.intersect1d(
        first.trigrams, second.trigrams, assume_unique=True, return_indices=True
    )
    p, q = first.masses[first_indices], second.masses[second_indices]
    # A trigram that only one distribution has contributes half its mass.
    unshared_mass = np.delete(first.masses, first_indices).sum()
    unshared_mass += np.delete(second.masses, second_indices).sum()
    shared_nats = (entr((p + q) / 2) - (entr(p) + entr(q)) / 2).sum()
    return float(np.clip(unshared_mass / 2 + shared_nats / np.log(2), 0, 1))


def compute_jensen_shannon_matrix(forests: Sequence[Forest]) -> NDArray[np.float64]:
    """Return the divergence of each pair of `forests`."""
    distributions = [count_trigrams(forest) for forest in forests]
    matrix = np.zeros((len(forests), len(forests)))
    for first, second in combinations(range(len(forests)), 2):
        matrix[first, second] = compute_jensen_shannon(distributions[first], distributions[second])
    return matrix + matrix.T
