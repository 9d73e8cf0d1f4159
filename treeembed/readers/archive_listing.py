"""Listing the members of an archive as if it were a directory."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from treeembed.common.urls import is_object_url
from treeembed.readers.archive_members import ArchiveError, Member, compute_expansion_limit
from treeembed.readers.archive_paths import get_archive_suffix, normalize_member_path
from treeembed.readers.compression import split_compression_suffix
from treeembed.readers.filters import ENVIRONMENT_MARKER_FILE, STORES_REASON, PathFilter
from treeembed.readers.input_files import (
    ArchiveEntry,
    InputFile,
    create_archive_reader,
    open_address,
)
from treeembed.readers.sources import escape_path
from treeembed.storage.layout import MARKER_FILE

_MAX_SUGGESTED_NAMES = 3


class _ArchiveIndex(NamedTuple):
    """The members of an archive by normalized path. Of equal paths the last one wins, as in tar."""

    members: dict[str, Member]
    duplicate_counts: Counter[str]
    unsafe_count: int
    is_sequential: bool
    compressed_file_bytes: int


def list_archive_root(
    archive: InputFile, inner_path: str, path_filter: PathFilter
) -> Iterator[InputFile]:
    """Yield the files of a source whose root is `inner_path` in `archive`.

    Raises:
        OSError: If the archive cannot be read, or the source selects none of its members.
    """
    index = _load_index(archive)
    root = escape_path(inner_path)
    if root in index.members and not path_filter.has_glob:
        name = root.rpartition("/")[2]
        if skip_reason := index.members[root].skip_reason:
            raise ArchiveError(f"{skip_reason} in an archive are not read")
        if get_archive_suffix(name):
            raise ArchiveError(_describe_missing_selection(index, f"{root}/"))
        if path_filter.check_file_type(name):
            yield _build_input_file(archive, index, root, name)._replace(is_named=True)
        return
    member_prefix = f"{root}/" if root else ""
    has_selection = any(
        path.startswith(member_prefix) and path_filter.is_selected(path.removeprefix(member_prefix))
        for path in index.members
    )
    if not has_selection and (root or path_filter.has_glob):
        raise ArchiveError(_describe_missing_selection(index, member_prefix))
    yield from _iter_included_files(archive, index, member_prefix, "", path_filter)


def list_archive_file(archive: InputFile, path_filter: PathFilter) -> list[InputFile]:
    """Return the files of an `archive` below a source's root. Their paths continue its path."""
    index = _load_index(archive)
    return list(_iter_included_files(archive, index, "", f"{archive.path}/", path_filter))


def _iter_included_files(
    archive: InputFile,
    index: _ArchiveIndex,
    member_prefix: str,
    path_prefix: str,
    path_filter: PathFilter,
) -> Iterator[InputFile]:
    """Yield the members under `member_prefix`, which `path_prefix` replaces in their paths."""
    member_paths = {
        path_prefix + member_path.removeprefix(member_prefix): member_path
        for member_path in index.members
        if member_path.startswith(member_prefix)
    }
    path_filter.add_skipped("unsafe archive paths", index.unsafe_count)
    for path in member_paths:
        directory, _, name = path.rpartition("/")
        if name == MARKER_FILE and not directory:
            path_filter.add_skipped(STORES_REASON, 1)
            return
        if name in (MARKER_FILE, ENVIRONMENT_MARKER_FILE):
            path_filter.register_marker_file(directory, name)
    for path, member_path in member_paths.items():
        if not path_filter.is_parent_reachable(path):
            continue
        if skip_reason := index.members[member_path].skip_reason:
            path_filter.count_skipped(path, skip_reason, is_directory=False)
        elif get_archive_suffix(path) and not path.rpartition("/")[2].startswith("._"):
            path_filter.count_skipped(path, "nested archives", is_directory=True)
        elif path_filter.is_file_included(path):
            path_filter.add_skipped(
                "duplicate archive members", index.duplicate_counts[member_path]
            )
            yield _build_input_file(archive, index, member_path, path)


def _build_input_file(
    archive: InputFile, index: _ArchiveIndex, member_path: str, path: str
) -> InputFile:
    member = index.members[member_path]
    max_expanded_bytes = None
    if member.size and split_compression_suffix(member_path)[1]:
        archive_limit = compute_expansion_limit(archive.size)
        max_expanded_bytes = archive_limit * member.size // index.compressed_file_bytes
    entry = ArchiveEntry(
        archive.address, archive.size, index.is_sequential, member, max_expanded_bytes
    )
    address = f"{archive.address}/{member_path}"
    return InputFile(archive.source, path, address, member.size, archive.etag, entry=entry)


def _describe_missing_selection(index: _ArchiveIndex, member_prefix: str) -> str:
    for path in index.members:
        if get_archive_suffix(path) and member_prefix.startswith(f"{path}/"):
            return f"{path} is a nested archive, which is not read; unpack the outer archive first"
    names = sorted({"".join(path.partition("/")[:2]) for path in index.members})
    if len(names) > _MAX_SUGGESTED_NAMES:
        names[_MAX_SUGGESTED_NAMES:] = ["..."]
    return f"no member of the archive matches; its top level has {', '.join(names) or 'no file'}"


def _load_index(archive: InputFile) -> _ArchiveIndex:
    if is_object_url(archive.address):
        read_index = _read_index if archive.etag else _read_index.__wrapped__
        return read_index(archive.address, archive.size, archive.etag)
    status = os.stat(archive.address)
    version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    return _read_index(archive.address, status.st_size, version)


# Listing a tar decompresses all of it, and many sources may select from the same one.
@lru_cache(maxsize=2)
def _read_index(address: str, size: int, version: object) -> _ArchiveIndex:
    """Read the index of the archive at `address`. `version` is only a part of the cache key."""
    members: dict[str, Member] = {}
    duplicate_counts: Counter[str] = Counter()
    unsafe_count = 0
    with open_address(address) as stream:
        reader = create_archive_reader(stream, address, size)
        for member in reader.list_members():
            path = normalize_member_path(member.name)
            if path is None:
                unsafe_count += 1
                continue
            path = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
            if path in members:
                duplicate_counts[path] += 1
            members[path] = member
    compressed_file_bytes = sum(
        member.size for path, member in members.items() if split_compression_suffix(path)[1]
    )
    return _ArchiveIndex(
        members, duplicate_counts, unsafe_count, reader.is_sequential, compressed_file_bytes
    )
