import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from tests.samples import build_forest, labelled_trees
from treeembed import Forest, TreeembedError, geometry


def compute_graph_distances(forest, weights):
    node_count = len(weights)
    graph = np.zeros((node_count, node_count))
    graph[np.arange(1, node_count), forest.parents[1:]] = weights[1:]
    return shortest_path(graph, directed=False)


@given(labelled_trees(), strategies.booleans(), strategies.floats(2, 9))
def test_exact_embeddings_preserve_path_lengths(tree, is_weighted, p):
    forest = build_forest([tree])
    node_count = len(forest.parents)
    weights = np.random.default_rng(0).uniform(0.1, 5, node_count) if is_weighted else None
    expected = compute_graph_distances(forest, np.ones(node_count) if weights is None else weights)
    (pythagorean_points,) = geometry.pythagorean(forest, weights)
    (l1_points,) = geometry.l1_isometry(forest, weights)
    (power_points,) = geometry.power(forest, p, weights)
    assert pythagorean_points.shape == power_points.shape == (node_count, node_count - 1)
    for actual in (
        geometry.path_lengths(forest, weights)[0],
        cdist(pythagorean_points, pythagorean_points) ** 2,
        cdist(l1_points, l1_points, "cityblock"),
        cdist(power_points, power_points) ** p,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_pythagorean_maps_each_unweighted_tree_to_hypercube_vertices():
    chain, star = geometry.pythagorean(Forest.from_parents([[-1, 0, 1], [-1, 0, 0]]))
    assert chain.tolist() == [[0, 0], [1, 0], [1, 1]]
    assert star.tolist() == [[0, 0], [1, 0], [0, 1]]


@given(strategies.integers(2, 30), strategies.floats(1, 1.99))
def test_power_embeds_a_star_only_within_the_simplex_bound(leaf_count, p):
    """The minimum distance between k unit vectors is at most √(2k / (k - 1))."""
    star = Forest.from_parents([[-1, *[0] * leaf_count]])
    slack = 2 * leaf_count / (leaf_count - 1) - 2 ** (2 / p)
    if slack > 1e-6:
        (points,) = geometry.power(star, p)
        assert np.linalg.norm(points[1] - points[2]) ** p == pytest.approx(2)
    elif slack < -1e-6:
        with pytest.raises(geometry.NoEmbeddingError, match="tree 0 has no power"):
            geometry.power(star, p)


def test_power_one_embeds_a_chain_but_not_a_star():
    (points,) = geometry.power(Forest.from_parents([[-1, 0, 1, 2]]), 1)
    assert np.linalg.norm(points[0] - points[3]) == pytest.approx(3)
    with pytest.raises(geometry.NoEmbeddingError):
        geometry.power(Forest.from_parents([[-1, 0, 0, 0]]), 1)


@pytest.mark.parametrize("dimension", [4, 32, 256])
def test_random_branching_error_scales_with_inverse_square_root_of_dimension(dimension):
    forest = Forest.from_parents([[-1, 0, 1, 1, 0, 4, 5]] * 600)
    pairs = np.triu_indices(7, 1)
    expected = geometry.path_lengths(forest.take([0]))[0][pairs]
    embeddings = geometry.random_branching(forest, dimension)
    actual = np.array([cdist(points, points, "sqeuclidean")[pairs] for points in embeddings])
    ratios = actual / expected
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert ratios.std() == pytest.approx((2 / dimension) ** 0.5, rel=0.06)


@given(labelled_trees())
def test_local_construction_converges_to_random_branching(tree):
    forest = build_forest([tree])
    (actual,) = geometry.local_construction(forest, 8)
    (expected,) = geometry.random_branching(forest, 8)
    np.testing.assert_allclose(actual - actual[0], expected, atol=1e-6)


@pytest.mark.parametrize("weights", [[1], [0, -1], [0, np.nan]])
def test_pythagorean_rejects_invalid_weights(weights):
    with pytest.raises(TreeembedError, match="`weights` must"):
        geometry.pythagorean(Forest.from_parents([[-1, 0]]), weights)
