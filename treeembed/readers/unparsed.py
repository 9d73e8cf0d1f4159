"""Locating the code that a syntax error keeps out of every function's tree."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from tree_sitter import Node

from treeembed.readers.definitions import Function

_KEYWORD_DEFINITION = re.compile(
    rb"[ \t]*(?:[a-z()]+ ){0,4}(?:def|fn|func?|function\*?|hook) +(?:\([^()]*\) *|self\.)?"
    rb"([\w$?!\x80-\xff]+)"
)
_NAME_BEFORE_PARAMETERS = re.compile(rb"(?<![@\w])(\w+) *\(")
_FUNCTION_START = re.compile(
    rb"\)[^;{}()\n]*\{|=>\s*\{|= .{0,200}=>|\b(?:def|fn|func?|function) +[\w(][^;\n]{0,200}$",
    re.MULTILINE,
)
_BLOCK_DELIMITER = re.compile(rb"[ \t]*[{)\]]")
_BODY_DELIMITER = re.compile(rb"\{|=[^)]*\Z|\)[^()=]*=")
_CONTROL_KEYWORDS = frozenset({b"if", b"for", b"foreach", b"while", b"switch", b"catch"})
_MAX_SIGNATURE_BYTES = 400


def _get_indent_width(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _find_block_end(source: bytes, start: int, end: int) -> int:
    """Return the offset after `end` at which the indented block that begins at `start` ends."""
    line_start = source.rfind(b"\n", 0, start) + 1
    indent_width = _get_indent_width(source[line_start : start + _MAX_SIGNATURE_BYTES])
    end = source.find(b"\n", max(end - 1, start)) + 1 or len(source)
    while end < len(source):
        line = source[end : source.find(b"\n", end) + 1 or len(source)]
        is_outside = _get_indent_width(line) <= indent_width and not _BLOCK_DELIMITER.match(line)
        if line.strip() and is_outside:
            break
        end += len(line)
    return end


def extend_to_block_end(source: bytes, node: Node) -> bytes:
    """Return the text of `node`, with the following lines that are indented deeper than it."""
    return source[node.start_byte : _find_block_end(source, node.start_byte, node.end_byte)]


def find_declared_name(text: bytes) -> str | None:
    """Return the name after `def`, `fn`, `func` or `function` at the start of `text`."""
    match = _KEYWORD_DEFINITION.match(text)
    return match[1].decode(errors="replace") if match else None


class UnparsedCode:
    """The parts of `source` that are affected by the errors under `root` but in no function.

    Line numbers count from 1.
    """

    def __init__(self, root: Node, source: bytes, functions: Sequence[Function]) -> None:
        self._root = root
        self._source = source
        self._functions = functions

    @cached_property
    def _masked_source(self) -> bytes:
        """The source with every function replaced by spaces, which preserves offsets."""
        masked = bytearray(self._source)
        for function in self._functions:
            start = function.node.start_byte
            end = function.node.end_byte
            masked[start:end] = b" " * (end - start)
        return bytes(masked)

    @cached_property
    def _line_offsets(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(b"\n", self._source)), len(self._source)]

    def _iter_error_lines(self) -> Iterator[int]:
        """Yield each line of each error node and of the block indented under it, in order."""
        stack = [self._root]
        next_row = 0
        while stack:
            node = stack.pop()
            if not (node.is_error or node.is_missing):
                stack += [child for child in reversed(node.children) if child.has_error]
            elif node.end_point.row >= next_row:
                end = _find_block_end(self._source, node.start_byte, node.end_byte)
                next_row = max(next_row, node.start_point.row)
                while self._line_offsets[next_row] < end:
                    next_row += 1
                    yield next_row

    def _get_masked_line(self, line: int) -> bytes:
        return self._masked_source[self._line_offsets[line - 1] : self._line_offsets[line]]

    def get_error_text(self) -> bytes:
        return b"".join(map(self._get_masked_line, self._iter_error_lines()))

    def may_contain_function(self) -> bool:
        return bool(_FUNCTION_START.search(self.get_error_text()))

    def find_definitions(self, language_name: str) -> dict[int, str]:
        """Map line to name for each `def`, `fn`, `func` or `function` that produced no function."""
        # In these languages, no semicolon ends a declaration that has no body.
        has_bodiless_declarations = language_name in ("kotlin", "scala", "swift")
        definitions = {}
        for line in self._iter_error_lines():
            text = self._get_masked_line(line)
            name = find_declared_name(text)
            if not name or name == "interface" or text.rstrip().endswith(b";"):
                continue
            if not has_bodiless_declarations or _BODY_DELIMITER.search(self.get_block_text(line)):
                definitions[line] = name
        return definitions

    def get_function_name(self, line: int) -> str | None:
        """Return the name before the first parameter list at or after `line`."""
        start = self._line_offsets[line - 1]
        match = _NAME_BEFORE_PARAMETERS.search(self._source, start, start + _MAX_SIGNATURE_BYTES)
        return match[1].decode() if match and match[1] not in _CONTROL_KEYWORDS else None

    def get_block_text(self, line: int) -> bytes:
        start = self._line_offsets[line - 1]
        return self._source[start : _find_block_end(self._source, start, start)]
