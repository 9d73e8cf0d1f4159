"""The public `Store`."""

from collections.abc import Callable
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, TypeVar

from treeembed.common.errors import CorruptStoreError, TreeembedError
from treeembed.common.progress import Progress
from treeembed.config.specs import ClonesSpec, Labels, SearchSpec
from treeembed.jobs.commands import run_clones
from treeembed.results.core import Hit, Info, Rejected, Run
from treeembed.storage.backend import open_storage
from treeembed.store import files
from treeembed.store.description import describe_store
from treeembed.store.snapshot import StoreSnapshot

if TYPE_CHECKING:
    from treeembed.retrieval.snapshot_search import SnapshotSearcher

Result = TypeVar("Result")


class Store:
    """A snapshot of a store, taken when it is opened. `len(store)` is its number of trees.

    It switches to the latest snapshot only if an update has deleted a file that it needs.

    Args:
        location: A directory, or `s3://BUCKET/PREFIX`.
        run: The summary of the update, if `embed` or `index` returned this store.

    Raises:
        TreeembedError: `location` is not a store.
    """

    def __init__(self, location: str | PathLike[str], run: Run | None = None) -> None:
        self.run = run
        self._storage = open_storage(fspath(location))
        self._snapshot = self._open_latest_snapshot()
        self._searcher: SnapshotSearcher | None = None

    def __len__(self) -> int:
        return self._snapshot.manifest.tree_count

    def __fspath__(self) -> str:
        return self._storage.location

    def __repr__(self) -> str:
        return f"<Store {self._storage.location}: {len(self):,} trees>"

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        exact: bool = False,
        language: str | None = None,
        labels: Labels = "full",
        candidates: int | None = None,
        skip_self: bool = False,
        progress: bool = True,
    ) -> list[Hit]:
        """Find each query's `k` nearest trees by tree edit distance, with ties broken by id.

        Args:
            queries: One or more of: a path, `FILE:LINE`, source code, CoNLL-U, a parent array.
            k: The number of hits per query.
            exact: Search exhaustively, without the ANN index.
            language: The language of source code that is passed as text.
            labels: With "shape", a node's label is only its side. "upos", "subtypes" and
                "upos+subtypes" add those annotations to the labels of dependency trees.
            candidates: The number of ANN candidates to re-rank per query.
            skip_self: Omit the query's own entry in the store.
            progress: Show progress on standard error.

        Returns:
            The hits, ordered by query and then by rank.
        """
        spec = SearchSpec.validate_options(
            k=k,
            exact=exact,
            language=language,
            labels=labels,
            candidates=candidates,
            skip_self=skip_self,
        )
        from treeembed.loading.inline_inputs import normalize_items
        from treeembed.retrieval.snapshot_search import SnapshotSearcher

        items, reporter = normalize_items(queries), Progress(progress)

        def search_snapshot(snapshot: StoreSnapshot) -> list[Hit]:
            searcher = self._searcher
            if searcher is None or searcher.snapshot is not snapshot:
                searcher = self._searcher = SnapshotSearcher(snapshot)
            with reporter.time_stage("whole search"):
                hits = searcher.search_items(items, spec, reporter)
            reporter.log_stage_timings()
            return hits

        return self._read_with_reload(search_snapshot)

    def clones(self, *, progress: bool = True, **options: Any) -> Any:
        """Detect the near-duplicates in the store.

        Args:
            progress: Show progress on standard error.
            options: The options of `treeembed.clones`.

        Returns:
            The same as `treeembed.clones`.
        """
        spec = ClonesSpec.validate_options(inputs=self._storage.location, **options)
        reporter = Progress(progress)
        return self._read_with_reload(lambda snapshot: run_clones(spec, reporter, snapshot))

    def info(self, *, verify: bool = False) -> Info:
        """Describe the store.

        Args:
            verify: Also check every file against its checksum, and fill `Info.problems`.
        """
        info = describe_store(self._snapshot, verify)
        return self.info(verify=verify) if info.problems and self._reload_manifest() else info

    def rejected(self) -> list[Rejected]:
        """Return the files and records that produced no tree, each with its reason."""
        from treeembed.store import chunk_table

        data = self._read_with_reload(
            lambda snapshot: files.read_file(self._storage, snapshot.manifest.ledger)
        )
        return list(chunk_table.iter_rejected(chunk_table.parse_chunk_table(data)))

    def _read_with_reload(self, read_snapshot: Callable[[StoreSnapshot], Result]) -> Result:
        while True:
            try:
                return read_snapshot(self._snapshot)
            except (CorruptStoreError, FileNotFoundError):
                if not self._reload_manifest():
                    raise

    def _reload_manifest(self) -> bool:
        """Switch to the latest snapshot. Return False if it is the current one."""
        previous, latest = self._snapshot, self._open_latest_snapshot()
        if latest.manifest == previous.manifest:
            return False
        self._snapshot = latest
        return True

    def _open_latest_snapshot(self) -> StoreSnapshot:
        manifest = files.read_manifest(self._storage)
        if manifest is None:
            raise TreeembedError(
                f"{self._storage.location} is not a store; "
                "create one with `treeembed index INPUT --out STORE`"
            )
        self._storage.prune_cache([file.name for file in manifest.list_stored_files()])
        return StoreSnapshot(self._storage, manifest)
