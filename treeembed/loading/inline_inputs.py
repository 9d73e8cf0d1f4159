"""Parsing of API arguments into trees: a path, FILE:LINE, text, or a parent array."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treeembed.common.arrays import BoolArray, Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.common.urls import redact_argument
from treeembed.common.validation import describe_type
from treeembed.loading.inline_items import list_items, list_languages, normalize_item
from treeembed.loading.inline_items import normalize_items as normalize_items
from treeembed.loading.inline_parsing import (
    InlineItem,
    ParsedItems,
    parse_inline_items,
    require_known_language,
)
from treeembed.loading.loader import FileMapper, InputLoader
from treeembed.loading.parsed_trees import Trees as Trees
from treeembed.loading.scanning import ScanSettings
from treeembed.loading.stages import INLINE_SOURCE
from treeembed.readers import formats, records
from treeembed.readers.archive_paths import split_archive_path
from treeembed.readers.chunks import ReadOptions, Unit
from treeembed.readers.sources import parse_sources
from treeembed.results.core import Rejected, Tree
from treeembed.store import rows
from treeembed.trees.annotations import ANNOTATION_COLUMNS
from treeembed.trees.forest import Forest

_LOCATION_PATTERN = re.compile(r"(.+):([0-9]+)")
_MAX_LOGGED_REJECTS = 5
# A block's text must fit the 32-bit offsets of an Arrow array.
_BLOCK_ITEM_COUNT = 1024
_logger = logging.getLogger(__name__)


class BatchStatus(NamedTuple):
    """The outcome of a list of items.

    Attributes:
        item_count: The number of items.
        item_indices: The index of each tree's item, in ascending order.
        errors: The cause of each failure, by item index.
    """

    item_count: int
    item_indices: Int64Array
    errors: dict[int, str]

    def build_mask(self) -> BoolArray:
        is_valid = np.ones(self.item_count, bool)
        is_valid[list(self.errors)] = False
        return is_valid


def parse_location(item: Any, language: str | None) -> tuple[str, int | None] | None:
    """Return the path and optional line that `item` refers to, or None if it is inline data."""
    if not isinstance(item, str | os.PathLike):
        return None
    text = os.fspath(item)
    if isinstance(item, str) and ("\n" in text or "\t" in text):
        return None
    match = None if os.path.exists(text) else _LOCATION_PATTERN.fullmatch(text)
    path, line = (match[1], int(match[2])) if match else (text, None)
    is_path = (
        not isinstance(item, str)
        or not language
        or os.path.exists(path)
        or split_archive_path(path)
        # One line of code, such as `data = response.json`, may end with this extension.
        or (formats.get_format(path) and not path.endswith(".json"))
    )
    return (path, line) if is_path else None


def read_items(value: Any, language: Any, unit: Unit | None) -> list[Trees]:
    """Return the trees of each item of `value`."""
    items = normalize_items(value)
    names = list_languages(language, len(items))
    return [read_item(item, name, unit) for item, name in zip(items, names, strict=True)]


def read_item(
    item: Any, language: str | None, unit: Unit | None, map_file: FileMapper | None = None
) -> Trees:
    """Return all trees of a path or of inline data, or the one tree at FILE:LINE."""
    if isinstance(item, Forest):
        return _wrap_forest(item)
    if isinstance(item, Trees):
        return replace(_wrap_forest(item.forest), annotations=item.annotations)
    if location := parse_location(item, language):
        path, line = location
        trees = _load_input(path, ReadOptions(unit, language), map_file)
        return trees if line is None else trees.select_at_line(line, redact_argument(path))
    errors: dict[int, str] = {}
    parts = parse_inline_items([InlineItem(0, item, language)], unit or "function", errors)
    if errors:
        raise TreeembedError(errors[0])
    return _build_trees(parts)


def _build_trees(parts: Sequence[ParsedItems]) -> Trees:
    files = [(INLINE_SOURCE, INLINE_SOURCE, part.result) for part in parts]
    rejected = [
        Rejected(INLINE_SOURCE, INLINE_SOURCE, *reject)
        for part in parts
        for reject in part.result.rejects
    ]
    return Trees.from_rows(rows.build_rows(files, keeps_text=True), rejected)


def _wrap_forest(forest: Forest) -> Trees:
    """Return `forest` as `Trees`, with each tree's index as its id and name."""
    trees = [
        Tree(str(index), INLINE_SOURCE, INLINE_SOURCE, str(index), 1, 1, records.LANGUAGE, size)
        for index, size in enumerate(forest.tree_sizes.tolist())
    ]
    return Trees(forest, trees, qualified_names=[""] * len(trees))


