"""Reader for Jupyter notebooks, which yields a tree per function and per cell's top-level code."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np

from treeembed.common.errors import UnreadableFileError
from treeembed.readers import code
from treeembed.readers.chunks import (
    CODE_COST_FACTOR,
    Chunk,
    ParseFailure,
    ParseResult,
    ReadOptions,
    hash_text,
)
from treeembed.readers.decoding import read_prefix
from treeembed.readers.languages import LANGUAGES_BY_NAME, Language
from treeembed.readers.magics import remove_magics
from treeembed.readers.notebook_json import CodeCell, get_string, parse_notebook

SUFFIX = ".ipynb"
# The limit includes the outputs. The code alone is limited to `code.MAX_FILE_CHARACTERS`.
MAX_NOTEBOOK_BYTES = 256 << 20
_MAX_CELL_ID_LENGTH = 64
_PYTHON_KERNELS = frozenset({"ipython", "pyspark"})
_OTHER_KERNELS = ("ir", "julia", "octave", "matlab")
_DEFINITION_LABEL_SUFFIXES = ("definition", "declaration")
_FIRST_CODE_LINE = re.compile(rb"^[ \t]*+(?!#|//)\S.*", re.MULTILINE)


def split_into_chunks(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    """Yield one chunk with the language and the code cells as JSON. Outputs are discarded."""
    data = read_prefix(stream, MAX_NOTEBOOK_BYTES + 1)
    if len(data) > MAX_NOTEBOOK_BYTES:
        raise UnreadableFileError(
            f"is larger than the limit of {MAX_NOTEBOOK_BYTES:,} bytes; clear its outputs"
        )
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text or text.isspace():
        return
    cells, metadata = parse_notebook(text)
    language_name = _get_language_name(metadata)
    if language_name not in LANGUAGES_BY_NAME:
        yield Chunk(skipped={"notebooks in other languages": 1})
        return
    if sum(len(cell.source) for cell in cells) > code.MAX_FILE_CHARACTERS:
        raise UnreadableFileError(
            f"its code is longer than the limit of {code.MAX_FILE_CHARACTERS:,} characters"
        )
    content = json.dumps([language_name, cells]).encode()
    yield Chunk(CODE_COST_FACTOR * len(content), content)


def _get_language_name(metadata: Any) -> str:
    """Return the kernel's language, without a version. The default is Python."""
    name = (
        get_string(metadata, "kernelspec", "language")
        or get_string(metadata, "language_info", "name")
        or get_string(metadata, "language")
    )
    kernel_name = get_string(metadata, "kernelspec", "name").partition("-")[0]
    if not name and (kernel_name in _OTHER_KERNELS or kernel_name in LANGUAGES_BY_NAME):
        name = kernel_name
    name = name.lower().rstrip("0123456789. ")
    return "python" if not name or name in _PYTHON_KERNELS else name


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    language_name, cell_fields = json.loads(chunk.content)
    language = LANGUAGES_BY_NAME[language_name]
    cells = [
        cell._replace(source=source)
        for cell in map(CodeCell._make, cell_fields)
        if (source := remove_magics(cell.source, language.name).rstrip())
    ]
    if options.unit == "file":
        return _parse_as_file(cells, language, PurePosixPath(path).name)
    result = ParseResult.concat(
        [
            _map_to_file_lines(_parse_cell(cell, language), cell.file_lines, cell.number)
            for cell in cells
        ]
    )
    name_counts: Counter[str] = Counter()
    for index, metadata in enumerate(result.tree_metadata):
        occurrence = name_counts[metadata.qualified_name]
        result.tree_metadata[index] = metadata._replace(occurrence=occurrence)
        name_counts[metadata.qualified_name] += 1
    return result


def _parse_as_file(cells: Sequence[CodeCell], language: Language, name: str) -> ParseResult:
    """Parse all `cells` as one tree. Empty lines keep each cell at its line in the file."""
    lines: list[str] = []
    file_lines: list[int] = []
    for cell in cells:
        padding_lines = range(len(lines) + 1, cell.file_lines[0])
        cell_lines = cell.source.split("\n")
        lines += [""] * len(padding_lines) + cell_lines
        file_lines += [*padding_lines, *cell.file_lines[: len(cell_lines)]]
    result = code.parse_source("\n".join(lines).encode(), language, "file", name)
    return _map_to_file_lines(result, file_lines, None)


