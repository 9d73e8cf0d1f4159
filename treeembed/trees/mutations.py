"""Random edits that keep a tree plausible. The mutated trees are projective."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treeembed.common.arrays import Indices, Int64Array, compute_offsets, concatenate_ranges
from treeembed.trees.features import DEPTH, compute_node_features
from treeembed.trees.forest import Forest
from treeembed.trees.traversal import (
    compute_parents_from_depths,
    compute_projective_positions,
    compute_subtree_sizes,
)

DELETE = 0
REPLACE = 1
INSERT = 2
MOVE = 3
WRAP = 4
RELABEL = 5
ALL_EDITS = (DELETE, REPLACE, INSERT, MOVE, WRAP, RELABEL)
SUBTREE_EDITS = (DELETE, REPLACE, INSERT)
_EDITS_PER_MUTANT = 3


class MutatedForest(NamedTuple):
    """Mutated trees. `source_nodes` maps each node to its index in the original forest."""

    forest: Forest
    source_nodes: Int64Array


def mutate_trees(
    forest: Forest,
    tree_indices: Indices,
    rng: np.random.Generator,
    edit_types: Sequence[int] = SUBTREE_EDITS,
    attempt_count: int = 1,
) -> MutatedForest:
    """Return copies of the trees `tree_indices`, each with `_EDITS_PER_MUTANT` random edits.

    Each edit is sampled `attempt_count` times, and the first sample that changes the tree is used.
    """
    source_nodes = np.arange(len(forest.parents))
    for _ in range(_EDITS_PER_MUTANT):
        original_indices = np.repeat(tree_indices, attempt_count)
        candidates = apply_random_edit(forest, original_indices, rng, edit_types)
        original_digests = _hash_without_positions(forest.take(original_indices))
        is_changed = _hash_without_positions(candidates.forest) != original_digests
        first_changed = is_changed.reshape(-1, attempt_count).argmax(axis=1)
        selected = attempt_count * np.arange(len(tree_indices)) + first_changed
        forest = candidates.forest.take(selected)
        tree_indices = np.arange(len(tree_indices))
        selected_nodes = concatenate_ranges(candidates.forest.offsets[selected], forest.tree_sizes)
        source_nodes = source_nodes[candidates.source_nodes[selected_nodes]]
    return MutatedForest(forest, source_nodes)


def _hash_without_positions(forest: Forest) -> NDArray[np.bytes_]:
    """Hash each tree's structure and labels. Edit distance ignores positions."""
    return np.array(replace(forest, positions=forest.parents).compute_digests())


def apply_random_edit(
    forest: Forest, tree_indices: Indices, rng: np.random.Generator, edit_types: Sequence[int]
) -> MutatedForest:
    """Return copies of the trees `tree_indices`, each with one of `edit_types` at a random node.

    The node's subtree is deleted, replaced, preceded by a new sibling, moved after its next
    sibling, or wrapped (like a statement in an `if`). `RELABEL` assigns the node a label that
    occurs in the same context, such as another loop type. Inserted nodes are sampled from all of
    `forest`.
    """
    tree_indices = np.asarray(tree_indices, np.int64)
    planner = _EditPlanner(forest, rng)
    roots, ends = forest.offsets[tree_indices], forest.offsets[tree_indices + 1]
    targets = roots + rng.integers(np.minimum(ends - roots - 1, 1), ends - roots)
    selected_types = np.where(ends - roots > 1, rng.choice(edit_types, len(tree_indices)), REPLACE)
    # A copy consists of five preorder segments: the nodes before the target, up to three segments
    # that replace the target, and the remaining nodes.
    starts, stops, depth_shifts = np.zeros((3, len(tree_indices), 5), np.int64)
    starts[:, 0] = roots
    stops[:, 0] = targets
    stops[:, 4] = ends
    for edit_type in np.unique(selected_types):
        mask = selected_types == edit_type
        segments, starts[mask, 4] = planner.plan_segments(edit_type, targets[mask])
        for column, segment in enumerate(segments, 1):
            starts[mask, column], stops[mask, column], depth_shifts[mask, column] = segment
    sizes = stops - starts
    nodes = concatenate_ranges(starts.ravel(), sizes.ravel())
    offsets = compute_offsets(sizes.sum(axis=1))
    # The depths in preorder determine a tree, and all depths in a segment shift equally.
    parents = compute_parents_from_depths(
        offsets, planner.depths[nodes] + np.repeat(depth_shifts, sizes.ravel())
    )
    positions = compute_projective_positions(offsets, parents, planner.is_before[nodes])
    copies = Forest(offsets, parents, positions, forest.labels[nodes], forest.vocabulary)
    return MutatedForest(copies, nodes)


