"""Candidate edits that may turn unsupported syntax into syntax that the grammar accepts.

An edit preserves length and line breaks, so node offsets remain valid in the original source.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Edit(NamedTuple):
    """Replaces the bytes from `start` with the equally many bytes of `text`."""

    start: int
    text: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.text)


_TOKEN = re.compile(
    rb"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z)|\*/|(?<!\S)\#[ \t][^\n]*)"""
    rb"""|\"\"\"|'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'(?!\w)"""
    rb"|<\?(?:php|=)|[\w$\x80-\xff]+|\.\.\.|[=-]>|::|&&|\|\||[=!]==?|\S",
    re.DOTALL,
)
# Deleting one of these would hide a function or a scope, or turn code into text.
_PROTECTED_TOKEN = re.compile(
    rb"def|fn|func?|function|class|impl|namespace|end|do|<\?.*|[`'\"]|'{3}|\"{3}"
)
_FUNCTION_BODY = re.compile(rb"(?:\)[\w\s]*|=>\s*)\{|\b(?:def|fn|func?|function)\b")
_BLANK_TABLE = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))
_CONTEXT_BYTES = 600
# An edit covers at most `_MAX_RUN_LENGTH` tokens or bracket groups, at most `_MAX_DISTANCE` of
# them before the error, in the error's bracket group or the `_MAX_LEVELS` - 1 enclosing ones.
_MAX_RUN_LENGTH = 5
_MAX_DISTANCE = 4
_MAX_LEVELS = 3


def blank_range(source: bytes, start: int, end: int) -> Edit:
    return Edit(start, source[start:end].translate(_BLANK_TABLE))


class _Item(NamedTuple):
    """A token, or a bracket group including its brackets."""

    start: int
    end: int
    is_editable: bool


def _list_enclosing_groups(source: bytes, offset: int) -> list[list[_Item]]:
    """Return the items of each bracket group around `offset`, from the innermost."""
    context_start = source.rfind(b"\n", 0, max(offset - _CONTEXT_BYTES, 0)) + 1
    context_start = max(context_start, offset - 2 * _CONTEXT_BYTES)
    stack: list[tuple[int, list[_Item]]] = [(context_start, [])]
    groups = []
    for match in _TOKEN.finditer(source, context_start, offset + _CONTEXT_BYTES):
        token = match[0]
        if token in b"( [ {":
            stack.append((match.start(), []))
        elif token in b") ] }":
            start, items = stack.pop()
            if start < offset <= match.start():
                groups.append(items)
            if stack:
                is_body = token == b"}" and source[:start][-40:].rstrip().endswith((b")", b"=>"))
                is_editable = not (is_body or _FUNCTION_BODY.search(source, start, match.end()))
                stack[-1][1].append(_Item(start, match.end(), is_editable))
            else:
                stack.append((match.start(), []))
        elif not match["comment"]:
            stack[-1][1].append(_Item(*match.span(), not _PROTECTED_TOKEN.fullmatch(token)))
    # The groups that are still open extend beyond the context.
    for index in reversed(range(len(stack))):
        start, items = stack[index]
        if start < offset or index == 0:
            groups.append(items)
    return [items for items in groups if items][:_MAX_LEVELS]


def iter_generic_edits(source: bytes, offset: int) -> Iterator[Edit]:
    """Yield bracket-balanced edits near the error at `offset`, from the least destructive.

    Each deletes a run of tokens, or replaces it with an identifier.
    """
    runs = []
    for level, items in enumerate(_list_enclosing_groups(source, offset)):
        error_index = sum(item.end <= offset for item in items)
        for first in range(max(error_index - _MAX_DISTANCE, 0), min(error_index + 1, len(items))):
            for last in range(first, min(first + _MAX_RUN_LENGTH, len(items))):
                if not items[last].is_editable:
                    break
                start = items[first].start
                end = items[last].end
                cost = len(_TOKEN.findall(source, start, end)) + max(error_index - last - 1, 0)
                runs.append((cost + level, -start, end))
        if all(item.is_editable for item in items) and len(items) > _MAX_RUN_LENGTH:
            start = items[0].start
            end = items[-1].end
            runs.append((len(_TOKEN.findall(source, start, end)) + level, -start, end))
    for _, negated_start, end in sorted(set(runs)):
        deletion = blank_range(source, -negated_start, end)
        yield deletion
        first_line, newline, other_lines = deletion.text.partition(b"\n")
        yield Edit(deletion.start, b"x" * len(first_line) + newline + other_lines)
