"""Reader for Penn Treebank bracket notation. Each word becomes a leaf labelled `WORD_LABEL`."""

import re
from collections.abc import Iterator
from typing import IO
from unicodedata import normalize

import numpy as np

from treeembed.common.arrays import compute_offsets, concatenate_ranges
from treeembed.common.errors import NoTreesError, UnreadableFileError
from treeembed.readers.bracket_lines import (
    LineFilter,
    NumberedLine,
    encode_masked_text,
    unmask_brackets,
)
from treeembed.readers.chunks import (
    MAX_LINE_CHARACTERS,
    MAX_TREE_NODES,
    TOO_MANY_NODES_REASON,
    Chunk,
    ParseFailure,
    ParseResult,
    ReadOptions,
    Record,
    TreeMetadata,
    get_suffix,
    iter_bounded_lines,
)
from treeembed.readers.prefix import peek_text
from treeembed.readers.records import group_into_chunks
from treeembed.trees.forest import ROOT, Forest, intern_strings

LANGUAGE = "brackets"
# A word is text, not structure: it is available only through its leaf's span.
WORD_LABEL = "word"
_TOKEN = re.compile(rb"\(\s*+(?P<label>[^\s()]*+)|(?P<close>\))|[^\s()]++")
_EMPTY_NODE = re.compile(rb"\(\s*\)")
_BRACKET = re.compile(r"[()]")
_OPENING_BRACKET = re.compile(r"\s*\(\s*[^\s()]*")
_MAX_LOOKAHEAD_LINES = 500
_COMMENT_PREFIXES = ("#", ";", "*", "%", "<", "//")
_TREE_LINE = re.compile(r"^[ \t]*\(", re.MULTILINE)
_PHOTOSHOP_SIGNATURE = "8BPS"
_MARKUP_ONLY_REASON = "bracketings with only markup"
# The Penn historical corpora wrap each sentence in an unlabelled bracket, with nodes that are not
# syntax: `ID` and `METADATA` beside the sentence, and `CODE` and `CODING` at any depth.
_WRAPPER_START = re.compile(r"\(\s*\(")
_MARKUP_START = re.compile(r"\(\s*(ID|METADATA|CODE|CODING(?:-[^\s()]*)?)(?=[\s()])")
_MARKUP_CONTENT = re.compile(r"(?:[^()]++|\(\s*(?:CODE|-NONE-)\s[^()]*+\))*+\)")
_WORD = re.compile(r"[^\s()]")


