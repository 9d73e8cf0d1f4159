"""Tables and JSONL on standard output, and notes on standard error."""

import json
import sys
from collections.abc import Iterable, Sequence

from treeembed.common.formatting import escape_control_characters


def escape_for_terminal(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)


def print_note(text: str) -> None:
    print(escape_for_terminal(text), file=sys.stderr)


def print_line(text: str) -> None:
    print(escape_for_terminal(text))


def print_jsonl(results: Iterable[object]) -> None:
    for result in results:
        print(json.dumps(result, default=_get_json_fields))


def _get_json_fields(result: object) -> dict[str, object]:
    """Return the fields of `result`, omitting `carried` if it is None."""
    return {
        name: value
        for name, value in vars(result).items()
        if name != "carried" or value is not None
    }


def format_table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[escape_for_terminal(str(cell)) for cell in row] for row in rows]
    column_widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, column_widths)).rstrip() for row in cells]


def print_table(rows: Sequence[Sequence[object]]) -> None:
    print(*format_table(rows), sep="\n")
