"""Normalization of the lists and columns that the API accepts into plain Python items."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from treeembed.common.errors import TreeembedError
from treeembed.common.validation import convert_to_list, describe_type, is_missing, require_string
from treeembed.loading.parsed_trees import Trees
from treeembed.trees.forest import Forest


def list_items(value: Any) -> list[Any]:
    """Return `value` as a list of items. A list of integers is a single parent array."""
    if isinstance(value, io.IOBase):
        raise TreeembedError("items: got an open file; pass its text, or a list of its lines")
    is_single = isinstance(value, Forest | Trees) or (
        isinstance(value, Mapping) and "parents" in value
    )
    values = [value] if is_single else convert_to_list("items", value)
    if values and isinstance(values[0], int | np.integer) and _is_parent_array(values):
        return [values]
    return values


def _is_parent_array(values: list[Any]) -> bool:
    """Return False for a column of text or lists whose first item is invalid."""
    return not any(isinstance(value, Iterable) and not _is_index_text(value) for value in values)


def _is_index_text(value: object) -> bool:
    return isinstance(value, str) and value.removeprefix("-").isdecimal()


def normalize_items(value: Any) -> list[Any]:
    """Return the normalized items of `value`. Raise TreeembedError for the first invalid one."""
    items = []
    for index, item in enumerate(list_items(value)):
        try:
            items.append(normalize_item(item))
        except TreeembedError as error:
            raise TreeembedError(f"item {index}: {error}") from None
    return items


def normalize_item(item: Any) -> Any:
    """Return `item` as a string, a path, a `Forest`, `Trees`, a parent array or a dict."""
    if isinstance(item, str | os.PathLike | Forest | Trees):
        return item
    if not isinstance(item, Mapping):
        return _convert_parents(item)
    if "parents" not in item:
        raise TreeembedError('a dict needs the key "parents"; pass code as a string')
    parents = _convert_parents(item["parents"])
    labels = item.get("labels")
    if is_missing(labels):
        return {"parents": parents}
    if isinstance(labels, str):
        raise TreeembedError("labels must be a list, got str")
    return {"parents": parents, "labels": convert_to_list("labels", labels)}


def _convert_parents(value: Any) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise TreeembedError(f"expected text or a parent array, got {describe_type(value)}")
    parents = convert_to_list("parents", value)
    if parents and isinstance(parents[0], list | tuple | np.ndarray):
        raise TreeembedError("the parent array is nested; pass one item for each tree")
    return parents


def list_languages(language: Any, item_count: int) -> list[str | None]:
    """Return the language of each item. `language` is None, one name, or one per item."""
    if language is None or isinstance(language, str):
        return [language] * item_count
    if not isinstance(language, Iterable):
        raise TreeembedError(
            f"language: expected a string or a list of strings, got {describe_type(language)}"
        )
    names = [None if is_missing(name) else name for name in convert_to_list("language", language)]
    if len(names) != item_count:
        raise TreeembedError(
            f"language has length {len(names):,} and the items have length "
            f"{item_count:,}; pass one string, or one for each item"
        )
    for index, name in enumerate(names):
        if name is not None:
            require_string(f"language[{index}]", name)
    return names
