"""Selection, training and search of FAISS indexes.

A store's index is always an inverted file (IVF), because that type preserves custom ids across
removals and can be memory-mapped. A small store has one inverted list, so search is exhaustive.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from treeembed.common.arrays import FloatArray, Int64Array
from treeembed.common.disk import open_as_utf8_path
from treeembed.common.errors import TreeembedError
from treeembed.config.specs import Profile
from treeembed.vector_index import merging

MAX_SINGLE_LIST_SIZE = 100_000
_SAMPLES_PER_LIST = 40
_MIN_TRAINING_SAMPLES = 10_000
_KMEANS_ITERATIONS = 10
_ID_BYTES = 8
_PQ_CENTROID_COUNT = 256
_MAX_FLAT_INDEX_SIZE = 50_000
_PORTABLE_INDEX_PROBE_COUNT = 24
_MIN_PROBES_PER_THREAD = 8
_SCANNED_VECTORS_PER_NEIGHBOR = 8


class _Codec(NamedTuple):
    name: str
    code_bytes: int
    table_row_count: int


def get_default_candidate_count(tree_count: int, k: int) -> int:
    """Return 2% of `tree_count`, clamped to 1,000 to 2,000, but at least 20 times `k`."""
    return max(min(max(tree_count // 50, 1000), 2000), 20 * k)


def choose_factory(vector_count: int, dimension: int, profile: Profile) -> str:
    """Return the factory string of the most accurate index type that fits `profile.memory`."""
    if profile.factory:
        return profile.factory
    list_count = 1
    if vector_count > MAX_SINGLE_LIST_SIZE:
        # Rounding to a power of two means that the type rarely changes as a store grows.
        list_count = math.isqrt(2 ** round(math.log2(vector_count)))
    codecs = list(_iter_codecs(vector_count, dimension))
    max_code_bytes = (profile.bytes_per_vector or math.inf) - _ID_BYTES
    allowed_codecs = [codec for codec in codecs if codec.code_bytes <= max_code_bytes]
    required_bytes = 0
    # If there are too few vectors to train a small enough codec, use the smallest trainable one.
    for codec in allowed_codecs or codecs[-1:]:
        table_bytes = (list_count + codec.table_row_count) * (4 * dimension + 16)
        required_bytes = vector_count * (codec.code_bytes + _ID_BYTES) + table_bytes + 1024
        if required_bytes <= profile.memory:
            return f"IVF{list_count},{codec.name}"
    raise TreeembedError(
        f"an index of {vector_count:,} vectors needs at least {required_bytes:,} bytes, "
        f"but the budget is {profile.memory:,}; increase `memory`"
    )


def _iter_codecs(vector_count: int, dimension: int) -> Iterator[_Codec]:
    """Yield the codecs that `vector_count` vectors can train, in order of decreasing accuracy."""
    yield _Codec("SQfp16", 2 * dimension, 0)
    yield _Codec("SQ8", dimension, 2)
    if vector_count < _MIN_TRAINING_SAMPLES:
        return
    for subvector_count in (dimension // 2, dimension // 4, dimension // 8):
        if subvector_count and dimension % subvector_count == 0:
            yield _Codec(f"PQ{subvector_count}np", subvector_count, _PQ_CENTROID_COUNT)


def create_index(factory: str, dimension: int) -> faiss.Index:
    try:
        index = faiss.index_factory(dimension, factory)
        ivf_index = faiss.extract_index_ivf(index)
    except RuntimeError:
        raise TreeembedError(
            f'"{factory}" is not a FAISS factory string for an IVF index'
        ) from None
    if not isinstance(index, faiss.IndexIVF | faiss.IndexPreTransform):
        raise TreeembedError(f'"{factory}" wraps the IVF index in a type that cannot be updated')
    if not merging.can_merge(index):
        raise TreeembedError(f'"{factory}" has an inverted list layout that cannot be merged')
    ivf_index.cp.min_points_per_centroid = 1
    ivf_index.cp.niter = _KMEANS_ITERATIONS
    return index


def get_list_count(index: faiss.Index) -> int:
    return int(faiss.extract_index_ivf(index).nlist)


def get_training_sample_count(index: faiss.Index) -> int:
    is_training_free = get_list_count(index) == 1 and index.sa_code_size() >= 2 * index.d
    if is_training_free:
        return 1
    return max(_MIN_TRAINING_SAMPLES, _SAMPLES_PER_LIST * get_list_count(index))


def train_index(index: faiss.Index, sample: FloatArray) -> None:
    try:
        index.train(sample)
    except RuntimeError:
        raise TreeembedError(
            f"{len(sample):,} distinct trees are too few to train the profile's index type"
        ) from None


@contextlib.contextmanager
def limit_faiss_threads(thread_count: int) -> Iterator[None]:
    """Set the OpenMP thread count of FAISS, for the calling thread only."""
    previous_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(thread_count)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(previous_count)


def load_index(path: Path) -> faiss.Index:
    """Memory-map the index at `path`, read-only."""
    with open_as_utf8_path(path) as utf8_path:
        return faiss.read_index(utf8_path, faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)


def configure_query_parallelism(index: faiss.Index, probe_count: int) -> None:
    """Parallelize over inverted lists if `probe_count` is large enough, else over queries."""
    has_enough_probes = probe_count >= _MIN_PROBES_PER_THREAD * faiss.omp_get_max_threads()
    faiss.extract_index_ivf(index).parallel_mode = int(has_enough_probes)


def search_candidates(
    index: faiss.Index, queries: FloatArray, count: int, probe_count: int
) -> Int64Array:
    """Return the keys of each query's `count` nearest vectors, padded with -1.

    A query with fewer than `count` results is retried with more inverted lists.
    """
    count = min(count, index.ntotal)
    list_count = get_list_count(index)
    keys = index.search(queries, count, params=faiss.SearchParametersIVF(nprobe=probe_count))[1]
    incomplete = np.flatnonzero(keys[:, -1] < 0)
    if len(incomplete) and probe_count < list_count:
        keys[incomplete] = search_candidates(
            index, queries[incomplete], count, min(4 * probe_count, list_count)
        )
    return keys


class PortableIndex:
    """A temporary index, serialized so that other processes can search it without a copy."""

    def __init__(self, vectors: FloatArray) -> None:
        vector_count, dimension = vectors.shape
        index = faiss.IndexFlatL2(dimension)
        self._probe_count = 0
        if vector_count > _MAX_FLAT_INDEX_SIZE:
            index = create_index(f"IVF{2 * math.isqrt(vector_count)},SQfp16", dimension)
            stride = max(vector_count // get_training_sample_count(index), 1)
            train_index(index, vectors[::stride])
            self._probe_count = _PORTABLE_INDEX_PROBE_COUNT
        index.add(vectors)
        self._serialized_index = faiss.serialize_index(index)

    def find_nearest(self, queries: FloatArray, count: int) -> Int64Array:
        """Return the indices of the `count` nearest vectors, padded with -1. Uses one thread."""
        reader = faiss.ZeroCopyIOReader(
            faiss.swig_ptr(self._serialized_index), len(self._serialized_index)
        )
        index = faiss.read_index(reader)
        with limit_faiss_threads(1):
            if not self._probe_count:
                return index.search(queries, count)[1]
            list_count = get_list_count(index)
            min_probe_count = _SCANNED_VECTORS_PER_NEIGHBOR * count * list_count // index.ntotal
            probe_count = min(max(self._probe_count, min_probe_count), list_count)
            return search_candidates(index, queries, count, probe_count)
