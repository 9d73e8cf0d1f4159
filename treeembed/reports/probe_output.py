"""The results of the `geometry` commands, as tables or JSONL."""

from collections.abc import Sequence

from treeembed.reports.terminal import print_jsonl, print_note, print_table
from treeembed.results.probing import Fit, ProbeScore, RelationDistance


def print_probe_result(
    result: Fit | Sequence[ProbeScore] | Sequence[RelationDistance], is_jsonl: bool
) -> None:
    if isinstance(result, Fit):
        print_note(
            f"{result.probe}: layer {result.layer} is the probe's default; "
            f"fitted in {result.seconds:.0f} s; these are held-out scores"
        )
        result = result.scores
    if is_jsonl:
        print_jsonl(result)
    elif result:
        rows = [[_format_cell(value) for value in vars(row).values()] for row in result]
        print_table([list(vars(result[0])), *rows])


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
