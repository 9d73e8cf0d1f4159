"""Type checks for the API's arguments that no spec covers. Nothing here imports pandas or Arrow."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from treeembed.common.errors import TreeembedError


def require_path(name: str, value: object) -> None:
    if not isinstance(value, str | os.PathLike) or not isinstance(os.fspath(value), str):
        raise TreeembedError(f"{name}: expected a string or a path, got {describe_type(value)}")


def require_string(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TreeembedError(f"{name}: expected a string, got {describe_type(value)}")


def is_missing(value: object) -> bool:
    """Return True for None, NaN and pandas' NA."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def describe_type(value: object) -> str:
    return f"a missing value ({value})" if is_missing(value) else type(value).__name__


def convert_to_list(name: str, value: Any) -> list[Any]:
    """Return the elements of a sequence, iterator or column, or `[value]` for a scalar.

    Raise for a container whose iteration yields column names, keys, bytes or an arbitrary order.
    """
    type_name = type(value).__name__
    if isinstance(value, str | os.PathLike):
        return [value]
    if isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names"):
        raise TreeembedError(
            f'{name}: got a whole {type_name}; pass one column, as in table["code"]'
        )
    if isinstance(value, bytes | bytearray | memoryview):
        raise TreeembedError(f"{name}: got {type_name}; decode it to a string")
    if isinstance(value, set | frozenset):
        raise TreeembedError(f"{name}: a {type_name} has no order; pass a list")
    if hasattr(value, "to_pylist"):
        return list(value.to_pylist())
    if getattr(value, "ndim", None) == 0:
        return [value.item()]
    if getattr(value, "ndim", None) == 1 and hasattr(value, "tolist"):
        return list(value.tolist())
    return list(value) if isinstance(value, Iterable) else [value]


def convert_to_paths(name: str, value: Any) -> list[Any]:
    """Return `value` as a list of strings and paths."""
    paths = convert_to_list(name, value)
    for index, path in enumerate(paths):
        require_path(f"{name}[{index}]", path)
    return paths
