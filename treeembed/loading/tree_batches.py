"""Row batches with a group name for each tree, for the commands that split trees into sets."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.config.specs import ReadSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading.document_names import get_document_names
from treeembed.loading.inline_inputs import log_rejected
from treeembed.loading.loader import InputLoader
from treeembed.loading.planning import build_read_options
from treeembed.loading.scanning import ScanSettings
from treeembed.readers.sources import Source, require_sources_exist
from treeembed.store.rows import FOREST_COLUMNS, SPAN_COLUMNS, TREE_COLUMNS
from treeembed.trees.annotations import ANNOTATION_COLUMNS

_BUILTIN_COLUMNS = ("source", "path", "directory", "language")
_COMMENT_PREFIX = "meta::"
_MISSING = object()
_COLUMNS = (*TREE_COLUMNS, *FOREST_COLUMNS, *SPAN_COLUMNS, *ANNOTATION_COLUMNS, "digest")


def iter_tree_batches(
    sources: Sequence[Source],
    spec: ReadSpec,
    *,
    group_column: str | None = None,
    carried_columns: Sequence[str | None] = (),
    executors: ExecutorProvider | None = None,
    progress: Progress | None = None,
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield each tree's group name and the trees' rows, in any order.

    Args:
        sources: Inputs or stores.
        spec: The read options.
        group_column: The column that names a tree's group. By default, its input's name does.
            The name of a tree without that column is None.
        carried_columns: Record columns to carry besides those of `spec`.
        executors: See `InputLoader`.
        progress: See `InputLoader`.
    """
    require_sources_exist(sources)
    record_columns = [
        name for name in (group_column, *carried_columns) if name and name not in _BUILTIN_COLUMNS
    ]
    options = build_read_options(spec, spec.unit)
    options = replace(options, carry=tuple(dict.fromkeys((*spec.carry, *record_columns))))
    settings = ScanSettings(options, keeps_text=True)
    loader = InputLoader(sources, settings, executors=executors, progress=progress)
    for batch in loader:
        if batch.rows is None:
            continue
        if batch.shard_key and not group_column:
            group_names = np.full(len(batch.rows), batch.shard_key[0])
        else:
            group_names = get_group_names(batch.rows, group_column or "source")
        yield group_names, batch.rows.select(_COLUMNS)
    log_rejected(loader.rejected)


def get_group_names(rows: pa.Table, column: str) -> np.ndarray:
    """Return each tree's value of `column` as a string, or None if it has no such column."""
    values = _look_up_column(rows, column)
    return np.array([None if value is _MISSING else str(value) for value in values], object)


def get_column_values(rows: pa.Table, column: str) -> list[Any]:
    """Return each tree's value of `column`, which every tree must have."""
    values = _look_up_column(rows, column)
    if any(value is _MISSING for value in values):
        raise TreeembedError(describe_missing_column(column))
    return values


def describe_missing_column(column: str) -> str:
    return (
        f'some trees have no column "{column}"; use {", ".join(_BUILTIN_COLUMNS)}, document, a '
        "CoNLL-U comment, or a record column, which a store has only if it was built with `carry`"
    )


def _look_up_column(rows: pa.Table, column: str) -> list[Any]:
    """Return the values of a built-in column, a carried column or a comment, or `_MISSING`.

    The prefix `meta::` selects a comment that has the name of a built-in column.
    """
    if column == "directory":
        return [path.rpartition("/")[0] or "." for path in rows["path"].to_pylist()]
    if column in _BUILTIN_COLUMNS:
        return rows[column].to_pylist()
    if column == "document":
        annotations = get_document_names(rows)
    elif column == "parallel_id":
        annotations = rows[column]
    else:
        annotations = pc.map_lookup(rows["metadata"], column.removeprefix(_COMMENT_PREFIX), "last")
    return [
        json.loads(record).get(column, value or _MISSING) if record else value or _MISSING
        for record, value in zip(rows["carried"].to_pylist(), annotations.to_pylist(), strict=True)
    ]
