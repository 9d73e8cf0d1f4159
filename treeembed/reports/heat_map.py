"""The heat map of the divergence matrix, with its dendrogram."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from treeembed.reports.dendrogram import Dendrogram
from treeembed.reports.figures import (
    create_figure,
    format_label,
)
from treeembed.reports.legend import Legend
from treeembed.results.comparison import Comparison
from treeembed.results.explanation import SIGNIFICANCE_LEVEL

# With more sets than this, the cells of the heat map do not display their values.
_MAX_ANNOTATED_SETS = 12
_MAX_VECTOR_MARKERS = 5000
# Lower bootstrap support is not displayed, as is customary.
_MIN_DISPLAYED_SUPPORT = 50


def plot_heat_map(comparison: Comparison, dendrogram: Dendrogram, legend: Legend) -> Figure:
    """Plot the divergence matrix with its dendrogram. The figure's first axes contain the matrix.

    The figure grows with the number of sets, so the font size is constant. Sizes are in inches.
    """
    leaf_order = hierarchy.leaves_list(dendrogram.linkage)
    legend = legend.select_sets(comparison.names)
    set_count = len(comparison.sets)
    set_names = [comparison.names[index] for index in leaf_order]
    labels = [format_label(legend.labels[name]) for name in set_names]
    matrix_size = set_count * float(np.clip(6.5 / set_count, 0.14, 0.6))
    label_margin = max(0.35 + 0.08 * max(map(len, labels)), 0.7)
    dendrogram_width = 1.2 + matrix_size / 5
    legend_width = legend.width_inches if legend.has_groups else 0
    width = max(dendrogram_width + matrix_size + label_margin + legend_width + 0.3, 4.5)
    height = max(label_margin + matrix_size + 1.05, 0.2 * legend.row_count + 0.5)
    matrix_bottom = height - 0.9 - matrix_size
    figure = create_figure(width, height)

    def add_axes(*bounds_inches: float) -> Axes:
        return figure.add_axes(tuple(np.array(bounds_inches) / [width, height, width, height]))

    matrix_axes = add_axes(dendrogram_width + 0.2, matrix_bottom, matrix_size, matrix_size)
    cell_order = np.ix_(leaf_order, leaf_order)
    divergences = comparison.matrix().clip(0)[cell_order]
    color_norm = PowerNorm(0.5, 0, divergences.max() or 1)
    image = matrix_axes.imshow(divergences, "viridis_r", color_norm, interpolation="none")
    matrix_axes.set_xticks(range(set_count), labels, rotation=90)
    matrix_axes.set_yticks(range(set_count), labels)
    matrix_axes.tick_params(length=0, labelleft=False, labelright=True)
    matrix_axes.spines[:].set_visible(False)
    marker_notes = _annotate_cells(
        matrix_axes, comparison.matrix()[cell_order], comparison.matrix("p_adjusted")[cell_order]
    )
    figure.text(0.15 / width, 0.08 / height, "     ".join(marker_notes), fontsize=7)

    colorbar_axes = add_axes(0.3, height - 0.5, 3.6, 0.12)
    # Evenly spaced on the square-root scale, so that the labels do not overlap.
    ticks = color_norm.inverse(np.linspace(0, 1, 6))
    figure.colorbar(image, colorbar_axes, orientation="horizontal", ticks=ticks, format="{x:.2g}")
    condition = ", lengths matched" if comparison.settings["match_lengths"] else ""
    title = f"Sinkhorn divergence{condition} (square-root scale)"
    colorbar_axes.set_title(title, loc="left", fontsize=9)
    colorbar_axes.tick_params(labelsize=7)

    dendrogram_axes = add_axes(0.15, matrix_bottom, dendrogram_width - 0.15, matrix_size)
    _plot_dendrogram(dendrogram_axes, dendrogram, leaf_order)
    if legend.has_groups:
        group_axes = add_axes(dendrogram_width + 0.04, matrix_bottom, 0.12, matrix_size)
        group_colors = [[legend.get_color(name)] for name in set_names]
        group_axes.imshow(group_colors, aspect="auto", interpolation="none")
        group_axes.set_axis_off()
        legend.add_to_figure(figure, "upper right")
    return figure


def _annotate_cells(axes: Axes, values: np.ndarray, p_values: np.ndarray) -> list[str]:
    """Write each value, in parentheses if insignificant and with a dagger if untested.

    A large matrix gets only a dot on an insignificant cell, and a cross on an untested one.

    Returns:
        An explanation of each marker that is used.
    """
    is_off_diagonal = ~np.eye(len(values), dtype=bool)
    is_insignificant = (p_values > SIGNIFICANCE_LEVEL) & is_off_diagonal
    is_untested = np.isnan(p_values)
    is_dark = values > 0.2 * (max(values.max(), 0) or 1)
    is_large = len(values) > _MAX_ANNOTATED_SETS
    notes = []
    if is_insignificant.any():
        notes.append(f"{'•' if is_large else '( )'} adjusted p > {SIGNIFICANCE_LEVEL}")
    if is_untested.any():
        notes.append(f"{'x' if is_large else '†'} too few documents for a test")
    if is_large:
        for marker, is_marked in ((".", is_insignificant), ("x", is_untested)):
            for color, has_color in (("white", is_dark), ("0.15", ~is_dark)):
                rows, columns = (is_marked & has_color).nonzero()
                is_dense = len(rows) > _MAX_VECTOR_MARKERS
                axes.plot(columns, rows, marker, color=color, ms=2.5, mew=0.6, rasterized=is_dense)
        return notes
    for row, column in np.argwhere(is_off_diagonal).tolist():
        text = f"{values[row, column]:z.{2 if values.max() >= 1 else 3}f}"
        if is_insignificant[row, column]:
            text = f"({text})"
        elif is_untested[row, column]:
            text += "†"
        color = "white" if is_dark[row, column] else "black"
        axes.text(column, row, text, ha="center", va="center", color=color, fontsize=8)
    return notes


def _plot_dendrogram(axes: Axes, dendrogram: Dendrogram, leaf_order: np.ndarray) -> None:
    linkage = dendrogram.linkage
    node_positions = [(0.0, float(row)) for row in np.argsort(leaf_order)]
    lines = []
    for left_index, right_index, height, _ in linkage:
        left, right = node_positions[int(left_index)], node_positions[int(right_index)]
        lines.append([left, (height, left[1]), (height, right[1]), right])
        node_positions.append((height, (left[1] + right[1]) / 2))
    axes.add_collection(LineCollection(lines, colors="0.25", linewidths=0.8))
    axes.set(xlim=(1.02 * linkage[-1, 2] or 1, 0), ylim=(len(leaf_order) - 0.5, -0.5), yticks=[])
    for position, support in zip(
        node_positions[len(leaf_order) :], dendrogram.support, strict=False
    ):
        if support >= _MIN_DISPLAYED_SUPPORT:
            axes.annotate(
                str(support),
                position,
                (-1.5, 1),
                textcoords="offset points",
                ha="right",
                va="bottom",
                fontsize=6.5,
                color="#b03508",
            )
    support_note = "\nnodes: bootstrap support (%)" if dendrogram.support else ""
    axes.set_xlabel(f"divergence (UPGMA){support_note}", fontsize=7)
    axes.tick_params(labelsize=7)
    axes.locator_params("x", nbins=3)
    axes.spines["left"].set_visible(False)
