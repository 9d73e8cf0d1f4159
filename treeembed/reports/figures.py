"""Matplotlib helpers shared by all figures: style, label placement and serialization."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from treeembed.common.formatting import escape_control_characters

_RC_PARAMS: dict[Any, Any] = {
    # Labels come from the input, and must not be interpreted as TeX.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "treeembed",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_EMPTY_SVG_METADATA = {"Date": None, "Creator": None, "Format": None, "Type": None}
_MAX_LABEL_LENGTH = 32
_MAX_PNG_SIDE_PIXELS = 6000
_MAX_DPI = 150
_NEIGHBOR_RADIUS_POINTS = 40
# The candidate positions of a label are every combination of an offset and an angle.
_LABEL_OFFSETS_POINTS = (5, 11, 19, 29, 41, 56, 74, 96)
_LABEL_ANGLES_RADIANS = np.radians(
    [45, 135, 315, 225, 0, 180, 90, 270, 22, 158, 338, 202, 68, 112, 292, 248]
)
# Path effects that keep a label legible on top of lines and points.
WHITE_OUTLINE = [withStroke(linewidth=2.5, foreground="white")]


@contextlib.contextmanager
def use_report_style() -> Iterator[None]:
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        # A missing glyph is harmless in SVG, where the viewer's fonts render the text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def create_figure(width_inches: float, height_inches: float, **options: Any) -> Figure:
    figure = Figure((width_inches, height_inches), dpi=72, **options)
    FigureCanvasAgg(figure)
    return figure


def freeze_layout(figure: Figure) -> None:
    figure.draw_without_rendering()
    figure.set_layout_engine("none")


def format_label(text: str) -> str:
    """Escape `text`, and truncate it in the middle, because names often differ in their suffix."""
    label = escape_control_characters(text)
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    half_length = _MAX_LABEL_LENGTH // 2
    return f"{label[: half_length - 1]}…{label[-half_length:]}"


def serialize_figure(figure: Figure, image_format: str) -> bytes:
    """Return `figure` as the content of an "svg" or "png" file, without a timestamp."""
    buffer = io.BytesIO()
    dpi = min(_MAX_DPI, _MAX_PNG_SIDE_PIXELS / max(figure.get_size_inches()))
    metadata = _EMPTY_SVG_METADATA if image_format == "svg" else None
    with use_report_style():
        figure.savefig(buffer, format=image_format, dpi=dpi, metadata=metadata)
    return buffer.getvalue()


def add_point_labels(
    axes: Axes, points: np.ndarray, texts: Sequence[str], **text_options: Any
) -> list[Text]:
    """Label each point at the nearest position without overlap, with a leader line if it is far.

    `axes` must have its final size and limits. Points with more neighbors are labelled first.
    """
    positions = axes.transData.transform(points)
    display_to_data = axes.transData.inverted().transform
    axes_box = axes.get_window_extent()
    occupied_boxes = [Bbox([position - 3, position + 3]) for position in positions]
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    neighbor_counts = (distances < _NEIGHBOR_RADIUS_POINTS).sum(axis=1)
    directions = np.column_stack([np.cos(_LABEL_ANGLES_RADIANS), np.sin(_LABEL_ANGLES_RADIANS)])
    labels = []
    for index in np.argsort(-neighbor_counts, kind="stable").tolist():
        text = format_label(texts[index])
        label = axes.text(0, 0, text, ha="center", va="center", **text_options)
        half_size = np.array(label.get_window_extent().size) / 2 + 1
        # The vector from the label's edge to its center, in each direction.
        edge_to_center = directions * (half_size / np.abs(directions).clip(1e-6)).min(
            axis=1, keepdims=True
        )
        centers = np.concatenate(
            [
                positions[index] + edge_to_center + offset * directions
                for offset in _LABEL_OFFSETS_POINTS
            ]
        )
        boxes = [Bbox([center - half_size, center + half_size]) for center in centers]
        penalties = [_compute_label_penalty(box, occupied_boxes, axes_box) for box in boxes]
        best_index = int(np.argmin(penalties))
        occupied_boxes.append(boxes[best_index])
        label.set_position(tuple(display_to_data(centers[best_index])))
        offset_index, direction_index = divmod(best_index, len(directions))
        if offset_index > 0:
            label_edge = display_to_data(centers[best_index] - edge_to_center[direction_index])
            line = np.array([points[index], label_edge])
            axes.plot(*line.T, color="0.45", linewidth=0.4, scalex=False, scaley=False, zorder=1)
        labels.append(label)
    return labels


def _compute_label_penalty(box: Bbox, occupied_boxes: Sequence[Bbox], axes_box: Bbox) -> int:
    is_inside_axes = axes_box.count_contains(box.get_points()) == 2
    return box.count_overlaps(occupied_boxes) + (0 if is_inside_axes else 2)
