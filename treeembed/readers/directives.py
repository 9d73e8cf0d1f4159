"""Edits that remove the preprocessor directives which split a declaration or a statement."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from treeembed.readers.edits import Edit, blank_range

_COMMENT_OR_LITERAL = re.compile(
    rb"""//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.){1,8}'""", re.DOTALL
)
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(\w*)(?:\\\n|[^\n])*", re.MULTILINE)
_DISABLED_CONDITION = re.compile(rb"\s*#\s*if\s+(?:0|false)\s*$")
_CONTINUATION = re.compile(rb"\s*(?:(?:else|catch|finally)\b|[{,.:)])")
_CONTEXT_BYTES = 2000


def _mask_comment_or_literal(match: re.Match[bytes]) -> bytes:
    return _blank_match(match) if match[0].startswith(b"/") else b"x" * len(match[0])


def _blank_match(match: re.Match[bytes]) -> bytes:
    """Blank line breaks too, since a directive continues after a multiline comment."""
    return b" " * len(match[0])


def iter_directive_edits(source: bytes, root: Node) -> Iterator[Edit]:
    """Yield edits that remove the directives that the grammar cannot parse in `root`.

    If a conditional's branches cannot follow one another, only the first enabled branch is kept.
    """
    uncommented = _COMMENT_OR_LITERAL.sub(_mask_comment_or_literal, source)
    code = bytearray(_DIRECTIVE.sub(_blank_match, uncommented))
    stack: list[list[re.Match[bytes]]] = []
    for directive in _DIRECTIVE.finditer(uncommented):
        keyword = directive[1]
        if keyword.startswith(b"if"):
            stack.append([directive])
        elif stack and keyword.startswith(b"el"):
            stack[-1].append(directive)
        elif stack and keyword == b"endif":
            for start, end in _list_removed_ranges(code, [*stack.pop(), directive]):
                edit = blank_range(source, start, end)
                code[start:end] = edit.text
                yield edit
        elif not _is_parsed_directive(directive, root):
            yield blank_range(source, *directive.span())


def _is_parsed_directive(directive: re.Match[bytes], root: Node) -> bool:
    node = root.named_descendant_for_byte_range(directive.start(1), directive.end(1))
    if node and node.type == "preproc_directive":
        node = node.parent
    # A comment in a multiline macro ends its node early.
    end = directive.start() + len(directive[0].rstrip())
    return bool(
        node and node.type.startswith("preproc_") and not node.has_error and node.end_byte >= end
    )


def _list_removed_ranges(
    code: bytearray, directives: list[re.Match[bytes]]
) -> list[tuple[int, int]]:
    ranges = [
        (directives[index].end(), directives[index + 1].start())
        for index in range(len(directives) - 1)
    ]
    branches = [bytes(code[start:end]).strip() for start, end in ranges]
    directive_ranges = [directive.span() for directive in directives]
    if not all(map(_is_complete, branches)):
        kept_index = int(bool(_DISABLED_CONDITION.match(directives[0][0])))
        return directive_ranges + ranges[:kept_index] + ranges[kept_index + 1 :]
    start = directives[0].start()
    is_inside_statement = (
        code[max(start - _CONTEXT_BYTES, 0) : start].rstrip().endswith((b"else", b",", b"="))
        or any(map(_CONTINUATION.match, branches))
        or _CONTINUATION.match(code, directives[-1].end())
    )
    return directive_ranges if is_inside_statement else []


def _is_complete(branch: bytes) -> bool:
    """Return True if `branch` is a sequence of whole declarations or statements."""
    is_balanced = all(branch.count(pair[0]) == branch.count(pair[1]) for pair in (b"{}", b"()"))
    is_reopened = 0 <= branch.find(b"}") < branch.find(b"{")
    # A branch with a block is too large to drop because of a trailing macro call.
    return is_balanced and not is_reopened and (b"}" in branch or branch[-1:] in b";")
