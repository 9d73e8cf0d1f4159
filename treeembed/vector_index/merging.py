"""Streaming merge of IVF indexes, one inverted list at a time.

FAISS merges either in memory or into a second file that the index references by path. The inverted
lists are the last section of an index file, so this module appends them to an empty index instead.
"""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

import faiss
import numpy as np
from faiss.contrib.inspect_tools import get_invlist_sizes

from treeembed.common.arrays import ByteArray, Int64Array

_EMPTY_LISTS_SUFFIX = b"sprs" + bytes(8)


def can_merge(empty_index: faiss.Index) -> bool:
    return bool(faiss.serialize_index(empty_index).tobytes().endswith(_EMPTY_LISTS_SUFFIX))


def copy_without_vectors(index: faiss.Index) -> faiss.Index:
    """Return a trained, empty copy of the memory-mapped `index`, which becomes unusable."""
    ivf_index = faiss.extract_index_ivf(index)
    empty_lists = faiss.ArrayInvertedLists(ivf_index.nlist, ivf_index.code_size)
    ivf_index.replace_invlists(empty_lists, False)
    index.ntotal = ivf_index.ntotal = 0
    return faiss.deserialize_index(faiss.serialize_index(index))


def merge_segments(
    empty_index: faiss.Index, segments: Sequence[faiss.Index], removed_keys: Int64Array, path: Path
) -> None:
    """Write the vectors of all `segments` to `path`, except those in the sorted `removed_keys`."""
    segment_lists = [faiss.extract_index_ivf(segment).invlists for segment in segments]
    sizes = np.array([get_invlist_sizes(lists) for lists in segment_lists], np.int64)
    merged_sizes = sizes.sum(axis=0)
    header = faiss.deserialize_index(faiss.serialize_index(empty_index))
    vector_count = int(merged_sizes.sum()) - len(removed_keys)
    header.ntotal = faiss.extract_index_ivf(header).ntotal = vector_count
    with path.open("wb") as file:
        file.write(faiss.serialize_index(header).tobytes().removesuffix(_EMPTY_LISTS_SUFFIX))
        file.write(b"full" + struct.pack("=Q", len(merged_sizes)))
        sizes_offset = file.tell()
        file.write(merged_sizes.data)
        for list_index in np.flatnonzero(merged_sizes).tolist():
            sources = [
                (segment_lists[segment_index], int(sizes[segment_index, list_index]))
                for segment_index in np.flatnonzero(sizes[:, list_index])
            ]
            code_arrays, keys = _drop_keys(removed_keys, *_read_inverted_list(sources, list_index))
            file.writelines(codes.data for codes in code_arrays)
            file.write(keys.data)
            merged_sizes[list_index] = len(keys)
        file.seek(sizes_offset)
        file.write(merged_sizes.data)


def _read_inverted_list(
    sources: Sequence[tuple[faiss.InvertedLists, int]], list_index: int
) -> tuple[list[ByteArray], Int64Array]:
    """Return a view of the list's codes in each source (lists, size), and the concatenated keys."""
    code_size = sources[0][0].code_size
    code_arrays = [
        faiss.rev_swig_ptr(lists.get_codes(list_index), size * code_size).reshape(size, -1)
        for lists, size in sources
    ]
    key_arrays = [faiss.rev_swig_ptr(lists.get_ids(list_index), size) for lists, size in sources]
    return code_arrays, np.concatenate(key_arrays)


def _drop_keys(
    removed_keys: Int64Array, code_arrays: list[ByteArray], keys: Int64Array
) -> tuple[Iterable[ByteArray], Int64Array]:
    is_kept = removed_keys.searchsorted(keys) == removed_keys.searchsorted(keys, "right")
    if is_kept.all():
        return code_arrays, keys
    masks = np.split(is_kept, np.cumsum([len(codes) for codes in code_arrays[:-1]], dtype=np.int64))
    return (codes[mask] for codes, mask in zip(code_arrays, masks, strict=True)), keys[is_kept]
