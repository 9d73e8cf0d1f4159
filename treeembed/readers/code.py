"""Reader for source code, which yields one tree per function or per file."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import IO

import numpy as np
from numba import njit
from tree_sitter import Node

from treeembed.common.arrays import Int32Array, Int64Array
from treeembed.common.errors import UnreadableFileError
from treeembed.readers import syntax
from treeembed.readers.chunks import (
    CODE_COST_FACTOR,
    MAX_TREE_NODES,
    TOO_MANY_NODES_REASON,
    Chunk,
    ParseFailure,
    ParseResult,
    ReadOptions,
    TreeMetadata,
    Unit,
    get_suffix,
    open_text,
)
from treeembed.readers.decoding import read_source_text
from treeembed.readers.definitions import Function, is_plain_callback
from treeembed.readers.languages import LANGUAGES_BY_NAME, LANGUAGES_BY_SUFFIX, Language
from treeembed.readers.marks import TestCodeClassifier
from treeembed.readers.parsed_source import ParsedSource
from treeembed.trees.forest import Forest

MAX_FILE_CHARACTERS = 20 << 20
# Each nested function duplicates text and nodes of its parent, so the total is limited too.
_MAX_FUNCTION_BYTES = 16 * MAX_FILE_CHARACTERS
_NESTING_LIMIT_REASON = "its functions are nested too deeply to store each one"
_MINIFIED_LINE_CHARACTERS = 250
_CPP_HEADER = re.compile(
    rb"^[ \t]*(?:class +\w[\w ]*(?:[:{;]|$)|namespace +[\w:]* *(?:\{|$)|template *<"
    rb"|(?:public|private|protected):|[\w<>&, (=]{0,200}\w::\w|\w[\w &*(,]{0,200}\) const\b)",
    re.MULTILINE,
)


def split_into_chunks(stream: IO[bytes], path: str, options: ReadOptions) -> Iterator[Chunk]:
    text = read_source_text(stream, MAX_FILE_CHARACTERS)
    is_javascript = get_language_for_path(path).name == "javascript"
    if is_javascript and not options.vendored and _is_minified(text):
        yield Chunk(skipped={"minified files": 1})
    else:
        content = text.encode()
        yield Chunk(CODE_COST_FACTOR * len(content), content)


def _require_size_within_limit(text: str) -> None:
    if len(text) > MAX_FILE_CHARACTERS:
        raise UnreadableFileError(f"is longer than the limit of {MAX_FILE_CHARACTERS:,} characters")


def _is_minified(text: str) -> bool:
    """Return True if `text` has long lines with many statements, unlike a long string literal."""
    has_long_lines = len(text) > _MINIFIED_LINE_CHARACTERS * (text.count("\n") + 4)
    return has_long_lines and sum(map(text.count, ";{")) > len(text) / 200


def get_language_for_path(path: str) -> Language:
    return LANGUAGES_BY_SUFFIX[get_suffix(path)]


def parse_chunk(chunk: Chunk, path: str, options: ReadOptions) -> ParseResult:
    name = path.rpartition("/")[2]
    suffix = get_suffix(path)
    if suffix == ".h":
        return _extract_trees(_parse_header(chunk.content), options.unit, name)
    return parse_source(chunk.content, LANGUAGES_BY_SUFFIX[suffix], options.unit, name)


def _parse_header(source: bytes) -> ParsedSource:
    """Parse `source` as C++ if it has C++ constructs, or has no syntax error only as C++."""
    cpp = LANGUAGES_BY_NAME["cpp"]
    if _CPP_HEADER.search(source):
        return ParsedSource(source, cpp)
    parsed = ParsedSource(source, LANGUAGES_BY_NAME["c"])
    if parsed.has_error and not (parsed_as_cpp := ParsedSource(source, cpp)).has_error:
        return parsed_as_cpp
    return parsed


def parse_source(source: bytes, language: Language, unit: Unit | None, name: str) -> ParseResult:
    """Parse the UTF-8 `source` of a file into one tree per function, or one tree called `name`."""
    return _extract_trees(ParsedSource(source, language), unit, name)


def parse_snippet(text: str, language: Language, unit: Unit | None) -> ParseResult:
    """Parse code that has no file, into one tree per function if `unit` is "function".

    Otherwise return a single tree. If `text` is exactly one function, that function is its root.
    """
    _require_size_within_limit(text)
    content = open_text(io.BytesIO(text.encode(errors="replace"))).read().encode()
    attempts = []
    for template in language.snippet_templates:
        parsed = ParsedSource(template.encode() % content, language)
        if not parsed.has_error and _is_single_function(parsed, template):
            return _extract_snippet_functions(parsed, unit)
        if not _is_inline_html(parsed.root):
            attempts.append((parsed, template))
    # A template that ends with a brace is a class, which must not become part of a tree.
    unwrapped = [parsed for parsed, template in attempts if not template.endswith("}")]
    if not unwrapped:
        return ParseResult()
    best = min(unwrapped, key=lambda parsed: parsed.has_error)
    if best.has_error:
        for parsed, template in attempts:
            parsed.repair()
            if _is_single_function(parsed, template) and not parsed.is_malformed():
                return _extract_snippet_functions(parsed, unit)
    return _extract_trees(best, unit or "file", "the code")


def _is_inline_html(root: Node) -> bool:
    """Return True for PHP code without an opening tag, which the grammar parses as HTML."""
    return root.child_count == 1 and root.children[0].type == "text"


def _extract_snippet_functions(parsed: ParsedSource, unit: Unit | None) -> ParseResult:
    functions = parsed.functions if unit == "function" else parsed.functions[:1]
    return _build_parse_result(functions, parsed)


def _is_single_function(parsed: ParsedSource, template: str) -> bool:
    """Return True if the snippet in `template` is a function with modifiers such as `export`."""
    if not parsed.functions:
        return False
    function_node = parsed.functions[0].node
    nodes = parsed.flat_tree.nodes
    is_in_snippet = nodes[:, syntax.START_BYTE] >= template.index("%s")
    is_in_snippet[0] = False
    is_top_level = is_in_snippet & ~is_in_snippet[nodes[:, syntax.PARENT].clip(0)]
    first_definition_range = next(
        (node.byte_range for index, node in parsed.flat_tree.definitions if is_in_snippet[index]),
        None,
    )
    is_last = nodes[-1, syntax.START_BYTE] < function_node.end_byte
    is_first = first_definition_range == function_node.byte_range
    if not (is_top_level.sum() == 1 and is_first and is_last):
        return False
    function = parsed.functions[0]
    is_whole_snippet = function_node.start_byte == nodes[is_top_level.argmax(), syntax.START_BYTE]
    return is_whole_snippet or not is_plain_callback(function, parsed.source, parsed.language)


def _extract_trees(parsed: ParsedSource, unit: Unit | None, name: str) -> ParseResult:
    """Return one tree per function, or with `unit` "file" a single tree called `name`."""
    parsed.repair()
    functions = []
    failures = []
    if unit != "file":
        functions = parsed.functions
        failures = parsed.list_lost_code()
    elif parsed.is_malformed():
        failures = [parsed.describe_failure(parsed.root, name)]
    elif len(parsed.flat_tree.nodes) > 1:
        functions = [Function(parsed.flat_tree, 0, parsed.root, name, "", parsed.has_error)]
    result = _build_parse_result(functions, parsed)
    for failure, text in failures:
        result.add_reject(failure, text)
    return result


def _build_parse_result(functions: list[Function], parsed: ParsedSource) -> ParseResult:
    if not functions:
        return ParseResult()
    total_bytes = sum(function.node.end_byte - function.node.start_byte for function in functions)
    if total_bytes > _MAX_FUNCTION_BYTES:
        raise UnreadableFileError(_NESTING_LIMIT_REASON)
    name_counts: Counter[str] = Counter()
    test_classifier = TestCodeClassifier(parsed.source, parsed.language)
    parts = []
    for _, group in groupby(functions, lambda function: id(function.flat_tree)):
        group_functions = list(group)
        flat_tree = group_functions[0].flat_tree
        subtree_sizes = flat_tree.subtree_sizes.data
        tree_metadata = []
        result = ParseResult()
        root_indices = []
        for _, node_index, node, name, qualified_name, has_syntax_error in group_functions:
            name_counts[qualified_name] += 1
            start_line = node.start_point.row + 1
            end_row, end_column = node.end_point
            content = parsed.source[node.start_byte : node.end_byte]
            if subtree_sizes[node_index] > MAX_TREE_NODES:
                result.add_reject(ParseFailure(start_line, TOO_MANY_NODES_REASON), content)
            else:
                root_indices.append(node_index)
                occurrence = name_counts[qualified_name] - 1
                end_line = end_row + 1 if end_column > 0 else end_row
                text = content.decode(errors="replace")
                tree_metadata.append(
                    TreeMetadata(
                        name,
                        qualified_name,
                        occurrence,
                        start_line,
                        end_line,
                        parsed.language.name,
                        text,
                        has_syntax_error=has_syntax_error,
                        is_test=test_classifier.is_test(node),
                    )
                )
        result.forest, result.spans = extract_subtrees(flat_tree, root_indices)
        result.tree_metadata = tree_metadata
        parts.append(result)
    return parts[0] if len(parts) == 1 else ParseResult.concat(parts)


def extract_subtrees(
    flat_tree: syntax.FlatSyntaxTree, root_indices: list[int]
) -> tuple[Forest, Int32Array]:
    """Return the subtrees rooted at `root_indices`, and node spans relative to each root."""
    sizes = flat_tree.subtree_sizes.data
    offsets = list(accumulate((sizes[root] for root in root_indices), initial=0))
    if offsets[-1] > 2 * syntax.MAX_FILE_NODES:
        raise UnreadableFileError(_NESTING_LIMIT_REASON)
    offset_array = np.array(offsets, np.int64)
    parents, positions, labels, spans, used_codes = _copy_subtrees(
        flat_tree.nodes, np.array(root_indices, np.int64), offset_array, len(flat_tree.vocabulary)
    )
    vocabulary = tuple(map(flat_tree.vocabulary.__getitem__, used_codes.tolist()))
    return Forest(offset_array, parents, positions, labels, vocabulary), spans


@njit(cache=True, nogil=True)
def _copy_subtrees(
    nodes: Int32Array, root_indices: Int64Array, offsets: Int64Array, label_count: int
) -> tuple[Int32Array, Int32Array, Int32Array, Int32Array, Int32Array]:
    """Return the parents, positions, new label codes and spans, and each new code's old code."""
    parents = np.empty(offsets[-1], np.int32)
    positions = np.empty(offsets[-1], np.int32)
    labels = np.empty(offsets[-1], np.int32)
    spans = np.empty((offsets[-1], 2), np.int32)
    new_codes = np.zeros(label_count, np.int32)
    for tree_index, root in enumerate(root_indices):
        root_start = nodes[root, syntax.START_BYTE]
        for position in range(offsets[tree_index + 1] - offsets[tree_index]):
            source = root + position
            target = offsets[tree_index] + position
            parents[target] = nodes[source, syntax.PARENT] - root if position else -1
            positions[target] = position
            labels[target] = nodes[source, syntax.LABEL]
            new_codes[labels[target]] = 1
            spans[target, 0] = nodes[source, syntax.START_BYTE] - root_start
            spans[target, 1] = nodes[source, syntax.END_BYTE] - root_start
    used_codes = np.empty(label_count, np.int32)
    used_count = 0
    for code in range(label_count):
        if new_codes[code]:
            new_codes[code] = used_count
            used_codes[used_count] = code
            used_count += 1
    for target in range(len(labels)):
        labels[target] = new_codes[labels[target]]
    return parents, positions, labels, spans, used_codes[:used_count]
