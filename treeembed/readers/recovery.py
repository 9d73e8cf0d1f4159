"""Error recovery that confines a syntax error to the function that contains it.

After an unclosed bracket, tree-sitter may nest the following functions in the invalid one, or
detach them from their class. Indentation still indicates the structure, so each indented block is
reparsed separately, between the header and closing lines of its enclosing blocks.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node, Range

from treeembed.readers import error_nodes, syntax
from treeembed.readers.definitions import Function, iter_functions
from treeembed.readers.phantoms import is_phantom
from treeembed.readers.repair import RepairingParser
from treeembed.readers.unparsed import find_declared_name

# Comments, directives, continuation lines, labels and C++'s `public:` have arbitrary indentation.
_SIGNIFICANT_LINE = re.compile(
    rb"(?<!\\\n)^([ \t]*+)(?!#(?!\[)|//|/\*|\w+ ?:[ \t]*$)(\S.*)", re.MULTILINE
)
_CLOSING_LINE = re.compile(rb"[{})\]>:]|(?:end|where|rescue|ensure|else)\b")
# An annotation, an attribute, a template header, or a return type on a separate line.
_PREFIX_LINE = re.compile(rb"@|#?\[|template\b|(?!end\b|private$|pass$)[\w *&]+$")
_FUNCTION_HEADER = re.compile(rb"[^(=;]*\w *\([^;]*\)[\w\s]*\{")
_TRAILING_CODE = re.compile(rb"[ \t]*[^\s#;]")
_CLOSING_BRACE = re.compile(rb"[ \t]*\}")
_MAX_BLOCK_DEPTH = 8
_MAX_HEADER_BYTES = 400


class _Line(NamedTuple):
    """A line with significant indentation, at the byte offset `start`.

    `is_continuation` is True for a line such as `}`, which belongs to the preceding block.
    """

    start: int
    row: int
    indent: int
    is_continuation: bool


class _Candidate(NamedTuple):
    """One parse of a function. `is_delimited` is False if its extent is unreliable."""

    function: Function
    is_delimited: bool


class ErrorRecovery:
    def __init__(
        self,
        root: Node,
        flat_tree: syntax.FlatSyntaxTree,
        parser: RepairingParser,
        is_balanced: bool,
    ) -> None:
        """If `is_balanced`, a function without an error is accepted whatever its indentation."""
        self._is_balanced = is_balanced and parser.language.name != "python"
        self._flat_tree = flat_tree
        self._parser = parser
        self._source = parser.source
        self._language = parser.language
        self._lines = list(_iter_significant_lines(parser.edited_source, root))
        self._line_offsets = [line.start for line in self._lines]
        self._invalid_blocks: list[Range] = []
        self._lines.append(_Line(len(self._source), self._source.count(b"\n") + 1, -1, False))

    def recover_functions(self) -> tuple[list[Function], list[Function]]:
        """Return the functions whose extent is reliable, and the others, in source order."""
        candidates = list(self._iter_candidates(self._flat_tree))
        # PHP's opening tag must precede every reparsed block.
        first_index = int(self._source.startswith(b"<?") and len(self._line_offsets) > 1)
        candidates += self._reparse_blocks(
            first_index, len(self._line_offsets), [self._get_range(0, first_index)], []
        )
        # Keep the last of the best parses of each function, which comes from the smallest block.
        candidates.sort(key=lambda item: (item.is_delimited, not item.function.node.has_error))
        # Parses that disagree on a function's start, such as its modifiers, share its end.
        functions_by_end = {
            _get_end_key(function): function
            for function, is_delimited in candidates
            if is_delimited
        }
        candidates_by_offset = {
            function.node.start_byte: _Candidate(function, is_delimited)
            for function, is_delimited in candidates
            if not is_delimited or functions_by_end[_get_end_key(function)] is function
        }
        candidates = [candidates_by_offset[offset] for offset in sorted(candidates_by_offset)]
        functions = [function for function, is_delimited in candidates if is_delimited]
        invalid_functions = [
            function
            for function, is_delimited in candidates
            if not is_delimited and _get_end_key(function) not in functions_by_end
        ]
        return functions, invalid_functions

    def find_unparsed_function_lines(self, functions: list[Function]) -> list[int]:
        """Return the first line number of each function-like block that overlaps no function."""
        line_numbers = []
        previous_end = 0
        for block in self._invalid_blocks:
            has_function = any(
                function.node.start_byte < block.end_byte
                and block.start_byte < function.node.end_byte
                for function in functions
            )
            if block.start_byte >= previous_end and not has_function:
                line_numbers.append(block.start_point.row + 1)
                previous_end = block.end_byte
        return line_numbers

    def _iter_candidates(self, flat_tree: syntax.FlatSyntaxTree) -> Iterator[_Candidate]:
        functions = list(iter_functions(flat_tree, self._source, self._language))
        start_offsets = [function.node.start_byte for function in functions]
        for index, function in enumerate(functions):
            node = function.node
            nested_functions = functions[index + 1 : bisect_left(start_offsets, node.end_byte)]
            contains_sibling = any(
                self._is_sibling_by_indent(inner.node, node) for inner in nested_functions
            )
            is_too_long = contains_sibling or (node.has_error and self._has_dedented_body(node))
            is_closure = node.type in self._language.closures.split()
            has_wrong_extent = is_too_long or (not is_closure and self._is_truncated(node))
            if self._is_balanced and (not node.has_error or self._is_closed_at_own_indent(node)):
                has_wrong_extent = False
            if not is_phantom(function, self._source, self._language):
                yield _Candidate(function, not has_wrong_extent and self._is_complete(function))

    def _is_complete(self, function: Function) -> bool:
        """Return True if no error affects the name or the end of `function`."""
        node = function.node
        text = self._source[node.start_byte : node.end_byte]
        is_closed = self._is_balanced or text.endswith((b"}", b"end"))
        if self._language.name == "python":
            return not _TRAILING_CODE.match(self._source, node.end_byte) and not (
                node.has_error
                and (
                    find_declared_name(text) != function.name
                    or error_nodes.find_final_error(node)
                    or error_nodes.has_unbalanced_brackets(node, self._source, self._language)
                )
            )
        return not node.has_error or (is_closed and not error_nodes.find_final_error(node))

    def _is_closed_at_own_indent(self, node: Node) -> bool:
        """Return True if `node` ends on the first closing brace that is indented like its start."""
        first_index = self._get_line_index(node)
        indent = self._lines[first_index].indent
        lines = self._lines[first_index + 1 : bisect_left(self._line_offsets, node.end_byte)]
        closing_lines = [
            line
            for line in lines
            if line.indent == indent and _CLOSING_BRACE.match(self._source, line.start)
        ]
        return bool(lines) and closing_lines == lines[-1:]

    def _get_line_index(self, node: Node) -> int:
        return max(bisect_right(self._line_offsets, node.start_byte) - 1, 0)

    def _is_sibling_by_indent(self, inner: Node, outer: Node) -> bool:
        """Return True if `inner` starts on a later line that is indented no deeper than `outer`."""
        inner_line = self._lines[self._get_line_index(inner)]
        outer_line = self._lines[self._get_line_index(outer)]
        return (
            inner_line.row == inner.start_point.row > outer_line.row
            and inner_line.indent <= outer_line.indent
        )

    def _has_dedented_body(self, node: Node) -> bool:
        """Return True if the body of `node` has a line that is indented no deeper than `node`."""
        body = node.child_by_field_name("body") or node
        indent = self._lines[self._get_line_index(node)].indent
        body_lines = self._lines[
            self._get_line_index(body) + 1 : bisect_left(self._line_offsets, node.end_byte)
        ]
        return any(line.indent + line.is_continuation <= indent for line in body_lines)

    def _is_truncated(self, node: Node) -> bool:
        """Return True if `node` ends before the end of its indented block."""
        first_line = self._lines[self._get_line_index(node)]
        next_index = bisect_left(self._line_offsets, node.end_byte)
        last_line, next_line = self._lines[max(next_index - 1, 0)], self._lines[next_index]
        has_own_closing_line = next_line.indent == first_line.indent and bool(
            _CLOSING_BRACE.match(self._source, next_line.start)
        )
        return last_line.indent > first_line.indent and (
            next_line.indent > first_line.indent or has_own_closing_line
        )

    def _reparse_blocks(
        self, start_index: int, end_index: int, headers: list[Range], footers: list[Range]
    ) -> Iterator[_Candidate]:
        """Yield the functions of each block in the lines from `start_index` to `end_index`.

        Each block is parsed between `headers` and `footers`, the ranges from its enclosing blocks.
        """
        lines = self._lines
        while start_index < end_index:
            if lines[start_index].is_continuation:
                start_index += 1  # An unmatched closing bracket starts no block.
                continue
            indent = lines[start_index].indent
            block_end = start_index + 1
            last_header_index = start_index
            while (
                block_end < end_index
                and lines[block_end].indent + lines[block_end].is_continuation > indent
            ):
                if lines[block_end].indent == indent < lines[block_end + 1].indent:
                    last_header_index = block_end
                block_end += 1
            block = self._get_range(start_index, block_end)
            root = self._parser.parse([*headers, block, *footers])
            flat_tree = syntax.flatten_tree(root, self._language)
            for function, is_delimited in self._iter_candidates(flat_tree):
                node = function.node
                if block.start_byte <= node.start_byte < block.end_byte:
                    yield _Candidate(function, is_delimited and node.end_byte <= block.end_byte)
            if root.has_error and _FUNCTION_HEADER.match(
                self._parser.edited_source,
                block.start_byte,
                min(block.start_byte + _MAX_HEADER_BYTES, block.end_byte),
            ):
                self._invalid_blocks.append(block)
            body_end = block_end - 1 if lines[block_end - 1].indent == indent else block_end
            if (
                root.has_error
                and last_header_index + 1 < body_end
                and len(headers) < _MAX_BLOCK_DEPTH
            ):
                header = self._get_range(start_index, last_header_index + 1)
                footer = self._get_range(body_end, block_end)
                yield from self._reparse_blocks(
                    last_header_index + 1, body_end, [*headers, header], [footer, *footers]
                )
            start_index = block_end

    def _get_range(self, start_index: int, end_index: int) -> Range:
        start_line = self._lines[start_index]
        end_line = self._lines[end_index]
        return Range((start_line.row, 0), (end_line.row, 0), start_line.start, end_line.start)


def _get_end_key(function: Function) -> tuple[str, int, int]:
    """Identify `function` by its end and its last child, which is usually its body."""
    node = function.node
    return function.name, (node.children or [node])[-1].start_byte, node.end_byte


def _iter_significant_lines(source: bytes, root: Node) -> Iterator[_Line]:
    row = previous_offset = 0
    # For each indent width, whether the last such line is a prefix of the next, like a decorator.
    is_prefix_by_indent: dict[int, bool] = {}
    for match in _SIGNIFICANT_LINE.finditer(source):
        row += source.count(b"\n", previous_offset, match.start())
        previous_offset = match.start()
        indent = len(match[1].expandtabs())
        if not error_nodes.is_in_multiline_literal(match.start(2), source, root):
            is_closing = bool(_CLOSING_LINE.match(match[2]))
            has_prefix = is_prefix_by_indent.get(indent, False)
            yield _Line(match.start(), row, indent, is_closing or has_prefix)
            is_prefix_end = is_closing and has_prefix and match[2].startswith(b")")
            is_prefix_by_indent[indent] = is_prefix_end or bool(_PREFIX_LINE.match(match[2]))
            is_prefix_by_indent = {
                width: is_prefix
                for width, is_prefix in is_prefix_by_indent.items()
                if width <= indent
            }
