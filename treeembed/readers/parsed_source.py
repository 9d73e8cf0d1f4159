"""The syntax tree and the functions of one file or snippet, despite syntax errors.

The steps, each of which runs only if the previous one leaves errors:
1. Remove Flow types from JavaScript, or parse TypeScript as TSX.
2. Keep the tree if every error is minor and, in a language without macros, inside a function.
3. Edit the parser's input at the other errors (`repair`).
4. Reparse each indented block separately (`recovery`).
"""

import copy
import re
from bisect import bisect_left, bisect_right
from functools import cached_property

from tree_sitter import Node

from treeembed.readers import error_nodes, syntax
from treeembed.readers.chunks import ParseFailure
from treeembed.readers.definitions import Function, iter_functions
from treeembed.readers.directives import iter_directive_edits
from treeembed.readers.edits import Edit, blank_range
from treeembed.readers.flow import list_flow_edits
from treeembed.readers.languages import LANGUAGES_BY_SUFFIX, Language
from treeembed.readers.phantoms import is_phantom
from treeembed.readers.recovery import ErrorRecovery
from treeembed.readers.repair import RepairingParser
from treeembed.readers.rewrites import iter_file_edits, list_misparse_edits
from treeembed.readers.unparsed import UnparsedCode, extend_to_block_end, find_declared_name

SYNTAX_ERROR = "syntax error"
_CONFLICT_MARKER = re.compile(rb"^(?:([<>|])\1{6}(?: .*)?|={7})$", re.MULTILINE)
_MAX_PRAGMA_OFFSET = 2000
_CONTEXT_BYTES = 400
_BODY_START = re.compile(rb"\)[^;(){}]{0,100}?(?:\{|=>)")
_BRACE = re.compile(rb"[{}]")
_REST_OF_LINE = re.compile(rb"[^\n]{0,200}\s*")
_STATEMENT_END = re.compile(rb"^#|[;{}]\s*$")


