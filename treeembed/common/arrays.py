"""Array type aliases, and shared operations on ragged arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

BoolArray = NDArray[np.bool_]
ByteArray = NDArray[np.uint8]
UInt16Array = NDArray[np.uint16]
UInt32Array = NDArray[np.uint32]
UInt64Array = NDArray[np.uint64]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
FloatArray = NDArray[np.float32]
Indices = NDArray[np.integer[Any]] | Sequence[int]


def make_readonly_array(values: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Return a read-only contiguous view of `values`, copying only if necessary.

    numba compiles separate specializations for writable and read-only arrays. Arrow and
    memory-mapped arrays are read-only, so this avoids a second compilation.
    """
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def compute_offsets(sizes: Indices) -> Int64Array:
    """Return the cumulative sums of `sizes`, with a leading 0."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Indices, sizes: Indices) -> Int64Array:
    """Concatenate `range(start, start + size)` for each start and size."""
    offsets = compute_offsets(sizes)
    return np.repeat(np.asarray(starts, np.int64) - offsets[:-1], sizes) + np.arange(offsets[-1])


def split_by_budget(sizes: Indices, budget: int) -> list[slice]:
    """Return consecutive slices of `sizes` that each sum to at most `budget`.

    An item that exceeds `budget` gets a separate slice.
    """
    offsets = compute_offsets(sizes)
    slices = []
    start = 0
    while start < len(sizes):
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + budget, "right")) - 1)
        slices.append(slice(start, stop))
        start = stop
    return slices


def hash_splitmix64(keys: UInt64Array, *salts: int) -> UInt64Array:
    """Return the SplitMix64 hash of each of `keys`, with one more round for each of `salts`."""
    for salt in (0, *salts):
        keys = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
        keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        keys ^= keys >> np.uint64(31)
    return keys


def round_to_bfloat16(values: FloatArray) -> FloatArray:
    """Return float32 values whose low 16 bits are zero, so that they compress to half the size."""
    return ((values.view(np.uint32) + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
