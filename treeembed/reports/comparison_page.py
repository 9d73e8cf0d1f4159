"""The HTML report of a comparison: one self-contained page."""

import base64
import gzip
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import leaves_list

from treeembed.common.formatting import escape_control_characters
from treeembed.common.progress import Progress
from treeembed.readers import conllu
from treeembed.reports.comparison_content import MATRIX_FILE_STEMS, ReportContent
from treeembed.reports.comparison_text import (
    describe_method,
    format_diversity,
    format_interval,
    format_p_value,
    list_untested_reasons,
)
from treeembed.reports.diagrams import FONT_SIZES
from treeembed.reports.explanation_views import ExplanationViewBuilder, format_pair_key
from treeembed.reports.pair_selection import map_pairs
from treeembed.reports.templating import extract_svg_element, render_page
from treeembed.results.comparison import Comparison, SetInfo, SetPair
from treeembed.results.explanation import MapPoint

_MAX_TOOLTIP_LENGTH = 300
# A larger file is embedded with gzip, and the page's script decompresses it.
_MAX_UNCOMPRESSED_BYTES = 500_000


class _Download(NamedTuple):
    base64_content: str
    is_compressed: bool


class _HeatMapView(NamedTuple):
    figure_name: str
    data_file_names: list[str]
    is_length_matched: bool
    method_description: str
    length_correlation: float | None
    untested_reasons: list[str]


class _SetRow(NamedTuple):
    label: str
    info: SetInfo
    nearest_label: str
    nearest_divergence: float
    diversity_cells: tuple[str, str]


def render_comparison_page(content: ReportContent, progress: Progress) -> str:
    """Return the page. The first of `content.explained_pairs` is initially selected."""
    comparison = content.comparisons[""]
    view_builder = ExplanationViewBuilder(content)
    explanations = map_pairs(comparison.explain, content.explained_pairs, "explaining", progress)
    views = [view_builder.build_view(*item) for item in explanations.items()]
    languages = {point.tree.language for point in content.map_points}
    is_treebank = languages == {conllu.LANGUAGE}
    return render_page(
        "comparison_page",
        has_script=True,
        font_sizes=FONT_SIZES,
        tree_noun="sentence" if is_treebank else "tree",
        node_noun="word" if is_treebank else "node",
        has_dependency_trees=view_builder.has_dependency_trees,
        sets=_build_set_rows(content),
        diversity_sample_size=content.diversity[0].sample,
        excluded_sets=comparison.left_out,
        unmatched_set_names=comparison.unmatched.names if comparison.unmatched else [],
        heat_maps=[_build_heat_map_view(content, suffix) for suffix in content.comparisons],
        explanations=views,
        examples=view_builder.examples,
        has_unexplained_pairs=len(views) < len(comparison),
        svg_elements={
            name: extract_svg_element(content.files[f"{name}.svg"]) for name in content.figures
        },
        file_names=list(content.files),
        encode_file=lambda name: _encode_download(content.files[name]),
        tooltip_data=_build_tooltip_data(content),
    )


def _encode_download(file_content: bytes) -> _Download:
    is_compressed = len(file_content) > _MAX_UNCOMPRESSED_BYTES
    if is_compressed:
        file_content = gzip.compress(file_content, compresslevel=6, mtime=0)
    return _Download(base64.b64encode(file_content).decode(), is_compressed)


def _build_heat_map_view(content: ReportContent, suffix: str) -> _HeatMapView:
    comparison = content.comparisons[suffix]
    is_length_matched = comparison.settings["match_lengths"]
    csv_names = [f"{stem}{suffix}.csv" for stem in (*MATRIX_FILE_STEMS, "pairs")]
    return _HeatMapView(
        figure_name=f"heat-map{suffix}",
        data_file_names=[*csv_names, f"dendrogram{suffix}.nwk"],
        is_length_matched=is_length_matched,
        method_description=describe_method(comparison),
        length_correlation=None if is_length_matched else _compute_length_correlation(comparison),
        untested_reasons=list_untested_reasons(comparison),
    )


def _compute_length_correlation(comparison: Comparison) -> float | None:
    """Return Pearson's r of length distance and divergence, or None if it is not meaningful."""
    length_distances = np.array([pair.length_distance for pair in comparison])
    divergences = np.array([pair.divergence for pair in comparison])
    if len(comparison) <= 2 or not length_distances.std() or not divergences.std():
        return None
    return float(np.corrcoef(length_distances, divergences)[0, 1])


def _build_set_rows(content: ReportContent) -> list[_SetRow]:
    comparison, legend = content.comparisons[""], content.legend
    # The infinite diagonal prevents a set from being its own nearest neighbor.
    divergences = comparison.matrix() + np.diag([np.inf] * len(comparison.sets))
    labels = [legend.labels[name] for name in comparison.names]
    return [
        _SetRow(label, info, labels[row.argmin()], row.min(), format_diversity(diversity))
        for label, info, row, diversity in zip(
            labels, comparison.sets, divergences, content.diversity, strict=True
        )
    ]


def _build_tooltip_data(content: ReportContent) -> dict[str, Any]:
    """Return the script's data. Coordinates are fractions of the figure's size."""
    set_indices = content.legend.set_indices
    heat_maps = {}
    for suffix, comparison in content.comparisons.items():
        figure_name = f"heat-map{suffix}"
        leaf_order = leaves_list(content.dendrograms[suffix].linkage)
        heat_maps[figure_name] = {
            "bounds": content.figures[figure_name].axes[0].get_position().bounds,
            "setIndices": [set_indices[comparison.names[index]] for index in leaf_order],
            "pairs": {
                format_pair_key(pair, set_indices): _format_statistics(pair) for pair in comparison
            },
        }
    map_figure = content.figures["map"]
    data_to_figure = map_figure.axes[0].transData + map_figure.transFigure.inverted()
    positions = data_to_figure.transform([(point.x, point.y) for point in content.map_points])
    return {
        "labels": [escape_control_characters(label) for label in content.legend.labels.values()],
        "heatMaps": heat_maps,
        "points": [
            [*position, set_indices[point.set], _format_tooltip(point)]
            for position, point in zip(positions.round(4).tolist(), content.map_points, strict=True)
        ],
    }


def _format_statistics(pair: SetPair) -> list[str]:
    return [
        f"{pair.divergence:.3g}",
        format_interval(pair.low, pair.high),
        f"{pair.jensen_shannon:.3g}",
        f"{pair.distance:.3g}",
        format_p_value(pair, is_adjusted=True, bound_sign="≤ "),
    ]


def _format_tooltip(point: MapPoint) -> str:
    single_line = " ".join((point.tree.text or point.tree.place).split())
    return escape_control_characters(single_line[:_MAX_TOOLTIP_LENGTH])
