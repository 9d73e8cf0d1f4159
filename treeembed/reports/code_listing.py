"""Splits the source text of an aligned tree into lines of plain and highlighted tokens."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from treeembed.common.formatting import escape_control_characters
from treeembed.results.alignment import AlignedTree, NodeStatus
from treeembed.results.core import Tree

# Indexed by `NodeStatus`.
_CSS_CLASSES = ("", "reworded", "relabelled", "unmatched")
_NO_NODE = -1
_PYTHON_INDENT = "    "


class Token(NamedTuple):
    """Plain text has no `css_class`. A highlighted token with empty `text` is a position marker."""

    text: str
    css_class: str = ""
    node_label: str = ""


class CodeListing(NamedTuple):
    """Each line starts with a plain token. The first has the line number `line_offset + 1`."""

    lines: list[list[Token]]
    line_offset: int


def build_code_listing(aligned_tree: AlignedTree, tree: Tree) -> CodeListing | None:
    """Return the dedented listing of `aligned_tree`, or None if its text is not stored."""
    if not aligned_tree.text:
        return None
    lines = _split_into_lines(aligned_tree)
    indent = _detect_indent(lines, tree.language)
    for line in lines:
        line[0] = Token(line[0].text.removeprefix(indent))
    if tree.cell_line is not None:
        return CodeListing(lines, tree.cell_line - 1)
    # The text of a sentence or a record does not match its file's lines, so it is numbered from 1.
    matches_file_lines = tree.end_line - tree.start_line + 1 == len(lines)
    return CodeListing(lines, tree.start_line - 1 if matches_file_lines else 0)


def _split_into_lines(aligned_tree: AlignedTree) -> list[list[Token]]:
    """Return the tokens of each line. Adjacent plain text is merged into one token."""
    statuses = aligned_tree.statuses.tolist()
    lines: list[list[Token]] = [[]]
    plain_text = ""
    for text, node_index in _iter_text_spans(aligned_tree):
        css_class = "" if node_index == _NO_NODE else _CSS_CLASSES[statuses[node_index]]
        for line_index, line_text in enumerate(text.split("\n")):
            if line_index:
                lines[-1].append(Token(plain_text))
                lines.append([])
                plain_text = ""
            stripped_text = line_text.strip()
            if not css_class or (text and not stripped_text):
                plain_text += line_text
                continue
            start = line_text.index(stripped_text)
            lines[-1].append(Token(plain_text + line_text[:start]))
            lines[-1].append(Token(stripped_text, css_class, aligned_tree.labels[node_index]))
            plain_text = line_text[start + len(stripped_text) :]
    lines[-1].append(Token(plain_text))
    return lines


def _detect_indent(lines: list[list[Token]], language: str) -> str:
    """Return the indentation of the tree in its file.

    The text starts at the tree's first node, so only the lines after the first are indented.
    """
    if language != "python":
        return _get_leading_whitespace(lines[-1])
    body_indents = (_get_leading_whitespace(line) for line in lines[1:] if not _is_blank(line))
    return min(body_indents, key=len, default="").removesuffix(_PYTHON_INDENT)


def _get_leading_whitespace(line: list[Token]) -> str:
    # A control character such as a form feed is displayed as an escape sequence, not as whitespace.
    text = escape_control_characters(line[0].text)
    return text[: len(text) - len(text.lstrip())]


def _is_blank(line: list[Token]) -> bool:
    return len(line) == 1 and _get_leading_whitespace(line) == line[0].text


def _iter_text_spans(aligned_tree: AlignedTree) -> Iterator[tuple[str, int]]:
    """Yield consecutive spans of the text, each with its innermost node's index or `_NO_NODE`.

    An edited node whose text belongs entirely to its children gets an empty span at its start.
    """
    text = aligned_tree.text
    node_by_byte = np.full(len(text) + 1, _NO_NODE)
    # Longest spans first, so that inner nodes overwrite their ancestors.
    for node_index in np.argsort(aligned_tree.starts - aligned_tree.ends, kind="stable").tolist():
        node_by_byte[aligned_tree.starts[node_index] : aligned_tree.ends[node_index]] = node_index
    # The extra last element absorbs `_NO_NODE`.
    has_text = np.zeros(len(aligned_tree.statuses) + 1, bool)
    has_text[node_by_byte[:-1][np.frombuffer(text, np.uint8) > ord(" ")]] = True
    is_edited = aligned_tree.statuses > NodeStatus.REWORDED
    textless_nodes_by_offset: dict[int, list[int]] = {}
    for node_index in np.flatnonzero(is_edited & ~has_text[:-1]).tolist():
        offset = min(int(aligned_tree.starts[node_index]), len(text))
        textless_nodes_by_offset.setdefault(offset, []).append(node_index)
    node_changes = (np.flatnonzero(np.diff(node_by_byte)) + 1).tolist()
    boundaries = sorted({0, len(text), *node_changes, *textless_nodes_by_offset})
    for start, end in zip_longest(boundaries, boundaries[1:]):
        for node_index in textless_nodes_by_offset.get(start, ()):
            yield "", node_index
        if end is not None:
            yield text[start:end].decode(errors="replace"), int(node_by_byte[start])
