from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies

from tests.samples import (
    assert_projective,
    build_forest,
    convert_to_lists,
    generate_treebank,
    labelled_trees,
    parse_content,
    traverse_preorder,
)
from treeembed import Forest
from treeembed.trees.features import compute_node_features
from treeembed.trees.random_trees import generate_random_trees


@given(strategies.lists(labelled_trees(), min_size=1, max_size=3))
def test_node_features_match_definitions(trees):
    expected = []
    for parents, _ in trees:
        root = parents.index(-1)
        order = traverse_preorder(parents, root)
        for node in order:
            parent = parents[node]
            depth = 0
            ancestor = node
            while (ancestor := parents[ancestor]) >= 0:
                depth += 1
            siblings = [
                other for other, other_parent in enumerate(parents) if other_parent == parent
            ]
            parent_index = 0 if parent < 0 else order.index(parent)
            direction = 0 if parent < 0 else np.sign(node - parent)
            path_features = order.index(node), node, parent_index, depth, direction
            sibling_features = parents.count(node), len(siblings) - 1, siblings.index(node)
            expected.append([*path_features, *sibling_features, len(parents), root])
    assert compute_node_features(build_forest(trees)).tolist() == expected


@given(strategies.lists(labelled_trees(), min_size=2, max_size=5))
def test_forest_round_trips_through_concat_take_and_arrow(trees):
    single_tree_forests = [build_forest([tree]) for tree in trees]
    actual = Forest.from_arrow(Forest.concat(single_tree_forests).to_arrow().slice(1))
    assert convert_to_lists(actual) == [
        convert_to_lists(forest)[0] for forest in single_tree_forests[1:]
    ]
    assert (
        actual.take([len(actual) - 1]).compute_digests()
        == single_tree_forests[-1].compute_digests()
    )


def test_arrow_conversion_is_zero_copy():
    forest = parse_content(generate_treebank(5), "a.conllu").forest
    restored = Forest.from_arrow(forest.to_arrow())
    for name in ("parents", "positions", "labels"):
        assert np.shares_memory(getattr(restored, name), getattr(forest, name))


def test_digests_distinguish_labels_shapes_and_sides():
    trees = [([-1, 0, 0], "abc"), ([-1, 0, 0], "abd"), ([-1, 0, 1], "abc"), ([1, -1, 1], "bac")]
    assert len(set(build_forest(trees).compute_digests())) == 4


@pytest.mark.parametrize(
    "parents", [[], [0], [-1, -1], [-1, 2, 1], [-1, 5], [-2], [-1, 0.5], [-1, "a"]]
)
def test_from_parents_rejects_invalid_tree(parents):
    with pytest.raises(ValueError, match=r"root|node|integers"):
        Forest.from_parents([parents])


def test_node_features_support_very_deep_tree():
    assert compute_node_features(Forest.from_parents([np.arange(-1, 200_000)]))[-1, 3] == 200_000


def test_uniform_trees_attach_to_any_preceding_node():
    forest = generate_random_trees("uniform", [4] * 6000, np.random.default_rng(0))
    actual = {
        shape: count / 6000
        for shape, count in Counter(
            tuple(parents) for parents, _ in convert_to_lists(forest)
        ).items()
    }
    # Two of the six attachment sequences for four nodes produce the first shape.
    expected = {
        (-1, 0, 1, 0): 2,
        (-1, 0, 0, 0): 1,
        (-1, 0, 0, 2): 1,
        (-1, 0, 1, 1): 1,
        (-1, 0, 1, 2): 1,
    }
    assert actual == pytest.approx(
        {shape: way_count / 6 for shape, way_count in expected.items()}, abs=0.02
    )
    assert_projective(generate_random_trees("uniform", range(1, 30), np.random.default_rng(1)))


@pytest.mark.parametrize("index", [-1, -2, 2])
def test_take_rejects_out_of_range_index(index):
    with pytest.raises(IndexError):
        Forest.from_parents([[-1, 0], [-1, 0, 0]]).take([0, index])
