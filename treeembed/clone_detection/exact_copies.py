"""Detection of exact copies between the input and the reference, regardless of tree size.

A join on a hash of the text also finds a sentence that the two sides annotate differently.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from treeembed.clone_detection.equivalence_classes import PairScope
from treeembed.clone_detection.findings import MAX_PAIRED_COPIES, Finding
from treeembed.clone_detection.join import MAX_PAIRS, TOO_MANY_PAIRS_MESSAGE
from treeembed.clone_detection.tree_table import TreeTable
from treeembed.common.arrays import BoolArray
from treeembed.common.errors import TreeembedError
from treeembed.distances.ted import compute_edit_distances


def find_unreported_copies(
    tree_table: TreeTable,
    scope: PairScope,
    is_eligible: BoolArray,
    reported: Sequence[Finding],
    as_pairs: bool,
) -> list[Finding]:
    """Return the pairs or groups of exact copies that `reported` lacks, input side first."""
    reported_pairs = {tuple(finding.rows) for finding in reported} if as_pairs else set()
    reported_rows = {row for finding in reported for row in finding.rows}
    is_new = scope.is_new
    row_lists: list[list[int]] = []
    for inputs, references in _iter_matches(tree_table, is_eligible):
        if as_pairs:
            row_lists += [
                list(pair)
                for pair in _list_pairs(inputs, references)
                if pair not in reported_pairs and (is_new[pair[0]] or is_new[pair[1]])
            ]
            if len(row_lists) > MAX_PAIRS:
                raise TreeembedError(TOO_MANY_PAIRS_MESSAGE)
            continue
        missing_inputs = [row for row in inputs if row not in reported_rows]
        missing_references = [row for row in references if row not in reported_rows]
        if is_new[missing_inputs + missing_references].any():
            row_lists.append(
                (missing_inputs or inputs[:1]) + (missing_references or references[:1])
            )
    return _build_findings(tree_table, row_lists)


def _iter_matches(
    tree_table: TreeTable, is_eligible: BoolArray
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the input rows and the reference rows of each key that occurs on both sides."""
    keys = tree_table.get_column("text_key" if tree_table.has_text else "length_key")
    # A file that is a single function has the same text as that function.
    keys = keys ^ tree_table.get_column("is_file").astype(np.uint64)
    is_input = tree_table.get_column("side") == 0
    shared_keys = np.intersect1d(keys[is_eligible & is_input], keys[is_eligible & ~is_input])
    rows = np.flatnonzero(is_eligible & np.isin(keys, shared_keys))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    for group in np.split(rows, keys[rows].searchsorted(shared_keys))[1:]:
        yield group[is_input[group]].tolist(), group[~is_input[group]].tolist()


def _list_pairs(inputs: list[int], references: list[int]) -> list[tuple[int, int]]:
    if max(len(inputs), len(references)) <= MAX_PAIRED_COPIES:
        return list(product(inputs, references))
    return [*product(inputs, references[:1]), *product(inputs[:1], references[1:])]


def _build_findings(tree_table: TreeTable, row_lists: list[list[int]]) -> list[Finding]:
    """Return a finding for each of `row_lists`, with each row's edit distance from the first."""
    shapes = tree_table.get_column("shape")
    pairs = [(rows[0], row) for rows in row_lists for row in rows if shapes[row] != shapes[rows[0]]]
    edits = {}
    if pairs:
        first, second = np.array(pairs, np.int64).T
        distances = compute_edit_distances(
            tree_table.build_forest(first), tree_table.build_forest(second)
        )
        edits = dict(zip(pairs, distances.tolist(), strict=True))
    return [Finding(rows, [edits.get((rows[0], row), 0) for row in rows]) for rows in row_lists]
