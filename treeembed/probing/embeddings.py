"""Embeddings of the nodes of a tree in which a function of distance equals path length."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from treeembed.common.arrays import Int32Array
from treeembed.common.errors import TreeembedError
from treeembed.trees.forest import Forest

# The memory of an exact embedding is quadratic in the node count.
_MAX_TREE_NODES = 10_000
_EIGENVALUE_TOLERANCE = 1e-11


class NoEmbeddingError(TreeembedError):
    """No points in any Euclidean space have the requested distances."""


def path_lengths(forest: Forest, weights: ArrayLike | None = None) -> list[np.ndarray]:
    """Compute the path length between every two nodes of each tree.

    Args:
        forest: Trees of at most 10,000 nodes each.
        weights: For each node of `forest`, the length of the edge to its parent. The values at the
            roots are ignored. By default every edge has length 1.

    Returns:
        For each tree of n nodes, a symmetric array of shape (n, n), with the nodes in preorder.

    Raises:
        TreeembedError: A tree is too large, or `weights` is not one finite, non-negative number for
            each node.
    """
    return [
        _compute_path_lengths(parents, edge_lengths)
        for parents, edge_lengths in _iter_weighted_trees(forest, weights)
    ]


def pythagorean(forest: Forest, weights: ArrayLike | None = None) -> list[np.ndarray]:
    """Embed the nodes so that squared Euclidean distance equals path length.

    Each edge has a separate axis, and the root is at the origin.

    Args:
        forest: Trees of at most 10,000 nodes each.
        weights: For each node of `forest`, the length of the edge to its parent. The values at the
            roots are ignored. By default every edge has length 1.

    Returns:
        For each tree of n nodes, an array of shape (n, n - 1), with the nodes in preorder.

    Raises:
        TreeembedError: A tree is too large, or `weights` is not one finite, non-negative number for
            each node.
    """
    return [
        _accumulate_displacements(parents, np.diag(edge_lengths**0.5)[:, 1:].copy())
        for parents, edge_lengths in _iter_weighted_trees(forest, weights)
    ]


def l1_isometry(forest: Forest, weights: ArrayLike | None = None) -> list[np.ndarray]:
    """Embed the nodes so that L1 (Manhattan) distance equals path length.

    Args:
        forest: Trees of at most 10,000 nodes each.
        weights: For each node of `forest`, the length of the edge to its parent. The values at the
            roots are ignored. By default every edge has length 1.

    Returns:
        For each tree of n nodes, an array of shape (n, n - 1), with the nodes in preorder.

    Raises:
        TreeembedError: A tree is too large, or `weights` is not one finite, non-negative number for
            each node.
    """
    return pythagorean(forest, np.square(_validate_weights(forest, weights)))


def random_branching(forest: Forest, dimension: int, seed: int = 0) -> list[np.ndarray]:
    """Displace each child from its parent by a Gaussian vector with expected squared norm 1.

    Squared distance then approximates path length, with a relative error of √(2 / `dimension`).

    Args:
        forest: The trees to embed.
        dimension: The dimension of the points.
        seed: The random seed.

    Returns:
        For each tree of n nodes, an array of shape (n, `dimension`), with the nodes in preorder.

    Raises:
        TreeembedError: `dimension` is less than 1.
    """
    displacements = _sample_gaussian_vectors(forest, dimension, np.random.default_rng(seed))
    return [
        _accumulate_displacements(forest.parents[nodes], displacements[nodes])
        for nodes in _get_tree_slices(forest)
    ]


def local_construction(
    forest: Forest, dimension: int, steps: int = 200, rate: float = 0.5, seed: int = 0
) -> list[np.ndarray]:
    """Start from random points, and move each child toward its parent plus a fixed random vector.

    If `steps` is much greater than the tree's depth divided by `rate`, the result is a translation
    of `random_branching` with the same `seed`.

    Args:
        forest: The trees to embed.
        dimension: The dimension of the points.
        steps: The number of iterations.
        rate: The fraction of the distance to its target that a node moves in one iteration.
        seed: The random seed.

    Returns:
        For each tree of n nodes, an array of shape (n, `dimension`), with the nodes in preorder.

    Raises:
        TreeembedError: `dimension` is less than 1, or `rate` is outside (0, 1].
    """
    if not 0 < rate <= 1:
        raise TreeembedError(f"`rate` must be greater than 0 and at most 1, got {rate}")
    rng = np.random.default_rng(seed)
    displacements = _sample_gaussian_vectors(forest, dimension, rng)
    points = _sample_gaussian_vectors(forest, dimension, rng)
    children = np.flatnonzero(forest.parents >= 0)
    parents = forest.get_parent_indices()[children]
    for _ in range(steps):
        points[children] += rate * (points[parents] + displacements[children] - points[children])
    return [points[nodes] for nodes in _get_tree_slices(forest)]


def power(forest: Forest, p: float, weights: ArrayLike | None = None) -> list[np.ndarray]:
    """Embed the nodes so that Euclidean distance to the power `p` equals path length.

    By Schoenberg's criterion, the embedding exists if and only if the Gram matrix that the
    distances imply is positive semidefinite. It always exists for `p` ≥ 2.

    Args:
        forest: Trees of at most 10,000 nodes each.
        p: The exponent, a finite number greater than 0.
        weights: For each node of `forest`, the length of the edge to its parent. The values at the
            roots are ignored. By default every edge has length 1.

    Returns:
        For each tree of n nodes, an array of shape (n, n - 1), with the nodes in preorder.

    Raises:
        NoEmbeddingError: A tree has no such embedding.
        TreeembedError: `p` is out of range, a tree is too large, or `weights` is not one finite,
            non-negative number for each node.
    """
    if not 0 < p < np.inf:
        raise TreeembedError(f"`p` must be finite and greater than 0, got {p}")
    embeddings = []
    for tree_index, lengths in enumerate(path_lengths(forest, weights)):
        max_length = lengths.max() or 1
        squared_distances = (lengths / max_length) ** (2 / p)
        gram_matrix = (squared_distances[:1] + squared_distances[:, :1] - squared_distances) / 2
        eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
        if eigenvalues[0] < -_EIGENVALUE_TOLERANCE * eigenvalues[-1]:
            raise NoEmbeddingError(
                f"tree {tree_index} has no power-{p:g} embedding in any dimension: "
                "for `p` below 2, only trees with few branches have one"
            )
        points = (eigenvectors * eigenvalues.clip(0) ** 0.5)[:, :0:-1]
        embeddings.append(points * max_length ** (1 / p))
    return embeddings


def _get_tree_slices(forest: Forest) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(forest.offsets.tolist())]


def _validate_weights(forest: Forest, weights: ArrayLike | None) -> np.ndarray:
    """Return a float64 copy of `weights`, with 0 at the roots."""
    node_count = len(forest.parents)
    edge_lengths = np.ones(node_count) if weights is None else np.array(weights, np.float64)
    if edge_lengths.shape != (node_count,):
        raise TreeembedError(
            f"`weights` must have one value for each of the {node_count:,} nodes, "
            f"got shape {edge_lengths.shape}"
        )
    edge_lengths[forest.parents < 0] = 0
    if not (np.isfinite(edge_lengths) & (edge_lengths >= 0)).all():
        raise TreeembedError("`weights` must be finite and non-negative")
    return edge_lengths


def _iter_weighted_trees(
    forest: Forest, weights: ArrayLike | None
) -> Iterator[tuple[Int32Array, np.ndarray]]:
    """Yield the parent array and the edge lengths of each tree."""
    if (max_size := forest.tree_sizes.max(initial=0)) > _MAX_TREE_NODES:
        raise TreeembedError(
            f"a tree has {max_size:,} nodes; the limit for exact geometry is {_MAX_TREE_NODES:,}"
        )
    edge_lengths = _validate_weights(forest, weights)
    for nodes in _get_tree_slices(forest):
        yield forest.parents[nodes], edge_lengths[nodes]


def _sample_gaussian_vectors(
    forest: Forest, dimension: int, rng: np.random.Generator
) -> np.ndarray:
    if dimension < 1:
        raise TreeembedError(f"`dimension` must be at least 1, got {dimension}")
    return rng.normal(0, dimension**-0.5, (len(forest.parents), dimension))


@njit(cache=True, nogil=True)
def _accumulate_displacements(parents: Int32Array, displacements: np.ndarray) -> np.ndarray:
    """Replace each row of `displacements`, in place, with the sum along its path from the root."""
    displacements[0] = 0
    for node in range(1, len(parents)):
        displacements[node] += displacements[parents[node]]
    return displacements


@njit(cache=True, nogil=True)
def _compute_path_lengths(parents: Int32Array, edge_lengths: np.ndarray) -> np.ndarray:
    lengths = np.zeros((len(parents), len(parents)))
    # In preorder, the path from a node to any node with a lower index passes through its parent.
    for node in range(1, len(parents)):
        for other in range(node):
            lengths[node, other] = lengths[parents[node], other] + edge_lengths[node]
            lengths[other, node] = lengths[node, other]
    return lengths
