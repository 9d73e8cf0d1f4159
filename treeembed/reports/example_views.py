"""The view model of one example tree: a diagram, or an excerpt of its text."""

import re
from typing import NamedTuple

from treeembed.common.formatting import format_count
from treeembed.readers import brackets
from treeembed.reports.arc_diagram import build_arc_diagram
from treeembed.reports.diagrams import Diagram
from treeembed.reports.phrase_diagram import build_phrase_diagram
from treeembed.results.explanation import Example

_MAX_DIAGRAM_WORDS = 150
_MAX_PHRASE_DIAGRAM_NODES = 300
_MAX_EXCERPT_LINES = 12
_CONTEXT_LINES = 3
_CONTEXT_CHARACTERS = 80
_MAX_EXCERPT_LINE_LENGTH = 600
_MAX_FILE_STEM_LENGTH = 60
_ELLIPSIS = "..."


class ExcerptLine(NamedTuple):
    before: str
    marked: str = ""
    after: str = ""


class ExampleView(NamedTuple):
    """An example tree, displayed as `diagram` if there is one and as `excerpt_lines` otherwise."""

    caption: str
    file_name: str
    diagram: Diagram | None = None
    diagram_class: str = ""
    excerpt_lines: tuple[ExcerptLine, ...] = ()


def build_example_view(example: Example) -> ExampleView:
    tree = example.tree
    size = format_count(tree.size, "word" if example.is_dependency_tree else "node")
    stem = re.sub(r"[^\w-]+", "_", tree.name)[:_MAX_FILE_STEM_LENGTH].strip("_") or "tree"
    view = ExampleView(f"{tree.name} at {tree.place}, {size}", f"{stem}.svg")
    if example.is_dependency_tree:
        if tree.size <= _MAX_DIAGRAM_WORDS:
            return view._replace(diagram=build_arc_diagram(example), diagram_class="arc-diagram")
    elif tree.size <= _MAX_PHRASE_DIAGRAM_NODES and (
        tree.language == brackets.LANGUAGE or not tree.text
    ):
        return view._replace(diagram=build_phrase_diagram(example), diagram_class="phrase-diagram")
    return view._replace(excerpt_lines=_build_excerpt(example))


def _build_excerpt(example: Example) -> tuple[ExcerptLine, ...]:
    """Return the lines around the first marked node, dedented, with that node's text marked."""
    text = example.tree.text or ""
    mark_start, mark_end = example.marked_spans[0] if example.marked_spans else (0, 0)
    line_matches = list(re.finditer(r"^[^\r\n]*", text, re.MULTILINE))
    latest_start = len(line_matches) - _MAX_EXCERPT_LINES
    first_index = max(min(text.count("\n", 0, mark_start) - _CONTEXT_LINES, latest_start), 0)
    matches = line_matches[first_index:][:_MAX_EXCERPT_LINES]
    # The text starts at the tree's first node, so only the lines after the first are indented.
    indents = [
        len(match[0]) - len(match[0].lstrip())
        for match in matches
        if match.start() and match[0].strip()
    ]
    body_indent = "    " if example.tree.language == "python" and first_index == 0 else ""
    lines = [ExcerptLine(_ELLIPSIS)] if first_index else []
    for match in matches:
        start, end = match.span()
        prefix = body_indent if start else ""
        start = min(start + min(indents, default=0), end) if start else 0
        if (
            end - start > _MAX_EXCERPT_LINE_LENGTH
            and start + _CONTEXT_CHARACTERS < mark_start < end
        ):
            start, prefix = mark_start - _CONTEXT_CHARACTERS, _ELLIPSIS
        suffix = _ELLIPSIS if end - start > _MAX_EXCERPT_LINE_LENGTH else ""
        end = min(end, start + _MAX_EXCERPT_LINE_LENGTH)
        first, last = (min(max(offset, start), end) for offset in (mark_start, mark_end))
        parts = prefix + text[start:first], text[first:last], text[last:end] + suffix
        lines.append(ExcerptLine(*(part.replace("\t", "    ") for part in parts)))
    if first_index < latest_start:
        lines.append(ExcerptLine(f"... {format_count(latest_start - first_index, 'more line')}"))
    return tuple(lines)
