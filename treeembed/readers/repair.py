"""A parser that edits its input at each syntax error until the grammar accepts it.

Grammars lag behind their languages, and tree-sitter's own recovery from an unknown construct often
destroys the surrounding functions. Deleting a few tokens usually restores the whole structure.
"""

import contextlib
import re
import time
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from operator import itemgetter

import tree_sitter

from treeembed.common.errors import ParserAbortedError
from treeembed.readers import syntax
from treeembed.readers.edits import Edit, iter_generic_edits
from treeembed.readers.languages import Language
from treeembed.readers.rewrites import list_line_edits

_POSITION_MESSAGE = re.compile(r"row:(\d+), col:(\d+)")
_WHITESPACE = re.compile(rb"\s*")
# The rest of a line and the first token after it, where an error is still attributed to the line.
_REST_OF_LINE = re.compile(rb"[^\n]{0,80}\s*\S?")
_MAX_TRIALS_PER_ERROR = 80
_MAX_FAILED_ERRORS = 4
# The work for one file is limited to a count of log messages, which is deterministic.
_MIN_MESSAGE_LIMIT = 40_000
_MESSAGE_LIMIT_PER_BYTE = 2
_BYTES_PER_REPARSE_MESSAGE = 8


class RepairingParser(syntax.Parser):
    """`parse` reads the input with `edits` applied, while `source` remains the original."""

    def __init__(self, source: bytes, language: Language) -> None:
        super().__init__(source, language)
        self.edits: list[Edit] = []
        self._tree: tree_sitter.Tree | None = None
        self._ranges = [(0, len(source))]
        # No keyword closes a Python function, so its last line's error is detected at the end.
        is_complete = language.name == "python" and source.endswith(b"\n")
        self._end_offset = len(source) + int(is_complete)
        self._remaining_messages = _MIN_MESSAGE_LIMIT + _MESSAGE_LIMIT_PER_BYTE * len(source)

    @property
    def edited_source(self) -> bytes:
        return self._parser_input

    def apply_edits(self, edits: list[Edit]) -> None:
        edited = bytearray(self._parser_input)
        for edit in edits:
            edited[edit.start : edit.end] = edit.text
        self.edits = self.edits + edits
        self._parser_input = bytes(edited)
        self._tree = None

    def find_error(self, min_offset: int = 0, edit: Edit | None = None) -> int | None:
        """Return the offset of the first token from `min_offset` on that the parser cannot accept.

        `edit` is applied to this parse only. An ERROR node may start far before that token, so the
        offset is taken from the parser's log.
        """
        text, old_tree = self._prepare_input(edit)
        position_messages: list[str] = []
        error_offsets: list[int] = []

        def handle_message(_log_type: object, message: str) -> None:
            self._remaining_messages -= 1
            if message.startswith("process "):
                position_messages.append(message)
            elif message.startswith("resume ") and not error_offsets:
                # The parser has up to several stack versions, and fails when all of them do.
                offset = max(map(self._parse_offset, position_messages[-4:]), default=0)
                offset = _WHITESPACE.match(text, offset).end()  # type: ignore[union-attr]
                if offset >= min_offset:
                    error_offsets.append(offset)

        with contextlib.suppress(ValueError):  # Raised when the parse is cancelled.
            self._parse_incrementally(text, old_tree, handle_message, lambda: bool(error_offsets))
        return error_offsets[0] if error_offsets else None

    def repair_errors(self, ranges: list[tuple[int, int]]) -> None:
        """Add to `edits` a repair for each error in the sorted, inclusive `ranges`.

        An error at the end of the input indicates truncation, and is not repaired.
        """
        self._ranges = ranges
        self._tree = None
        failure_count = 0
        min_offset = 0
        offset = self.find_error()
        while offset is not None and offset < self._end_offset and not self._is_exhausted():
            if self._is_in_scope(offset):
                edit, next_offset = self._find_best_edit(offset, min_offset)
                if edit:
                    text, old_tree = self._prepare_input(edit)
                    self.apply_edits([edit])
                    self._tree = self._build_reusable_tree(text, old_tree)
                    offset = next_offset
                    continue
                failure_count += 1
                if failure_count == _MAX_FAILED_ERRORS:
                    break
            min_offset = offset + 1
            offset = self.find_error(min_offset)

    def _is_in_scope(self, offset: int) -> bool:
        index = bisect_right(self._ranges, offset, key=itemgetter(0))
        return index > 0 and offset <= self._ranges[index - 1][1]

    def _is_exhausted(self) -> bool:
        return self._remaining_messages < 0

    def _find_best_edit(self, offset: int, min_offset: int) -> tuple[Edit | None, int | None]:
        """Return the edit, if any, for the error at `offset`, and the next error's offset."""
        text = self._parser_input
        for edit in list_line_edits(text, offset, self.language):
            next_offset = self.find_error(min_offset, edit)
            if next_offset is None or next_offset > offset:
                return edit, next_offset
        line_end = _REST_OF_LINE.match(text, offset).end()  # type: ignore[union-attr]
        best_edit = None
        best_offset = offset
        for trial_index, edit in enumerate(iter_generic_edits(text, offset)):
            if trial_index == _MAX_TRIALS_PER_ERROR or self._is_exhausted():
                break
            next_offset = self.find_error(min_offset, edit)
            if next_offset is None:
                return edit, None
            # Deleting the offending token is no progress if the token after it fails instead.
            if next_offset < self._end_offset and text[max(edit.end, offset) : next_offset].strip():
                if next_offset >= line_end:
                    return edit, next_offset
                if next_offset > best_offset:
                    best_edit = edit
                    best_offset = next_offset
        return best_edit, best_offset

    @cached_property
    def _line_offsets(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(b"\n", self.source))]

    def _parse_offset(self, message: str) -> int:
        row, column = _POSITION_MESSAGE.findall(message)[0]
        return self._line_offsets[int(row)] + int(column)

    def _get_point(self, offset: int) -> tuple[int, int]:
        row = bisect_right(self._line_offsets, offset) - 1
        return row, offset - self._line_offsets[row]

    def _prepare_input(self, edit: Edit | None) -> tuple[bytes, tree_sitter.Tree]:
        """Return the input with `edit` applied, and the tree from which to parse it."""
        text = self._parser_input
        self._tree = self._tree or self._build_reusable_tree(text, None)
        if edit is None:
            return text, self._tree
        tree = self._tree.copy()
        self._invalidate_range(tree, edit.start, edit.end)
        return text[: edit.start] + edit.text + text[edit.end :], tree

    def _invalidate_range(self, tree: tree_sitter.Tree, start: int, end: int) -> None:
        end_point = self._get_point(end)
        tree.edit(start, end, end, self._get_point(start), end_point, end_point)

    def _build_reusable_tree(
        self, text: bytes, old_tree: tree_sitter.Tree | None
    ) -> tree_sitter.Tree:
        """Parse `text`, and invalidate the errors to repair, since a reused error is not logged."""
        try:
            tree = self._parse_incrementally(text, old_tree)
        except ValueError:
            raise ParserAbortedError(
                f"parsing took more than {syntax.PARSE_TIMEOUT_SECONDS:g} s"
            ) from None
        self._remaining_messages -= len(text) // _BYTES_PER_REPARSE_MESSAGE
        offsets: list[int] = []
        stack = [tree.root_node]
        while stack:
            node = stack.pop()
            children = [child for child in node.children if child.has_error]
            if node.is_error or not children:
                offsets += node.byte_range
            stack += children
        for offset in filter(self._is_in_scope, offsets):
            self._invalidate_range(tree, max(offset - 1, 0), min(offset + 1, len(text)))
        return tree

    def _parse_incrementally(
        self,
        text: bytes,
        old_tree: tree_sitter.Tree | None,
        logger: Callable[[object, str], None] | None = None,
        is_cancelled: Callable[[], bool] | None = None,
    ) -> tree_sitter.Tree:
        def read_bytes(offset: int, _point: object) -> bytes:
            return text[offset : offset + 4096]

        def should_stop(_offset: int, _has_error: bool) -> bool:
            return bool(is_cancelled and is_cancelled()) or time.thread_time() > self._deadline

        parser = tree_sitter.Parser(syntax.load_grammar(self.language).language, logger=logger)
        if old_tree is None:  # The binding rejects an explicit None.
            return parser.parse(read_bytes, progress_callback=should_stop)
        return parser.parse(read_bytes, old_tree, progress_callback=should_stop)
