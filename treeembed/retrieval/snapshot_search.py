"""Searches one store snapshot, and keeps its query reader and index loaded between calls."""

from functools import cached_property
from typing import Any

from treeembed.common.progress import Progress
from treeembed.config.specs import SearchSpec
from treeembed.results.core import Hit
from treeembed.retrieval.queries import QueryReader, has_bracket_trees
from treeembed.retrieval.search import Searcher
from treeembed.store.snapshot import StoreSnapshot


class SnapshotSearcher:
    def __init__(self, snapshot: StoreSnapshot) -> None:
        self.snapshot = snapshot
        self._query_reader = QueryReader(snapshot.storage, snapshot.manifest)
        self._searcher: Searcher | None = None

    def search_items(self, items: list[Any], spec: SearchSpec, progress: Progress) -> list[Hit]:
        queries = self._query_reader.read_queries(items, spec.language)
        if has_bracket_trees(queries) and self._relabeled_searcher is not None:
            return self._relabeled_searcher.search_items(items, spec, progress)
        if self._searcher is None:
            self._searcher = Searcher(self.snapshot.storage, self.snapshot.manifest, progress)
        return self._searcher.search_trees(queries, spec, progress)

    @cached_property
    def _relabeled_searcher(self) -> "SnapshotSearcher | None":
        """A searcher of the snapshot without word labels in its bracket trees, if it has any."""
        from treeembed.store.word_labels import open_without_word_labels

        storage, manifest = open_without_word_labels(self.snapshot.storage, self.snapshot.manifest)
        if storage is self.snapshot.storage:
            return None
        return SnapshotSearcher(StoreSnapshot(storage, manifest))
