"""The layout of a phrase-structure or syntax tree, with each node above its children."""

import numpy as np

from treeembed.common.formatting import escape_control_characters
from treeembed.readers import brackets
from treeembed.reports.diagrams import (
    Diagram,
    DiagramBuilder,
    TextStyle,
    estimate_text_width,
    is_right_to_left,
)
from treeembed.results.explanation import Example

_LEVEL_HEIGHT_PIXELS = 30
_NODE_GAP_PIXELS = 10
_FIRST_BASELINE_PIXELS = 13


def build_phrase_diagram(example: Example) -> Diagram:
    """Lay out `example`, whose nodes are in preorder."""
    parents = example.heads
    is_bracket_tree = example.tree.language == brackets.LANGUAGE
    texts: list[tuple[str, TextStyle]] = [
        (escape_control_characters(word), "word")
        if is_bracket_tree and label == brackets.WORD_LABEL
        else (escape_control_characters(label), "label")
        for word, label in zip(example.words, example.relations, strict=True)
    ]
    widths = _NODE_GAP_PIXELS + np.array([estimate_text_width(*text) for text in texts])
    child_widths = np.zeros(len(parents))
    for node in range(len(parents) - 1, -1, -1):
        widths[node] = max(widths[node], child_widths[node])
        if node:
            child_widths[parents[node]] += widths[node]
    # Each subtree has an interval of its width. `cursors` is where a node's next child starts.
    centers = widths / 2
    cursors = (widths - child_widths) / 2
    baselines = np.full(len(parents), _FIRST_BASELINE_PIXELS)
    for node, parent in enumerate(parents[1:], 1):
        centers[node] += cursors[parent]
        cursors[node] += cursors[parent]
        cursors[parent] += widths[node]
        baselines[node] = baselines[parent] + _LEVEL_HEIGHT_PIXELS

    builder = DiagramBuilder(widths[0], is_right_to_left(example.words))
    for node, (parent, (content, style)) in enumerate(zip(parents, texts, strict=True)):
        x, y, is_marked = centers[node], baselines[node], node in example.marked
        builder.add_text(x, y, content, style, is_marked)
        if node:
            start = centers[parent], baselines[parent] + 4
            builder.add_line([start, (x, y - 12)], is_marked and parent in example.marked)
    return builder.build_diagram(baselines.max() + 7)