def _parse_cell(cell: CodeCell, language: Language) -> ParseResult:
    """Return a tree for the code of `cell` outside function definitions, and one per function."""
    source = cell.source.encode()
    name = _get_cell_name(cell)
    top_level = _parse_as_one_tree(source, language, name)
    functions = code.parse_source(source, language, "function", name)
    if not functions.tree_metadata:
        return top_level
    if not top_level.tree_metadata:
        rejected = functions if functions.rejects else top_level
        return replace(functions, rejects=rejected.rejects, reject_digests=rejected.reject_digests)
    remainder = _remove_definitions(top_level, functions, language)
    remaining_lines = {line for line, text in enumerate(remainder.split(b"\n"), 1) if text.strip()}
    # A function that is still part of the cell's tree is nested in it, and so is not its clone.
    functions.tree_metadata = [
        function._replace(qualified_name=f"{name}.{function.qualified_name}")
        if function.start_line in remaining_lines
        else function
        for function in functions.tree_metadata
    ]
    return ParseResult.concat([_parse_as_one_tree(remainder, language, name), functions])


def _parse_as_one_tree(source: bytes, language: Language, name: str) -> ParseResult:
    """Parse `source` into a tree whose qualified name, and so its id, derives from `name`."""
    result = code.parse_source(source, language, "file", name)
    result.tree_metadata = [tree._replace(qualified_name=name) for tree in result.tree_metadata]
    return result


def _get_cell_name(cell: CodeCell) -> str:
    """Return a name that does not depend on the index: the id, or a hash of the first line."""
    if cell.cell_id:
        return f"cell-{cell.cell_id[:_MAX_CELL_ID_LENGTH]}"
    first_line = _FIRST_CODE_LINE.search(cell.source.encode())
    return f"cell-{hash_text(first_line[0] if first_line else b'')[:8]}"


def _remove_definitions(
    cell_tree: ParseResult, functions: ParseResult, language: Language
) -> bytes:
    """Return the source of `cell_tree` without the top-level definitions that contain `functions`.

    The remaining code keeps its line numbers.
    """
    metadata = cell_tree.tree_metadata[0]
    text = metadata.text.encode()
    forest = cell_tree.forest
    definition_labels = f"{language.functions} {language.scopes}".split()
    function_lines = sorted(function.start_line for function in functions.tree_metadata)
    line_break_offsets = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    parts = [b"\n" * (metadata.start_line - 1)]
    previous_end = 0
    for node_index in np.flatnonzero(forest.parents == 0).tolist():
        label = forest.vocabulary[forest.labels[node_index]]
        start, end = cell_tree.spans[node_index].tolist()
        first_line, last_line = metadata.start_line + line_break_offsets.searchsorted([start, end])
        function_count = bisect_left(function_lines, last_line + 1) - bisect_left(
            function_lines, first_line
        )
        is_definition = label in definition_labels or label.endswith(_DEFINITION_LABEL_SUFFIXES)
        if is_definition and function_count:
            parts += [text[previous_end:start], b"\n" * int(last_line - first_line)]
            previous_end = end
    return b"".join([*parts, text[previous_end:]]).rstrip()


def _map_to_file_lines(
    result: ParseResult, file_lines: Sequence[int], cell_number: int | None
) -> ParseResult:
    """Return `result` with each line number `n` replaced by `file_lines[n - 1]`."""

    def get_file_line(line: int) -> int:
        return file_lines[min(max(line, 1), len(file_lines)) - 1]

    tree_metadata = [
        metadata._replace(
            start_line=get_file_line(metadata.start_line),
            end_line=get_file_line(metadata.end_line),
            cell=cell_number,
            cell_line=cell_number and metadata.start_line,
        )
        for metadata in result.tree_metadata
    ]
    mapped = ParseResult(result.forest, result.spans, tree_metadata)
    for reject in result.rejects:
        digest = result.reject_digests.get(reject, "")
        mapped.add_reject(ParseFailure(get_file_line(reject.line), reject.cause), digest.encode())
    return mapped
