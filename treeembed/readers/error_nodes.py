"""Queries on the ERROR and MISSING nodes of a syntax tree."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from treeembed.readers.languages import Language

_BLOCK_END_KINDS = frozenset({"}", "end"})
_STRUCTURAL_TEXT = re.compile(rb"[\n{}]|=>|\b(?:def|fn|func?|function)\b")
_BRANCH_END = re.compile(rb"\s*#\s*(?:el|endif)")
_FUNCTION_END = re.compile(rb"\n[ \t]{0,4}(\}|end)\n\n")
_BRACKET_PAIRS = (b"()", b"[]", b"{}")
# An ordinary string literal that spans lines is more likely to be the syntax error itself.
_MULTILINE_LITERAL_START = re.compile(
    rb"""\w{0,3}(?:\"\"\"|''')|`|/\*|<<|%|[$@]+"|b?r#*"|R"|=begin|(?:--)?\[=*\[|\s"""
)


def iter_error_nodes(root: Node) -> Iterator[Node]:
    """Yield the outermost errors in source order. A hidden MISSING token yields its parent."""
    stack = [root] if root.has_error else []
    while stack:
        node = stack.pop()
        children = [] if node.is_error else [child for child in node.children if child.has_error]
        if children:
            stack += reversed(children)
        else:
            yield node


def get_error_range(error: Node) -> tuple[int, int]:
    """Return the byte range that the parser skipped, which is empty for a missing token."""
    return error.start_byte if error.is_error else error.end_byte, error.end_byte


def count_error_bytes(root: Node) -> int:
    return sum(end - start for start, end in map(get_error_range, iter_error_nodes(root)))


def find_first_error_line(root: Node) -> int:
    return next(iter_error_nodes(root), root).start_point.row + 1


def is_minor_error(error: Node, source: bytes) -> bool:
    """Return True if `error` is within one line and involves no block or function keyword."""
    if error.is_error:
        return not _STRUCTURAL_TEXT.search(source, error.start_byte, error.end_byte)
    if error.type == ";" and _BRANCH_END.match(source, error.end_byte):
        return False  # The branches of a conditional may be alternative headers of a function.
    return not (error.is_missing and error.type in _BLOCK_END_KINDS)


def find_final_error(node: Node) -> Node | None:
    """Return the error with which `node` ends, if there is one."""
    while not (node.is_error or node.is_missing):
        children = [
            child
            for child in node.children
            if child.has_error or (child.end_byte > child.start_byte and not child.is_extra)
        ]
        if not node.has_error or not children:
            return None
        node = children[-1]
    return node


def has_unbalanced_brackets(root: Node, source: bytes, language: Language) -> bool:
    """Return True if the brackets under `root` are unbalanced both as tokens and as characters.

    Either count alone is unreliable: literals contain brackets, and errors disturb the lexer.
    """
    tokens = []
    stack = [root]
    while stack:
        for child in stack.pop().children:
            if not (child.is_named or child.is_missing):
                tokens.append(child.type)
            elif child.has_error:
                stack.append(child)
    texts = "".join(tokens).encode(), source[root.start_byte : root.end_byte]
    # A `case` pattern in Bash ends with an unmatched parenthesis.
    pairs = _BRACKET_PAIRS[1:] if language.name == "bash" else _BRACKET_PAIRS
    return any(
        all(text.count(opening) != text.count(closing) for text in texts)
        for opening, closing in pairs
    )


def has_unclosed_string(root: Node, source: bytes) -> bool:
    """Return True if a stray quote has made the end of a function part of a string."""
    if not root.has_error or (source.count(b'"') - source.count(b'\\"')) % 2 == 0:
        return False
    return any(
        (node := root.descendant_for_byte_range(*match.span(1)))
        and "string" in node.type
        and not is_in_multiline_literal(match.start(1), source, root)
        for match in _FUNCTION_END.finditer(source)
    )


def is_in_multiline_literal(offset: int, source: bytes, root: Node) -> bool:
    node = root.descendant_for_byte_range(offset, offset + 1)
    literal = None
    while node and any(kind in node.type for kind in ("string", "comment", "heredoc", "escape")):
        node, literal = node.parent, node
    return bool(
        literal
        and literal.start_byte < offset
        and _MULTILINE_LITERAL_START.match(source, literal.start_byte)
    )
