import numpy as np
import pytest
from hypothesis import given, settings, strategies

from tests.samples import (
    build_forest,
    compute_zss_distance,
    convert_to_lists,
    generate_function_families,
    labelled_trees,
    parse_content,
)
from treeembed.distances.banded import compute_node_mapping
from treeembed.distances.postorder import build_postorder
from treeembed.distances.ted import compute_pair_distances
from treeembed.distances.threshold import FilteredPairs, compute_max_edits


def find_similar_pairs(forest, first, second, min_similarity):
    filtered_pairs = FilteredPairs(forest, np.array(first), np.array(second), min_similarity)
    edits, is_similar = filtered_pairs.compute_distances(
        np.arange(len(filtered_pairs.pair_indices))
    )
    return dict(
        zip(
            filtered_pairs.pair_indices[is_similar].tolist(),
            edits[is_similar].tolist(),
            strict=True,
        )
    )


@pytest.mark.slow
@settings(max_examples=200)
@given(labelled_trees(24), labelled_trees(24), strategies.integers(1, 10))
def test_filtered_pairs_match_zss_at_threshold(a, b, tenths):
    edits, larger_size = compute_zss_distance(a, b), max(len(a[0]), len(b[0]))
    expected = {0: edits} if 10 * (larger_size - edits) >= tenths * larger_size else {}
    assert find_similar_pairs(build_forest([a, b]), [0], [1], tenths / 10) == expected


@pytest.mark.parametrize("min_similarity", [0.2, 0.65, 0.9])
def test_banded_distance_matches_full_distance_between_functions(min_similarity):
    forest = parse_content("".join(generate_function_families(6, 8)), "a.py").forest
    first, second = np.triu_indices(len(forest), 1)
    edits = compute_pair_distances(build_postorder(forest), first, second)
    similarity = 1 - edits / np.maximum(forest.tree_sizes[first], forest.tree_sizes[second])
    expected = {pair: edits[pair] for pair in np.flatnonzero(similarity >= min_similarity - 1e-9)}
    assert find_similar_pairs(forest, first, second, min_similarity) == expected != {}


def test_compute_max_edits_includes_exact_threshold():
    assert compute_max_edits(np.array([10, 20, 100]), 0.9).tolist() == [1, 2, 10]


def collect_ancestors(parents, node):
    return {node} | collect_ancestors(parents, parents[node]) if node >= 0 else set()


@pytest.mark.slow
@settings(max_examples=200)
@given(labelled_trees(20), labelled_trees(20))
def test_node_mapping_preserves_order_and_ancestry_at_optimal_cost(a, b):
    forest, edits = build_forest([a, b]), compute_zss_distance(a, b)
    (parents_a, labels_a), (parents_b, labels_b) = convert_to_lists(forest)
    mapping = compute_node_mapping(build_postorder(forest), 0, 1, edits).tolist()
    pairs = [(i, j) for i, j in enumerate(mapping) if j >= 0]
    relabel_count = sum(labels_a[i] != labels_b[j] for i, j in pairs)
    assert len(labels_a) + len(labels_b) - 2 * len(pairs) + relabel_count == edits
    for i, j in pairs:
        for k, m in pairs:
            assert (i < k) == (j < m)
            assert (k in collect_ancestors(parents_a, i)) == (m in collect_ancestors(parents_b, j))
