import numpy as np
import pytest
from hypothesis import given, settings, strategies

from tests.samples import (
    build_forest,
    compute_zss_distance,
    convert_to_lists,
    generate_python_module,
    labelled_trees,
    parse_content,
)
from treeembed import Forest, TreeembedError
from treeembed.distances.bounds import compute_label_bounds, compute_string_bounds
from treeembed.distances.nearest import find_nearest_trees
from treeembed.distances.postorder import build_postorder
from treeembed.distances.ted import compute_edit_distances


@pytest.mark.slow
@settings(max_examples=150)
@given(
    strategies.lists(
        strategies.tuples(labelled_trees(), labelled_trees(alphabet="bcd")), min_size=1, max_size=4
    )
)
def test_edit_distance_matches_zss(pairs):
    first, second = zip(*pairs, strict=True)
    assert compute_edit_distances(build_forest(first), build_forest(second)).tolist() == [
        compute_zss_distance(*pair) for pair in pairs
    ]


@pytest.mark.slow
def test_edit_distance_between_functions_matches_zss():
    first, second = (
        parse_content(generate_python_module(15, seed), "a.py").forest for seed in (1, 2)
    )
    expected = list(map(compute_zss_distance, convert_to_lists(first), convert_to_lists(second)))
    assert compute_edit_distances(first, second).tolist() == expected


def test_edit_distance_supports_deep_and_wide_trees():
    chain, star = np.arange(-1, 2999), [-1] + [0] * 2999
    a = Forest.from_parents([chain, star, chain])
    b = Forest.from_parents([chain[:2000], star[:10], star])
    assert compute_edit_distances(a, b).tolist() == [1000, 2990, 2 * 2998]


def test_edit_distance_rejects_unequal_pair_above_limit():
    a, b = (Forest.from_parents([np.arange(-1, size)]) for size in (40_000, 40_001))
    assert compute_edit_distances(a, a).tolist() == [0]
    with pytest.raises(TreeembedError, match="exceed the limit"):
        compute_edit_distances(a, b)


def compute_levenshtein_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        previous_row, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(previous_row[j] + (x != y), previous_row[j + 1] + 1, row[j] + 1))
    return row[-1]


def test_bounds_match_definitions_and_do_not_exceed_distance():
    forest = parse_content(generate_python_module(30), "a.py").forest
    trees = build_postorder(forest)
    label_count = len(forest.vocabulary)
    tree_indices = np.arange(30)
    assert forest.tree_sizes.min() < 64 < forest.tree_sizes.max()
    for query in (forest.tree_sizes.argmin(), forest.tree_sizes.argmax()):
        distances = compute_edit_distances(forest.take([query] * 30), forest)
        preorders = [tree_labels for _, tree_labels in convert_to_lists(forest)]
        mirrored_bounds = compute_string_bounds(trees, 1, query, tree_indices, label_count)
        assert mirrored_bounds.tolist() == [
            compute_levenshtein_distance(preorders[query], other) for other in preorders
        ]
        query_labels = forest.take([query]).labels
        label_bounds = compute_label_bounds(
            query_labels, label_count, forest.offsets, forest.labels, tree_indices
        )
        assert (label_bounds <= mirrored_bounds).all()
        assert (
            np.maximum(
                mirrored_bounds, compute_string_bounds(trees, 0, query, tree_indices, label_count)
            )
            <= distances
        ).all()


@pytest.mark.parametrize("k", [1, 10, 2000])
def test_find_nearest_trees_matches_brute_force_including_ties(k):
    forest = parse_content(generate_python_module(900), "a.py").forest
    queries = parse_content(generate_python_module(8, 5), "a.py").forest
    for query in range(len(queries)):
        all_distances = compute_edit_distances(queries.take([query] * len(forest)), forest)
        actual_indices, edits = find_nearest_trees(queries.take([query]), forest, k)
        assert (
            sorted(actual_indices)
            == np.flatnonzero(all_distances <= np.sort(all_distances)[:k][-1]).tolist()
        )
        assert edits.tolist() == all_distances[actual_indices].tolist() == sorted(edits)
