"""Converts a set of trees that the API receives in memory to the rows that files produce."""

import json
import os
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from treeembed.common.arrays import Int32Array
from treeembed.common.errors import TreeembedError
from treeembed.common.validation import describe_type
from treeembed.config.specs import ReadSpec
from treeembed.loading.inline_inputs import log_rejected, read_item
from treeembed.loading.inline_items import normalize_items
from treeembed.loading.inline_parsing import InlineItem, parse_inline_items
from treeembed.loading.parsed_trees import Trees
from treeembed.loading.stages import INLINE_SOURCE
from treeembed.readers.chunks import ParseResult, TreeMetadata
from treeembed.readers.raw_text import parse_text
from treeembed.results.core import Rejected
from treeembed.store.rows import build_rows
from treeembed.trees.forest import Forest


class InlineSet(NamedTuple):
    name: str
    rows: pa.Table


def read_inline_set(name: str, value: Any, spec: ReadSpec, parser: str | None) -> InlineSet:
    """Read a `Forest`, `Trees`, text, or a list of these or of parent arrays.

    Text is CoNLL-U if it has tabs. Otherwise it is in `spec.language`, or raw text for `parser`.
    """
    try:
        items = normalize_items(value)
        if items and all(isinstance(item, str) for item in items):
            if parser and not any("\t" in item for item in items):
                items = [parse_text(["\n\n".join(items)], parser)]
            elif spec.language in (None, "conllu") and all("\t" in item for item in items):
                # In one text, a `# newdoc` also applies to the following items.
                items = ["\n\n".join(item.strip("\r\n") for item in items) + "\n"]
        tables = [_convert_trees(name, item) for item in items if isinstance(item, Forest | Trees)]
        tables += _parse_items(name, items, spec)
        if not sum(map(len, tables)):
            raise TreeembedError("it has no trees")
    except TreeembedError as error:
        raise TreeembedError(f'set "{name}": {error}') from None
    return InlineSet(name, pa.concat_tables(tables))


def _parse_items(name: str, items: list[Any], spec: ReadSpec) -> list[pa.Table]:
    inline_items = []
    for index, item in enumerate(items):
        if isinstance(item, os.PathLike):
            raise TreeembedError(
                f"item {index}: expected a sentence, got {describe_type(item)}; "
                "for a set of several files, pass a glob or treeembed.read(paths)"
            )
        if not isinstance(item, Forest | Trees):
            inline_items.append(InlineItem(index, item, spec.language))
    errors: dict[int, str] = {}
    parts = parse_inline_items(inline_items, spec.unit or "function", errors)
    if errors:
        raise TreeembedError(f"item {min(errors)}: {errors[min(errors)]}")
    log_rejected(
        [Rejected(name, name, *reject) for part in parts for reject in part.result.rejects]
    )
    files = [(name, INLINE_SOURCE, part.result) for part in parts]
    return [pa.table(build_rows(files, keeps_text=True))] if files else []


def _convert_trees(name: str, value: Forest | Trees) -> pa.Table:
    trees = read_item(value, None, None) if isinstance(value, Forest) else value
    metadata = [
        TreeMetadata(
            tree.name,
            tree.name,
            index,
            tree.start_line,
            tree.end_line,
            tree.language,
            tree.text or "",
            json.dumps(tree.carried) if tree.carried else None,
        )
        for index, tree in enumerate(trees.trees)
    ]
    result = ParseResult(
        trees.forest, _locate_words(trees), metadata, annotations=trees.annotations
    )
    rows = pa.table(build_rows([(name, INLINE_SOURCE, result)], keeps_text=True))
    for column in ("id", "source", "path", "text") if isinstance(value, Trees) else ("text",):
        values = pa.array([getattr(tree, column) for tree in trees.trees], pa.string())
        rows = rows.set_column(rows.column_names.index(column), column, values)
    return rows


def _locate_words(trees: Trees) -> Int32Array:
    """Return the byte range of each word form in its tree's text, or an empty range."""
    forest = trees.forest
    spans = np.zeros((len(forest.labels), 2), np.int32)
    forms = trees.annotations["forms"].to_pylist() if trees.annotations is not None else []
    for tree, tree_forms, offset in zip(trees.trees, forms, forest.offsets.tolist(), strict=False):
        text, end = (tree.text or "").encode(), 0
        for node in forest.positions[offset:][: len(tree_forms or ())].argsort().tolist():
            form = (tree_forms[node] or "").encode()
            if form and (start := text.find(form, end)) >= 0:
                end = start + len(form)
                spans[offset + node] = start, end
    return spans
