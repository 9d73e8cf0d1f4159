"""Planning of the scan tasks for a list of sources."""

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from treeembed.common.arrays import split_by_budget
from treeembed.common.errors import TreeembedError, UnreachableSourceError
from treeembed.common.formatting import UNSUPPORTED_TYPE_PREFIX
from treeembed.config.specs import CompareSpec, EmbedSpec, ReadSpec, Unit
from treeembed.loading.scanning import (
    FILE_WORK,
    FilesTask,
    KnownChunks,
    KnownVersions,
    RepositoryTask,
    ScanSettings,
    SourceStatus,
)
from treeembed.readers import text_files
from treeembed.readers.archive_paths import get_archive_suffix
from treeembed.readers.chunks import ReadOptions
from treeembed.readers.formats import is_oversized
from treeembed.readers.input_files import InputFile, sort_for_reading
from treeembed.readers.languages import get_language
from treeembed.readers.listing import list_source
from treeembed.readers.raw_text import get_parser_fingerprint
from treeembed.readers.sources import Source, escape_path

_MAX_TASK_BYTES = 64 << 20
# Each task reads the central directory of its zip again.
_MAX_TASKS_PER_ARCHIVE = 32


@dataclass
class ScanPlan:
    """The tasks of a scan.

    Attributes:
        tasks: One task per repository, and one per group of other files.
        source_statuses: The status of each source except repositories, which their tasks list.
        listed_bytes: The size of all input files, or None if a source is a repository.
        new_bytes: The size of the listed files whose paths the store does not have.
        has_archive_members: Whether any listed file is inside an archive.
    """

    tasks: list[FilesTask | RepositoryTask] = field(default_factory=list)
    source_statuses: list[SourceStatus] = field(default_factory=list)
    listed_bytes: int | None = None
    new_bytes: int = 0
    has_archive_members: bool = False


def build_read_options(spec: ReadSpec, unit: Unit | None) -> ReadOptions:
    if spec.language:
        get_language(spec.language)
    columns = {str(role): column for role, column in spec.columns.items()}
    parser = spec.parser if isinstance(spec, EmbedSpec | CompareSpec) else None
    if parser:
        get_parser_fingerprint(parser)
    return ReadOptions(
        unit,
        spec.language,
        columns,
        spec.carry,
        spec.exclude or (),
        bool(spec.include_vendored),
        parser=parser,
    )


def plan_scan(
    sources: Sequence[Source],
    settings: ScanSettings,
    known_chunks: Mapping[str, KnownChunks] = {},
    stored_commits: Mapping[str, str | None] = {},
) -> ScanPlan:
    """List `sources` into scan tasks.

    Args:
        sources: The sources to list. Repositories are listed later, by their tasks.
        settings: The path filters of each source.
        known_chunks: The chunks that a store already holds, by source name.
        stored_commits: The commit that a store holds completely, by source name.
    """
    plan = ScanPlan()
    files: list[InputFile] = []
    for source in sorted(sources, key=lambda source: source.name):
        source_chunks = known_chunks.get(source.name, {})
        if source.kind == "git":
            commit = stored_commits.get(source.name)
            plan.tasks.append(RepositoryTask(source, commit, source_chunks))
            continue
        try:
            with list_source(source, settings.resolve_for_source(source.name).options) as listing:
                # The mount point of an unmounted disk is an empty directory.
                if source_chunks and not listing.has_candidates():
                    raise UnreachableSourceError(f"{source.location}: no longer has input files")
                files += listing.files
                plan.source_statuses.append(
                    SourceStatus(
                        source.name, listing.commit, listing.skipped, listing.unreadable_directories
                    )
                )
                plan.new_bytes += sum(
                    file.size
                    for file in listing.files
                    if file.path not in source_chunks and not is_oversized(file.path, file.size)
                )
        except UnreachableSourceError as error:
            plan.source_statuses.append(SourceStatus(source.name, failure=str(error)))
    plan.tasks += [_build_files_task(group, known_chunks) for group in _group_into_tasks(files)]
    plan.has_archive_members = any(file.entry for file in files)
    if len(plan.source_statuses) == len(sources):
        plan.listed_bytes = sum(file.size for file in files)
    return plan


def _group_into_tasks(files: Sequence[InputFile]) -> Iterator[list[InputFile]]:
    """Yield the files of each task. A compressed tar is one task, so it is decompressed once."""
    # Plain files and small archives share tasks, and thereby shards.
    indivisible_groups: list[list[InputFile]] = []
    for _, members in groupby(sort_for_reading(files), lambda file: file.physical_address):
        group = list(members)
        sizes = [file.size + FILE_WORK for file in group]
        entry = group[0].entry
        if entry is None or entry.is_sequential or sum(sizes) <= _MAX_TASK_BYTES:
            indivisible_groups.append(group)
            continue
        budget = max(_MAX_TASK_BYTES, sum(sizes) // _MAX_TASKS_PER_ARCHIVE)
        yield from (group[task_slice] for task_slice in split_by_budget(sizes, budget))
    group_sizes = [sum(file.size + FILE_WORK for file in group) for group in indivisible_groups]
    for task_slice in split_by_budget(group_sizes, _MAX_TASK_BYTES):
        yield [file for group in indivisible_groups[task_slice] for file in group]


def _build_files_task(files: list[InputFile], known_chunks: Mapping[str, KnownChunks]) -> FilesTask:
    """Return a task that carries only the part of `known_chunks` that belongs to `files`."""
    task_chunks: dict[str, dict[str, KnownVersions]] = {}
    for file in files:
        if versions := known_chunks.get(file.source, {}).get(file.path):
            task_chunks.setdefault(file.source, {})[file.path] = versions
    return FilesTask(files, task_chunks)


def require_trees(
    sources: Sequence[Source], names_with_trees: Collection[str], causes: Mapping[str, str]
) -> None:
    """Raise `TreeembedError` if an input argument yielded no tree.

    Args:
        sources: The sources that were read. Those of one `@LIST` argument need one tree in total.
        names_with_trees: The names of the sources that yielded a tree.
        causes: The failure to report, by source name.
    """
    arguments_with_trees = {
        source.argument for source in sources if source.name in names_with_trees
    }
    for source in sources:
        if source.argument in arguments_with_trees:
            continue
        cause = (
            causes.get(source.name) or "it has no function, sentence or record in a known format"
        )
        message = f"{source.argument}: no usable tree: {cause}"
        is_file = source.kind == "local" and os.path.isfile(source.address)
        if arguments_with_trees and is_file and not get_archive_suffix(source.address):
            message += "; to skip such files, pass their directory or a quoted glob"
        raise TreeembedError(message + _suggest_globs(source))


def _suggest_globs(source: Source) -> str:
    """Return the end of an error message, with globs for the unnamed files of `source`."""
    suffixes: list[str] = []
    if source.kind != "git":
        with contextlib.suppress(TreeembedError), list_source(source, ReadOptions()) as listing:
            if not listing.files and UNSUPPORTED_TYPE_PREFIX + text_files.SUFFIX in listing.skipped:
                return "; for raw text, set `parser` in embed, index or compare"
            suffixes = sorted(listing.unnamed_suffixes)
    if not suffixes:
        return ""
    inputs = [f"{escape_path(source.address)}/**/*{suffix}" for suffix in suffixes]
    if len(inputs) > 1:
        inputs = [f"{suffix[1:]}={text}" for suffix, text in zip(suffixes, inputs, strict=True)]
    return f"; its {' and '.join(suffixes)} files are read only if named: pass {shlex.join(inputs)}"