def _load_input(argument: str, options: ReadOptions, map_file: FileMapper | None) -> Trees:
    is_single_file = os.path.isfile(argument) and not split_archive_path(argument)
    settings = ScanSettings(options, keeps_text=True, is_isolated=not is_single_file)
    loader = InputLoader(parse_sources([argument]), settings, map_file=map_file)
    columns = [*rows.TREE_COLUMNS, "qualified_name", *rows.FOREST_COLUMNS, *ANNOTATION_COLUMNS]
    table = loader.load_table(columns)
    return Trees.from_rows(table, loader.rejected)


def log_rejected(rejected: Sequence[Rejected]) -> None:
    """Log a warning for the first `_MAX_LOGGED_REJECTS` of `rejected`, and a count of the rest."""
    for reject in rejected[:_MAX_LOGGED_REJECTS]:
        _logger.warning("%s; skipped", reject)
    if len(rejected) > _MAX_LOGGED_REJECTS:
        _logger.warning("and %d more were skipped", len(rejected) - _MAX_LOGGED_REJECTS)


def read_batch(
    value: Any, language: Any, unit: Unit | None, *, masks_errors: bool
) -> tuple[Trees, BatchStatus]:
    """Return all trees of the items of `value`, in the order of the items."""
    batch = _ItemBatch(value, language, masks_errors)
    parts = []
    item_indices = []
    for block in batch.iter_blocks():
        inline_items = []
        for item in block:
            if not isinstance(item.value, Forest | Trees) and not parse_location(
                item.value, item.language
            ):
                inline_items.append(item)
                continue
            try:
                parts.append(read_item(item.value, item.language, unit))
                item_indices += [item.row] * len(parts[-1])
            except TreeembedError as error:
                if not masks_errors:
                    raise
                batch.errors[item.row] = str(error)
        if parsed_parts := parse_inline_items(inline_items, unit or "function", batch.errors):
            parts.append(_build_trees(parsed_parts))
            item_indices += [row for part in parsed_parts for row in part.rows]
    trees = Trees.concat(parts)
    order, status = batch.sort_by_item(item_indices)
    return (trees if order is None else replace(trees.take(order), rejected=trees.rejected)), status


def parse_one_tree_per_item(
    value: Any, language: Any, *, masks_errors: bool
) -> tuple[Forest, BatchStatus]:
    """Return one tree for each valid item of `value`. A string is text, never a path."""
    batch = _ItemBatch(value, language, masks_errors)
    if isinstance(value, Forest | Trees):
        forest = value.forest if isinstance(value, Trees) else value
        return forest, BatchStatus(len(forest), np.arange(len(forest)), {})
    forests = []
    item_indices = []
    for block in batch.iter_blocks():
        for item in block:
            if isinstance(item.value, os.PathLike | Forest | Trees):
                batch.errors[item.row] = (
                    f"expected text or a parent array, got {describe_type(item.value)}; "
                    "pass treeembed.read(items).forest"
                )
        inline_items = [item for item in block if item.row not in batch.errors]
        parts = parse_inline_items(inline_items, None, batch.errors)
        forests.append(Forest.concat([part.result.forest for part in parts]))
        item_indices += [row for part in parts for row in part.rows]
    forest = Forest.concat(forests)
    order, status = batch.sort_by_item(item_indices)
    return (forest if order is None else forest.take(order)), status


class _ItemBatch:
    """The items of an argument, and the cause of each failure by item index."""

    def __init__(self, value: Any, language: Any, masks_errors: bool) -> None:
        self._values = list_items(value)
        self._languages = list_languages(language, len(self._values))
        self._masks_errors = masks_errors
        self.errors: dict[int, str] = {}
        # A misspelt argument would otherwise mask every item.
        if masks_errors and isinstance(language, str):
            require_known_language(language)

    def iter_blocks(self) -> Iterator[list[InlineItem]]:
        """Yield the items of valid types. Unless errors are masked, raise after a failed block."""
        for start in range(0, len(self._values), _BLOCK_ITEM_COUNT):
            block = []
            for row, value in enumerate(self._values[start : start + _BLOCK_ITEM_COUNT], start):
                try:
                    block.append(InlineItem(row, normalize_item(value), self._languages[row]))
                except TreeembedError as error:
                    self.errors[row] = str(error)
            yield block
            if self.errors and not self._masks_errors:
                row = min(self.errors)
                advice = '; to continue after it, pass `on_error="mask"`'
                raise TreeembedError(
                    f"item {row}: {self.errors[row]}{advice if len(self._values) > 1 else ''}"
                )

    def sort_by_item(self, item_indices: list[int]) -> tuple[Int64Array | None, BatchStatus]:
        """Return the permutation that sorts trees by `item_indices`, or None if they are sorted."""
        indices = np.array(item_indices, np.int64)
        order = np.argsort(indices, kind="stable")
        status = BatchStatus(len(self._values), indices[order], dict(sorted(self.errors.items())))
        return (None if (indices == status.item_indices).all() else order), status