def split_into_chunks(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    if get_suffix(path) == ".psd":
        stream, prefix = peek_text(stream)
        if prefix.startswith(_PHOTOSHOP_SIGNATURE):
            raise NoTreesError("is a Photoshop image, not a parsed corpus")
        if not _TREE_LINE.search(prefix) and "\0" not in prefix:
            raise NoTreesError("has no line that starts with a bracket")
    return group_into_chunks(_iter_records(stream), options.chunk_bytes)


def _iter_records(stream: IO[bytes]) -> Iterator[Record | ParseFailure | str]:
    line_filter = LineFilter()
    lines = line_filter.iter_lines(iter_bounded_lines(stream))
    for ordinal, item in enumerate(_iter_bracketings(lines), 1):
        if isinstance(item, ParseFailure):
            yield item
            continue
        masked_text = item.fields["code"]
        syntax_text, tree_id = _blank_markup(masked_text)
        if syntax_text is not masked_text and not _WORD.search(syntax_text):
            yield _MARKUP_ONLY_REASON
            continue
        fields = {
            "id": unmask_brackets(tree_id) or str(ordinal),
            "code": unmask_brackets(masked_text),
            "structure": encode_masked_text(syntax_text),
        }
        yield item._replace(fields=fields)
    if line_number := line_filter.unclosed_comment_line:
        yield ParseFailure(line_number, "a comment is never closed, so it ends with the file")


def _blank_markup(text: str) -> tuple[str, str]:
    """Return `text` with a space for each UTF-8 byte of its markup nodes, and its ID or ""."""
    if not _WRAPPER_START.match(text):
        return text, ""
    parts = []
    tree_id = ""
    copied_end = 0
    depth = 0
    depth_offset = 0
    for match in _MARKUP_START.finditer(text):
        start = match.start()
        depth += text.count("(", depth_offset, start) - text.count(")", depth_offset, start)
        depth_offset = start
        label = match[1]
        if start < copied_end or (label in ("ID", "METADATA") and depth > 1):
            continue
        if label == "METADATA":
            end = _find_node_end(text, start)
        elif content := _MARKUP_CONTENT.match(text, match.end()):
            end = content.end()
        else:
            # IcePaHC also uses `CODE` as the label of a parsed heading.
            continue
        if label == "ID":
            tree_id = " ".join(text[match.end() : end - 1].split())
        parts += [text[copied_end:start], " " * len(encode_masked_text(text[start:end]))]
        copied_end = end
    return "".join([*parts, text[copied_end:]]) if parts else text, tree_id


def _find_node_end(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.end()
    return len(text)


def _iter_bracketings(lines: Iterator[NumberedLine]) -> Iterator[Record | ParseFailure]:
    reader = _PushbackLineReader(lines)
    while numbered_line := reader.read_line():
        line_number, line = numbered_line
        if not line.strip() or line.lstrip().startswith(_COMMENT_PREFIXES):
            continue
        block = _read_balanced_block(numbered_line, reader)
        if block is None:
            yield ParseFailure(line_number, "a bracket is never closed")
            continue
        # An extra closing bracket ends a tree early. Its remaining lines follow, indented.
        next_line = reader.read_line()
        max_line_count = len(block) + _MAX_LOOKAHEAD_LINES if len(block) > 1 else 1
        while (
            next_line
            and len(block) < max_line_count
            and _get_indent_width(next_line[1]) > _get_indent_width(line)
        ):
            block.append(next_line)
            next_line = reader.read_line()
        reader.unread_lines([next_line] if next_line else [])
        yield from _split_block(line_number, "".join(text for _, text in block))


class _PushbackLineReader:
    def __init__(self, lines: Iterator[NumberedLine]) -> None:
        self._lines = lines
        self._unread_stack: list[NumberedLine] = []

    def read_line(self) -> NumberedLine | None:
        return self._unread_stack.pop() if self._unread_stack else next(self._lines, None)

    def unread_lines(self, lines: list[NumberedLine]) -> None:
        self._unread_stack += reversed(lines)


def _get_indent_width(line: str) -> int:
    """Return the length of the leading whitespace of `line`, or -1 if it is blank."""
    return len(line) - len(line.lstrip()) if line.strip() else -1


def _read_balanced_block(
    first_line: NumberedLine, reader: _PushbackLineReader
) -> list[NumberedLine] | None:
    """Return the lines from `first_line` to the one that closes all open brackets.

    If the brackets never close, rewind `reader` to the likely start of the next tree and return
    None.
    """
    first_text = first_line[1]
    first_opening = _OPENING_BRACKET.match(first_text)
    depth = first_text.count("(") - first_text.count(")")
    block = [first_line]
    character_count = 0
    restart_index = None
    while depth > 0:
        is_over_limit = character_count > MAX_LINE_CHARACTERS or (
            restart_index and len(block) - restart_index > _MAX_LOOKAHEAD_LINES
        )
        numbered_line = None if is_over_limit else reader.read_line()
        if numbered_line is None:
            reader.unread_lines(block[restart_index:] if restart_index else [])
            return None
        text = numbered_line[1]
        opening = None if restart_index else _OPENING_BRACKET.match(text)
        if opening and _get_indent_width(text) <= _get_indent_width(first_text):
            has_same_label = first_opening and opening[0].split() == first_opening[0].split()
            is_separated = len(block) == 1 or _get_indent_width(block[-1][1]) != _get_indent_width(
                text
            )
            restart_index = len(block) if has_same_label or is_separated else None
        block.append(numbered_line)
        depth += text.count("(") - text.count(")")
        character_count += len(text)
    return block


def _split_block(first_line_number: int, text: str) -> list[Record | ParseFailure]:
    """Return one record per tree in `text`. An unmatched closing bracket rejects all of them."""
    trees: list[Record | ParseFailure] = []
    depth = 0
    start_offset = 0
    line_number = first_line_number
    for bracket in _BRACKET.finditer(text):
        if not depth:
            line_number = line_number + text.count("\n", start_offset, bracket.start())
            start_offset = bracket.start()
        depth += 1 if bracket[0] == "(" else -1
        if depth < 0:
            return [ParseFailure(line_number, "a bracket is closed that was never opened")]
        if not depth:
            tree_text = text[start_offset : bracket.end()]
            trees.append(
                Record(line_number, line_number + tree_text.count("\n"), {"code": tree_text})
            )
    if depth:
        return [*trees, ParseFailure(line_number, "a bracket is never closed")]
    return trees or [ParseFailure(first_line_number, "the line is outside any bracket")]


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    result = ParseResult()
    sizes = []
    parents = []
    labels = []
    spans = []
    for record, name, occurrence in zip(chunk.records, chunk.names, chunk.occurrences, strict=True):
        text = record.fields["code"]
        try:
            tree_parents, tree_labels, tree_spans = _parse_nodes(
                record.fields["structure"], text.encode()
            )
        except UnreadableFileError as error:
            result.rejects.append(ParseFailure(record.start_line, str(error)))
            continue
        sizes.append(len(tree_parents))
        parents += tree_parents
        labels += tree_labels
        spans += tree_spans
        line_range = record.start_line, record.end_line
        result.tree_metadata.append(
            TreeMetadata(name, name, occurrence, *line_range, LANGUAGE, text)
        )
    offsets = compute_offsets(sizes)
    positions = concatenate_ranges([0] * len(sizes), sizes).astype(np.int32)
    result.forest = Forest(offsets, np.array(parents, np.int32), positions, *intern_strings(labels))
    result.spans = np.array(spans, np.int32).reshape(-1, 2)
    return result


def _parse_nodes(structure: bytes, text: bytes) -> tuple[list[int], list[str], list[int]]:
    """Return the parent index, label, and start and end byte of each node of one tree, in preorder.

    `structure` is `text` with its markup blanked and the brackets within its words masked.
    """
    parents: list[int] = []
    labels: list[str] = []
    spans: list[int] = []
    parent_index = -1
    for token in _TOKEN.finditer(structure):
        start, end = token.span()
        kind = token.lastgroup
        if kind == "close":
            spans[2 * parent_index + 1] = end
            parent_index = parents[parent_index]
            continue
        if len(parents) == MAX_TREE_NODES:
            raise UnreadableFileError(TOO_MANY_NODES_REASON)
        parents.append(parent_index)
        spans += start, end
        if kind == "label":
            parent_index = len(labels)
            labels.append(text[token.start("label") : end].decode())
        else:
            labels.append(WORD_LABEL)
    if not any(labels):
        raise UnreadableFileError("the brackets are empty")
    if not all(labels[1:]) and _EMPTY_NODE.search(structure):
        raise UnreadableFileError("a node is empty; write a bracket in a word as -LRB- or -RRB-")
    if not text.isascii():
        labels = [normalize("NFC", label) for label in labels]
    # The Penn Treebank wraps each tree in a bracket with no label.
    if not labels[0] and parents.count(0) == 1:
        return [index - 1 for index in parents[1:]], labels[1:], spans[2:]
    return parents, [labels[0] or ROOT, *labels[1:]], spans