class ParsedSource:
    """`root` is tree-sitter's own result until `repair` is called."""

    def __init__(self, source: bytes, language: Language) -> None:
        self.source = source
        self._parser = RepairingParser(source, language)
        self._conflict_offsets: list[int] = []
        self._guessed_edits: list[Edit] = []
        self._is_repaired = False
        self._has_unclosed_string = False
        is_flow = language.name == "javascript" and b"@flow" in source[:_MAX_PRAGMA_OFFSET]
        if is_flow:
            self._parser.apply_edits(list_flow_edits(source))
        self.root = self._original_root = self._parser.parse()
        if self.root.has_error and language.name == "javascript" and not is_flow:
            parser = RepairingParser(source, language)
            parser.apply_edits(list_flow_edits(source))
            if parser.edits:
                self._try_parser(parser)
        elif self.root.has_error and language is LANGUAGES_BY_SUFFIX[".ts"]:
            self._try_parser(RepairingParser(source, LANGUAGES_BY_SUFFIX[".tsx"]))
        self._apply_edits(list_misparse_edits(source, self.root, language))

    @property
    def language(self) -> Language:
        return self._parser.language

    @property
    def has_error(self) -> bool:
        return self.root.has_error or bool(self._parser.edits)

    def _try_parser(self, parser: RepairingParser) -> None:
        """Switch to `parser` if it proceeds further before the first error."""
        root = parser.parse()
        if not root.has_error or (parser.find_error() or 0) > (self._parser.find_error() or 0):
            self._parser = parser
            self.root = root

    def repair(self) -> None:
        """Replace `root` with the tree of an edited input, if errors have damaged its structure."""
        if not self.root.has_error or self._is_repaired:
            return
        self._is_repaired = True
        self._has_unclosed_string = error_nodes.has_unclosed_string(self.root, self.source)
        if self._has_unclosed_string:
            return
        self._remove_conflict_markers()
        self._apply_edits(list(iter_file_edits(self.source, self.language)))
        if self.language.has_macros and self._list_damaged_ranges():
            self._apply_edits(list(iter_directive_edits(self._parser.edited_source, self.root)))
        if damaged_ranges := self._list_damaged_ranges():
            self._guess_edits(damaged_ranges)

    def _guess_edits(self, damaged_ranges: list[tuple[int, int]]) -> None:
        """Repair the errors in `damaged_ranges`, unless that hides code or makes it worse."""
        parser = copy.copy(self._parser)
        parser.repair_errors(damaged_ranges)
        guessed_edits = parser.edits[len(self._parser.edits) :]
        if not guessed_edits:
            return
        root = parser.parse()
        if root.descendant_count < self.root.descendant_count / 2:
            return
        if root.has_error and (
            error_nodes.has_unbalanced_brackets(root, parser.edited_source, self.language)
            or error_nodes.count_error_bytes(root) > error_nodes.count_error_bytes(self.root)
        ):
            return
        self._parser = parser
        self._guessed_edits = guessed_edits
        self.root = root

    def _remove_conflict_markers(self) -> None:
        if b"<<<<<<< " not in self.source:
            return
        edits = [
            blank_range(self.source, *match.span())
            for match in _CONFLICT_MARKER.finditer(self.source)
            if not error_nodes.is_in_multiline_literal(match.start(), self.source, self.root)
        ]
        self._conflict_offsets = [edit.start for edit in edits]
        self._apply_edits(edits)

    def _apply_edits(self, edits: list[Edit]) -> None:
        if edits:
            self._parser.apply_edits(edits)
            self.root = self._parser.parse()

    def _list_damaged_ranges(self) -> list[tuple[int, int]]:
        """Return the byte ranges, to the next line, of the errors that may affect a function."""
        ranges = []
        for error in error_nodes.iter_error_nodes(self.root):
            if not self._is_harmless(error):
                next_line = _REST_OF_LINE.match(self.source, error.end_byte)
                ranges.append((error.start_byte, next_line.end() if next_line else error.end_byte))
        return ranges

    def _is_harmless(self, error: Node) -> bool:
        is_minor = error_nodes.is_minor_error(error, self.source)
        if not self.language.has_macros:
            return is_minor and self._is_inside_body(error)
        if is_minor or not error.is_error:
            return is_minor
        start, end = error.byte_range
        if self._is_inside_body(error):
            return not _BRACE.search(self.source, start, end)
        # Most headers have errors among declarations, far from any function.
        return not _BODY_START.search(
            self.source, max(start - _CONTEXT_BYTES, 0), end + _CONTEXT_BYTES
        )

    def _is_inside_body(self, error: Node) -> bool:
        """Return True if `error` is in a function's body, with more of the body after it."""
        kinds = f"{self.language.functions} {self.language.closures}".split()
        function = body = None
        node: Node | None = self.root
        # `Node.parent` descends from the root each time, which would be quadratic in depth.
        while node and node != error:
            child = node.child_with_descendant(error)
            if node.type in kinds:
                function = node
                body = child
            node = child
        return bool(
            function and body == function.named_children[-1] and error.end_byte < function.end_byte
        )

    def is_malformed(self) -> bool:
        """Return True for a merge conflict, truncated code, or text that is not in the language."""
        return self.has_error and (
            bool(self._conflict_offsets) or not self._is_balanced() or self._is_mostly_errors()
        )

    def _is_balanced(self) -> bool:
        """Return True if every bracket, block and string is closed."""
        if self._has_unclosed_string:
            return False
        final_error = error_nodes.find_final_error(self.root)
        if final_error and (final_error.type == "}" or not self.language.has_macros):
            # An ERROR node may also span from an earlier error to the end.
            is_truncated = (
                final_error.is_missing or self._parser.find_error(len(self.source)) is not None
            )
            if is_truncated:
                return False
        source = self._parser.edited_source
        return not error_nodes.has_unbalanced_brackets(self.root, source, self.language)

    def _is_mostly_errors(self) -> bool:
        ranges = [(edit.start, edit.end) for edit in self._guessed_edits]
        ranges += map(error_nodes.get_error_range, error_nodes.iter_error_nodes(self.root))
        error_bytes = sum(end - start for start, end in ranges)
        if error_bytes > len(self.source) / 2 and not self.language.has_macros:
            return True
        if self.functions:
            return False
        # In prose, a missing `;` after every other word is enough to satisfy some grammars.
        lines = list(re.finditer(rb"\S.*", self.source))
        line_offsets = [line.start() for line in lines]
        error_indices = {
            index
            for start, end in ranges
            for index in range(
                max(bisect_right(line_offsets, start) - 1, 0), bisect_right(line_offsets, end)
            )
            if not _STATEMENT_END.search(lines[index][0])
        }
        return len(error_indices) > len(lines) / 2

    @cached_property
    def flat_tree(self) -> syntax.FlatSyntaxTree:
        return syntax.flatten_tree(self.root, self.language)

    @cached_property
    def _recovery(self) -> ErrorRecovery | None:
        if not (self._has_unclosed_string or self._list_damaged_ranges()):
            return None
        return ErrorRecovery(self.root, self.flat_tree, self._parser, self._is_balanced())

    @cached_property
    def _classified_functions(self) -> tuple[list[Function], list[Function]]:
        """The functions to keep, and those whose extent is unknown or that have a conflict."""
        if self._recovery:
            functions, invalid_functions = self._recovery.recover_functions()
        else:
            functions = [
                function
                for function in iter_functions(self.flat_tree, self.source, self.language)
                if not is_phantom(function, self.source, self.language)
            ]
            invalid_functions = []
        if not self.has_error:
            return functions, []
        edit_offsets = sorted(edit.start for edit in self._parser.edits)
        kept_functions = []
        for function in functions:
            node = function.node
            if _contains_offset(self._conflict_offsets, node.start_byte, node.end_byte):
                invalid_functions.append(function)
            else:
                # An edit next to the node may have removed a modifier or a trailing token.
                start = self.source.rfind(b"\n", 0, node.start_byte) + 1
                end = self.source.find(b"\n", node.end_byte - 1) + 1 or len(self.source)
                has_error = (
                    function.has_syntax_error
                    or (self.language.has_macros and node.has_error)
                    or _contains_offset(edit_offsets, start, end)
                )
                kept_functions.append(
                    self._restore_hook_name(function)._replace(has_syntax_error=has_error)
                )
        return kept_functions, invalid_functions

    def _restore_hook_name(self, function: Function) -> Function:
        """Undo the truncation of the name where `function` replaced Flow's shorter `hook`."""
        start = function.node.start_byte
        if function.node.type != "function_declaration" or not self.source.startswith(
            b"hook ", start
        ):
            return function
        name = find_declared_name(self.source[start : function.node.end_byte]) or function.name
        qualified_name = function.qualified_name.removesuffix(function.name) + name
        return function._replace(name=name, qualified_name=qualified_name)

    @property
    def functions(self) -> list[Function]:
        """The functions in source order, with `has_syntax_error` set."""
        return self._classified_functions[0]

    def list_lost_code(self) -> list[tuple[ParseFailure, bytes]]:
        """Return a failure and the text for each function that is not among `functions`."""
        if not self.has_error:
            return []
        functions, invalid_functions = self._classified_functions
        failures = [self.describe_failure(item.node, item.name) for item in invalid_functions]
        if self.language.has_macros and not self._recovery:
            return failures
        all_functions = functions + invalid_functions
        unparsed = UnparsedCode(self.root, self.source, all_functions)
        names = {} if self.language.has_macros else unparsed.find_definitions(self.language.name)
        lines = self._recovery.find_unparsed_function_lines(all_functions) if self._recovery else []
        for line in sorted({*lines, *names}):
            name = names.get(line) or unparsed.get_function_name(line)
            cause = f"{SYNTAX_ERROR} in {name}" if name else SYNTAX_ERROR
            failures.append((ParseFailure(line, cause), unparsed.get_block_text(line)))
        if not failures and not self.language.has_macros and self._recovery:
            text = unparsed.get_error_text()
            if text.strip() and (unparsed.may_contain_function() or self.is_malformed()):
                line = error_nodes.find_first_error_line(self.root)
                failures.append((ParseFailure(line, SYNTAX_ERROR), text))
        return failures

    def describe_failure(self, node: Node, name: str) -> tuple[ParseFailure, bytes]:
        """Return the failure and the text of `node`, which is rejected for a syntax error."""
        # The node of a function with a syntax error may end before its indented body does.
        text = extend_to_block_end(self.source, node)
        line = error_nodes.find_first_error_line(node)
        if node == self.root:
            line = error_nodes.find_first_error_line(self._original_root)
        else:
            # After an error in the signature, `name` may be a later identifier.
            name = find_declared_name(text) or name
        return ParseFailure(line, f"{SYNTAX_ERROR} in {name}"), text


def _contains_offset(sorted_offsets: list[int], start: int, end: int) -> bool:
    return bisect_left(sorted_offsets, start) < bisect_left(sorted_offsets, end)
