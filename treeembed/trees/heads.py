"""Dependency trees from each word's head and relation."""

from collections.abc import Sequence

import numpy as np

from treeembed.common.arrays import Indices, Int32Array, Int64Array, compute_offsets
from treeembed.trees.forest import ROOT, SIDES, Forest, intern_strings
from treeembed.trees.traversal import sort_into_preorder


def add_artificial_roots(offsets: Int64Array, heads: Indices) -> tuple[Int64Array, ...]:
    """Prepend an artificial root to each sentence that has several roots or no words.

    Return the new offsets, the new heads, and the indices of the changed sentences.
    """
    sizes, heads = np.diff(offsets), np.asarray(heads)
    root_counts = np.diff(compute_offsets((heads < 0).astype(int))[offsets])
    needs_root = (root_counts > 1) | (sizes == 0)
    changed_indices = np.flatnonzero(needs_root)
    heads = np.insert(heads + np.repeat(needs_root, sizes), offsets[changed_indices], -1)
    return compute_offsets(sizes + needs_root), heads.astype(np.int64), changed_indices


def build_dependency_forest(
    offsets: Int64Array,
    parents: Int32Array,
    positions: Int32Array,
    relations: Int32Array,
    relation_names: Sequence[str],
) -> Forest:
    """Build a forest from nodes in preorder, labelled with their relation and side."""
    codes, vocabulary = intern_strings(
        [f"{name} {side}" for name in relation_names for side in SIDES] + [ROOT]
    )
    is_before = Forest(offsets, parents, positions, parents, ()).is_before_parent()
    labels = np.where(parents < 0, codes[-1], codes[2 * relations + is_before])
    return Forest(offsets, parents, positions, labels, vocabulary)


def build_forest_from_heads(
    offsets: Int64Array, heads: Int64Array, relations: Sequence[str]
) -> Forest:
    """Build a forest from acyclic `heads`, which are 0-based per sentence, with -1 for a root."""
    codes, relation_names = intern_strings([*relations, ROOT])
    rooted_offsets, heads, changed_indices = add_artificial_roots(offsets, heads)
    codes = np.insert(codes[:-1], offsets[changed_indices], codes[-1])
    parents, positions, _ = sort_into_preorder(rooted_offsets, heads.astype(np.int32))
    order = np.repeat(rooted_offsets[:-1], np.diff(rooted_offsets)) + positions
    return build_dependency_forest(rooted_offsets, parents, positions, codes[order], relation_names)
