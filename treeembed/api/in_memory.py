"""The public functions that work on lists and columns in memory, and their result types."""

from dataclasses import dataclass
from typing import Any, Literal, get_args, overload

import numpy as np

from treeembed.api.options import Languages, Location
from treeembed.common.arrays import BoolArray, FloatArray, Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.common.skipped import merge_skipped_reports
from treeembed.common.validation import require_path
from treeembed.config import defaults
from treeembed.config.specs import Unit
from treeembed.loading.inline_inputs import log_rejected, parse_one_tree_per_item, read_batch
from treeembed.loading.parsed_trees import Trees
from treeembed.models.config import Model

OnError = Literal["raise", "mask"]


@dataclass(frozen=True, eq=False)
class EncodeResult:
    """The result of `encode` with `on_error="mask"`.

    Attributes:
        vectors: A float32 matrix with one row per item. The row of an invalid item is NaN.
        is_valid: A boolean array with one element per item.
        errors: The cause of each failure, by the item's 0-based position.
    """

    vectors: FloatArray
    is_valid: BoolArray
    errors: dict[int, str]


@dataclass(frozen=True, eq=False)
class ReadResult:
    """The result of `read` with `on_error="mask"`.

    Attributes:
        trees: The trees of the valid items, as `read` returns them by default.
        item_indices: For each tree, the 0-based position of its item. An item may have many trees.
        is_valid: A boolean array with one element per item.
        errors: The cause of each failure, by the item's 0-based position.
    """

    trees: Trees
    item_indices: Int64Array
    is_valid: BoolArray
    errors: dict[int, str]


@overload
def encode(
    items: Any,
    language: Languages = ...,
    *,
    model: Location = ...,
    on_error: Literal["raise"] = ...,
) -> FloatArray: ...
@overload
def encode(
    items: Any, language: Languages = ..., *, model: Location = ..., on_error: Literal["mask"]
) -> EncodeResult: ...
def encode(
    items: Any,
    language: Languages = None,
    *,
    model: Location = defaults.MODEL,
    on_error: OnError = "raise",
) -> FloatArray | EncodeResult:
    """Embed `items` in memory, without a store.

    Args:
        items: A list, or a NumPy, Arrow or pandas column. Each item is one tree: source code, a
            CoNLL-U sentence or a parent array.
        language: The language of the source code: one for all items, or one per item.
        model: "search", "paper", or the directory of a trained model.
        on_error: With "mask", an invalid or missing item is reported in the result, not raised.

    Returns:
        A float32 matrix with one row per item, or an `EncodeResult` with `on_error="mask"`.
    """
    require_path("model", model)
    _require_choice("on_error", on_error, OnError)
    from treeembed.models.embedder import get_cached_embedder

    forest, status = parse_one_tree_per_item(items, language, masks_errors=on_error == "mask")
    vectors = get_cached_embedder(Model.load(model)).embed_forest(forest)
    if on_error == "raise":
        return vectors
    aligned_vectors = np.full((status.item_count, vectors.shape[1]), np.nan, np.float32)
    aligned_vectors[status.item_indices] = vectors
    return EncodeResult(aligned_vectors, status.build_mask(), status.errors)


@overload
def read(
    items: Any,
    language: Languages = ...,
    *,
    unit: Unit | None = ...,
    on_error: Literal["raise"] = ...,
) -> Trees: ...
@overload
def read(
    items: Any, language: Languages = ..., *, unit: Unit | None = ..., on_error: Literal["mask"]
) -> ReadResult: ...
@merge_skipped_reports()
def read(
    items: Any, language: Languages = None, *, unit: Unit | None = None, on_error: OnError = "raise"
) -> Trees | ReadResult:
    """Read trees into memory.

    Args:
        items: Anything that `Store.search` accepts as queries, or stores, in a list or a column.
        language: The language of source code that is passed as text: one for all items, or one
            per item.
        unit: One tree per "function", or per "file".
        on_error: With "mask", an item that yields no tree is reported in the result, not raised.

    Returns:
        An object whose `forest` has the arrays, and whose `trees` has each tree's metadata; or a
        `ReadResult` with `on_error="mask"`.
    """
    if unit is not None:
        _require_choice("unit", unit, Unit)
    _require_choice("on_error", on_error, OnError)
    trees, status = read_batch(items, language, unit, masks_errors=on_error == "mask")
    log_rejected(trees.rejected)
    if on_error == "raise":
        return trees
    return ReadResult(trees, status.item_indices, status.build_mask(), status.errors)


def _require_choice(keyword: str, value: object, literal_type: object) -> None:
    choices = get_args(literal_type)
    if not (isinstance(value, str) and value in choices):
        raise TreeembedError(f"`{keyword}`: expected one of {choices}, got {value!r}")
