"""Full and incremental builds of a store's vector index.

Workers train the index on a sample and build its segments. One coordinator groups the rows by tree
and merges the segments from files, so no process holds all vectors in memory.
"""

import tempfile
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import faiss
import numpy as np

from treeembed.common.arrays import FloatArray, Int64Array, split_by_budget
from treeembed.common.disk import add_path_to_errors
from treeembed.common.progress import Progress
from treeembed.config.specs import Profile
from treeembed.execution.executor import Executor
from treeembed.execution.local_executor import LocalExecutor
from treeembed.storage.backend import StorageBackend
from treeembed.store import files, shards
from treeembed.store.manifest import VECTORS_FILE, Shard, StoredIndex
from treeembed.vector_index import faiss_index, merging, segments
from treeembed.vector_index.catalog import Catalog, CatalogWriter
from treeembed.vector_index.segments import ShardSlice
from treeembed.vector_index.unique_trees import UniqueTrees, group_rows_by_digest

SEGMENT_TREE_COUNT = 50_000
_MAX_SEGMENT_COUNT = 1000
_RECALL_NEIGHBOR_COUNT = 200
_RECALL_QUERY_COUNT = 100
# The index is retrained when additions and removals exceed this fraction of its initial size.
_MAX_DRIFT_FRACTION = 0.5
_COPY_BATCH_NODES = 1 << 20
_COORDINATOR_BYTES_PER_ROW = 130


