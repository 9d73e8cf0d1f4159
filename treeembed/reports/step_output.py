"""The output and exit status of the commands that can be steps of a job."""

import contextlib
import io
from typing import Any

from treeembed.common.exit_codes import EXIT_CHECK_FAILED, EXIT_SUCCESS
from treeembed.reports import comparison_output, output
from treeembed.results.comparison import Comparison
from treeembed.results.core import Clones, Deduplication, Run


def get_exit_status(spec: Any, result: Any) -> int:
    if isinstance(result, Clones):
        has_failed = spec.is_gate and bool(result or result.unchecked)
    else:
        has_failed = isinstance(result, Run) and bool(result.stale)
    return EXIT_CHECK_FAILED if has_failed else EXIT_SUCCESS


def format_result(spec: Any, result: Any, output_format: str, is_quiet: bool = False) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as buffer:
        print_result(spec, result, output_format, is_quiet)
    return buffer.getvalue()


def print_result(spec: Any, result: Any, output_format: str, is_quiet: bool = False) -> None:
    """Print `result` in `output_format`. `is_quiet` suppresses the notes on standard error."""
    as_jsonl = output_format == "jsonl"
    with contextlib.redirect_stderr(io.StringIO()) if is_quiet else contextlib.nullcontext():
        if isinstance(result, Run):
            output.print_run(result, spec.out, as_jsonl)
        elif isinstance(result, Deduplication):
            output.print_deduplication(result, as_jsonl)
        elif isinstance(result, Clones):
            output.print_clones(result, output_format, spec.is_gate, spec.finds_exact_copies)
        elif isinstance(result, Comparison):
            comparison_output.print_comparison(result, spec.explain, spec.diversity, as_jsonl)
        else:
            output.print_training(result, as_jsonl)
