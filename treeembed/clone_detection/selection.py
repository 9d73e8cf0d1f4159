"""Resolution of a `ClonesSpec` into the table of trees and the scope of the reported pairs."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treeembed.clone_detection.baseline import (
    Baseline,
    mark_unaccepted,
    mark_unknown,
    read_baseline,
)
from treeembed.clone_detection.changes import ChangedFiles
from treeembed.clone_detection.equivalence_classes import PairScope
from treeembed.clone_detection.path_mappings import PathMapping
from treeembed.clone_detection.shared_files import select_shared_files
from treeembed.clone_detection.tree_table import (
    InputSide,
    SummaryOptions,
    TreeTable,
    build_file_filter,
)
from treeembed.clone_detection.unchecked import UncheckedInput, list_unchecked_inputs
from treeembed.common.errors import TreeembedError
from treeembed.common.progress import Progress
from treeembed.config.specs import ClonesSpec
from treeembed.execution.provider import ExecutorProvider
from treeembed.loading.loader import FileMapper, InputLoader
from treeembed.loading.planning import build_read_options
from treeembed.loading.scanning import ScanSettings
from treeembed.readers.checkout import Checkout
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.filters import PathFilter
from treeembed.readers.listing import InputFile
from treeembed.readers.records import NO_FUNCTION_REASON
from treeembed.readers.sources import Source, escape_path, parse_source, parse_sources
from treeembed.store.manifest import StoredSource
from treeembed.store.marks import mark_tests_by_name
from treeembed.store.snapshot import StoreSnapshot, open_source_as_store

_READ_OPTION_NAMES = ("unit", "exclude", "include_vendored", "language", "columns", "carry")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    tree_table: TreeTable
    scope: PairScope


@dataclass(frozen=True)
class InputReport:
    """Information about the input that is reported even if no tree is selected.

    Attributes:
        path_mappings: One mapping for each source that is in a git checkout.
        unchecked_inputs: The new input that produced no tree.
    """

    path_mappings: list[PathMapping]
    unchecked_inputs: list[UncheckedInput]


def select_trees(
    spec: ClonesSpec, store: StoreSnapshot | None, executors: ExecutorProvider, progress: Progress
) -> tuple[Selection | None, InputReport]:
    """Load the input, and the reference that `spec.against` names.

    `store` is the input, if it is already open. The selection is None if no changed file has a
    tree.
    """
    baseline = read_baseline(spec.baseline) if spec.baseline and not spec.update_baseline else None
    sources = [] if store else parse_sources(spec.inputs)
    reference_sources = parse_sources([spec.against]) if spec.against else []
    store = store or _open_store_input(sources)
    reference_store = _open_store_input(reference_sources)
    if store:
        if not spec.changed_since and (reference_store or not reference_sources):
            _reject_read_options(spec)
        sources = _list_local_sources(store)
    stored_sources = store.manifest.sources if store and spec.changed_since else {}
    if store and spec.changed_since:
        if reference_sources:
            raise TreeembedError(
                "with `changed_since` and `against`, the input must be the directory of a git "
                "checkout, not a store"
            )
        # The store becomes the reference, and its checkout becomes the input.
        sources = _find_checkout_sources(store, sources)
        reference_store, store = store, None
    if spec.changed_since and reference_sources and not reference_store:
        raise TreeembedError(f"with `changed_since`, `against` must be a store, not {spec.against}")

    stored_units = [snapshot.manifest.unit for snapshot in (store, reference_store) if snapshot]
    options = build_read_options(spec, spec.unit or next(iter(stored_units), None))
    if any(source.vendored for source in stored_sources.values()):
        options = replace(options, vendored=True)
    settings = ScanSettings(options, True)
    summary_options = SummaryOptions(for_dedup=spec.dedup, splits_files=bool(reference_sources))
    changes = None
    if spec.changed_since:
        changes = ChangedFiles(sources, spec.changed_since, settings, summary_options.splits_files)
    outdated_filters = []
    if changes and reference_store:
        outdated_filters = changes.select_outdated_rows(reference_store)

    loader = _SideLoader(settings, executors, progress, summary_options)
    if changes:
        map_file = changes.map_outdated_file if reference_store else changes.filter_known_file
        input_side = loader.load_files(sources, _add_stored_exclusions(map_file, stored_sources))
    else:
        input_side = loader.load_store(store) if store else loader.load_files(sources)
    report = InputReport(
        [*_build_path_mappings(sources), *(changes.path_mappings if changes else ())],
        [] if spec.dedup else _select_unchecked_inputs(input_side, spec, changes, baseline),
    )
    if not input_side.summaries:
        return None, report

    sides = [input_side]
    if reference_store or reference_sources:
        if reference_store:
            reference = loader.load_store(reference_store)
            location = reference_store.storage.location
        else:
            reference = loader.load_files(reference_sources)
            location = os.path.dirname(reference_sources[0].location)
        conflicting_names = input_side.get_source_names()
        if changes:
            reference = reference.drop_rows(outdated_filters)
            conflicting_names -= {mapping.source for mapping in changes.path_mappings}
        else:
            _warn_about_unchecked_reference(reference)
            shared_files = select_shared_files(input_side, reference)
            loaded_files = loader.select_loaded_files(reference_store) if reference_store else []
            reference = reference.drop_rows([*loaded_files, *shared_files])
            if not reference.summaries:
                raise TreeembedError(f"{spec.against} has no trees outside the input's files")
        prefix = os.path.basename(os.path.abspath(location))
        sides.append(reference.prefix_sources(conflicting_names, prefix))

    tree_table = TreeTable(sides)
    return Selection(tree_table, _build_scope(tree_table, spec, changes, baseline)), report


def _open_store_input(sources: Sequence[Source]) -> StoreSnapshot | None:
    """Open the store that `sources` names, or return None if no source is a store."""
    for source in sources:
        if store := open_source_as_store(source):
            if len(sources) > 1:
                raise TreeembedError(
                    f"{source.argument} is a store, so it must be the only input; "
                    "to compare other input with it, pass it as `against`"
                )
            return store
    return None


def _warn_about_unchecked_reference(reference: InputSide) -> None:
    if unchecked_count := len(list_unchecked_inputs(reference.chunk_records)):
        _logger.warning(
            "%d inputs of `against` produced no tree, so copies in them cannot be detected",
            unchecked_count,
        )


def _build_scope(
    tree_table: TreeTable, spec: ClonesSpec, changes: ChangedFiles | None, baseline: Baseline | None
) -> PairScope:
    side_indices = tree_table.get_column("side")
    is_in_focus = changes.mark_changed_rows(tree_table) if changes else side_indices == 0
    if spec.baseline and not tree_table.has_text:
        raise TreeembedError(
            "`baseline` identifies functions by their text, but the store was built with "
            "`text=False`"
        )
    is_new = np.ones(len(tree_table), bool)
    if baseline:
        is_new = mark_unaccepted(tree_table, baseline, is_in_focus)
    origin_ids = side_indices if spec.is_leakage_check else None
    if spec.across:
        origin_ids = tree_table.encode_column("source")
        if not origin_ids.any() and not changes:
            raise TreeembedError("`across` requires several inputs, or a store of several sources")
    return PairScope(is_in_focus, is_new, origin_ids)


def _select_unchecked_inputs(
    side: InputSide, spec: ClonesSpec, changes: ChangedFiles | None, baseline: Baseline | None
) -> list[UncheckedInput]:
    """List the input without a tree, except skipped tests and unchanged or accepted input."""
    all_inputs = list_unchecked_inputs(side.chunk_records)
    inputs = all_inputs
    if not spec.is_leakage_check:
        inputs = [item for item in inputs if item.reason != NO_FUNCTION_REASON]
    if changes:
        inputs = changes.select_changed_inputs(inputs)
    if spec.skip_tests and inputs:
        columns = {
            "source": [item.source for item in inputs],
            "path": [item.path for item in inputs],
            "qualified_name": [item.function_name for item in inputs],
        }
        inputs = list(compress(inputs, ~mark_tests_by_name(pa.table(columns))))
    if baseline:
        # Among equal inputs, the baseline matches those in unchanged files first.
        selected = set(inputs)
        unselected = [item for item in all_inputs if item not in selected]
        is_new = mark_unknown([item.identity for item in unselected + inputs], baseline.unchecked)
        inputs = list(compress(inputs, is_new[len(unselected) :]))
    return inputs


class _SideLoader:
    """Loads sides, reading each file once even if inputs overlap, so no tree matches itself."""

    def __init__(
        self,
        settings: ScanSettings,
        executors: ExecutorProvider,
        progress: Progress,
        summary_options: SummaryOptions,
    ) -> None:
        self._settings = settings
        self._executors = executors
        self._progress = progress
        self._summary_options = summary_options
        self._loaded_addresses: set[str] = set()

    def load_store(self, store: StoreSnapshot) -> InputSide:
        return InputSide.from_store(store, self._executors.get_executor(), self._summary_options)

    def load_files(
        self, sources: Sequence[Source], map_file: FileMapper | None = None
    ) -> InputSide:
        has_duplicates = False

        def map_unique_file(file: InputFile) -> InputFile | None:
            nonlocal has_duplicates
            address = file.address if file.etag else os.path.realpath(file.address)
            if address in self._loaded_addresses:
                has_duplicates = True
                return None
            self._loaded_addresses.add(address)
            return map_file(file) if map_file else file

        loader = InputLoader(
            sources,
            self._settings,
            executors=self._executors,
            progress=self._progress,
            map_file=map_unique_file,
        )
        loader.requires_trees = not (map_file or has_duplicates)
        unit = self._settings.options.unit
        return InputSide.from_files(loader, sources, unit, self._summary_options)

    def select_loaded_files(self, store: StoreSnapshot) -> list[pc.Expression]:
        """Return filters for the rows of `store` that come from files that were already loaded."""
        filters = []
        for source in _list_local_sources(store):
            root = os.path.realpath(source.address)
            paths = [
                address.removeprefix(f"{root}/")
                for address in self._loaded_addresses
                if address.startswith(f"{root}/")
            ]
            if root in self._loaded_addresses:
                paths.append(os.path.basename(source.address))
            filters.append(build_file_filter(source.name, list(map(escape_path, paths))))
        return filters


def _add_stored_exclusions(map_file: FileMapper, sources: Mapping[str, StoredSource]) -> FileMapper:
    """Extend `map_file` to drop the files that `sources` exclude, unless named explicitly."""
    path_filters = {
        name: PathFilter(ReadOptions(exclude=source.exclude, vendored=True), None, Counter())
        for name, source in sources.items()
        if source.exclude
    }

    def map_included_file(file: InputFile) -> InputFile | None:
        mapped_file = map_file(file)
        if mapped_file is None or mapped_file.is_named or mapped_file.source not in path_filters:
            return mapped_file
        return (
            mapped_file if path_filters[mapped_file.source].is_reachable(mapped_file.path) else None
        )

    return map_included_file


def _find_checkout_sources(store: StoreSnapshot, local_sources: Sequence[Source]) -> list[Source]:
    """Return `local_sources`, unless the working directory is in another checkout of them."""
    checkout = Checkout.find_enclosing(".")
    commits = [source.commit for source in store.manifest.sources.values()]
    is_other_checkout = all(
        Checkout.find_enclosing(source.address) != checkout for source in local_sources
    )
    if checkout and is_other_checkout and any(map(checkout.find_common_ancestor, commits)):
        return parse_sources([str(checkout.root)])
    return list(local_sources) or parse_sources(["."])


def _reject_read_options(spec: ClonesSpec) -> None:
    for name in _READ_OPTION_NAMES:
        if getattr(spec, name):
            raise TreeembedError(
                f"`{name}` applies only when files are read; pass it to `index` instead"
            )


def _list_local_sources(store: StoreSnapshot) -> list[Source]:
    """Return the sources of `store` that exist on the local file system."""
    sources = [
        parse_source(f"{name}={source.location}")
        for name, source in store.manifest.sources.items()
        if os.path.isabs(source.location)
    ]
    return [source for source in sources if os.path.exists(source.address)]


def _build_path_mappings(sources: Sequence[Source]) -> list[PathMapping]:
    return [
        PathMapping(source.name, "", checkout.get_directory_prefix(source.address))
        for source in sources
        if source.kind == "local" and (checkout := Checkout.find_enclosing(source.address))
    ]
