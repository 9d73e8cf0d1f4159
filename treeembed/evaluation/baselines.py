"""Baseline vectors that need no training."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from treeembed.common.arrays import FloatArray, hash_splitmix64
from treeembed.distances.pq_grams import compute_pq_gram_profiles
from treeembed.trees.forest import Forest

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_WINDOW_LABELS = 3


def compute_size_vectors(forest: Forest) -> FloatArray:
    return forest.tree_sizes[:, None].astype(np.float32)


def compute_hashed_window_vectors(
    forest: Forest, dimension: int = 256, unit: bool = False
) -> FloatArray:
    """Return feature-hashed counts of label n-grams in preorder (n ≤ 3) and parent-child pairs.

    If `unit` is true, the vectors are L2-normalized.
    """
    label_hashes = forest.hash_labels()[forest.labels]
    tree_indices = np.repeat(np.arange(len(forest)), forest.tree_sizes)
    edge_hashes = (label_hashes[forest.get_parent_indices()] * _HASH_MULTIPLIER) ^ label_hashes
    features = [label_hashes, edge_hashes]
    window_hashes = label_hashes
    for _ in range(_MAX_WINDOW_LABELS - 1):
        prefix_hashes = np.where(forest.parents < 0, np.uint64(0), np.roll(window_hashes, 1))
        window_hashes = (prefix_hashes * _HASH_MULTIPLIER + label_hashes) * _HASH_MULTIPLIER
        features.append(window_hashes)
    counts = np.zeros(len(forest) * dimension)
    for hashes in features:
        bits = (hashes * _HASH_MULTIPLIER >> np.uint64(32)).astype(np.int64)
        signs = 1 - 2 * (bits & 1)
        cells = tree_indices * dimension + (bits >> 1) % dimension
        counts += np.bincount(cells, signs, len(counts))
    vectors = counts.reshape(-1, dimension).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9) if unit else vectors


def build_pq_gram_matrix(forest: Forest) -> sparse.csr_array:
    """Return a binary matrix in which the dot product of two rows is their multiset intersection.

    The n-th occurrence of a pq-gram in a tree has a separate column for each n.
    """
    offsets, grams = compute_pq_gram_profiles(forest)
    indices = np.arange(len(grams))
    is_first = np.append(True, grams[1:] != grams[:-1])
    is_first[offsets[:-1]] = True
    first_indices = np.maximum.accumulate(np.where(is_first, indices, 0))
    occurrences = (indices - first_indices).astype(np.uint64)
    columns = np.unique(hash_splitmix64(grams) + occurrences, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(grams), np.float32), columns, offsets))


def build_tf_idf_matrix(texts: Sequence[str]) -> sparse.csr_array:
    """A token is a word, a number or one other non-whitespace character."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True, dtype=np.float32)
    return sparse.csr_array(vectorizer.fit_transform(texts))