class IndexBuilder:
    """Indexes `live_shards`, which it reads from `storage`."""

    def __init__(
        self,
        storage: StorageBackend,
        live_shards: Sequence[Shard],
        dimension: int,
        profile: Profile,
    ) -> None:
        self._storage = storage
        self._live_shards = live_shards
        self._dimension = dimension
        self._profile = profile

    def build_index(
        self,
        output_storage: StorageBackend,
        previous_index: StoredIndex | None,
        next_key: int,
        executor: Executor,
        progress: Progress,
    ) -> tuple[StoredIndex, int]:
        """Write the index files to `output_storage`. Return the index and the next unused key."""
        row_count = sum(shard.rows for shard in self._live_shards)
        if row_count <= SEGMENT_TREE_COUNT:
            executor = LocalExecutor()
        if executor.name != "local":
            progress = Progress(False)
        task = partial(
            self._build_on_coordinator, output_storage, previous_index, next_key, progress
        )
        return executor.run_coordinator(task, _COORDINATOR_BYTES_PER_ROW * row_count)

    def _build_on_coordinator(
        self,
        output_storage: StorageBackend,
        previous_index: StoredIndex | None,
        next_key: int,
        progress: Progress,
        executor: Executor,
    ) -> tuple[StoredIndex, int]:
        catalog = Catalog.open(self._storage, previous_index) if previous_index else None
        trees = group_rows_by_digest(self._storage, self._live_shards, catalog, next_key, executor)
        factory = faiss_index.choose_factory(len(trees), self._dimension, self._profile)
        on_gpus = any(executor.map_tasks(segments.get_gpu_count, [None], on_gpus=True))
        if previous_index and catalog:
            trained_with = previous_index.trained_with
            removed_count = previous_index.vectors - len(trees.kept_indices)
            drift = previous_index.drift + len(trees.new_rows) + removed_count
            if factory != previous_index.factory or drift > _MAX_DRIFT_FRACTION * trained_with:
                return self._build_on_coordinator(
                    output_storage, None, next_key, progress, executor
                )
            previous_path = files.get_local_path(self._storage, previous_index.files[VECTORS_FILE])
            segment_paths = [previous_path]
            empty_index = merging.copy_without_vectors(faiss_index.load_index(previous_path))
            removed_keys = np.delete(catalog.keys, trees.kept_indices)
        else:
            trained_with = len(trees)
            drift = 0
            segment_paths = []
            empty_index = self._train_empty_index(trees, factory, executor, on_gpus)
            removed_keys = np.empty(0, np.int64)

        index_name = uuid.uuid4().hex
        queries = self._sample_vectors(trees, _RECALL_QUERY_COUNT, executor)
        # The exact neighbors of the tuning queries are computed in the same pass as the segments.
        ground_truth = faiss.ResultHeap(len(queries), min(_RECALL_NEIGHBOR_COUNT, len(trees)))
        scratch_directory = output_storage.get_scratch_directory()
        with (
            tempfile.TemporaryDirectory(
                prefix=index_name, dir=scratch_directory
            ) as index_directory,
            tempfile.TemporaryDirectory(
                prefix=index_name, dir=scratch_directory
            ) as segment_directory,
            add_path_to_errors(Path(index_directory).parent),
            progress.track_step("indexing", len(trees.new_rows), "trees") as advance,
        ):
            writer = CatalogWriter(Path(index_directory))
            if catalog:
                kept_sizes = catalog.forest.tree_sizes[trees.kept_indices]
                for batch_slice in split_by_budget(kept_sizes, _COPY_BATCH_NODES):
                    writer.add_trees(catalog.forest.take(trees.kept_indices[batch_slice]))
            arguments = self._storage, faiss.serialize_index(empty_index), queries, ground_truth.k
            for segment in executor.map_tasks(
                segments.build_segment, self._plan_segments(trees), *arguments, on_gpus=on_gpus
            ):
                segment_path = Path(segment_directory, str(len(segment_paths)))
                segment_path.write_bytes(segment.serialized_index.data)
                segment_paths.append(segment_path)
                ground_truth.add_result(segment.neighbor_distances, segment.neighbor_keys)
                for forest in segment.forests:
                    writer.add_trees(forest)
                    advance(len(forest))
            ground_truth.finalize()
            writer.finish_catalog(trees.catalog_arrays)
            merged_path = Path(index_directory, VECTORS_FILE)
            merging.merge_segments(
                empty_index,
                list(map(faiss_index.load_index, segment_paths)),
                removed_keys,
                merged_path,
            )
            probe_count, recall = self._tune_probe_count(
                faiss_index.load_index(merged_path), queries, ground_truth.I
            )
            stored_files = {
                path.name: files.import_file(
                    output_storage, path, f"index/{index_name}/{path.name}"
                )
                for path in sorted(Path(index_directory).iterdir())
            }
        stored_index = StoredIndex(
            factory=factory,
            profile=self._profile,
            vectors=len(trees),
            probes=probe_count,
            recall=recall,
            trained_with=trained_with,
            drift=drift,
            files=stored_files,
        )
        return stored_index, next_key + len(trees.new_rows)

    def _train_empty_index(
        self, trees: UniqueTrees, factory: str, executor: Executor, on_gpus: bool
    ) -> faiss.Index:
        untrained_index = faiss_index.create_index(factory, self._dimension)
        sample_count = faiss_index.get_training_sample_count(untrained_index)
        sample = self._sample_vectors(trees, sample_count, executor)
        (serialized_index,) = executor.map_tasks(
            segments.train_serialized_index, [sample], factory, on_gpus=on_gpus
        )
        return faiss.deserialize_index(serialized_index)

    def _sample_vectors(self, trees: UniqueTrees, count: int, executor: Executor) -> FloatArray:
        """Sample the trees with the lowest digests, so that the row order has no effect."""
        tree_indices = np.argsort(trees.catalog_arrays["digest_heads"])[:count]
        sorted_rows, order = np.unique(trees.get_first_rows()[tree_indices], return_inverse=True)
        tasks = list(shards.group_rows_by_shard(self._live_shards, sorted_rows))
        batches = executor.map_tasks(segments.read_vectors, tasks, self._storage, self._dimension)
        return np.concatenate(list(batches))[order]

    def _plan_segments(self, trees: UniqueTrees) -> list[list[ShardSlice]]:
        """Partition `trees` in row order, and return the shard slices of each segment."""
        first_rows = trees.get_first_rows()
        row_order = np.argsort(first_rows)
        slices = []
        start = 0
        for shard, rows in shards.group_rows_by_shard(self._live_shards, first_rows[row_order]):
            tree_indices = row_order[start : start + len(rows)]
            keys = trees.catalog_arrays["keys"][tree_indices]
            slices.append(ShardSlice(shard, rows, keys, tree_indices >= len(trees.kept_indices)))
            start += len(rows)
        segment_size = max(SEGMENT_TREE_COUNT, len(trees) // _MAX_SEGMENT_COUNT)
        row_counts = [len(shard_slice.rows) for shard_slice in slices]
        return [slices[segment] for segment in split_by_budget(row_counts, segment_size)]

    def _tune_probe_count(
        self, index: faiss.Index, queries: FloatArray, true_keys: Int64Array
    ) -> tuple[int, float]:
        """Raise nprobe until recall reaches `Profile.recall` or the codec's limit. Return both."""
        candidate_count = faiss_index.get_default_candidate_count(index.ntotal, 1)
        list_count = faiss_index.get_list_count(index)
        probe_count, recall = 0, 0.0
        while recall < self._profile.recall and probe_count < list_count:
            next_probe_count = min(max(probe_count + 1, probe_count * 3 // 2), list_count)
            keys = faiss_index.search_candidates(index, queries, candidate_count, next_probe_count)
            is_retrieved = [np.isin(*pair) for pair in zip(true_keys, keys, strict=True)]
            next_recall = float(np.mean(is_retrieved))
            if next_recall <= recall and probe_count * 8 > list_count:
                break
            probe_count, recall = next_probe_count, next_recall
        return probe_count, recall
