"""Removal of nodes by label."""

from collections.abc import Collection

import numpy as np

from treeembed.common.arrays import Int64Array, compute_offsets
from treeembed.trees.forest import SIDES, Forest, get_relation, intern_strings
from treeembed.trees.traversal import sort_into_preorder


def remove_relations(forest: Forest, relations: Collection[str]) -> tuple[Forest, Int64Array]:
    """Remove the non-root nodes whose relation is in `relations`.

    The children of a removed node are attached to its parent, and the side in each label is updated
    for the new head. Return the pruned forest, and each of its nodes' index in `forest`.
    """
    if not relations:
        return forest, np.arange(len(forest.parents))
    is_listed = np.array([get_relation(label) in relations for label in forest.vocabulary], bool)
    is_removed = is_listed[forest.labels] & (forest.parents >= 0)
    roots = np.repeat(forest.offsets[:-1], forest.tree_sizes)
    ancestors = roots + forest.parents.clip(0)
    while is_removed[ancestors].any():
        ancestors = np.where(is_removed[ancestors], ancestors[ancestors], ancestors)

    retained_nodes = np.flatnonzero(~is_removed)
    retained_nodes = retained_nodes[np.argsort((roots + forest.positions)[retained_nodes])]
    offsets = compute_offsets(np.add.reduceat(~is_removed, forest.offsets[:-1], dtype=np.int64))
    new_roots = np.repeat(offsets[:-1], np.diff(offsets))
    new_positions = np.empty(len(roots), np.int32)
    new_positions[retained_nodes] = np.arange(len(retained_nodes)) - new_roots
    heads = np.where(
        forest.parents[retained_nodes] < 0, np.int32(-1), new_positions[ancestors[retained_nodes]]
    )
    parents, positions, _ = sort_into_preorder(offsets, heads)

    source_nodes = retained_nodes[new_roots + positions]
    codes, vocabulary = intern_strings(
        [_replace_side(side, label) for label in forest.vocabulary for side in SIDES]
    )
    is_before = forest.positions[source_nodes] < forest.positions[ancestors[source_nodes]]
    labels = codes[2 * forest.labels[source_nodes] + is_before]
    return Forest(offsets, parents, positions, labels, vocabulary), source_nodes


def _replace_side(side: str, label: str) -> str:
    words = label.split(" ")
    return " ".join([*words[:-1], side]) if words[-1] in SIDES else label
