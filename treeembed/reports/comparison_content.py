"""The results, figures and tables that the output directory and the page of a comparison share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from treeembed.common.progress import Progress
from treeembed.readers.set_metadata import SetLabel
from treeembed.reports import comparison_figures, comparison_tables, pair_selection
from treeembed.reports.dendrogram import Dendrogram, build_dendrogram, format_newick
from treeembed.reports.figures import serialize_figure, use_report_style
from treeembed.reports.heat_map import plot_heat_map
from treeembed.reports.legend import Legend
from treeembed.results.comparison import Comparison, SetPair
from treeembed.results.diversity import Diversity, Overlap
from treeembed.results.explanation import MapPoint
from treeembed.results.keyness import Keyness
from treeembed.results.paired import PairedComparison

MATRIX_FILE_STEMS = ("divergence", "distance", "jensen-shannon")
_UNMATCHED_SUFFIX = "-unmatched"
_TOP_KEYNESS_ROW_COUNT = 100


class ReportContent(NamedTuple):
    """Everything but the explanations, which only the page has.

    Attributes:
        comparisons: The comparisons by file name suffix. The main one is first, with the suffix "".
        dendrograms: The clustering of each of `comparisons`.
        complete_keyness: The tables in `keyness.csv`.
        figures: The figures by file name stem.
        files: The content of each file, by name.
    """

    comparisons: dict[str, Comparison]
    dendrograms: dict[str, Dendrogram]
    legend: Legend
    explained_pairs: list[SetPair]
    map_points: list[MapPoint]
    diversity: list[Diversity]
    overlaps: dict[SetPair, Overlap]
    paired: dict[SetPair, PairedComparison]
    complete_keyness: list[Keyness]
    figures: dict[str, Figure]
    files: dict[str, bytes]


def build_report_content(
    comparison: Comparison,
    requested_names: Sequence[str] | None,
    set_labels: Mapping[str, SetLabel],
    progress: Progress,
) -> ReportContent:
    comparisons = {"": comparison}
    if comparison.unmatched:
        comparisons[_UNMATCHED_SUFFIX] = comparison.unmatched
    pairs = pair_selection.select_explained_pairs(comparison, requested_names)
    complete_pairs = pair_selection.select_complete_pairs(comparison, requested_names)
    content = ReportContent(
        comparisons=comparisons,
        dendrograms={suffix: build_dendrogram(variant) for suffix, variant in comparisons.items()},
        legend=Legend.from_comparison(comparison, set_labels),
        explained_pairs=pairs,
        map_points=comparison.map(),
        diversity=comparison.measure_diversity(),
        overlaps=pair_selection.map_pairs(comparison.measure_overlap, pairs, "overlap", progress),
        paired=pair_selection.compare_aligned_sentences(comparison, requested_names),
        complete_keyness=[comparison.compute_keyness(pair.a, pair.b) for pair in complete_pairs],
        figures={},
        files={},
    )
    content.figures.update(_plot_figures(content))
    for stem, figure in content.figures.items():
        for image_format in ("svg", "png"):
            content.files[f"{stem}.{image_format}"] = serialize_figure(figure, image_format)
    content.files.update(_encode_tables(content))
    if len(complete_pairs) < len(comparison):
        content.files["keyness-top.csv"] = _encode_top_keyness(comparison, pairs, progress)
    return content


def _plot_figures(content: ReportContent) -> dict[str, Figure]:
    legend = content.legend
    diameters = content.comparisons[""].diameters()
    with use_report_style():
        return {
            f"heat-map{suffix}": plot_heat_map(variant, content.dendrograms[suffix], legend)
            for suffix, variant in content.comparisons.items()
        } | {
            "diversity": comparison_figures.plot_diversity(content.diversity, legend),
            "map": comparison_figures.plot_tree_map(content.map_points, legend),
            "diameters": comparison_figures.plot_diameters(diameters, legend),
        }


def _encode_tables(content: ReportContent) -> dict[str, bytes]:
    files = {
        "map.csv": comparison_tables.encode_map_csv(content.map_points),
        "diversity.csv": comparison_tables.encode_results_csv(content.diversity),
        "overlap.csv": comparison_tables.encode_results_csv(list(content.overlaps.values())),
    }
    for suffix, variant in content.comparisons.items():
        files[f"pairs{suffix}.csv"] = comparison_tables.encode_pairs_csv(variant)
        for stem in MATRIX_FILE_STEMS:
            statistic = stem.replace("-", "_")
            files[f"{stem}{suffix}.csv"] = comparison_tables.encode_matrix_csv(variant, statistic)
        linkage, support = content.dendrograms[suffix]
        labels = [content.legend.labels[name] for name in variant.names]
        files[f"dendrogram{suffix}.nwk"] = format_newick(linkage, labels, support).encode()
    if content.complete_keyness:
        files["keyness.csv"] = comparison_tables.encode_keyness_csv(content.complete_keyness)
    if content.paired:
        files["paired.csv"] = comparison_tables.encode_paired_csv(content.paired.values())
    return files


def _encode_top_keyness(
    comparison: Comparison, pairs: Sequence[SetPair], progress: Progress
) -> bytes:
    def compute_top_rows(a: str, b: str) -> Keyness:
        keyness = comparison.compute_keyness(a, b)
        # A slice would keep the whole table in memory.
        top_rows = np.arange(min(len(keyness), _TOP_KEYNESS_ROW_COUNT))
        return replace(keyness, table=keyness.table.take(top_rows))

    tables = pair_selection.map_pairs(compute_top_rows, pairs, "keyness", progress)
    return comparison_tables.encode_keyness_csv(list(tables.values()))
