"""The figures of a structural probe: PCA projections of sentences, and charts of its scores."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import cdist

from treeembed.common.formatting import escape_control_characters
from treeembed.reports.figures import (
    WHITE_OUTLINE,
    add_point_labels,
    create_figure,
    freeze_layout,
    serialize_figure,
    use_report_style,
)
from treeembed.reports.templating import extract_svg_element, render_page
from treeembed.results.probing import ProbeScore, RelationDistance
from treeembed.results.projection import SentenceProjection

_ORANGE = "#e66101"
_BLUE = "#1f5fbf"
# Maps the deviation of an edge's squared length from 1 to a color.
_DEVIATION_COLORS = ScalarMappable(
    Normalize(-1, 1), LinearSegmentedColormap.from_list("deviation", [_ORANGE, "#a8a8a8", _BLUE])
)
# Two non-adjacent words are too close if their squared distance is below both this fraction of
# their path length and this absolute value.
_CLOSE_PATH_LENGTH_RATIO = 0.6
_CLOSE_SQUARED_DISTANCE = 2.0
_MAX_CLOSE_PAIRS = 8


def _find_close_pairs(squared_distances: np.ndarray, path_lengths: np.ndarray) -> np.ndarray:
    """Return the index pairs of non-adjacent words that are too close, the closest first."""
    thresholds = np.minimum(_CLOSE_PATH_LENGTH_RATIO * path_lengths, _CLOSE_SQUARED_DISTANCE)
    pairs = np.argwhere(np.triu((path_lengths > 1) & (squared_distances < thresholds)))
    ratios = squared_distances[*pairs.T] / path_lengths[*pairs.T]
    return pairs[np.argsort(ratios)[:_MAX_CLOSE_PAIRS]]


def _project_with_pca(points: np.ndarray) -> np.ndarray:
    """Return the first two principal components of `points`, which may have fewer dimensions."""
    centered = np.pad(points - points.mean(0), ((0, 0), (0, 2)))
    _, eigenvectors = np.linalg.eigh(centered.T @ centered)
    return centered @ eigenvectors[:, :-3:-1]


def render_sentence_figure(projection: SentenceProjection, image_format: str) -> bytes:
    """Return an image with one panel for each point cloud of `projection`.

    PCA does not determine the orientation, so each panel is aligned with the model's, the first.
    """
    panel_inches = max(5.2, 1.15 * len(projection.forms) ** 0.5)
    components = [_project_with_pca(points) for points in projection.points_by_title.values()]
    panel_positions = [
        positions @ orthogonal_procrustes(positions, components[0])[0] for positions in components
    ]
    with use_report_style():
        figure = create_figure(2 * panel_inches, 1.7 * panel_inches + 1, layout="constrained")
        panels = figure.subplots(2, 2).ravel()
        for axes, (title, points), positions in zip(
            panels, projection.points_by_title.items(), panel_positions, strict=True
        ):
            squared_distances = cdist(points, points, "sqeuclidean")
            is_model = axes is panels[0]
            _plot_panel(axes, positions, squared_distances, projection.path_lengths, is_model)
            axes.set_title(escape_control_characters(title), loc="left", fontweight="bold")
        sentence_text = escape_control_characters(projection.tree.text or "")
        figure.suptitle(textwrap.fill(sentence_text, int(24 * panel_inches)), fontsize=11)
        colorbar = figure.colorbar(
            _DEVIATION_COLORS,
            ax=panels,
            location="bottom",
            shrink=0.35,
            aspect=40,
            extend="both",
            pad=0.02,
        )
        colorbar.set_label(
            "squared edge length minus 1; dotted: non-adjacent words that are too close"
        )
        freeze_layout(figure)
        for axes, positions in zip(panels, panel_positions, strict=True):
            add_point_labels(
                axes, positions, projection.forms, fontsize=10, path_effects=WHITE_OUTLINE
            )
        return serialize_figure(figure, image_format)


def _plot_panel(
    axes: Axes,
    positions: np.ndarray,
    squared_distances: np.ndarray,
    path_lengths: np.ndarray,
    is_model: bool,
) -> None:
    edges = np.argwhere(np.triu(path_lengths == 1))
    edge_colors = _DEVIATION_COLORS.to_rgba(squared_distances[*edges.T] - 1)
    axes.add_collection(
        LineCollection(list(positions[edges]), colors=edge_colors, linewidths=2, zorder=1)
    )
    if is_model:
        lines = list(positions[_find_close_pairs(squared_distances, path_lengths)])
        axes.add_collection(LineCollection(lines, colors=_ORANGE, linestyles=":", linewidths=1.6))
    axes.scatter(positions[:, 0], positions[:, 1], s=14, color="0.15", zorder=2)
    axes.margins(0.16)
    axes.set_aspect("equal", "datalim")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.85")


def render_gallery_page(projections: Sequence[SentenceProjection]) -> bytes:
    """Return an HTML page with one figure for each of `projections`."""
    figures = [
        (
            extract_svg_element(render_sentence_figure(projection, "svg")),
            f"{projection.tree.name} at {projection.tree.place}",
        )
        for projection in projections
    ]
    return render_page("gallery_page", figures=figures).encode()


def render_layer_chart(scores: Sequence[ProbeScore], image_format: str) -> bytes:
    """Return a chart of the scores by layer. The first of `scores` is the baseline's."""
    baseline_score, *layer_scores = scores
    layer_indices = [score.layer or 0 for score in layer_scores]
    with use_report_style():
        figure = create_figure(6, 3.4, layout="constrained")
        axes = figure.subplots()
        for metric, label, color in (("uuas", "UUAS", _BLUE), ("spearman", "Spearman", _ORANGE)):
            values = np.array([getattr(score, metric) for score in scores], float)
            axes.plot(layer_indices, values[1:], "o-", color=color, label=label)
            baseline_label = f"{label} of the {baseline_score.method}"
            axes.axhline(values[0], color=color, linestyle=":", label=baseline_label)
        axes.set(xlabel="layer (0 is non-contextual)", ylim=(0, 1), xticks=layer_indices)
        axes.legend(ncols=2, loc="lower center")
        return serialize_figure(figure, image_format)


def render_relation_chart(distances: Sequence[RelationDistance], image_format: str) -> bytes:
    """Return a chart of each relation's mean squared distance, with error bars."""
    rows = np.arange(len(distances))
    means, upper_bounds = np.array([(distance.mean, distance.high) for distance in distances]).T
    labels = [
        escape_control_characters(f"{distance.relation} ({distance.count:,})")
        for distance in distances
    ]
    with use_report_style():
        figure = create_figure(6.5, 1 + 0.2 * len(distances), layout="constrained")
        axes = figure.subplots()
        axes.errorbar(means, rows, xerr=upper_bounds - means, fmt="o", color=_BLUE, markersize=4)
        axes.axvline(1, color="0.5", linestyle=":")
        axes.set_yticks(rows, labels)
        axes.set(
            ylim=(len(rows) - 0.4, -0.6),
            xlabel="mean squared distance to the head, with 95% confidence interval",
        )
        axes.grid(color="0.93")
        return serialize_figure(figure, image_format)
