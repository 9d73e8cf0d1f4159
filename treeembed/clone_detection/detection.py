"""The `clones` command: select the trees, run the similarity join, and build the result."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from treeembed.clone_detection import baseline, clustering, deduplication, exact_copies
from treeembed.clone_detection.equivalence_classes import (
    RowFlags,
    build_equivalence_classes,
    classify_rows,
)
from treeembed.clone_detection.findings import (
    Finding,
    build_group_findings,
    build_pair_findings,
    remove_nested_findings,
)
from treeembed.clone_detection.join import Edges, SimilarityJoin
from treeembed.clone_detection.nesting import find_enclosing_rows
from treeembed.clone_detection.selection import InputReport, Selection, select_trees
from treeembed.common.progress import Progress
from treeembed.common.urls import expand_path
from treeembed.config.specs import ClonesSpec
from treeembed.execution.executor import Executor
from treeembed.execution.provider import ExecutorProvider
from treeembed.results.alignment import AlignedTree
from treeembed.results.core import (
    CloneGroup,
    ClonePair,
    Clones,
    Deduplication,
    Tree,
    compute_similarity,
)
from treeembed.storage import outputs
from treeembed.storage.backend import open_storage
from treeembed.store.snapshot import StoreSnapshot

# A member of a result, as (index of the group or pair, index within it).
MemberKey = tuple[int, int]


class CloneDetection(NamedTuple):
    """`align_members` aligns each requested member with the first member of its group or pair."""

    result: Clones[Any] | Deduplication
    align_members: Callable[[Sequence[MemberKey]], dict[MemberKey, tuple[AlignedTree, AlignedTree]]]


def find_clones(
    spec: ClonesSpec, progress: Progress, store: StoreSnapshot | None = None
) -> CloneDetection:
    """Find clones or deduplicate. `store` is the input, if it is already open."""
    _validate_outputs(spec)
    findings: list[Finding] = []

    def align_members(
        keys: Sequence[MemberKey],
    ) -> dict[MemberKey, tuple[AlignedTree, AlignedTree]]:
        from treeembed.clone_detection.alignment import align_clone_pairs

        pairs = [
            (findings[index].rows[0], findings[index].rows[member], findings[index].edits[member])
            for index, member in keys
        ]
        aligned_pairs = align_clone_pairs(selection.tree_table, pairs) if selection else []
        return dict(zip(keys, aligned_pairs, strict=True))

    with ExecutorProvider(spec) as executors:
        executor = executors.get_executor()
        selection, report = select_trees(spec, store, executors, progress)
        clones: Clones[Any] = Clones()
        if selection:
            row_flags = classify_rows(selection.tree_table, spec)
            if spec.dedup:
                result = _deduplicate_trees(spec, selection, row_flags, executor, progress)
                return CloneDetection(result, align_members)
            findings = _compute_findings(spec, selection, row_flags, report, executor, progress)
            clones = _build_clones(findings, selection, row_flags, spec.pairs)
    clones.path_mappings = {
        mapping.source: (mapping.stored_prefix, mapping.repository_prefix)
        for mapping in report.path_mappings
    }
    clones.unchecked = [item.to_rejected() for item in report.unchecked_inputs]
    return CloneDetection(clones, align_members)


def _validate_outputs(spec: ClonesSpec) -> None:
    """Fail before the search if an output is not writable or would overwrite unrelated files."""
    if spec.out:
        deduplication.require_decisions_directory(open_storage(spec.out))
    if spec.update_baseline and spec.baseline:
        outputs.require_output_file(spec.baseline)
        if expand_path(spec.baseline).exists():
            baseline.read_baseline(spec.baseline)


def _compute_findings(
    spec: ClonesSpec,
    selection: Selection,
    row_flags: RowFlags,
    report: InputReport,
    executor: Executor,
    progress: Progress,
) -> list[Finding]:
    """Return the findings, verified ones first, by decreasing saving. Update the baseline too."""
    tree_table = selection.tree_table
    enclosing_rows = find_enclosing_rows(tree_table)
    classes = build_equivalence_classes(
        tree_table, enclosing_rows, selection.scope, row_flags, spec
    )
    findings = []
    if classes:
        join = SimilarityJoin(tree_table, classes, spec.exact, executor)
        anchors = np.flatnonzero(classes.scope.is_anchor)
        query_count = len(anchors) if spec.pairs else len(classes)
        with progress.track_step("comparing", query_count, "trees") as on_progress:
            if spec.pairs:
                edges = join.find_all_pairs(anchors, np.arange(len(classes)), on_progress)
                edges = Edges.concat([edges, join.unverified_edges])
                findings = build_pair_findings(classes, edges)
            else:
                star_edges = clustering.assign_to_centers(classes, join, on_progress)
                unclustered_edges = clustering.assign_unclustered(classes, join, star_edges)
                findings = build_group_findings(
                    classes, star_edges, unclustered_edges, join.unverified_edges
                )
    if spec.is_leakage_check:
        is_eligible = ~row_flags.is_skipped_test
        if not spec.finds_exact_copies:
            is_eligible &= ~row_flags.is_small
        findings += exact_copies.find_unreported_copies(
            tree_table, selection.scope, is_eligible, findings, spec.pairs
        )
    if spec.update_baseline and spec.baseline:
        rows = sorted({row for finding in findings for row in finding.rows})
        unchecked = [item.identity for item in report.unchecked_inputs if item.digest]
        baseline.write_baseline(spec.baseline, tree_table, np.array(rows, np.int64), unchecked)
    if not spec.pairs:
        findings = remove_nested_findings(findings, enclosing_rows)
    sizes = tree_table.get_column("size").tolist()
    return sorted(
        findings,
        key=lambda finding: (not finding.is_verified, -finding.compute_saving(sizes), finding.rows),
    )


def _build_clones(
    findings: Sequence[Finding], selection: Selection, row_flags: RowFlags, as_pairs: bool
) -> Clones[Any]:
    tree_table = selection.tree_table
    trees = tree_table.fetch_trees([row for finding in findings for row in finding.rows])
    sizes = tree_table.get_column("size").tolist()
    items = [
        _convert_finding(finding, [trees[row] for row in finding.rows], sizes, as_pairs)
        for finding in findings
    ]
    is_in_focus = selection.scope.is_in_focus
    return Clones(
        items,
        trees=int(is_in_focus.sum()),
        small_tree_count=int(row_flags.is_small[is_in_focus].sum()),
        skipped_test_count=int(row_flags.is_skipped_test[is_in_focus].sum()),
    )


def _convert_finding(
    finding: Finding, members: list[Tree], sizes: list[int], as_pair: bool
) -> ClonePair | CloneGroup:
    if not finding.is_verified:
        if as_pair:
            return ClonePair(members[0], members[1], None, None, verified=False)
        known_edits = [0 if edits == 0 else None for edits in finding.edits]
        return CloneGroup(members, None, known_edits, 0, verified=False)
    min_similarity = min(
        compute_similarity(members[0], member, edits)
        for member, edits in zip(members, finding.edits, strict=True)
    )
    if as_pair:
        return ClonePair(members[0], members[1], finding.edits[1], min_similarity)
    return CloneGroup(members, min_similarity, list(finding.edits), finding.compute_saving(sizes))


def _deduplicate_trees(
    spec: ClonesSpec,
    selection: Selection,
    row_flags: RowFlags,
    executor: Executor,
    progress: Progress,
) -> Deduplication:
    tree_table = selection.tree_table
    deduplication.require_complete_store(tree_table, spec)
    classes = build_equivalence_classes(
        tree_table, find_enclosing_rows(tree_table), selection.scope, row_flags, spec
    )
    star_edges = Edges.concat([])
    unverified_count = 0
    if classes:
        join = SimilarityJoin(tree_table, classes, spec.exact, executor)
        with progress.track_step("comparing", len(classes), "trees") as on_progress:
            star_edges = clustering.assign_to_centers(classes, join, on_progress)
        unverified_count = len(join.unverified_edges.edits)
    decisions = deduplication.build_decisions(tree_table, classes, star_edges, row_flags)
    storage = open_storage(spec.out or "")
    deduplication.write_decisions(decisions, storage, executor)
    tree_count = len(tree_table)
    tree_decisions = decisions.slice(0, tree_count)
    kept_count = int(tree_decisions["keep"].to_numpy().sum())
    return Deduplication(
        storage.location,
        tree_count,
        kept_count,
        tree_count - kept_count,
        unverified_count,
        unchecked=len(decisions) - tree_count,
        uncompared=dict(Counter(tree_decisions["reason"].drop_null().to_pylist())),
    )
