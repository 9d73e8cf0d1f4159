"""Reading of queries relative to a store, so that a stored tree gets its stored id."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from treeembed.common.errors import TreeembedError
from treeembed.common.skipped import merge_skipped_reports
from treeembed.loading import inline_inputs
from treeembed.loading.inline_inputs import Trees
from treeembed.readers import brackets
from treeembed.readers.listing import InputFile
from treeembed.readers.sources import escape_path, parse_source
from treeembed.storage.backend import StorageBackend
from treeembed.store import chunk_table, files, rows, shards
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.manifest import Manifest
from treeembed.trees.annotations import ANNOTATION_COLUMNS


def has_bracket_trees(queries: Trees) -> bool:
    """Return True if any query is a bracket tree. A `Forest` has no language, only labels."""
    return brackets.WORD_LABEL in queries.forest.vocabulary or any(
        tree.language == brackets.LANGUAGE for tree in queries.trees
    )


class QueryReader:
    def __init__(self, storage: StorageBackend, manifest: Manifest) -> None:
        self._storage = storage
        self._manifest = manifest

    @merge_skipped_reports()
    def read_queries(self, queries: Any, language: str | None) -> Trees:
        items = inline_inputs.normalize_items(queries)
        trees = Trees.concat([self._read_item(item, language) for item in items])
        inline_inputs.log_rejected(trees.rejected)
        return trees

    def _read_item(self, item: Any, language: str | None) -> Trees:
        if location := inline_inputs.parse_location(item, language):
            path, line = location
            if not os.path.exists(path) and (trees := self._read_stored_file(path)):
                return trees if line is None else trees.select_at_line(line, path)
        return inline_inputs.read_item(item, language, self._manifest.unit, self._apply_stored_name)

    def _apply_stored_name(self, file: InputFile) -> InputFile:
        """If `file` is inside a source of the store, return it with its stored source and path."""
        address = Path(file.address)
        for name, root in self._source_roots:
            if address.is_relative_to(root):
                path = address.name if address == root else address.relative_to(root).as_posix()
                return file._replace(source=name, path=escape_path(path))
        return file

    def _read_stored_file(self, path: str) -> Trees | None:
        """Return the stored trees of the file `PATH` or `SOURCE/PATH`, or None if it has none."""
        records = self._records_by_path.get(path)
        if not records:
            return None
        sources = sorted({record.source for record in records})
        if len(sources) > 1:
            raise TreeembedError(
                f"{path} is in several sources; prefix it with one, as in {sources[0]}/{path}"
            )
        shard_by_name = {shard.name: shard for shard in self._manifest.shards}
        columns = [*rows.TREE_COLUMNS, *rows.FOREST_COLUMNS, *ANNOTATION_COLUMNS]
        tables = [
            shards.read_shard(
                self._storage,
                shard_by_name[record.shard],
                columns,
                range(record.first_row, record.first_row + record.trees),
            )
            for record in records
            if record.shard
        ]
        return Trees.from_rows(pa.concat_tables(tables))

    @cached_property
    def _source_roots(self) -> list[tuple[str, Path]]:
        """The name and root of each local source, deepest first."""
        roots = [
            (name, Path(parse_source(f"_={source.location}").address))
            for name, source in self._manifest.sources.items()
            if os.path.isabs(source.location)
        ]
        return sorted(roots, key=lambda root: -len(root[1].parts))

    @cached_property
    def _records_by_path(self) -> Mapping[str, list[ChunkRecord]]:
        records_by_path = defaultdict(list)
        data = files.read_file(self._storage, self._manifest.ledger)
        for record in chunk_table.parse_chunk_table(data):
            if record.trees:
                records_by_path[record.path].append(record)
                records_by_path[f"{record.source}/{record.path}"].append(record)
        return records_by_path
