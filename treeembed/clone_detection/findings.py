"""Expansion of edges between equivalence classes into the reported groups or pairs of rows."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from treeembed.clone_detection.clustering import find_self_clone_classes
from treeembed.clone_detection.equivalence_classes import EquivalenceClasses
from treeembed.clone_detection.join import MAX_PAIRS, TOO_MANY_PAIRS_MESSAGE, Edges
from treeembed.clone_detection.nesting import iter_ancestors
from treeembed.common.arrays import Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.distances.banded import LIMIT_EXCEEDED

# If a function has more copies than this, only its first copy is paired with other rows.
MAX_PAIRED_COPIES = 300


class Finding(NamedTuple):
    """A group or pair of rows, with the edit distance of each row from the first."""

    rows: list[int]
    edits: list[int]

    @property
    def is_verified(self) -> bool:
        return LIMIT_EXCEEDED not in self.edits

    def compute_saving(self, sizes: list[int]) -> int:
        """Return the node count of all rows but the first, minus their edit distances."""
        if not self.is_verified:
            return 0
        members = zip(self.rows[1:], self.edits[1:], strict=True)
        return sum(max(sizes[row] - edits, 0) for row, edits in members)


def _iter_anchor_first(classes: EquivalenceClasses, edges: Edges) -> Iterator[tuple[int, int, int]]:
    """Iterate over (first, second, edits), with the anchor first if only one class is an anchor."""
    is_anchor = classes.scope.is_anchor
    edges = edges.swap_where(is_anchor[edges.second] & ~is_anchor[edges.first])
    return zip(*(column.tolist() for column in edges), strict=True)


def build_pair_findings(classes: EquivalenceClasses, edges: Edges) -> list[Finding]:
    self_clone_classes = find_self_clone_classes(classes)
    is_oversized = classes.row_counts > MAX_PAIRED_COPIES
    paired_counts = np.where(is_oversized, 1, classes.row_counts)
    inter_class_count = (paired_counts[edges.first] * paired_counts[edges.second]).sum()
    intra_class_count = (paired_counts[self_clone_classes] ** 2).sum() / 2
    if inter_class_count + intra_class_count > MAX_PAIRS:
        raise TreeembedError(TOO_MANY_PAIRS_MESSAGE)

    findings = []
    for class_index in self_clone_classes.tolist():
        rows = classes.get_rows(class_index)
        pairs = product(rows[:1], rows[1:]) if is_oversized[class_index] else combinations(rows, 2)
        findings += [Finding(list(pair), [0, 0]) for pair in pairs]

    # Each row of an oversized class without internal pairs must still appear in one pair.
    unreported = set(np.flatnonzero(is_oversized).tolist()) - set(self_clone_classes.tolist())
    is_anchor = classes.scope.is_anchor
    for first, second, edits in _iter_anchor_first(classes, edges):
        first_rows, second_rows = classes.get_rows(first), classes.get_rows(second)
        row_pairs = list(
            product(first_rows[: paired_counts[first]], second_rows[: paired_counts[second]])
        )
        if first in unreported:
            row_pairs += product(first_rows[1:], second_rows[:1])
        if second in unreported:
            row_pairs += product(first_rows[:1], second_rows[1:])
        unreported -= {first, second}
        is_symmetric = is_anchor[first] == is_anchor[second]
        findings += [
            Finding(sorted(pair) if is_symmetric else list(pair), [0, edits]) for pair in row_pairs
        ]
    return findings


def build_group_findings(
    classes: EquivalenceClasses,
    star_edges: Edges,
    unclustered_edges: Edges,
    unverified_edges: Edges,
) -> list[Finding]:
    """Return a group for each cluster, and additional groups for the other two sets of edges."""
    groups: dict[int, Finding] = {}
    centers = np.setdiff1d(
        np.append(star_edges.first, find_self_clone_classes(classes)), star_edges.second
    )
    for center in centers.tolist():
        rows = classes.get_rows(center)
        groups[center] = Finding(rows, [0] * len(rows))

    is_unclustered = np.zeros(len(classes), bool)
    is_unclustered[unclustered_edges.second] = True
    edges = Edges.concat([star_edges, unclustered_edges])
    for first, second, edits in _iter_anchor_first(classes, edges):
        first_rows, second_rows = classes.get_rows(first), classes.get_rows(second)
        # The remaining rows of a clustered class are already in the group of its cluster.
        if is_unclustered[first]:
            second_rows = second_rows[:1]
        else:
            first_rows = first_rows[:1]
        group = groups.setdefault(first, Finding(first_rows, [0] * len(first_rows)))
        group.rows.extend(second_rows)
        group.edits.extend([edits] * len(second_rows))

    findings = [_sort_members_by_edits(group) for group in groups.values()]
    for first, second, _ in _iter_anchor_first(classes, unverified_edges):
        first_rows, second_rows = classes.get_rows(first), classes.get_rows(second)
        member_edits = [0] * len(first_rows) + [LIMIT_EXCEEDED] * len(second_rows)
        findings.append(Finding(first_rows + second_rows, member_edits))
    return findings


def _sort_members_by_edits(group: Finding) -> Finding:
    edits, rows = zip(*sorted(zip(group.edits[1:], group.rows[1:], strict=True)), strict=True)
    return Finding([group.rows[0], *rows], [0, *edits])


def remove_nested_findings(groups: list[Finding], enclosing_rows: Int64Array) -> list[Finding]:
    """Remove members nested in another member, and groups implied by an enclosing group."""
    rows = np.unique(np.array([row for group in groups for row in group.rows], np.int64))
    ancestors_by_row: dict[int, set[int]] = {row: set() for row in rows.tolist()}
    for indices, ancestors in iter_ancestors(enclosing_rows, rows):
        is_member = np.isin(ancestors, rows)
        nested_rows = rows[indices[is_member]]
        for row, ancestor in zip(nested_rows, ancestors[is_member].tolist(), strict=True):
            ancestors_by_row[row].add(ancestor)

    pruned_groups = []
    for group in groups:
        member_rows = set(group.rows)
        kept_indices = [
            index
            for index, row in enumerate(group.rows)
            if index == 0 or ancestors_by_row[row].isdisjoint(member_rows)
        ]
        if len(kept_indices) > 1:
            kept_rows = [group.rows[index] for index in kept_indices]
            pruned_groups.append(Finding(kept_rows, [group.edits[index] for index in kept_indices]))

    group_indices_by_row: dict[int, list[int]] = {}
    for group_index, group in enumerate(pruned_groups):
        if group.is_verified:
            for row in group.rows:
                group_indices_by_row.setdefault(row, []).append(group_index)

    def is_redundant(group: Finding) -> bool:
        """Return True if each member is nested in a different member of one other group."""
        # For each member, its ancestor in each group that has one.
        ancestor_maps = [
            {
                group_index: ancestor
                for ancestor in ancestors_by_row[row]
                for group_index in group_indices_by_row.get(ancestor, ())
            }
            for row in group.rows
        ]
        return any(
            len({mapping.get(group_index) for mapping in ancestor_maps} - {None}) == len(group.rows)
            for group_index in ancestor_maps[0]
        )

    return [group for group in pruned_groups if not is_redundant(group)]
