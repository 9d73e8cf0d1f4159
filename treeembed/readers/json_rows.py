"""Streaming of the rows of JSON Lines and of JSON arrays."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

from treeembed.common.errors import UnreadableFileError
from treeembed.readers.chunks import MAX_LINE_CHARACTERS, iter_bounded_lines, open_text

# Between array elements, these start a line comment or a Markdown fence.
COMMENT_CHARACTERS = "/#`"
_READ_CHARACTERS = 1 << 18
_NON_SEPARATOR = re.compile(r"[^\s,\x1a]")
# A valid string has no line break, so a missing quote affects only its own line.
_STRING_OR_DELIMITER = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[][{},]')
_DECODER = json.JSONDecoder(strict=False)


class Row(NamedTuple):
    """The columns of one record. No two rows of a file have a line in common."""

    start_line: int
    end_line: int
    columns: Mapping[str, Any]


class InvalidRow(NamedTuple):
    start_line: int
    text: str
    cause: str


def iter_jsonl_rows(stream: IO[bytes]) -> Iterator[Row | InvalidRow]:
    for line_number, line in iter_bounded_lines(stream):
        try:
            value = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            # Concatenation leaves byte-order marks, and a line from an array ends in a comma.
            text = line.strip().strip("\ufeff\x1a\x1e").removesuffix(",")
            if not text:
                continue
            try:
                value = _DECODER.decode(text)
            except (ValueError, RecursionError):
                yield InvalidRow(line_number, line, _describe_error(error))
                continue
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield InvalidRow(line_number, line, "is a JSON array; JSONL has one record per line")
        else:
            yield Row(line_number, line_number, value if isinstance(value, dict) else {})


def iter_array_rows(stream: IO[bytes]) -> Iterator[Row | InvalidRow]:
    """Yield the elements of a JSON array, or of several consecutive arrays.

    A line number identifies a record. An element that starts on the line of its predecessor
    therefore gets the next number, so that a one-line array is numbered like the rows of a table.
    """
    line_number = 0
    elements = _ArrayReader(open_text(stream)).iter_elements()
    for row, next_row in pairwise(chain(elements, [None])):
        assert row is not None
        line_number = max(row.start_line, line_number + 1)
        if isinstance(row, InvalidRow):
            yield row._replace(start_line=line_number)
            continue
        end_line = min(row.end_line, next_row.start_line - 1) if next_row else row.end_line
        yield Row(line_number, max(line_number, end_line), row.columns)


def _describe_error(error: Exception) -> str:
    return f"is not one JSON value: {getattr(error, 'msg', error)}"


class _ArrayReader:
    """Decodes array elements from a buffer of at most twice the size of the largest element."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._buffer = ""
        self._offset = 0
        self._line_number = 1

    def iter_elements(self) -> Iterator[Row | InvalidRow]:
        is_in_array = False
        while character := self._skip_separators():
            if character == ("]" if is_in_array else "["):
                is_in_array = not is_in_array
                self._advance_to(self._offset + 1)
            elif character in COMMENT_CHARACTERS:
                self._skip_line()
            else:
                yield self._read_element()
        if is_in_array:
            yield InvalidRow(self._line_number, "", "the JSON array is never closed")

    def _skip_separators(self) -> str:
        """Return the next character other than whitespace or a comma, or "" at the end."""
        while not (match := _NON_SEPARATOR.search(self._buffer, self._offset)):
            self._advance_to(len(self._buffer))
            if not self._extend_buffer():
                return ""
        self._advance_to(match.start())
        return match[0]

    def _skip_line(self) -> None:
        while (end := self._buffer.find("\n", self._offset)) < 0:
            self._advance_to(len(self._buffer))
            if not self._extend_buffer():
                return
        self._advance_to(end)

    def _read_element(self) -> Row | InvalidRow:
        start_line = self._line_number
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._offset)
            except (ValueError, RecursionError) as error:
                element_end = self._find_element_end()
                if element_end is None and self._extend_buffer():
                    continue
                text = self._buffer[self._offset : element_end]
                self._advance_to(self._offset + len(text))
                cause = _describe_error(error)
                if element_end is None:
                    cause += "; it extends to the end of the file"
                return InvalidRow(start_line, text, cause)
            # A number at the end of the buffer may be incomplete.
            if end < len(self._buffer) or not self._extend_buffer():
                self._advance_to(end)
                return Row(start_line, self._line_number, value if isinstance(value, dict) else {})

    def _find_element_end(self) -> int | None:
        """Return the end offset of an invalid element, or None if it is not in the buffer."""
        depth = 0
        for token in _STRING_OR_DELIMITER.finditer(self._buffer, self._offset):
            character = self._buffer[token.start()]
            if character in "[{" and (depth or token.start() == self._offset):
                depth += 1
            elif character != '"' and not depth:
                return max(token.start(), self._offset + 1)
            elif character in "]}":
                depth -= 1
                if not depth:
                    return token.end()
        return None

    def _advance_to(self, offset: int) -> None:
        self._line_number += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def _extend_buffer(self) -> bool:
        """Drop the consumed text and at least double the rest. Return False at the end."""
        pending_count = len(self._buffer) - self._offset
        if pending_count >= MAX_LINE_CHARACTERS:
            raise UnreadableFileError(
                f"the record at line {self._line_number} is over {MAX_LINE_CHARACTERS:,} characters"
            )
        text = self._stream.read(
            min(max(_READ_CHARACTERS, pending_count), MAX_LINE_CHARACTERS - pending_count)
        )
        if text:
            self._buffer = self._buffer[self._offset :] + text
            self._offset = 0
        return bool(text)
