"""The lexical nesting of the functions in a tree table."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from treeembed.clone_detection.tree_table import TreeTable
from treeembed.common.arrays import Int64Array
from treeembed.readers.definitions import MAX_QUALIFIED_NAME_LENGTH


def find_enclosing_rows(tree_table: TreeTable) -> Int64Array:
    """Return the row of the innermost function that encloses each row, or -1 if there is none."""
    metadata = tree_table.metadata
    is_same_file = np.ones(len(tree_table) - 1, bool)
    for column in ("side", "source", "path"):
        is_same_file &= pc.equal(metadata[column][1:], metadata[column][:-1]).to_numpy()
    # Shift each file's lines past those of the preceding files, so one pass handles all files.
    start_lines, end_lines = tree_table.get_column("start_line"), tree_table.get_column("end_line")
    line_offsets = np.append(0, np.cumsum(~is_same_file)) * (end_lines.max() + 1)
    start_lines, end_lines = start_lines + line_offsets, end_lines + line_offsets
    overlaps_previous = start_lines[1:] <= np.maximum.accumulate(end_lines)[:-1]
    rows = np.flatnonzero(np.append(False, overlaps_previous) | np.append(overlaps_previous, False))
    names = metadata["qualified_name"].take(rows).to_pylist()

    enclosing_rows = np.full(len(tree_table), -1, np.int64)
    stack: list[tuple[int, int, str]] = []
    for row, end_line, name in zip(rows.tolist(), end_lines[rows].tolist(), names, strict=True):
        while stack:
            outer_row, outer_end_line, outer_name = stack[-1]
            # Functions can share a line without nesting, so the qualified names must nest too.
            has_nested_name = (
                name.startswith(f"{outer_name}.") or len(name) >= MAX_QUALIFIED_NAME_LENGTH
            )
            if end_line <= outer_end_line and has_nested_name:
                enclosing_rows[row] = outer_row
                break
            stack.pop()
        stack.append((row, end_line, name))
    return enclosing_rows


def iter_ancestors(
    enclosing_rows: Int64Array, rows: Int64Array
) -> Iterator[tuple[Int64Array, Int64Array]]:
    """For each nesting level, yield the indices in `rows` that have an ancestor, and its row."""
    indices = np.arange(len(rows))
    while (has_parent := enclosing_rows[rows] >= 0).any():
        indices, rows = indices[has_parent], enclosing_rows[rows[has_parent]]
        yield indices, rows
