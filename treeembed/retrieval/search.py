"""Two-stage search: ANN retrieval of candidates, then reranking by exact tree edit distance."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from treeembed.common.arrays import FloatArray, Indices, Int32Array, Int64Array, concatenate_ranges
from treeembed.common.progress import Progress
from treeembed.common.threads import map_threads
from treeembed.config.specs import Labels, Profile, SearchSpec
from treeembed.distances.nearest import find_nearest_trees
from treeembed.loading.inline_inputs import Trees
from treeembed.models.config import Model
from treeembed.models.embedder import get_cached_embedder
from treeembed.results.core import Hit, compute_similarity
from treeembed.retrieval.annotated_catalog import load_annotated_catalog
from treeembed.storage.backend import LocalStorage, StorageBackend
from treeembed.store import files, rows, shards
from treeembed.store.manifest import VECTORS_FILE, Manifest
from treeembed.trees.annotations import select_labels
from treeembed.trees.forest import Forest
from treeembed.vector_index import faiss_index
from treeembed.vector_index.catalog import Catalog

_QUERY_BATCH_SIZE = 256


class Searcher:
    """Searches one snapshot of a store. If it has no index, a temporary one is built."""

    def __init__(self, storage: StorageBackend, manifest: Manifest, progress: Progress) -> None:
        self._storage = storage
        self._manifest = manifest
        stored_index, index_storage = manifest.index, storage
        if stored_index is None:
            from treeembed.execution.local_executor import LocalExecutor
            from treeembed.vector_index.builder import IndexBuilder

            self._temporary_directory = tempfile.TemporaryDirectory(prefix="treeembed-")
            index_storage = LocalStorage(self._temporary_directory.name)
            builder = IndexBuilder(storage, manifest.shards, manifest.model.dimension, Profile())
            stored_index, _ = builder.build_index(index_storage, None, 0, LocalExecutor(), progress)
        self._catalog = Catalog.open(index_storage, stored_index)
        self._catalogs_by_labels: dict[Labels, Catalog] = {"full": self._catalog}
        index_path = files.get_local_path(index_storage, stored_index.files[VECTORS_FILE])
        self._index = faiss_index.load_index(index_path)
        self._probe_count = stored_index.probes
        faiss_index.configure_query_parallelism(self._index, self._probe_count)
        self._footer_cache = shards.FooterCache()

    def search_trees(self, queries: Trees, spec: SearchSpec, progress: Progress) -> list[Hit]:
        hits: list[Hit] = []
        with progress.track_step("searching", len(queries), "queries") as advance:
            for start in range(0, len(queries), _QUERY_BATCH_SIZE):
                batch = queries.take(range(start, min(start + _QUERY_BATCH_SIZE, len(queries))))
                hits += self._search_batch(batch, spec)
                advance(len(batch))
        return hits

    def _search_batch(self, queries: Trees, spec: SearchSpec) -> Iterator[Hit]:
        neighbor_count = spec.k + 1 if spec.skip_self else spec.k
        candidate_keys = self._retrieve_candidates(queries.forest, spec, neighbor_count)
        query_forest = select_labels(queries.forest, queries.annotations, spec.labels)
        catalog = self._get_catalog(spec.labels)

        def rerank_candidates(query_index: int) -> tuple[Int64Array, Int32Array]:
            candidates = None
            if candidate_keys is not None:
                candidates = catalog.get_tree_indices(candidate_keys[query_index])
            tree_indices, distances = find_nearest_trees(
                query_forest.take([query_index]), catalog.forest, neighbor_count, candidates
            )
            return _expand_to_rows(catalog, tree_indices, distances, neighbor_count)

        rankings = map_threads(rerank_candidates, range(len(queries)))
        row_indices = np.concatenate([ranked_rows for ranked_rows, _ in rankings])
        matches = iter(rows.convert_to_trees(self._fetch_rows(rows.TREE_COLUMNS, row_indices)))
        for query, (_, distances) in zip(queries.trees, rankings, strict=True):
            neighbors = [(edits, next(matches)) for edits in distances.tolist()]
            if spec.skip_self:
                neighbors = [(edits, match) for edits, match in neighbors if match.id != query.id]
            for rank, (edits, match) in enumerate(neighbors[: spec.k], 1):
                yield Hit(query, rank, match, edits, compute_similarity(query, match, edits))

    def _retrieve_candidates(
        self, queries: Forest, spec: SearchSpec, min_count: int
    ) -> Int64Array | None:
        """Return the candidate keys of each query, or None if the search must be exhaustive."""
        default_count = faiss_index.get_default_candidate_count(self._manifest.tree_count, spec.k)
        count = max(spec.candidates or default_count, min_count)
        # The vectors encode full labels, so they cannot retrieve candidates by other labels.
        if spec.exact or spec.labels != "full" or count >= len(self._catalog.forest):
            return None
        vectors = self._embed_queries(queries)
        return faiss_index.search_candidates(self._index, vectors, count, self._probe_count)

    def _get_catalog(self, labels: Labels) -> Catalog:
        if labels not in self._catalogs_by_labels:
            if labels == "shape":
                catalog = replace(self._catalog, forest=self._catalog.forest.to_shapes())
            else:
                catalog = load_annotated_catalog(self._storage, self._manifest.shards, labels)
            self._catalogs_by_labels[labels] = catalog
        return self._catalogs_by_labels[labels]

    def _fetch_rows(self, columns: Sequence[str], row_indices: Indices) -> pa.Table:
        return shards.fetch_rows(
            self._storage, self._manifest.shards, columns, row_indices, self._footer_cache
        )

    def _embed_queries(self, queries: Forest) -> FloatArray:
        """With attention, use a single stored tree's vector, which saves importing PyTorch."""
        tree_index = None
        if len(queries) == 1 and not self._model.config.architecture.is_attention_free:
            tree_index = self._catalog.find_tree(queries.compute_digests()[0])
        if tree_index is None:
            return get_cached_embedder(self._model).embed_forest(queries)
        row_index = self._catalog.member_rows[self._catalog.member_offsets[tree_index]]
        table = self._fetch_rows(["embedding"], [row_index])
        return rows.get_embeddings(table, self._manifest.model.dimension)

    @cached_property
    def _model(self) -> Model:
        return files.read_model(self._storage, self._manifest.model, files.read_cached_file)


def _expand_to_rows(
    catalog: Catalog, tree_indices: Int64Array, distances: Int32Array, k: int
) -> tuple[Int64Array, Int32Array]:
    """Return the first `k` rows of the trees, by distance and then id, and their distances."""
    starts = catalog.member_offsets[tree_indices]
    counts = np.minimum(catalog.member_offsets[tree_indices + 1] - starts, k)
    members = concatenate_ranges(starts, counts)
    member_distances = np.repeat(distances, counts)
    top_k = np.lexsort((catalog.member_ids[members], member_distances))[:k]
    return catalog.member_rows[members[top_k]], member_distances[top_k]
