"""The figures of a comparison: a t-SNE map of trees, diameter curves, and diversity."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from treeembed.reports.figures import (
    WHITE_OUTLINE,
    add_point_labels,
    create_figure,
    format_label,
    freeze_layout,
)
from treeembed.reports.legend import MAX_LABELLED_SETS, Legend
from treeembed.results.diversity import Diversity
from treeembed.results.explanation import MapPoint

# The map gets a zoomed panel if there are at least this many centroids, and their standard
# deviation is below this fraction of the points'.
_MIN_ZOOMED_CENTROIDS = 5
_MAX_ZOOMED_STD_RATIO = 0.25
_DIVERSITY_AXIS_LABELS = ("mean pairwise distance", "mean nearest-neighbor distance")


def plot_tree_map(points: Sequence[MapPoint], legend: Legend) -> Figure:
    """Plot `points` and each set's centroid. Tightly clustered centroids get a zoomed panel."""
    positions = np.array([(point.x, point.y) for point in points])
    point_sets = np.array([point.set for point in points])
    set_names = list(dict.fromkeys(point_sets.tolist()))
    centroids = np.array([positions[point_sets == name].mean(axis=0) for name in set_names])
    legend = legend.select_sets(set_names)
    has_labels = len(set_names) <= MAX_LABELLED_SETS
    has_zoomed_panel = (
        has_labels
        and len(set_names) >= _MIN_ZOOMED_CENTROIDS
        and centroids.std(0).max() < _MAX_ZOOMED_STD_RATIO * positions.std(0).max()
    )
    panel_widths = [9, 7] if has_zoomed_panel else [9]
    figure = create_figure(sum(panel_widths) + legend.width_inches, 7.5, layout="constrained")
    panels = figure.subplots(1, len(panel_widths), squeeze=False, width_ratios=panel_widths)[0]
    # A random drawing order prevents the last set from covering the others.
    draw_order = np.random.default_rng(0).permutation(len(points))
    point_colors = [legend.get_color(name) for name in point_sets[draw_order]]
    panels[0].scatter(*positions[draw_order].T, s=9, c=point_colors, alpha=0.6, linewidths=0)
    centroid_colors = [legend.get_color(name) for name in set_names]
    centroid_style: dict[str, Any] = {"marker": "X", "edgecolors": "black", "linewidths": 0.6}
    for axes in panels:
        marker_size = 130 if has_labels and axes is panels[-1] else 35
        axes.scatter(*centroids.T, s=marker_size, c=centroid_colors, **centroid_style)
    panels[0].margins(0.02)
    panels[0].set_axis_off()
    if has_zoomed_panel:
        panels[1].set(title="centroids (zoomed)", xmargin=0.2, ymargin=0.05, xticks=[], yticks=[])
        panels[1].spines[:].set(visible=True, color="0.8")
    legend.add_to_figure(figure)
    freeze_layout(figure)
    if has_labels:
        labels = [legend.labels[name] for name in set_names]
        add_point_labels(panels[-1], centroids, labels, path_effects=WHITE_OUTLINE)
    return figure


def plot_diameters(curves: Mapping[str, Mapping[int, float]], legend: Legend) -> Figure:
    """Plot `curves`, which maps each set's name to its diameter by maximum tree size."""
    legend = legend.select_sets(curves)
    height = max(4.5, 0.2 * legend.row_count + 0.4)
    figure = create_figure(7.5 + legend.width_inches, height, layout="constrained")
    axes = figure.subplots()
    has_many_sets = len(curves) > MAX_LABELLED_SETS
    for name, curve in curves.items():
        axes.plot(
            list(curve),
            list(curve.values()),
            color=legend.get_color(name),
            alpha=0.45 if has_many_sets else 0.9,
            linewidth=0.7 if has_many_sets else 1.3,
        )
    max_tree_sizes = [max(curve) for curve in curves.values()]
    axes.set_xlim(0, min(1.5 * np.median(max_tree_sizes), max(max_tree_sizes) + 1))
    axes.set(xlabel="maximum tree size (nodes)", ylabel="diameter", ylim=(0, None))
    legend.add_to_figure(figure)
    freeze_layout(figure)
    return figure


def plot_diversity(results: Sequence[Diversity], legend: Legend) -> Figure:
    """Plot both measures of each set with their 95% intervals, by descending mean distance."""
    results = sorted(results, key=lambda result: result.mean_distance)
    labels = [format_label(legend.labels[result.set]) for result in results]
    width = 6.5 + 0.08 * max(map(len, labels))
    figure = create_figure(width, 0.9 + 0.18 * len(results), layout="constrained")
    colors = [legend.get_color(result.set) for result in results]
    rows = np.arange(len(results))
    estimates = np.array([result.get_estimates() for result in results], float).transpose(1, 2, 0)
    panels = figure.subplots(1, 2)
    for axes, (values, lows, highs), label in zip(
        panels, estimates, _DIVERSITY_AXIS_LABELS, strict=True
    ):
        axes.hlines(rows, lows, highs, colors="0.3", linewidth=1)
        axes.scatter(values, rows, s=22, c=colors, zorder=2)
        axes.set(xlabel=label, ylim=(-0.7, len(results) - 0.3), yticks=[])
        axes.locator_params("x", nbins=5)
        # One very wide interval is clipped, or it would compress all the others.
        margin = 2 * np.median(np.nan_to_num(highs - lows)) + np.ptp(values) / 2
        left, right = axes.get_xlim()
        if margin:
            axes.set_xlim(max(left, values.min() - margin), min(right, values.max() + margin))
    panels[0].set_yticks(rows, labels)
    freeze_layout(figure)
    return figure
