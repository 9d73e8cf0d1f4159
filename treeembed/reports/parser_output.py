"""Prints parser scores, as tables or as JSONL."""

from collections.abc import Sequence

from treeembed.reports.excerpts import truncate_text
from treeembed.reports.terminal import print_jsonl, print_line, print_table
from treeembed.results.parser_scores import ParserScore

_METRICS = ("uas", "las", "clas")


def print_parser_scores(scores: Sequence[ParserScore], as_jsonl: bool, by_relation: bool) -> None:
    if as_jsonl:
        print_jsonl(scores)
        return
    rows = [
        (
            score.system,
            f"{score.sentences:,}",
            *(
                f"{getattr(score, metric):.2f} [{low:.2f}, {high:.2f}]"
                for metric, (low, high) in score.intervals.items()
            ),
            f"{score.edits:.2f}",
            f"{score.distance:.3f}",
        )
        for score in scores
    ]
    print_table([("system", "sentences", *_METRICS, "edits", "distance"), *rows])
    print_line(f"95% intervals are from a bootstrap over {scores[0].resampled}s")
    if len(scores) > 1:
        print()
        _print_differences(scores)
    if by_relation:
        print()
        _print_relations(scores)
    for score in scores:
        if score.worst:
            print()
            _print_worst_sentences(score)


def _print_differences(scores: Sequence[ParserScore]) -> None:
    """Print each system's differences from the first one."""
    rows = [
        (
            score.system,
            difference.metric,
            f"{difference.difference:+.2f} [{difference.low:+.2f}, {difference.high:+.2f}]",
            f"{'<= ' if difference.is_p_bound else ''}{difference.p_value:.3f}",
        )
        for score in scores[1:]
        for difference in score.differences[: len(_METRICS)]
    ]
    print_table([("system", "metric", f"minus {scores[0].system} (paired)", "p"), *rows])


def _print_relations(scores: Sequence[ParserScore]) -> None:
    f1_by_system = [{row.relation: row.f1 for row in score.relations} for score in scores]
    gold_counts = {row.relation: row.gold_count for score in scores for row in score.relations}
    rows = [
        (relation, f"{gold_count:,}", *(f"{f1.get(relation, 0):.2f}" for f1 in f1_by_system))
        for relation, gold_count in gold_counts.items()
    ]
    print_table([("relation", "gold words", *(f"F1 of {score.system}" for score in scores)), *rows])


def _print_worst_sentences(score: ParserScore) -> None:
    rows = [
        (
            sentence.gold.place,
            sentence.edits,
            f"{sentence.distance:.2f}",
            f"{len(sentence.wrong)} of {sentence.gold.size}",
            truncate_text(sentence.gold.text),
        )
        for sentence in score.worst
    ]
    print_table([(f"worst of {score.system}", "edits", "distance", "wrong", "text"), *rows])
