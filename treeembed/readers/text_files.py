"""Reader for files of raw text, whose sentences a dependency parser turns into trees."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from treeembed.common.errors import UnreadableFileError
from treeembed.readers import conllu
from treeembed.readers.chunks import (
    MAX_LINE_CHARACTERS,
    Chunk,
    ParseResult,
    ReadOptions,
    get_suffix,
    require_text,
)
from treeembed.readers.raw_text import parse_text

SUFFIX = ".txt"
# Parsing is a thousand times slower than reading CoNLL-U, so chunks are small. With a larger factor
# the shards would be too small.
_COST_FACTOR = 64
_SENTENCE_TEXT = re.compile(r"^# text = (.*)", re.MULTILINE)
_PARSER_COMMENT = re.compile(r"^#(?! text = ).*\n", re.MULTILINE)
_PARAGRAPH_START = re.compile(r"(?:\A|\n[^\S\n]*\n)\s*")


def is_text_file(path: str) -> bool:
    return get_suffix(path) == SUFFIX


def split_into_chunks(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    """Split at blank lines. Text without any is split after a line that ends a sentence."""
    chunk_characters = options.chunk_bytes // _COST_FACTOR
    text_stream = io.TextIOWrapper(stream, "utf-8-sig")
    lines: list[str] = []
    character_count = 0
    first_line = 1

    def build_chunk() -> Chunk:
        content = "".join(lines).encode()
        return Chunk(_COST_FACTOR * len(content), content, first_line=first_line)

    try:
        while line := text_stream.readline(MAX_LINE_CHARACTERS):
            require_text(line)
            if len(line) == MAX_LINE_CHARACTERS:
                raise UnreadableFileError(f"has a line of over {MAX_LINE_CHARACTERS:,} characters")
            lines.append(line)
            character_count += len(line)
            is_overdue = character_count > MAX_LINE_CHARACTERS or (
                character_count > options.chunk_bytes // 4 and line.rstrip().endswith((".", "。"))
            )
            if is_overdue or (character_count > chunk_characters and line.isspace()):
                yield build_chunk()
                first_line += len(lines)
                lines, character_count = [], 0
    except UnicodeDecodeError:
        raise UnreadableFileError("is not UTF-8; convert it to UTF-8") from None
    if lines:
        yield build_chunk()


def convert_to_conllu(chunk: Chunk, parser: str) -> Iterator[tuple[str, int, int, int]]:
    """Yield each sentence as CoNLL-U, with its first and last line, and its paragraph's first line.

    Its `sent_id` is LINE.N, for the N-th sentence that starts on that line.
    """
    text = chunk.content.decode()
    # A parser preserves the characters other than white space, so their count locates a sentence.
    line_ends = np.cumsum([len("".join(line.split())) for line in text.split("\n")])
    newline_offsets = np.array([match.start() for match in re.finditer("\n", text)], np.int64)
    paragraph_offsets = [match.end() for match in _PARAGRAPH_START.finditer(text)]
    paragraph_lines = newline_offsets.searchsorted(paragraph_offsets) + chunk.first_line
    sentence_counts: Counter[int] = Counter()
    offset = 0
    for sentence in _PARSER_COMMENT.sub("", parse_text([text], parser)).split("\n\n")[:-1]:
        match = _SENTENCE_TEXT.search(sentence)
        length = len("".join(match[1].split())) if match else 0
        line_indices = line_ends.searchsorted([offset, offset + max(length - 1, 0)], "right")
        start_line, end_line = (line_indices + chunk.first_line).tolist()
        offset += length
        sentence_counts[start_line] += 1
        paragraph_line = paragraph_lines[paragraph_lines.searchsorted(start_line, "right") - 1]
        sentence_id = f"{start_line}.{sentence_counts[start_line]}"
        yield (
            f"# sent_id = {sentence_id}\n{sentence}\n\n",
            start_line,
            end_line,
            int(paragraph_line),
        )


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    """Parse `chunk`. The document of a sentence is its paragraph, unless the text is all one."""
    assert options.parser is not None
    sentences = list(convert_to_conllu(chunk, options.parser))
    stream = io.BytesIO("".join(sentence[0] for sentence in sentences).encode())
    result = ParseResult.concat(
        [
            conllu.parse_chunk(conllu_chunk, path, options)
            for conllu_chunk in conllu.split_into_chunks(stream, path, options)
        ]
    )
    conllu_end_lines = np.cumsum([sentence[0].count("\n") for sentence in sentences])

    def find_sentence(conllu_line: int) -> tuple[str, int, int, int]:
        return sentences[conllu_end_lines.searchsorted(conllu_line)]

    locations = [find_sentence(metadata.start_line)[1:] for metadata in result.tree_metadata]
    tree_metadata = [
        metadata._replace(start_line=start_line, end_line=end_line)
        for metadata, (start_line, end_line, _) in zip(result.tree_metadata, locations, strict=True)
    ]
    annotations = result.annotations
    documents = [chunk.names[0] if chunk.names else f"line {line}" for _, _, line in locations]
    if annotations is not None and (chunk.names or len(set(documents)) > 1):
        annotations = annotations.set_column(0, "document", pa.array(documents, pa.string()))
    rejects = [reject._replace(line=find_sentence(reject.line)[1]) for reject in result.rejects]
    return replace(result, tree_metadata=tree_metadata, rejects=rejects, annotations=annotations)
