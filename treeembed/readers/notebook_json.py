"""Extraction of the code cells of a Jupyter notebook, with the file's line of each source line."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from treeembed.common.errors import UnreadableFileError

_WHITESPACE = re.compile(r"[ \t\r\n]*")
_LINE_BREAK = re.compile(r"\r\n?")
_DECODER = json.JSONDecoder(strict=False)


class CodeCell(NamedTuple):
    """A code cell.

    Attributes:
        number: The index among all cells, counted from 1.
        cell_id: The cell's id, or an empty string.
        source: The source text.
        file_lines: For each line of `source`, the line of the notebook file that contains it.
    """

    number: int
    cell_id: str
    source: str
    file_lines: list[int]


class _JsonCursor:
    """Traverses JSON text, and tracks the line number, which `json.loads` does not report.

    After each step of an iteration, the caller must consume exactly one value.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._offset = 0
        self._counted_offset = 0
        self._line = 1

    def peek_character(self) -> str:
        self._offset = _WHITESPACE.match(self._text, self._offset).end()  # type: ignore[union-attr]
        return self._text[self._offset : self._offset + 1]

    def get_line(self) -> int:
        """Return the line of the next value."""
        self.peek_character()
        self._line += self._text.count("\n", self._counted_offset, self._offset)
        self._counted_offset = self._offset
        return self._line

    def read_value(self) -> Any:
        self.peek_character()
        value, self._offset = _DECODER.raw_decode(self._text, self._offset)
        return value

    def iter_items(self, brackets: str = "[]") -> Iterator[None]:
        self.require_character(brackets[0])
        is_first = True
        while self.peek_character() != brackets[1]:
            if not is_first:
                self.require_character(",")
            is_first = False
            yield
        self._offset += 1

    def iter_keys(self) -> Iterator[str]:
        for _ in self.iter_items("{}"):
            key = self.read_value()
            self.require_character(":")
            yield str(key)

    def require_character(self, character: str) -> None:
        """Consume `character`. An empty string denotes the end of the text."""
        if self.peek_character() != character:
            message = f"Expecting {repr(character) if character else 'the end of the file'}"
            raise json.JSONDecodeError(message, self._text, self._offset)
        self._offset += 1


def parse_notebook(text: str) -> tuple[list[CodeCell], Any]:
    """Return the code cells and the `metadata` of a notebook in nbformat 3 or 4."""
    cursor = _JsonCursor(text)
    cells: list[CodeCell | None] = []
    fields: dict[str, Any] = {}
    try:
        _read_cell_container(cursor, cells, fields)
        cursor.require_character("")
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(f"is not a valid notebook: {error}") from None
    if fields.keys().isdisjoint(("cells", "worksheets")):
        raise UnreadableFileError('is not a valid notebook: it has no "cells" or "worksheets"')
    return [cell for cell in cells if cell], fields.get("metadata")


def _read_cell_container(
    cursor: _JsonCursor, cells: list[CodeCell | None], fields: dict[str, Any]
) -> None:
    """Read a notebook or a worksheet. Append its cells to `cells`, and add its keys to `fields`."""
    for key in cursor.iter_keys():
        fields[key] = None
        if key == "cells":
            for _ in cursor.iter_items():
                cells.append(_read_cell(cursor, len(cells) + 1))
        elif key == "worksheets":
            for _ in cursor.iter_items():
                _read_cell_container(cursor, cells, {})
        else:
            fields[key] = cursor.read_value()


def _read_cell(cursor: _JsonCursor, number: int) -> CodeCell | None:
    """Return the next cell, or None if it has no code."""
    fields: dict[str, Any] = {}
    parts: list[str] = []
    part_lines: list[int] = []
    for key in cursor.iter_keys():
        if key not in ("source", "input"):
            fields[key] = cursor.read_value()
            continue
        for _ in cursor.iter_items() if cursor.peek_character() == "[" else [None]:
            part_lines.append(cursor.get_line())
            part = cursor.read_value()
            if not isinstance(part, str | None):
                raise ValueError(f'"{key}" must contain strings: line {part_lines[-1]}')
            parts.append(_LINE_BREAK.sub("\n", part or ""))
    source = "".join(parts).rstrip()
    if fields.get("cell_type") != "code" or not source:
        return None
    part_ends = list(accumulate(map(len, parts)))
    line_starts = [0, *(match.end() for match in re.finditer("\n", source))]
    file_lines = [part_lines[bisect_right(part_ends, start)] for start in line_starts]
    # Colab writes the id in the cell's metadata.
    cell_id = get_string(fields, "id") or get_string(fields, "metadata", "id")
    return CodeCell(number, cell_id, _replace_surrogates(source), file_lines)


def get_string(value: Any, *keys: str) -> str:
    """Return the string at the path `keys` in nested JSON objects, or "" if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return _replace_surrogates(value) if isinstance(value, str) else ""


def _replace_surrogates(text: str) -> str:
    """A JSON escape can denote a lone surrogate, which UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()
