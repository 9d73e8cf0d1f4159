"""Extraction of functions from file-level trees, so that `against` compares equal units.

A function's tree is a subtree of its file's tree, so this needs no parser and no stored text.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from treeembed.common.arrays import BoolArray, Indices, Int64Array
from treeembed.readers.chunks import ParseResult, TreeMetadata, Unit
from treeembed.readers.code import extract_subtrees
from treeembed.readers.definitions import MAX_QUALIFIED_NAME_LENGTH, select_functions
from treeembed.readers.languages import LANGUAGES_BY_NAME
from treeembed.readers.node_labels import get_kind
from treeembed.readers.syntax import LABEL, FlatSyntaxTree
from treeembed.readers.tree_view import TreeView
from treeembed.store import rows
from treeembed.store.chunk_table import is_record_file
from treeembed.token_index.tokens import (
    ROLE_IDENTIFIER,
    ROLE_NAME,
    ROLE_PARAMETERS,
    compute_label_roles,
    extract_text_arrays,
)
from treeembed.trees.forest import Forest

# The `row` of an extracted function is its file's row index, plus its 1-based index in that file
# shifted left by this many bits.
_FUNCTION_INDEX_SHIFT_BITS = 40
_KEYWORD_NAME = re.compile(r"\b(?:get|set|init|add|remove)\b")
_METADATA_COLUMNS = [*rows.TREE_COLUMNS, "qualified_name"]
_REQUIRED_COLUMNS = [*_METADATA_COLUMNS, *rows.FOREST_COLUMNS, *rows.SPAN_COLUMNS]


@cache
def _get_function_kinds(language_name: str) -> frozenset[str]:
    language = LANGUAGES_BY_NAME.get(language_name)
    return frozenset(f"{language.functions} {language.closures}".split() if language else ())


def mark_file_trees(table: pa.Table) -> BoolArray:
    """Mark the rows of code whose root is not a function."""
    forest = Forest.from_arrow(table)
    root_labels = [forest.vocabulary[code] for code in forest.labels[forest.offsets[:-1]].tolist()]
    return np.array(
        [
            language in LANGUAGES_BY_NAME and get_kind(label) not in _get_function_kinds(language)
            for language, label in zip(table["language"].to_pylist(), root_labels, strict=True)
        ],
        bool,
    )


def mark_extracted(row_indices: Int64Array) -> BoolArray:
    """Mark the `row_indices` that refer to extracted functions rather than stored rows."""
    return row_indices >> _FUNCTION_INDEX_SHIFT_BITS > 0


def extract_functions(table: pa.Table, unit: Unit | None) -> pa.Table:
    """Return a row for each function inside a row of `table` that reading at `unit` did not split.

    The result has the columns of a shard except the embedding, and the column `row`.
    """
    paths = table["path"].unique().to_pylist()
    unsplit_paths = {
        path for path in paths if unit == "file" or (unit is None and is_record_file(path))
    }
    files: list[tuple[str, str, ParseResult]] = []
    row_indices: list[int] = []
    if unsplit_paths:
        forest = Forest.from_arrow(table)
        text_arrays = extract_text_arrays(table)
        nodes = np.column_stack(
            [forest.labels, forest.parents, text_arrays.starts, text_arrays.ends]
        )
        for index, row in enumerate(table.select(_METADATA_COLUMNS).to_pylist()):
            if row["path"] in unsplit_paths and row["language"] in LANGUAGES_BY_NAME:
                file_nodes = nodes[forest.offsets[index] : forest.offsets[index + 1]]
                file_tree = _FileTree(row, FlatSyntaxTree(file_nodes, forest.vocabulary, []))
                parsed = file_tree.extract_functions()
                if parsed.tree_metadata:
                    files.append((row["source"], row["path"], parsed))
                    function_indices = range(1, len(parsed.tree_metadata) + 1)
                    row_indices += [
                        index + (function_index << _FUNCTION_INDEX_SHIFT_BITS)
                        for function_index in function_indices
                    ]
    if not files:
        return pa.table({})
    functions = pa.table(rows.build_rows(files, keeps_text=not table["text"].null_count))
    return functions.append_column("row", pa.array(row_indices, pa.int64()))


def fetch_rows_with_functions(
    fetch_stored_rows: Callable[[Sequence[str], Indices], pa.Table],
    unit: Unit | None,
    columns: Sequence[str],
    row_indices: Indices,
) -> pa.Table:
    """Extend `fetch_stored_rows` to the row indices of extracted functions."""
    row_indices = np.asarray(row_indices, np.int64)
    is_extracted = mark_extracted(row_indices)
    if not is_extracted.any():
        return fetch_stored_rows(columns, row_indices)
    file_rows = row_indices[is_extracted] & ((1 << _FUNCTION_INDEX_SHIFT_BITS) - 1)
    distinct_rows, file_indices = np.unique(file_rows, return_inverse=True)
    functions = extract_functions(fetch_stored_rows(_REQUIRED_COLUMNS, distinct_rows), unit)
    available = functions["row"].to_numpy()
    order = np.argsort(available)
    requested = row_indices[is_extracted] - file_rows + file_indices
    tables = [
        functions.select(columns).take(order[available.searchsorted(requested, sorter=order)])
    ]
    if not is_extracted.all():
        tables.insert(0, fetch_stored_rows(columns, row_indices[~is_extracted]))
    combined = pa.concat_tables([table.cast(tables[0].schema) for table in tables])
    return combined.take(np.argsort(np.argsort(is_extracted, kind="stable")))


class _FileTree:
    """One stored tree. `row` has its metadata, and `syntax_tree` its nodes in preorder."""

    def __init__(self, row: dict, syntax_tree: FlatSyntaxTree) -> None:
        self._row = row
        self._syntax_tree = syntax_tree
        self._language = LANGUAGES_BY_NAME[row["language"]]
        self._text = (row["text"] or "").encode()
        self._tree = TreeView(syntax_tree, self._text)

    def extract_functions(self) -> ParseResult:
        kinds = self._language.definition_kinds
        is_candidate = np.array(
            [get_kind(label) in kinds for label in self._syntax_tree.vocabulary]
        )
        candidates = np.flatnonzero(is_candidate[self._syntax_tree.nodes[:, LABEL]]).tolist()
        selected = select_functions(self._tree, candidates, self._language, self._find_name)
        functions = [function for function in selected if function[0] > 0]
        if not functions:
            return ParseResult()
        roots = [root for root, _, _ in functions]
        forest, spans = extract_subtrees(self._syntax_tree, roots)
        return ParseResult(forest, spans, list(self._iter_metadata(functions)))

    def _iter_metadata(self, functions: list[tuple[int, str, str]]) -> Iterator[TreeMetadata]:
        row = self._row
        is_record = is_record_file(row["path"])
        newline_offsets = np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n"))
        occurrences: Counter[str] = Counter()
        for root, name, path in functions:
            qualified_name = f"{row['qualified_name']}.{path}"[-MAX_QUALIFIED_NAME_LENGTH:]
            start, end = self._syntax_tree.nodes[root, 2:].tolist()
            lines = [row["start_line"], row["end_line"]]
            if self._text and not is_record:
                lines = (lines[0] + newline_offsets.searchsorted([start, end - 1])).tolist()
            if not self._text:
                name = row["name"]
            elif is_record:
                name = f"{row['name']}:{name}"
            # Records with equal ids differ in their lines, so tree ids stay unique.
            occurrence = row["start_line"] << 32 | occurrences[qualified_name]
            occurrences[qualified_name] += 1
            text = self._text[start:end].decode(errors="replace")
            yield TreeMetadata(
                name,
                qualified_name,
                occurrence,
                lines[0],
                lines[1],
                row["language"],
                text,
                row["carried"],
                is_test=bool(row["is_test"]),
                is_generated=bool(row["is_generated"]),
            )

    def _find_name(self, root: int) -> str:
        """Return the name that `root` declares. Stored trees lack the grammar's field names."""
        tree = self._tree
        name_roles = ROLE_IDENTIFIER | ROLE_NAME
        last_child = tree.get_last_child(root)
        is_function = tree.get_kind(root) in _get_function_kinds(self._language.name)
        if is_function:
            for node in range(root + 1, last_child):
                is_name = compute_label_roles(tree.get_kind(node)) & name_roles
                if is_name and compute_label_roles(tree.get_kind(node + 1)) & ROLE_PARAMETERS:
                    return tree.get_text(node)
        for child in tree.iter_children(root):
            kind = tree.get_kind(child)
            is_name = compute_label_roles(kind) & name_roles and not kind.endswith("_type")
            if is_name or (kind == "user_type" and not is_function) or kind == "metavariable":
                return tree.get_text(child)
        has_keyword_name = tree.get_kind(root) in ("accessor_declaration", "init_declaration")
        match = _KEYWORD_NAME.search(tree.get_text(root)) if has_keyword_name else None
        return match[0] if match else ""
