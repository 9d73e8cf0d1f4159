"""Prints a comparison of sets, as tables or as JSONL."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from treeembed.common.progress import Progress
from treeembed.reports import comparison_text, pair_selection
from treeembed.reports.excerpts import extract_marked_line, truncate_text
from treeembed.reports.terminal import print_jsonl, print_line, print_note, print_table
from treeembed.results.comparison import Comparison, SetPair
from treeembed.results.diversity import Diversity, Overlap
from treeembed.results.explanation import Construction, Explanation, Move
from treeembed.results.paired import PairedComparison


class _Details(NamedTuple):
    """The optional results to print. Each dictionary is empty if its results are not requested."""

    unmatched_pairs: dict[tuple[str, str], SetPair]
    explanations: dict[SetPair, Explanation]
    overlaps: dict[SetPair, Overlap]
    diversity: dict[str, Diversity]
    paired: dict[SetPair, PairedComparison]


def print_comparison(
    comparison: Comparison,
    explained_names: Sequence[str] | None,
    shows_diversity: bool,
    as_jsonl: bool,
) -> None:
    """Print `comparison`, with an explanation of the two sets in `explained_names`.

    A table of only one pair includes its explanation and the diversity by default.
    """
    for name, reason in comparison.left_out.items():
        print_note(f"left out {name}: {reason}")
    if len(comparison) == 1 and not as_jsonl:
        explained_names, shows_diversity = explained_names or comparison.names, True
    details = _collect_details(comparison, explained_names, shows_diversity)
    if as_jsonl:
        _print_pairs_jsonl(comparison, details)
        return
    _print_pair_table(comparison, details)
    for reason in comparison_text.list_untested_reasons(comparison):
        print_line(f"No p-value or interval: {reason}.")
    print()
    _print_set_table(comparison, details)
    for pair, explanation in details.explanations.items():
        print()
        print_line(comparison_text.describe_overlap(details.overlaps[pair], {}))
        _print_explanation(explanation)
    for pair in pair_selection.select_complete_pairs(comparison, explained_names):
        if pair in details.paired:
            _print_sentence_pairs(details.paired[pair])
    print()
    print_line(comparison_text.describe_method(comparison))


def _collect_details(
    comparison: Comparison, explained_names: Sequence[str] | None, shows_diversity: bool
) -> _Details:
    pairs = [pair for pair in comparison if pair_selection.is_requested_pair(pair, explained_names)]
    explanations = {pair: comparison.explain(pair.a, pair.b) for pair in pairs}
    diversity = {}
    if shows_diversity:
        pairs = pair_selection.select_explained_pairs(comparison, explained_names)
        diversity = {result.set: result for result in comparison.measure_diversity()}
    return _Details(
        {(pair.a, pair.b): pair for pair in comparison.unmatched or ()},
        explanations,
        pair_selection.map_pairs(comparison.measure_overlap, pairs, "overlap", Progress(False)),
        diversity,
        pair_selection.compare_aligned_sentences(comparison, explained_names),
    )


def _print_pairs_jsonl(comparison: Comparison, details: _Details) -> None:
    set_hashes = {info.name: info.hash for info in comparison.sets}
    for pair in comparison:
        record: dict[str, Any] = vars(pair) | {
            "p_is_bound": comparison_text.is_p_value_bound(pair),
            "a_hash": set_hashes[pair.a],
            "b_hash": set_hashes[pair.b],
        }
        if details.unmatched_pairs:
            record["unmatched"] = details.unmatched_pairs.get((pair.a, pair.b))
        if pair in details.explanations:
            record["explanation"] = details.explanations[pair]
        if pair in details.overlaps:
            record["overlap"] = details.overlaps[pair]
        if details.diversity:
            record["a_diversity"] = details.diversity[pair.a]
            record["b_diversity"] = details.diversity[pair.b]
        if paired := details.paired.get(pair):
            record["paired"] = {
                name: value for name, value in vars(paired).items() if name != "examples"
            }
        record["settings"] = comparison.settings
        record["left_out"] = list(comparison.left_out)
        print_jsonl([record])


def _print_pair_table(comparison: Comparison, details: _Details) -> None:
    has_overlap_columns = len(details.overlaps) > 1
    rows = []
    for pair in comparison:
        row = {
            "a": pair.a,
            "b": pair.b,
            "distance": f"{pair.distance:.3f}",
            "divergence": f"{pair.divergence:z.3f}",
            "95% interval": comparison_text.format_interval(pair.low, pair.high),
            "p": comparison_text.format_p_value(pair, is_adjusted=False),
            "adjusted": comparison_text.format_p_value(pair, is_adjusted=True),
            "Jensen-Shannon": f"{pair.jensen_shannon:.3f}",
        }
        if unmatched_pair := details.unmatched_pairs.get((pair.a, pair.b)):
            row["unmatched divergence"] = f"{unmatched_pair.divergence:z.3f}"
        if paired := details.paired.get(pair):
            row["paired divergence"] = f"{paired.mean_divergence:.3f}"
        if has_overlap_columns and (overlap := details.overlaps.get(pair)):
            row["precision"] = f"{overlap.precision:.2f}"
            row["recall"] = f"{overlap.recall:.2f}"
            row["b is"] = overlap.relationship or comparison_text.MISSING_VALUE
        rows.append(row)
    _print_rows(rows)


def _print_set_table(comparison: Comparison, details: _Details) -> None:
    rows = []
    for info in comparison.sets:
        row = {
            "set": info.name,
            "trees": f"{info.trees:,}",
            "mean length": f"{info.mean_length:.1f}",
            "floor": f"{info.floor:.3f}",
            "hash": info.hash[:16],
        }
        if info.documents:
            row["documents"] = f"{info.documents:,}"
        if diversity := details.diversity.get(info.name):
            cells = comparison_text.format_diversity(diversity)
            row["diversity: mean distance"], row["nearest-neighbor distance"] = cells
        rows.append(row)
    _print_rows(rows)


def _print_rows(rows: Sequence[dict[str, str]]) -> None:
    """Print a table whose columns are the keys of `rows`. A row may lack some."""
    header = list({key: None for row in sorted(rows, key=len, reverse=True) for key in row})
    cells = ([row.get(key, comparison_text.MISSING_VALUE) for key in header] for row in rows)
    print_table([header, *cells])


def _print_explanation(explanation: Explanation) -> None:
    if explanation.note:
        print()
        print_line(explanation.note)
    _print_constructions(explanation.a, explanation.more_in_a or explanation.untested_in_a)
    _print_constructions(explanation.b, explanation.more_in_b or explanation.untested_in_b)
    print()
    print_table(
        [
            ("highest transport cost in", "distance", "nodes", "location", "text"),
            *(_format_move_row(explanation.a, move) for move in explanation.moved_from_a),
            *(_format_move_row(explanation.b, move) for move in explanation.moved_from_b),
        ]
    )


def _print_constructions(set_name: str, constructions: Sequence[Construction]) -> None:
    print()
    if not constructions:
        print_line(f"No construction is significantly more frequent in {set_name}.")
        return
    rows = [
        {
            f"more in {set_name}": construction.name,
            "per 1,000": f"{construction.rate:.1f}",
            "other": f"{construction.other_rate:.1f}",
            "effect": f"{construction.effect:.2f}",
            "adjusted p": comparison_text.format_asymptotic_p_value(construction.p_adjusted),
            "example": truncate_text(extract_marked_line(construction.example)),
        }
        for construction in constructions
    ]
    _print_rows(rows)


def _format_move_row(set_name: str, move: Move) -> tuple[object, ...]:
    tree = move.start.tree
    return set_name, f"{move.distance:.2f}", tree.size, tree.place, truncate_text(tree.text)


def _print_sentence_pairs(paired: PairedComparison) -> None:
    rows = [("most divergent translations", "divergence", "set", "text")]
    for pair in paired.sentences[: len(paired.examples)]:
        rows.append((pair.id, f"{pair.divergence:.3f}", paired.a, truncate_text(pair.a.text)))
        rows.append(("", "", paired.b, truncate_text(pair.b.text)))
    print()
    print_table(rows)
