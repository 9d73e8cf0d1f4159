"""The trees that a branch has changed, and the rows of a store that are their previous versions."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.clone_detection.baseline import mark_unknown
from treeembed.clone_detection.path_mappings import (
    PathMapping,
    has_matching_content,
    infer_mapping_from_location,
    infer_mapping_from_paths,
)
from treeembed.clone_detection.subtrees import extract_functions
from treeembed.clone_detection.tree_table import TreeTable, build_file_filter, read_chunk_records
from treeembed.clone_detection.unchecked import (
    UncheckedInput,
    collect_chunk_records,
    list_unchecked_inputs,
)
from treeembed.common.arrays import BoolArray
from treeembed.common.errors import TreeembedError
from treeembed.loading.loader import InputLoader
from treeembed.loading.scanning import ScanSettings
from treeembed.readers.archive_paths import is_archive_glob, split_archive_path
from treeembed.readers.checkout import Checkout
from treeembed.readers.formats import get_format
from treeembed.readers.listing import InputFile
from treeembed.readers.sources import Source
from treeembed.store.chunk_table import ChunkRecord
from treeembed.store.snapshot import StoreSnapshot
from treeembed.token_index import tokens


class _ParsedFiles(NamedTuple):
    tables: list[pa.Table]
    chunk_records: list[ChunkRecord]


class ChangedFiles:
    """The files that differ between the working tree and its merge base with `revision`.

    `splits_files` must be True if the tree table also holds the functions inside file-level trees.
    """

    def __init__(
        self, sources: Sequence[Source], revision: str, settings: ScanSettings, splits_files: bool
    ) -> None:
        self._splits_files = splits_files
        self._checkout = _find_common_checkout(sources)
        self._source_prefixes = {
            source.name: self._checkout.get_directory_prefix(source.address) for source in sources
        }
        options = replace(settings.options, exclude=(), vendored=True)
        self._settings = replace(settings, options=options)
        self._merge_base = self._checkout.resolve_merge_base(revision)
        self._changed_paths = set(
            filter(get_format, self._checkout.list_changed_files(self._merge_base))
        )
        self._base_paths = set(
            filter(get_format, self._checkout.list_files_at_commit(self._merge_base))
        )
        self._outdated_paths = set(self._changed_paths)
        self.path_mappings: list[PathMapping] = []
        # Maps (source, path) of each changed file that was read to its path in the repository.
        self._repository_paths: dict[tuple[str, str], str] = {}

    def select_outdated_rows(self, store: StoreSnapshot) -> list[pc.Expression]:
        """Return filters for the rows of `store` that the working tree supersedes."""
        records_by_source: dict[str, dict[str, ChunkRecord]] = defaultdict(dict)
        for record in read_chunk_records(store):
            records_by_source[record.source].setdefault(record.path, record)
        filters: list[pc.Expression] = []
        for name, source in store.manifest.sources.items():
            records = records_by_source[name]
            ancestor = self._checkout.find_common_ancestor(source.commit)
            mapping = infer_mapping_from_location(name, source.location, records, self._checkout)
            if not mapping:
                mapping = infer_mapping_from_paths(name, records, self._base_paths)
                if mapping and not (ancestor or self._matches_base(mapping, store, records)):
                    mapping = None
            if mapping:
                self.path_mappings.append(mapping)
                commit = source.commit if ancestor else None
                filters += self._iter_outdated_filters(mapping, records, commit)
        return filters

    def _matches_base(
        self, mapping: PathMapping, store: StoreSnapshot, records: Mapping[str, ChunkRecord]
    ) -> bool:
        return has_matching_content(
            mapping, store, records, self._base_paths, lambda paths: self._parse_base(paths).tables
        )

    def _iter_outdated_filters(
        self, mapping: PathMapping, stored_paths: Collection[str], commit: str | None
    ) -> Iterator[pc.Expression]:
        """Yield the filters for one source, which was indexed at `commit` if that is known.

        The source may be older or newer than the merge base, or contain uncommitted files.
        """

        def map_paths(paths: Iterable[str]) -> set[str]:
            return {mapped for path in paths if (mapped := mapping.to_stored_path(path))}

        checkout = self._checkout
        ancestor = checkout.find_common_ancestor(commit) or self._merge_base
        self._outdated_paths |= checkout.list_changed_files(ancestor)
        yield build_file_filter(mapping.source, map_paths(self._outdated_paths))

        tracked_paths = map_paths(self._base_paths | checkout.list_files_at_commit(commit))
        untracked_paths = {
            path for path in stored_paths if path.startswith(mapping.stored_prefix)
        } - tracked_paths
        if commit:
            yield build_file_filter(mapping.source, untracked_paths)

        # A tree that the branch changed may have moved between the merge base and `commit`.
        diverged_paths = (
            checkout.list_differing_files(self._merge_base, commit)
            if commit
            else self._changed_paths
        )
        for table in self._base_versions.tables:
            moved_rows = table.filter(pc.field("path").isin(pa.array(diverged_paths, pa.string())))
            is_moved = pc.field("shape").isin(tokens.compute_shape_hashes(moved_rows))
            is_moved &= pc.field("name").isin(moved_rows["name"].combine_chunks())
            candidate_paths = map_paths(diverged_paths) | untracked_paths
            yield build_file_filter(mapping.source, candidate_paths) & is_moved

    def filter_known_file(self, file: InputFile) -> InputFile | None:
        """Return `file` if git reports it, which excludes the files of a nested checkout."""
        path = self._source_prefixes[file.source] + file.path
        if path in self._changed_paths:
            self._repository_paths[file.source, file.path] = path
        return file if path in self._changed_paths or path in self._base_paths else None

    def map_outdated_file(self, file: InputFile) -> InputFile | None:
        """Return `file` with its source and path in the store, or None if that is up to date."""
        path = self._source_prefixes[file.source] + file.path
        if path not in self._outdated_paths:
            return None
        for mapping in self.path_mappings:
            if stored_path := mapping.to_stored_path(path):
                file = file._replace(source=mapping.source, path=stored_path)
                break
        if path in self._changed_paths:
            self._repository_paths[file.source, file.path] = path
        return file

    def mark_changed_rows(self, tree_table: TreeTable) -> BoolArray:
        """Mark the trees of changed files whose text is in none of those files' base versions."""
        metadata = tree_table.metadata
        paths = pa.array([path for _, path in self._repository_paths], pa.string())
        is_candidate = pc.and_(pc.is_in(metadata["path"], paths), pc.equal(metadata["side"], 0))
        rows = np.flatnonzero(is_candidate.to_numpy())
        table = metadata.select(["source", "path", "qualified_name"]).take(rows)
        columns = (column.to_pylist() for column in table.columns)
        locations = {
            row: (self._repository_paths[source, path], name)
            for row, source, path, name in zip(rows, *columns, strict=True)
            if (source, path) in self._repository_paths
        }
        is_changed = np.zeros(len(tree_table), bool)
        if locations:
            texts = tree_table.fetch_rows(["text"], list(locations))["text"].to_pylist()
            current = [
                (_normalize_whitespace(text), *location)
                for text, location in zip(texts, locations.values(), strict=True)
            ]
            previous = (
                (_normalize_whitespace(row["text"]), row["path"], row["qualified_name"])
                for base_table in self._base_versions.tables
                for row in base_table.select(["text", "path", "qualified_name"]).to_pylist()
            )
            is_changed[list(locations)] = mark_unknown(current, previous)
        return is_changed

    def select_changed_inputs(self, inputs: Sequence[UncheckedInput]) -> list[UncheckedInput]:
        """Keep the `inputs` in changed files whose text is in none of their base versions."""
        changed_inputs = [item for item in inputs if self._is_in_changed_file(item)]
        if not changed_inputs:
            return []
        current = [item.identity for item in changed_inputs]
        base_inputs = list_unchecked_inputs(self._base_versions.chunk_records)
        previous = (item.identity for item in base_inputs if item.digest)
        return list(compress(changed_inputs, mark_unknown(current, previous)))

    def _is_in_changed_file(self, item: UncheckedInput) -> bool:
        if (item.source, item.path) in self._repository_paths:
            return True
        # The changed files of a directory that cannot be listed are never read.
        directory = self._source_prefixes.get(item.source, "") + item.path
        return item.path.endswith("/") and any(
            path.startswith(directory) for path in self._changed_paths
        )

    @cached_property
    def _base_versions(self) -> _ParsedFiles:
        """The changed files as of the merge base."""
        tables, chunk_records = self._parse_base(self._changed_paths & self._base_paths)
        if self._splits_files:
            unit = self._settings.options.unit
            function_tables = [extract_functions(table, unit) for table in tables]
            tables += [table for table in function_tables if len(table)]
        return _ParsedFiles(tables, chunk_records)

    def _parse_base(self, paths: Collection[str]) -> _ParsedFiles:
        with self._checkout.export_files(self._merge_base, paths) as directory:
            loader = InputLoader(
                [Source("", "local", directory)],
                self._settings,
                requires_trees=False,
                reports_skipped=False,
            )
            batches = list(loader)
        return _ParsedFiles(
            [batch.rows for batch in batches if batch.rows is not None],
            [record for batch in batches for record in collect_chunk_records(batch.report)],
        )


def _find_common_checkout(sources: Sequence[Source]) -> Checkout:
    checkouts: list[Checkout] = []
    for source in sources:
        globs = (source.pattern or "").split("/")
        if split_archive_path(source.address) or any(map(is_archive_glob, globs)):
            raise TreeembedError(
                f"`changed_since` cannot compare the members of an archive: {source.location}; "
                "to find copies of them, index the archive and pass the store as `against`"
            )
        checkout = Checkout.find_enclosing(source.address) if source.kind == "local" else None
        if checkout is None or (checkouts and checkout != checkouts[0]):
            raise TreeembedError(
                "`changed_since` requires all inputs to be in one git checkout, but "
                f"{source.location} is {'in a different one' if checkout else 'not in a checkout'}"
            )
        checkouts.append(checkout)
    return checkouts[0]


def _normalize_whitespace(text: str) -> str:
    """Collapse whitespace, because moving a function may change its indentation."""
    return " ".join(text.split())
