"""The layout of a dependency tree as labelled arcs above its words, wrapped into rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from treeembed.common.arrays import split_by_budget
from treeembed.common.formatting import escape_control_characters
from treeembed.reports.diagrams import (
    Diagram,
    DiagramBuilder,
    estimate_text_width,
    is_right_to_left,
)
from treeembed.results.explanation import Example

_MAX_ROW_WIDTH_PIXELS = 620
# A sentence up to this width is not wrapped, since the page can scale it down.
_MAX_SINGLE_ROW_WIDTH_PIXELS = 780
_WORD_GAP_PIXELS = 10
_LEVEL_HEIGHT_PIXELS = 17
_WORD_HEIGHT_PIXELS = 17
_TAG_HEIGHT_PIXELS = 14
_ROW_GAP_PIXELS = 10
# An arc leaves its head this far from the center, where the head's own arc ends.
_HEAD_OFFSET_PIXELS = 6
_CORNER_PIXELS = 4


class _Columns(NamedTuple):
    """The texts of each word, with the edges and centers of its column in one unwrapped row."""

    forms: list[str]
    relations: list[str]
    tags: list[str]
    edges: np.ndarray
    centers: np.ndarray
    form_centers: np.ndarray


def build_arc_diagram(example: Example) -> Diagram:
    """Lay out `example`. An arc between two rows continues across the margins."""
    columns = _measure_columns(example)
    # Of the words of a multiword token only the first has a form, and they stay in one row.
    token_starts = [index for index, form in enumerate(columns.forms) if form]
    token_widths = np.diff(columns.edges[[*token_starts, -1]]).round().astype(int)
    is_wrapped = token_widths.sum() > _MAX_SINGLE_ROW_WIDTH_PIXELS
    max_row_width = _MAX_ROW_WIDTH_PIXELS if is_wrapped else _MAX_SINGLE_ROW_WIDTH_PIXELS
    row_starts = [
        token_starts[tokens.start] for tokens in split_by_budget(token_widths, max_row_width)
    ]
    rows = [range(start, stop) for start, stop in pairwise([*row_starts, len(columns.forms)])]
    width = np.diff(columns.edges[[*row_starts, -1]]).max()
    builder = DiagramBuilder(width, is_right_to_left(example.words))
    bottom_y = 0.0
    for row in rows:
        bottom_y = _draw_row(builder, example, columns, row, bottom_y) + _ROW_GAP_PIXELS
    return builder.build_diagram(bottom_y - _ROW_GAP_PIXELS / 2)


def _measure_columns(example: Example) -> _Columns:
    # Escaped before measuring, because an escape sequence is wider than its character.
    forms, relations, tags = (
        list(map(escape_control_characters, texts))
        for texts in (example.words, example.relations, example.tags)
    )
    word_widths = np.maximum(
        [estimate_text_width(form, "word") for form in forms],
        [estimate_text_width(tag, "label") for tag in tags],
    )
    # The space on each side of a word's center. An arc's label is on the side of its head.
    extents = np.tile((word_widths + _WORD_GAP_PIXELS) / 2, (2, 1))
    for index, (head, relation) in enumerate(zip(example.heads, relations, strict=True)):
        label_width = estimate_text_width(relation, "label") + 2 * _HEAD_OFFSET_PIXELS
        if head < 0:
            extents[:, index] = extents[:, index].clip(label_width / 2)
        else:
            between = slice(min(index, head) + 1, max(index, head))
            available_width = extents[:, between].sum() + word_widths[head] / 2
            side = int(head > index)
            extents[side, index] = max(extents[side, index], label_width - available_width)
    edges = np.append(0, extents.sum(axis=0).cumsum())
    centers = edges[:-1] + extents[0]
    token_indices = np.cumsum([bool(form) for form in forms]) - 1
    form_centers = (np.bincount(token_indices, centers) / np.bincount(token_indices))[token_indices]
    return _Columns(forms, relations, tags, edges, centers, form_centers)


def _draw_row(
    builder: DiagramBuilder, example: Example, columns: _Columns, row: range, top_y: float
) -> float:
    """Draw the words of `row` with the arcs above them, and return the last baseline."""
    row_start_x = columns.edges[row.start]
    row_width = columns.edges[row.stop] - row_start_x
    centers = columns.centers - row_start_x
    levels = _compute_arc_levels(example.heads, row)
    arc_y = top_y + _LEVEL_HEIGHT_PIXELS * max(levels.values(), default=0) + 13
    for index, level in levels.items():
        head, x, is_marked = example.heads[index], centers[index], index in example.marked
        y = arc_y - _LEVEL_HEIGHT_PIXELS * level
        label = columns.relations[index]
        if head < 0:
            builder.add_line([(x, y), (x, arc_y)], is_marked)
            builder.add_text(x, y - 3, label, "label", is_marked)
        else:
            direction = 1 if index > head else -1
            head_x = centers[head] + _HEAD_OFFSET_PIXELS * direction
            start = _trace_arc_end(head_x, y, arc_y, direction, row_width, head in row)
            end = _trace_arc_end(x, y, arc_y, -direction, row_width, index in row)
            builder.add_line([*start, *reversed(end)], is_marked)
            if index in row:
                half_width = estimate_text_width(label, "label") / 2
                label_x = (start[-1][0] + end[-1][0]) / 2
                label_x = max(min(label_x, row_width - half_width), half_width)
                builder.add_text(label_x, y - 3, label, "label", is_marked)
        if index in row:
            builder.add_arrowhead(x, arc_y, is_marked)
    word_y = arc_y + _WORD_HEIGHT_PIXELS
    tag_y = word_y + (_TAG_HEIGHT_PIXELS if any(columns.tags) else 0)
    for index in row:
        is_marked = index in example.marked
        form_x = columns.form_centers[index] - row_start_x
        builder.add_text(form_x, word_y, columns.forms[index], "word", is_marked)
        builder.add_text(centers[index], tag_y, columns.tags[index], "label", is_marked)
    return tag_y


def _trace_arc_end(
    x: float, top_y: float, bottom_y: float, direction: int, row_width: float, is_in_row: bool
) -> list[tuple[float, float]]:
    """Return the points from a word up to the arc's level, or the point where it leaves the row."""
    if not is_in_row:
        return [(min(max(x, 0), row_width), top_y)]
    return [(x, bottom_y), (x, top_y + _CORNER_PIXELS), (x + _CORNER_PIXELS * direction, top_y)]


def _compute_arc_levels(heads: list[int], row: range) -> dict[int, int]:
    """Return the level of each arc over `row`, by dependent: above the shorter ones it overlaps."""
    spans = {index: sorted((index, head)) for index, head in enumerate(heads) if head >= 0}
    # Element i is for the gap before word i.
    gap_levels = np.zeros(len(heads) + 1, int)
    levels = {}
    for index, (first, last) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        if first < row.stop and last >= row.start:
            gaps = slice(max(first + 1, row.start), min(last, row.stop) + 1)
            levels[index] = gap_levels[gaps] = int(gap_levels[gaps].max()) + 1
    root = heads.index(-1)
    if root in row:
        levels[root] = int(gap_levels[root : root + 2].max()) + 1
    return levels
