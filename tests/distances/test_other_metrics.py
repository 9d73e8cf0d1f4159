import math
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

import treeembed
from tests.samples import build_forest, convert_to_lists, labelled_trees
from treeembed import Forest, TreeembedError


def compute_distance(a, b, metric):
    return treeembed.distance(build_forest([a]), build_forest([b]), metric)[0].distance


def list_children(parents, node):
    return [child for child, parent in enumerate(parents) if parent == node]


def count_pq_grams(parents, labels):
    grams = Counter()
    for node, parent in enumerate(parents):
        stem = labels[parent] if parent >= 0 else "*", labels[node]
        child_labels = [labels[child] for child in list_children(parents, node)]
        row = ["*", "*", *child_labels, "*", "*"] if child_labels else ["*"] * 3
        grams.update((*stem, *row[start : start + 3]) for start in range(len(row) - 2))
    return grams


@given(labelled_trees(alphabet="ab"), labelled_trees(alphabet="ab"))
def test_pq_gram_distance_matches_definition(a, b):
    left, right = count_pq_grams(*a), count_pq_grams(*b)
    expected = 1 - 2 * (left & right).total() / (left.total() + right.total())
    assert compute_distance(a, b, "pq-gram") == pytest.approx(expected)


def list_fragments(parents, labels, node):
    """Return the subset trees rooted at `node`, each with its production count."""
    choices = [
        [(labels[child], 0), *list_fragments(parents, labels, child)]
        for child in list_children(parents, node)
    ]
    return [
        (
            (labels[node], *(part for part, _ in combination)),
            1 + sum(count for _, count in combination),
        )
        for combination in (product(*choices) if choices else ())
    ]


@given(labelled_trees(alphabet="a"), labelled_trees(alphabet="aaab"))
def test_kernel_distance_matches_weighted_fragment_counts(a, b):
    left, right = (
        Counter(
            fragment for node in range(len(tree[0])) for fragment in list_fragments(*tree, node)
        )
        for tree in (a, b)
    )
    squared = sum(
        (left[fragment] - right[fragment]) ** 2 * 0.4 ** fragment[1] for fragment in left | right
    )
    assert compute_distance(a, b, "kernel") == pytest.approx(math.sqrt(squared), abs=1e-6)


def compute_path_lengths(parents):
    edges = [(node, parent) for node, parent in enumerate(parents) if parent >= 0]
    graph = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), [len(parents)] * 2)
    return shortest_path(graph.tocsr(), directed=False)


def test_gromov_wasserstein_attains_best_permutation_on_small_trees():
    rng = np.random.default_rng(0)
    trees = [[-1, *(rng.integers(node) for node in range(1, 6))] for _ in range(60)]
    a, b = Forest.from_parents(trees[:30]), Forest.from_parents(trees[30:])
    actual = np.array(
        [result.distance for result in treeembed.distance(a, b, "gromov-wasserstein")]
    )
    expected = []
    for (left, _), (right, _) in zip(convert_to_lists(a), convert_to_lists(b), strict=True):
        x, y = compute_path_lengths(left), compute_path_lengths(right)
        expected.append(
            min(
                ((x - y[np.ix_(permutation, permutation)]) ** 2).mean()
                for permutation in permutations(range(6))
            )
        )
    assert (actual >= np.array(expected) - 1e-9).all() and np.isclose(
        actual, expected
    ).mean() >= 0.8


def test_gromov_wasserstein_to_single_node_is_mean_squared_path_length():
    parents = [-1, 0, 0, 2, 2]
    (actual,) = treeembed.distance(parents, [-1], "gromov-wasserstein")
    assert actual.distance == pytest.approx((compute_path_lengths(parents) ** 2).mean())


@given(
    labelled_trees(),
    labelled_trees(),
    strategies.sampled_from(["pq-gram", "kernel", "gromov-wasserstein"]),
)
def test_metric_is_symmetric_and_zero_for_equal_trees(a, b, metric):
    assert compute_distance(a, a, metric) == 0
    assert compute_distance(a, b, metric) == pytest.approx(compute_distance(b, a, metric))


def test_metric_rejects_trees_above_its_limit():
    star = [-1] + [0] * 3000
    with pytest.raises(TreeembedError, match="at most 2,000 nodes"):
        treeembed.distance(star, star, "gromov-wasserstein")
    with pytest.raises(TreeembedError, match="fragment count of pair 1 overflows"):
        treeembed.distance(*[star + list(range(1, 3001))] * 2, "kernel")
    with pytest.raises(TreeembedError, match="exceeds the kernel's limit"):
        treeembed.distance(list(range(-1, 9000)), [-1], "kernel")
