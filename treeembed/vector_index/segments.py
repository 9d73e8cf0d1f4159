"""The worker tasks of an index build: sampling, training and building a segment."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import faiss
import numpy as np

from treeembed.common.arrays import BoolArray, ByteArray, FloatArray, Int64Array
from treeembed.common.threads import get_core_count
from treeembed.execution.ray_session import is_ray_connected
from treeembed.storage.backend import StorageBackend
from treeembed.store import rows, shards
from treeembed.store.manifest import Shard
from treeembed.trees.forest import Forest
from treeembed.vector_index import faiss_index


class ShardSlice(NamedTuple):
    """Rows of one shard, with their keys. Where `is_new` is False, the previous index has them."""

    shard: Shard
    rows: Int64Array
    keys: Int64Array
    is_new: BoolArray


class IndexSegment(NamedTuple):
    """An index of the new trees, those trees, and the queries' exact neighbors in all slices."""

    serialized_index: ByteArray
    forests: list[Forest]
    neighbor_distances: FloatArray
    neighbor_keys: Int64Array


def get_gpu_count(_: object = None) -> int:
    """Return the number of GPUs that FAISS can use, which is 0 without `faiss-gpu`."""
    return int(faiss.get_num_gpus())


def read_vectors(
    shard_rows: tuple[Shard, Int64Array], storage: StorageBackend, dimension: int
) -> FloatArray:
    shard, row_indices = shard_rows
    table = shards.read_shard(storage, shard, ["embedding"], row_indices)
    return rows.get_embeddings(table, dimension)


def train_serialized_index(sample: FloatArray, factory: str) -> ByteArray:
    index = faiss_index.create_index(factory, sample.shape[1])
    ivf_index = faiss.extract_index_ivf(index)
    if get_gpu_count():
        gpu_index = faiss.index_cpu_to_all_gpus(faiss.IndexFlatL2(ivf_index.d))
        _assign_borrowed_pointer(ivf_index, "clustering_index", gpu_index)
    # Ray limits a task to one thread, but no other task runs while the index is trained.
    thread_count = (os.cpu_count() or 1) if is_ray_connected() else get_core_count()
    with faiss_index.limit_faiss_threads(thread_count):
        faiss_index.train_index(index, sample)
    return faiss.serialize_index(index)


def build_segment(
    slices: list[ShardSlice],
    storage: StorageBackend,
    empty_index: ByteArray,
    queries: FloatArray,
    k: int,
) -> IndexSegment:
    index = faiss.deserialize_index(empty_index)
    forests = []
    ground_truth = faiss.ResultHeap(len(queries), k)
    with faiss_index.limit_faiss_threads(1), _use_gpu_quantizer(faiss.extract_index_ivf(index)):
        for shard, row_indices, keys, is_new in slices:
            columns = ["embedding", *(rows.FOREST_COLUMNS if is_new.any() else ())]
            table = shards.read_shard(storage, shard, columns)
            embeddings = rows.get_embeddings(table, index.d)[row_indices]
            if is_new.any():
                forests.append(Forest.from_arrow(table).take(row_indices[is_new]))
                index.add_with_ids(np.ascontiguousarray(embeddings[is_new]), keys[is_new])
            distances, neighbor_indices = faiss.knn(queries, embeddings, min(k, len(keys)))
            ground_truth.add_result(distances, keys[neighbor_indices])
    ground_truth.finalize()
    return IndexSegment(faiss.serialize_index(index), forests, ground_truth.D, ground_truth.I)


@contextlib.contextmanager
def _use_gpu_quantizer(ivf_index: faiss.IndexIVF) -> Iterator[None]:
    """Run list assignment, the dominant cost, on GPUs if possible. Encoding stays on the CPU."""
    cpu_quantizer = ivf_index.quantizer
    if not get_gpu_count() or not isinstance(faiss.downcast_index(cpu_quantizer), faiss.IndexFlat):
        yield
        return
    gpu_index = faiss.index_cpu_to_all_gpus(cpu_quantizer)
    _assign_borrowed_pointer(ivf_index, "quantizer", gpu_index)
    try:
        yield
    finally:
        ivf_index.quantizer = cpu_quantizer


def _assign_borrowed_pointer(
    ivf_index: faiss.IndexIVF, field_name: str, index: faiss.Index
) -> None:
    """Set a pointer field. SWIG's setter disowns `index`, whose GPU memory would then leak."""
    setattr(ivf_index, field_name, index)
    index.this.own(True)