_Segment = tuple[Int64Array, Int64Array, Int64Array | int]


class _EditPlanner:
    def __init__(self, forest: Forest, rng: np.random.Generator) -> None:
        self._forest, self._rng = forest, rng
        self.depths = compute_node_features(forest)[:, DEPTH].astype(np.int64)
        self.is_before = forest.is_before_parent()
        subtree_sizes = compute_subtree_sizes(forest.offsets, forest.parents)
        self._subtree_ends = np.arange(len(self.depths)) + subtree_sizes
        self._parent_indices = forest.get_parent_indices()
        self._sides = 2 * self.is_before + (forest.parents < 0)

    def plan_segments(
        self, edit_type: int, targets: Int64Array
    ) -> tuple[list[_Segment], Int64Array]:
        """Return the segments that replace `targets`, and the nodes at which copying resumes.

        A segment is (start, stop, depth shift).
        """
        ends, depths = self._subtree_ends, self.depths
        if edit_type == DELETE:
            return [], ends[targets]
        if edit_type == MOVE:
            next_nodes = np.minimum(ends[targets], len(ends) - 1)
            can_move = ends[targets] < ends[self._parent_indices[targets]]
            can_move &= self._sides[next_nodes] == self._sides[targets]
            stops = np.where(can_move, ends[next_nodes], ends[targets])
            return [(ends[targets], stops, 0), (targets, ends[targets], 0)], stops
        sampler = self._sampler_by_context if edit_type == RELABEL else self._sampler_by_label
        donors = sampler.sample_nodes(targets, self._rng)
        if edit_type == RELABEL:
            return [(donors, donors + 1, depths[targets] - depths[donors])], targets + 1
        if edit_type != WRAP:
            segment = donors, ends[donors], depths[targets] - depths[donors]
            return [segment], targets if edit_type == INSERT else ends[targets]
        # The target replaces the donor in a copy of the subtree of the donor's grandparent.
        wrappers = self._parent_indices[self._parent_indices[donors]]
        wrappers = np.where(self._sides[wrappers] == self._sides[targets], wrappers, donors)
        shift = depths[targets] - depths[wrappers]
        target_shift = depths[donors] - depths[wrappers]
        segments: list[_Segment] = [
            (wrappers, donors, shift),
            (targets, ends[targets], target_shift),
        ]
        return [*segments, (ends[donors], ends[wrappers], shift)], ends[targets]

    @cached_property
    def _sampler_by_label(self) -> "_GroupSampler":
        return _GroupSampler(4 * self._forest.labels + self._sides)

    @cached_property
    def _sampler_by_context(self) -> "_GroupSampler":
        is_leaf = self._subtree_ends - np.arange(len(self._subtree_ends)) == 1
        parent_labels = self._forest.labels[self._parent_indices]
        return _GroupSampler(8 * parent_labels + 4 * is_leaf + self._sides)


class _GroupSampler:
    def __init__(self, group_keys: NDArray[np.integer[Any]]) -> None:
        self._group_keys = group_keys
        self._group_offsets = compute_offsets(np.bincount(group_keys))
        self._sorted_nodes = np.argsort(group_keys, kind="stable")

    def sample_nodes(self, nodes: Int64Array, rng: np.random.Generator) -> Int64Array:
        """Return, for each of `nodes`, a uniformly random node with the same group key."""
        group_keys = self._group_keys[nodes]
        starts = self._group_offsets[group_keys]
        stops = self._group_offsets[group_keys + 1]
        return self._sorted_nodes[rng.integers(starts, stops)]
