from collections import Counter

import numpy as np
import pytest

from tests.samples import (
    assert_projective,
    convert_to_lists,
    generate_python_module,
    generate_treebank,
    parse_content,
    traverse_preorder,
)
from treeembed.distances.ted import compute_edit_distances
from treeembed.trees import mutations

SENTENCES = parse_content(generate_treebank(200), "a.conllu").forest
FUNCTIONS = parse_content(generate_python_module(200), "a.py").forest


def apply_edit(forest, edit_type):
    return mutations.apply_random_edit(
        forest, range(len(forest)), np.random.default_rng(0), [edit_type]
    ).forest


@pytest.mark.parametrize("edit_type", mutations.ALL_EDITS)
def test_apply_random_edit_keeps_labels_consistent_with_sides(edit_type):
    copies = apply_edit(SENTENCES, edit_type)
    assert_projective(copies)
    is_labelled_before = [copies.vocabulary[label].endswith("before") for label in copies.labels]
    assert is_labelled_before == copies.is_before_parent().tolist()
    assert (compute_edit_distances(SENTENCES, copies) > 0).sum() > 20


def test_move_edit_preserves_parent_of_each_subtree():
    def count_attachments(parents, labels):
        return Counter(
            (labels[parent], label, len(traverse_preorder(parents, node)))
            for node, (parent, label) in enumerate(zip(parents, labels, strict=True))
            if parent >= 0
        )

    pairs = zip(
        convert_to_lists(FUNCTIONS),
        convert_to_lists(apply_edit(FUNCTIONS, mutations.MOVE)),
        strict=True,
    )
    assert all(count_attachments(*a) == count_attachments(*b) for a, b in pairs)


def test_wrap_edit_only_inserts_nodes():
    copies = apply_edit(FUNCTIONS, mutations.WRAP)
    added_node_counts = copies.tree_sizes - FUNCTIONS.tree_sizes
    assert (added_node_counts > 0).mean() > 0.8
    assert compute_edit_distances(FUNCTIONS, copies).tolist() == added_node_counts.tolist()


def test_relabel_edit_changes_at_most_one_label():
    copies = apply_edit(FUNCTIONS, mutations.RELABEL)
    assert copies.parents.tolist() == FUNCTIONS.parents.tolist()
    assert set(compute_edit_distances(FUNCTIONS, copies)) == {0, 1}


def test_mutate_trees_maps_nodes_to_source_nodes():
    copies = mutations.mutate_trees(
        FUNCTIONS, [5, 5, 7], np.random.default_rng(0), mutations.ALL_EDITS
    )
    assert copies.forest.labels.tolist() == FUNCTIONS.labels[copies.source_nodes].tolist()
    assert (
        copies.source_nodes[copies.forest.offsets[:-1]].tolist()
        == FUNCTIONS.offsets[[5, 5, 7]].tolist()
    )


def test_mutate_trees_with_more_tries_yields_fewer_near_copies():
    def count_near_mutants(attempt_count):
        copies = mutations.mutate_trees(
            FUNCTIONS, range(200), np.random.default_rng(0), attempt_count=attempt_count
        )
        return (compute_edit_distances(FUNCTIONS, copies.forest) < 3).sum()

    assert count_near_mutants(8) < count_near_mutants(1) / 2
