"""The pairs of a comparison that are reported in detail, which bounds the size of the output."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from threadpoolctl import threadpool_limits

from treeembed.common.progress import Progress
from treeembed.common.threads import get_core_count
from treeembed.execution.local_executor import LocalExecutor
from treeembed.results.comparison import Comparison, SetPair
from treeembed.results.paired import PairedComparison

Result = TypeVar("Result")
# With more pairs than this, only the pair of each set and its nearest neighbor is explained.
MAX_EXPLAINED_PAIRS = 300
# With more pairs than this, only the requested pair has its complete tables.
MAX_COMPLETE_PAIRS = 10


def select_explained_pairs(
    comparison: Comparison, requested_names: Sequence[str] | None
) -> list[SetPair]:
    """Return the pair of `requested_names` first, and then others by ascending divergence."""
    pairs = sorted(comparison, key=lambda pair: pair.divergence)
    if len(pairs) > MAX_EXPLAINED_PAIRS:
        nearest_pairs = {name: pair for pair in reversed(pairs) for name in (pair.a, pair.b)}
        pairs = [
            pair
            for pair in pairs
            if pair in (nearest_pairs[pair.a], nearest_pairs[pair.b])
            or is_requested_pair(pair, requested_names)
        ]
    return sorted(pairs, key=lambda pair: not is_requested_pair(pair, requested_names))


def select_complete_pairs(
    comparison: Comparison, requested_names: Sequence[str] | None
) -> list[SetPair]:
    if len(comparison) <= MAX_COMPLETE_PAIRS:
        return list(comparison)
    return [pair for pair in comparison if is_requested_pair(pair, requested_names)]


def is_requested_pair(pair: SetPair, requested_names: Sequence[str] | None) -> bool:
    return {pair.a, pair.b} == set(requested_names or ())


def map_pairs(
    function: Callable[[str, str], Result],
    pairs: Sequence[SetPair],
    step_name: str,
    progress: Progress,
) -> dict[SetPair, Result]:
    """Call `function` concurrently with the names of each pair's sets."""
    results = {}
    with (
        progress.track_step(step_name, len(pairs), "pairs") as advance_progress,
        threadpool_limits(max(1, get_core_count() // max(len(pairs), 1))),
    ):
        values = LocalExecutor().map_tasks(lambda pair: function(pair.a, pair.b), pairs)
        for pair, value in zip(pairs, values, strict=True):
            results[pair] = value
            advance_progress(1)
    return results


def compare_aligned_sentences(
    comparison: Comparison, requested_names: Sequence[str] | None
) -> dict[SetPair, PairedComparison]:
    """Return the results of `paired=True`. Only a complete pair keeps all its sentences."""
    if not comparison.settings["paired"]:
        return {}
    complete_pairs = select_complete_pairs(comparison, requested_names)
    results = {}
    for pair in comparison:
        if pair.is_aligned:
            result = comparison.compare_sentences(pair.a, pair.b)
            if pair not in complete_pairs:
                result = replace(result, sentences=result.sentences[: len(result.examples)])
            results[pair] = result
    return results
