"""Pairing of the trees in the two inputs of `distance`, by id or by position."""

import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise

from treeembed.common.errors import TreeembedError
from treeembed.loading.inline_inputs import Trees
from treeembed.readers.definitions import ANONYMOUS_NAME
from treeembed.results.core import Tree

_ORDER_HINT = "reorder one input, or pass `by_position=True` to pair the i-th trees"
_logger = logging.getLogger(__name__)

Key = Hashable | None


def pair_trees(
    first_items: Sequence[Trees], second_items: Sequence[Trees], by_position: bool
) -> tuple[Trees, Trees]:
    """Return the trees of both sides, ordered so that equal indices are pairs.

    Each side is a `Trees` per input item. The first side keeps its order.
    """
    first, second = Trees.concat(first_items), Trees.concat(second_items)
    if failures := [*first.rejected, *second.rejected]:
        raise TreeembedError(f"{failures[0]}; skipping it would misalign the following pairs")
    if len(first) != len(second):
        raise TreeembedError(
            f"the first input has {len(first):,} trees and the second {len(second):,}; "
            "they are paired one to one, so the counts must match; select one tree with FILE:LINE"
        )
    if by_position or not first:
        return first, second
    first_keys, second_keys = _compute_keys(first, second)
    # If each item is a single tree, the caller chose the order explicitly.
    is_explicit = len(first) in (len(first_items), len(second_items))
    is_numbered = _is_numbered(first.trees) and _is_numbered(second.trees)
    displaced_index = _find_displaced_key(first_keys, second_keys)
    if (
        is_explicit
        or displaced_index is None
        or (is_numbered and not _has_same_paths(first, second))
    ):
        if is_explicit and _is_reordered(first_keys, second_keys):
            _logger.warning("both lists have the same ids in another order; paired by position")
        elif not is_explicit and _is_reordered(_list_texts(first), _list_texts(second)):
            _logger.warning("both inputs have the same texts in another order; paired by position")
        return first, second
    # One side may have been renumbered, as parsers do. Then only the texts identify pairs.
    is_renumbered = _is_numbered(first.trees) != _is_numbered(second.trees)
    if is_renumbered and _list_texts(first) == _list_texts(second):
        return first, second
    reordered = second.take(_match_keys(first, first_keys, second_keys, displaced_index))
    if is_renumbered and _list_texts(first) != _list_texts(reordered):
        raise TreeembedError(
            "one input is numbered consecutively and the other has the same numbers in "
            f"another order, so the numbers may be ids or only positions; {_ORDER_HINT}"
        )
    _logger.warning("the inputs have the same ids in another order; paired by id")
    return first, reordered


def _compute_keys(first: Trees, second: Trees) -> tuple[Sequence[Key], Sequence[Key]]:
    """Return each tree's id, with its path if ids repeat and both sides have the same files."""
    first_ids, second_ids = _list_ids(first), _list_ids(second)
    is_unique = len(set(first_ids)) == len(first) and len(set(second_ids)) == len(second)
    if is_unique or not _has_same_paths(first, second):
        return first_ids, second_ids
    first_keys, second_keys = (
        [tree_id and (tree.path, tree_id) for tree, tree_id in zip(side.trees, ids, strict=True)]
        for side, ids in ((first, first_ids), (second, second_ids))
    )
    return first_keys, second_keys


def _list_ids(side: Trees) -> list[str | None]:
    """Return the sent_id, record id or qualified function name of each tree, or None."""
    ids: list[str | None] = []
    for tree, name in zip(side.trees, side.qualified_names, strict=True):
        # A record without an id is named PATH:LINE, which identifies only its position.
        is_generated = f"{name}:".startswith(f"{tree.path}:{tree.start_line}:")
        ids.append(None if is_generated or name in ("", ANONYMOUS_NAME) else name)
    return ids


def _list_texts(side: Trees) -> list[str | None]:
    return [tree.text for tree in side.trees]


def _has_same_paths(first: Trees, second: Trees) -> bool:
    paths = {tree.path for tree in first.trees}
    return len(paths) > 1 and paths == {tree.path for tree in second.trees}


def _is_numbered(trees: Sequence[Tree]) -> bool:
    """Return True if the names are consecutive integers from 0 or 1, possibly with restarts."""
    if not all(tree.name.isdecimal() and len(tree.name) < 20 for tree in trees):
        return False
    numbers = [int(tree.name) for tree in trees]
    return numbers[0] <= 1 and all(
        number in (previous + 1, numbers[0]) for previous, number in pairwise(numbers)
    )


def _is_reordered(first: Sequence[Key], second: Sequence[Key]) -> bool:
    return first != second and Counter(first) == Counter(second)


def _find_displaced_key(first_keys: Sequence[Key], second_keys: Sequence[Key]) -> int | None:
    """Return the first index of `first_keys` whose key is elsewhere in `second_keys`."""
    differing_indices = [index for index, key in enumerate(first_keys) if key != second_keys[index]]
    unpaired_keys = {second_keys[index] for index in differing_indices} - {None}
    return next((index for index in differing_indices if first_keys[index] in unpaired_keys), None)


def _match_keys(
    first: Trees, first_keys: Sequence[Key], second_keys: Sequence[Key], displaced_index: int
) -> list[int]:
    """Return the index in `second_keys` of each of `first_keys`, or raise if one is ambiguous."""
    first_counts, second_counts = Counter(first_keys), Counter(second_keys)
    index_by_key = {key: index for index, key in enumerate(second_keys)}
    indices = []
    for index, (tree, key) in enumerate(zip(first.trees, first_keys, strict=True)):
        if key is not None and first_counts[key] == second_counts[key] == 1:
            indices.append(index_by_key[key])
        elif key == second_keys[index] and first_counts[key] == second_counts[key]:
            indices.append(index)
        else:
            if key is None:
                cause = "has no id"
            else:
                cause = "is not unique" if second_counts[key] else "is only in the first input"
            raise TreeembedError(
                f'cannot pair the trees: "{first.trees[displaced_index].name}" is at different '
                f'positions in the two inputs, and "{tree.name}" ({tree.place}) {cause}; '
                f"{_ORDER_HINT}"
            )
    return indices
