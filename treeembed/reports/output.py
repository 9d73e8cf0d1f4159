"""Prints the results of commands, as tables or as JSONL."""

import json
import shlex
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from treeembed.common.formatting import format_count, format_similarity, format_skipped
from treeembed.reports.excerpts import format_excerpt
from treeembed.reports.terminal import (
    escape_for_terminal,
    format_table,
    print_jsonl,
    print_line,
    print_note,
    print_table,
)
from treeembed.results.core import (
    CloneGroup,
    ClonePair,
    Clones,
    Deduplication,
    Distance,
    Evaluation,
    Hit,
    Info,
    JobStatus,
    Rejected,
    Run,
    Training,
    Tree,
    compute_similarity,
)

_MAX_LISTED_REJECTIONS = 5
_MAX_LISTED_SOURCES = 20
_MAX_LISTED_MEMBERS = 8
_MAX_EXCERPT_LINE_LENGTH = 240
# The column heading of each metric of `Evaluation`.
_METRIC_HEADINGS = {
    "shortlist": "shortlist",
    "mutant": "mutant",
    "correlation": "correlation",
    "hit": "Hit@1",
    "map_at_r": "MAP@R",
}


def _format_megabytes(byte_count: int) -> str:
    return f"{byte_count / 1e6:,.1f} MB"


def _format_omission_note(omitted_count: int) -> str:
    return f"and {omitted_count:,} more; use --format jsonl to list all"


def print_run(run: Run, store_location: str, as_jsonl: bool) -> None:
    for rejected in run.rejected[:_MAX_LISTED_REJECTIONS]:
        print_note(f"{rejected}; skipped")
    if run.rejected:
        command = f"treeembed info {shlex.quote(store_location)} --rejected"
        print_note(f"{len(run.rejected):,} rejected; list them with: {command}")
    if run.skipped:
        print_note(format_skipped(run.skipped))
    for source_name, reason in run.stale.items():
        print_note(f'source "{source_name}" is stale, and its stored trees are retained: {reason}')
    if as_jsonl:
        print_jsonl([vars(run) | {"rejected": len(run.rejected)}])
        return
    print_line(
        f"{store_location}: {format_count(run.trees, 'tree')}, "
        f"{run.embedded:,} embedded in {run.seconds:.1f} s (files: {run.parsed_files:,} read, "
        f"{run.unchanged_files:,} unchanged, {run.removed_files:,} removed)"
    )


def print_info(info: Info, as_jsonl: bool) -> None:
    if as_jsonl:
        print_jsonl([info])
        return
    rows = [
        ("trees", f"{info.trees:,}"),
        ("files", f"{info.files:,}"),
        ("rejected", f"{info.rejected:,}"),
        ("model", f"{info.model} ({info.model_hash[:8]}), {info.dimension} dimensions"),
        ("format_version", str(info.format_version)),
        ("size", f"{_format_megabytes(info.bytes)}, {format_count(info.shards, 'shard')}"),
    ]
    if index := info.index:
        vectors = format_count(index.vectors, "distinct tree")
        probes = format_count(index.probes, "probe")
        rows.append(("index", f"{index.type}, {vectors}, {_format_megabytes(index.bytes)}"))
        rows.append(("recall", f"{index.recall:.3f} of the 200 nearest vectors, with {probes}"))
    else:
        rows.append(("index", "none; `treeembed index` builds one"))
    rows += [("source", description) for description in _describe_sources(info)]
    if info.problems:
        rows += [("problem", problem) for problem in info.problems]
    elif info.problems is not None:
        rows.append(("verified", "every file is valid"))
    print_table(rows)
    if info.problems:
        print_note("re-index the store's sources to repair it")


def _describe_sources(info: Info) -> list[str]:
    """Return one line for each source, with the stale sources first."""
    sources = sorted(info.sources, key=lambda source: not source.stale)
    lines = []
    for source in sources[:_MAX_LISTED_SOURCES]:
        revision = f" at {source.commit[:12]}" if source.commit else ""
        trees = format_count(source.trees, "tree")
        stale_note = f"; STALE: {source.stale}" if source.stale else ""
        lines.append(f"{source.name} = {source.location}{revision}, {trees}{stale_note}")
    if len(sources) > _MAX_LISTED_SOURCES:
        lines.append(_format_omission_note(len(sources) - _MAX_LISTED_SOURCES))
    return lines


