"""The table of trees under comparison, loaded from stores or directly from files."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.clone_detection import subtrees
from treeembed.clone_detection.unchecked import collect_chunk_records
from treeembed.common.arrays import FloatArray, Indices, Int64Array, compute_offsets
from treeembed.common.threads import map_threads
from treeembed.config import defaults
from treeembed.execution.executor import Executor
from treeembed.execution.shared_storage import SharedPathCheck
from treeembed.loading.inline_inputs import log_rejected
from treeembed.loading.loader import InputLoader
from treeembed.models.config import Model
from treeembed.readers.chunks import Unit
from treeembed.readers.sources import Source
from treeembed.results.core import Tree
from treeembed.storage.backend import StorageBackend
from treeembed.store import files, shards
from treeembed.store.chunk_table import ChunkRecord, parse_chunk_table
from treeembed.store.manifest import Shard
from treeembed.store.rows import FOREST_COLUMNS, TREE_COLUMNS, convert_to_trees, get_embeddings
from treeembed.store.snapshot import StoreSnapshot
from treeembed.store.word_labels import open_without_word_labels
from treeembed.token_index import content, tokens
from treeembed.trees.forest import Forest

IDENTIFYING_COLUMNS = ("id", "source", "path", "name", "start_line", "end_line", "language", "size")
_SUMMARY_COLUMNS = (*IDENTIFYING_COLUMNS, "qualified_name", "is_test", *FOREST_COLUMNS)
_SHARD_COLUMNS = tuple(dict.fromkeys([*_SUMMARY_COLUMNS, *tokens.REQUIRED_COLUMNS, *TREE_COLUMNS]))
_LIST_COLUMNS = [*FOREST_COLUMNS, "tokens"]
_logger = logging.getLogger(__name__)


class SummaryOptions(NamedTuple):
    """Selects the rows and columns of the summaries.

    Attributes:
        for_dedup: Replace tokens and fingerprints with the stricter ones of `content`, and add the
            column `carried`.
        splits_files: Add a row for each function inside a file-level tree, and the columns that
            identify exact copies.
    """

    for_dedup: bool = False
    splits_files: bool = False


class SourceVersion(NamedTuple):
    location: str
    commit: str | None


@dataclass(frozen=True)
class InputSide:
    """The trees of one side of a comparison: the input, or the reference that `against` names.

    Attributes:
        summaries: Tables with one row for each tree, and only the columns that the join needs.
        fetch_rows: Reads any columns, for values of the summaries' column `row`.
        load_chunk_records: Returns the records of all files, including those without a tree.
        versions: The version of each source, by name.
        unit: The unit at which the files were parsed.
        store: The store, or None if the trees were read from files.
    """

    summaries: list[pa.Table]
    fetch_rows: Callable[[Sequence[str], Indices], pa.Table]
    load_chunk_records: Callable[[], list[ChunkRecord]]
    versions: Mapping[str, SourceVersion]
    unit: Unit | None
    store: StoreSnapshot | None = None

    @cached_property
    def chunk_records(self) -> list[ChunkRecord]:
        return self.load_chunk_records()

    @classmethod
    def from_store(
        cls, store: StoreSnapshot, executor: Executor, options: SummaryOptions
    ) -> "InputSide":
        store = StoreSnapshot(*open_without_word_labels(*store))
        storage, manifest = store.storage, store.manifest
        if not manifest.text and not options.for_dedup:
            _logger.warning(
                "%s stores no text, so only tree structure is compared", storage.location
            )
        executor.require_shared_paths(
            [SharedPathCheck(storage.location, storage, (manifest.ledger.name,))]
        )
        summaries = list(
            executor.map_tasks(_summarize_shard, manifest.shards, storage, manifest.unit, options)
        )
        fetch_stored_rows = partial(shards.fetch_rows, storage, manifest.shards)
        return cls(
            _offset_row_indices(summaries, [shard.rows for shard in manifest.shards]),
            partial(subtrees.fetch_rows_with_functions, fetch_stored_rows, manifest.unit),
            partial(read_chunk_records, store),
            {
                name: SourceVersion(source.location, source.commit)
                for name, source in manifest.sources.items()
            },
            manifest.unit,
            store,
        )

    @classmethod
    def from_files(
        cls,
        loader: InputLoader,
        sources: Sequence[Source],
        unit: Unit | None,
        options: SummaryOptions,
    ) -> "InputSide":
        tables = []
        chunk_records = []
        for batch in loader:
            if batch.rows is not None:
                tables.append(batch.rows)
            chunk_records += collect_chunk_records(batch.report)
        log_rejected(loader.rejected)
        chunk_records += [
            ChunkRecord(status.source, directory, None, reject_lines=[0], reject_causes=[cause])
            for status in loader.source_statuses
            for directory, cause in status.unreadable_directories.items()
        ]
        commits = {status.source: status.commit for status in loader.source_statuses}
        summaries = map_threads(partial(_summarize_table, unit=unit, options=options), tables)
        return cls(
            _offset_row_indices(summaries, [len(table) for table in tables]),
            partial(subtrees.fetch_rows_with_functions, partial(_take_columns, tables), unit),
            lambda: chunk_records,
            {
                source.name: SourceVersion(source.location, commits.get(source.name))
                for source in sources
            },
            unit,
        )

    def drop_rows(self, filters: Iterable[pc.Expression]) -> "InputSide":
        """Return a copy without the rows that match any of `filters`."""
        combined_filter = reduce(or_, filters, pc.scalar(False))
        summaries = [_drop_matching_rows(summary, combined_filter) for summary in self.summaries]
        return replace(self, summaries=[summary for summary in summaries if len(summary)])

    def prefix_sources(self, source_names: Collection[str], prefix: str) -> "InputSide":
        """Return a copy in which each source in `source_names` is renamed to `prefix/name`."""

        def rename_sources(summary: pa.Table) -> pa.Table:
            names = summary["source"]
            needs_prefix = pc.is_in(names, pa.array(source_names, pa.string()))
            names = pc.if_else(needs_prefix, pc.binary_join_element_wise(prefix, names, "/"), names)
            return summary.set_column(summary.column_names.index("source"), "source", names)

        return replace(self, summaries=list(map(rename_sources, self.summaries)))

    def get_source_names(self) -> set[str]:
        return {
            name for summary in self.summaries for name in summary["source"].unique().to_pylist()
        }


class TreeTable:
    """The rows of one or two sides, sorted by side, source, path and start line.

    Attributes:
        sides: The input, followed by the reference if there is one.
        metadata: The scalar columns of the summaries, and the column `side`.
    """

    def __init__(self, sides: Sequence[InputSide]) -> None:
        self.sides = sides
        self._summaries = [
            summary.append_column("side", pa.repeat(side_index, len(summary)))
            for side_index, side in enumerate(sides)
            for summary in side.summaries
        ]
        table = pa.concat_tables(summary.drop_columns(_LIST_COLUMNS) for summary in self._summaries)
        sort_keys = [(name, "ascending") for name in ("side", "source", "path", "start_line")]
        self._order = pc.sort_indices(table, sort_keys).to_numpy().astype(np.int64)
        self.metadata = _take_rows([table], self._order)

    def __len__(self) -> int:
        return len(self.metadata)

    @cached_property
    def has_text(self) -> bool:
        return all(side.store is None or side.store.manifest.text for side in self.sides)

    def get_column(self, name: str) -> Int64Array:
        return self.metadata[name].to_numpy()

    def encode_column(self, name: str) -> Int64Array:
        """Return the dictionary codes of the string column `name`."""
        return self.metadata[name].combine_chunks().dictionary_encode().indices.to_numpy()

    def build_forest(self, rows: Int64Array) -> Forest:
        return Forest.from_arrow(_take_columns(self._summaries, FOREST_COLUMNS, self._order[rows]))

    def get_tokens(self, rows: Int64Array) -> pa.LargeListArray:
        table = _take_columns(self._summaries, ["tokens"], self._order[rows])
        return table["tokens"].combine_chunks()

    def fetch_rows(self, columns: Sequence[str], rows: Indices) -> pa.Table:
        """Read `columns`, which need not be in the summaries. `rows` must not be empty."""
        side_indices = self.get_column("side")[rows]
        side_rows = self.get_column("row")[rows]
        tables = [
            self.sides[side_index].fetch_rows(columns, side_rows[side_indices == side_index])
            for side_index in np.unique(side_indices).tolist()
        ]
        combined = pa.concat_tables([table.cast(tables[0].schema) for table in tables])
        return combined.take(np.argsort(np.argsort(side_indices, kind="stable")))

    def fetch_trees(self, rows: Indices) -> dict[int, Tree]:
        unique_rows = np.unique(np.asarray(rows, np.int64))
        if not len(unique_rows):
            return {}
        table = self.fetch_rows(TREE_COLUMNS, unique_rows).drop_columns("source")
        table = table.append_column("source", self.metadata["source"].take(unique_rows))
        return dict(zip(unique_rows.tolist(), convert_to_trees(table), strict=True))

    def compute_embeddings(self, rows: Int64Array, forest: Forest) -> FloatArray:
        """Embed `rows`, whose trees are `forest`. Stored embeddings of the model are reused."""
        stores = [side.store for side in self.sides if side.store]
        model = files.read_model(stores[-1].storage, stores[-1].manifest.model) if stores else None
        model = model or Model.load(defaults.MODEL)
        dimension = model.config.architecture.dimension
        embeddings = np.empty((len(rows), dimension), np.float32)
        for side_index, side in enumerate(self.sides):
            indices = np.flatnonzero(self.get_column("side")[rows] == side_index)
            if side.store and side.store.manifest.model.hash == model.hash:
                side_rows = self.get_column("row")[rows[indices]]
                is_stored = ~subtrees.mark_extracted(side_rows)
                if is_stored.any():
                    table = side.fetch_rows(["embedding"], side_rows[is_stored])
                    embeddings[indices[is_stored]] = get_embeddings(table, dimension)
                indices = indices[~is_stored]
            if len(indices):
                from treeembed.models.embedder import Embedder

                embeddings[indices] = Embedder.from_model(model).embed_forest(forest.take(indices))
        return embeddings


def read_chunk_records(store: StoreSnapshot) -> list[ChunkRecord]:
    return parse_chunk_table(files.read_file(store.storage, store.manifest.ledger))


def build_file_filter(source: str, paths: Collection[str]) -> pc.Expression:
    """Return a filter for the rows of `source` whose path is in `paths`."""
    return (pc.field("source") == source) & pc.field("path").isin(pa.array(paths, pa.string()))


def _drop_matching_rows(summary: pa.Table, row_filter: pc.Expression) -> pa.Table:
    # Most summaries have no matching row, so test on a few columns before copying all of them.
    match_count = len(summary.select(["source", "path", "name", "shape"]).filter(row_filter))
    return summary.filter(~row_filter) if match_count else summary


def _summarize_shard(
    shard: Shard, storage: StorageBackend, unit: Unit | None, options: SummaryOptions
) -> pa.Table:
    return _summarize_table(shards.read_shard(storage, shard, _SHARD_COLUMNS), unit, options)


def _summarize_table(table: pa.Table, unit: Unit | None, options: SummaryOptions) -> pa.Table:
    """Summarize `table` and its extracted functions. The column `row` is relative to `table`."""
    summary = _summarize_rows(table, options).append_column("row", [np.arange(len(table))])
    if options.splits_files and len(functions := subtrees.extract_functions(table, unit)):
        extracted = _summarize_rows(functions, options).append_column("row", functions["row"])
        summary = pa.concat_tables([summary, extracted.cast(summary.schema)])
    return summary


def _summarize_rows(table: pa.Table, options: SummaryOptions) -> pa.Table:
    forest_columns = Forest.from_arrow(table).to_arrow()
    columns = {
        name: forest_columns[name] if name in FOREST_COLUMNS else table[name]
        for name in _SUMMARY_COLUMNS
    }
    columns |= tokens.compute_token_columns(table)
    if options.for_dedup:
        columns |= content.compute_content_columns(table, columns)
        columns["carried"] = table["carried"]
    if options.splits_files:
        columns |= content.compute_copy_keys(table, columns)
        columns["is_file"] = pa.array(subtrees.mark_file_trees(table))
    return pa.table(columns)


def _offset_row_indices(summaries: Sequence[pa.Table], row_counts: Sequence[int]) -> list[pa.Table]:
    """Make the column `row` relative to the concatenation of tables with `row_counts`."""
    offsets = compute_offsets(row_counts)[:-1].tolist()
    return [
        summary.set_column(summary.column_names.index("row"), "row", pc.add(summary["row"], offset))
        for summary, offset in zip(summaries, offsets, strict=True)
    ]


def _take_columns(tables: Sequence[pa.Table], columns: Sequence[str], rows: Indices) -> pa.Table:
    return _take_rows([table.select(columns) for table in tables], np.asarray(rows))


def _take_rows(tables: Sequence[pa.Table], rows: Int64Array) -> pa.Table:
    """Take `rows` from the concatenation of `tables`, which Arrow's `take` would materialize."""
    unique_rows, inverse = np.unique(rows, return_inverse=True)
    end_offsets = np.cumsum([len(table) for table in tables])
    rows_by_table = np.split(unique_rows, unique_rows.searchsorted(end_offsets[:-1]))
    selections = [
        table.take(table_rows - end_offset + len(table))
        for table, table_rows, end_offset in zip(tables, rows_by_table, end_offsets, strict=True)
    ]
    return pa.concat_tables(selections).take(inverse)
