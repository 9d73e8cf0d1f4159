"""Excerpts of a tree's text."""

import textwrap

from treeembed.common.formatting import format_count
from treeembed.results.core import Tree
from treeembed.results.explanation import Example

_MAX_CELL_LENGTH = 100


def truncate_text(text: str | None) -> str:
    """Return `text` as a single line that fits a table cell."""
    line = " ".join((text or "").split())
    return line if len(line) <= _MAX_CELL_LENGTH else f"{line[: _MAX_CELL_LENGTH - 3]}..."


def format_excerpt(tree: Tree, max_lines: int, max_line_length: int) -> list[str]:
    """Return the first `max_lines` lines of the text of `tree`, dedented.

    An ellipsis marks a line truncated at `max_line_length`, and an extra line counts omitted lines.
    """
    if not tree.text or max_lines < 1:
        return []
    # The text starts at the tree's first node, so only the lines after the first are indented.
    first_line, *body_lines = tree.text.expandtabs(4).rstrip().split("\n")
    is_python_function = tree.language == "python" and first_line.startswith(("def ", "async "))
    is_top_level_python = (
        tree.language == "python" and tree.cell is not None and not is_python_function
    )
    if body_lines and not is_top_level_python:
        body_lines = textwrap.dedent("\n".join(body_lines)).split("\n")
    indent = "    " if is_python_function else ""
    lines = [first_line, *(indent + line for line in body_lines)]
    excerpt = [
        f"{line[:max_line_length]}..." if len(line) > max_line_length else line
        for line in lines[:max_lines]
    ]
    if len(lines) > max_lines:
        excerpt.append(f"... {format_count(len(lines) - max_lines, 'more line')}")
    return excerpt


def extract_marked_line(example: Example) -> str | None:
    """Return a whole sentence, or for other trees the text from the marked node's line on."""
    text = example.tree.text
    if example.is_dependency_tree or not text or not example.marked_spans:
        return text
    start, end = example.marked_spans[0]
    line_start = text.rfind("\n", 0, start) + 1
    if start - line_start > _MAX_CELL_LENGTH // 2:
        line_start = start
    return text[line_start:end] + text[end:].partition("\n")[0]