def print_rejected(rejected_inputs: Sequence[Rejected], as_jsonl: bool) -> None:
    if as_jsonl:
        print_jsonl(rejected_inputs)
        return
    rows = [
        (rejected.source, rejected.path, rejected.line or "-", rejected.cause)
        for rejected in rejected_inputs
    ]
    print_table([("source", "path", "line", "cause"), *rows])


def print_hits(hits: Sequence[Hit], info: Info, max_excerpt_lines: int, as_jsonl: bool) -> None:
    """Print `hits` by query. If the store has several sources, locations include the source."""
    if as_jsonl:
        print_jsonl(hits)
        return
    source_names = {source.name for source in info.sources} if len(info.sources) > 1 else set()

    def format_location(tree: Tree) -> str:
        return tree.format_location(with_source=tree.source in source_names)

    for _, group in groupby(hits, lambda hit: id(hit.query)):
        query_hits: list[Hit] = list(group)
        rows = [
            (
                hit.rank,
                hit.edits,
                format_similarity(hit.similarity),
                hit.match.size,
                hit.match.name,
                format_location(hit.match),
            )
            for hit in query_hits
        ]
        header_line, *hit_lines = format_table(
            [("rank", "edits", "similarity", "nodes", "name", "place"), *rows]
        )
        query = query_hits[0].query
        print_line(f"{query.name} at {format_location(query)}, {format_count(query.size, 'node')}")
        _print_excerpt(query, max_excerpt_lines)
        print(f"\n{header_line}")
        for hit, hit_line in zip(query_hits, hit_lines, strict=True):
            print(hit_line)
            _print_excerpt(hit.match, max_excerpt_lines)
        print()


def _print_excerpt(tree: Tree, max_lines: int) -> None:
    for line in format_excerpt(tree, max_lines, _MAX_EXCERPT_LINE_LENGTH):
        print(f"      | {escape_for_terminal(line)}".rstrip())


def print_clones(
    clones: Clones[Any], output_format: str, is_gate: bool = False, finds_exact_copies: bool = False
) -> None:
    """Print `clones`. With `is_gate`, also list every unchecked input, which fails the check."""
    is_pair_list = bool(clones) and isinstance(clones[0], ClonePair)
    if output_format == "sarif":
        from treeembed.reports.sarif import build_sarif_log

        print(json.dumps(build_sarif_log(clones, is_gate)))
    elif output_format == "jsonl":
        print_jsonl(clones)
    elif is_pair_list:
        _print_clone_pairs(clones)
    else:
        _print_clone_groups(clones)
    if is_gate:
        # Standard output must remain valid JSONL or SARIF, so those formats use standard error.
        stream = sys.stdout if output_format == "table" else sys.stderr
        for rejected in clones.unchecked:
            message = f"could not be checked: {rejected.source}: {rejected}"
            print(escape_for_terminal(message), file=stream)
    if clones.small_tree_count:
        action = "checked for exact copies only" if finds_exact_copies else "left out"
        trees = format_count(clones.small_tree_count, "tree")
        print_note(f"{action}: {trees} under the size floor (--min-nodes)")
    if clones.skipped_test_count:
        print_note(f"left out: {format_count(clones.skipped_test_count, 'test')} (--skip-tests)")
    if clones.unchecked:
        inputs = format_count(len(clones.unchecked), "input")
        consequence = ", which fails --fail-on-new" if is_gate else ""
        print_note(f"{inputs} could not be checked{consequence}")
    print_note(_format_clone_summary(clones, "pair" if is_pair_list else "group"))


def _format_clone_summary(clones: Clones[Any], entry_noun: str) -> str:
    unverified_count = sum(not entry.verified for entry in clones)
    verified_entries = format_count(len(clones) - unverified_count, entry_noun)
    summary = f"{verified_entries} of clones" if clones else "no clones"
    summary += f" among {format_count(clones.trees, 'tree')}"
    if unverified_count:
        unverified_pairs = format_count(unverified_count, "pair")
        summary += f"; {unverified_pairs} past the limit of edit distance, unverified"
    return summary


def _format_similarity_cells(a: Tree, b: Tree, edit_count: int | None) -> tuple[str, str]:
    """Return the cells of the columns "edits" and "similarity"."""
    if edit_count is None:
        return "?", "unverified"
    return str(edit_count), format_similarity(compute_similarity(a, b, edit_count))


def _print_clone_pairs(pairs: Clones[ClonePair]) -> None:
    rows = [
        (
            *_format_similarity_cells(pair.a, pair.b, pair.edits),
            *(f"{pairs.format_location(tree)} {tree.name}" for tree in pair.members),
        )
        for pair in pairs
    ]
    print_table([("edits", "similarity", "a", "b"), *rows])


def _print_clone_groups(groups: Clones[CloneGroup]) -> None:
    for rank, group in enumerate(groups, 1):
        first_member = group.members[0]
        listed_members = group.members[:_MAX_LISTED_MEMBERS]
        rows = [("   edits", "similarity", "lines", "name", "place")]
        for member, edit_count in zip(listed_members, group.edits, strict=False):
            edits = similarity = ""
            if member is not first_member:
                edits, similarity = _format_similarity_cells(first_member, member, edit_count)
            line_count = str(member.end_line - member.start_line + 1)
            rows.append(
                (f"   {edits}", similarity, line_count, member.name, groups.format_location(member))
            )
        saving = f"saving {format_count(group.saving, 'node')}" if group.verified else "unverified"
        print(f"{rank}. {format_count(len(group.members), 'member')}, {saving}")
        print_table(rows)
        if omitted_count := len(group.members) - len(listed_members):
            print(f"   {_format_omission_note(omitted_count)}")
        print()


def print_deduplication(result: Deduplication, as_jsonl: bool) -> None:
    if result.unverified:
        pairs = format_count(result.unverified, "pair")
        print_note(f"{pairs} exceeded the edit distance limit, and caused no tree to be dropped")
    for reason, tree_count in result.uncompared.items():
        print_note(f"{format_count(tree_count, 'tree')} kept without comparison: {reason}")
    if result.unchecked:
        inputs = format_count(result.unchecked, "input")
        print_note(f"{inputs} with no tree kept; see the column `reason`")
    if as_jsonl:
        print_jsonl([result])
        return
    trees = format_count(result.trees, "tree")
    print_line(f"{result.out}: {trees}, {result.kept:,} kept, {result.dropped:,} dropped")


def print_distances(distances: Sequence[Distance], as_jsonl: bool) -> None:
    if as_jsonl:
        print_jsonl(distances)
        return
    rows = [
        (
            *(f"{tree.format_location()} {tree.name}" for tree in (pair.a, pair.b)),
            f"{pair.distance:.6g}",
        )
        for pair in distances
    ]
    print_table([("a", "b", "distance"), *rows])


def print_training(training: Training, as_jsonl: bool) -> None:
    if as_jsonl:
        print_jsonl([training])
        return
    resume_note = f", resumed at {training.resumed_at:,}" if training.resumed_at else ""
    print_line(
        f"{training.model}: {format_count(training.trees, 'tree')}, "
        f"{format_count(training.steps, 'step')}{resume_note}, "
        f"loss {training.loss:.3f}, {training.seconds:.0f} s"
    )
    if scores := training.scores:
        rows = [
            ("held-out accuracy", "model", "a rule with no learning"),
            ("position", f"{scores.position:.1%}", f"{scores.rule_position:.1%}"),
            ("parent", f"{scores.parent:.1%}", f"{scores.rule_parent:.1%}"),
        ]
        if scores.tree_class is not None:
            rows.append(("class", f"{scores.tree_class:.1%}", ""))
        print_table(rows)


def print_evaluations(evaluations: Sequence[Evaluation], as_jsonl: bool) -> None:
    if as_jsonl:
        print_jsonl(evaluations)
        return
    for part, group in groupby(evaluations, lambda evaluation: evaluation.part):
        part_evaluations = list(group)
        metrics = [
            metric
            for metric in _METRIC_HEADINGS
            if any(getattr(evaluation, metric) is not None for evaluation in part_evaluations)
        ]
        rows = [
            (evaluation.method, *(_format_score(getattr(evaluation, name)) for name in metrics))
            for evaluation in part_evaluations
        ]
        first = part_evaluations[0]
        print_line(f"{part}: {first.trees:,} distinct trees, {first.queries:,} queries")
        print_table([("method", *(_METRIC_HEADINGS[metric] for metric in metrics)), *rows])
        print()


def _format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.3f}"


def print_job_status(status: JobStatus, as_jsonl: bool) -> None:
    if as_jsonl:
        print_jsonl([status])
        return
    line = f"{status.id}: {status.state}"
    if status.exit_status is not None:
        line += f", exit status {status.exit_status}"
    if status.message:
        line += f"; {status.message}"
    print_line(line)
