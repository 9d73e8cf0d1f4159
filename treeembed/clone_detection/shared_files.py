"""Detection of files that are in both the input and the reference, so none matches itself."""

import re
from collections import defaultdict

import pyarrow.compute as pc

from treeembed.clone_detection.tree_table import InputSide, SourceVersion, build_file_filter
from treeembed.common.urls import is_object_url
from treeembed.readers.chunks import get_suffix
from treeembed.readers.formats import SOURCE_CODE_SUFFIXES
from treeembed.store.chunk_table import ChunkRecord

_GLOB_SUFFIX_PATTERN = re.compile(r"/[^/]*[*?\[].*")
_REMOTE_URL_PATTERN = re.compile(r"(?:[\w+]+://)?(?:[^/]*@)?([^/:]*)(?::\d+(?=/))?[:/]+(.*)")


def select_shared_files(input_side: InputSide, reference: InputSide) -> list[pc.Expression]:
    """Return filters for the rows of `reference` that come from a file of `input_side`.

    A file of source code is identified by its location and path, in any version. A data file must
    also have the same content, because one path may have contained both a training and a test set.
    """
    identities = {
        key for record in input_side.chunk_records for key in _list_identities(record, input_side)
    }
    shared_paths = defaultdict(set)
    for record in reference.chunk_records:
        if not identities.isdisjoint(_list_identities(record, reference)):
            shared_paths[record.source].add(record.path)
    return [build_file_filter(source, paths) for source, paths in shared_paths.items()]


def _list_identities(record: ChunkRecord, side: InputSide) -> list[tuple[str, str | None]]:
    """Return the (address, version) pairs that identify the file of `record`."""
    if not record.trees:
        return []
    source = side.versions[record.source]
    address = _build_address(source, record.path)
    if get_suffix(record.path) in SOURCE_CODE_SUFFIXES:
        return [(address, None)]
    # A local checkout may have uncommitted changes, so only a URL's commit determines content.
    commit = source.commit if _is_git_url(source.location) else None
    return [(address, version) for version in (record.key, commit) if version]


def _is_git_url(location: str) -> bool:
    return not (location.startswith("/") or is_object_url(location))


def _build_address(source: SourceVersion, path: str) -> str:
    """Join location and `path`. The HTTPS and SSH URLs of one repository have the same address."""
    if _is_git_url(source.location) and (url := _REMOTE_URL_PATTERN.fullmatch(source.location)):
        return f"git://{url[1].lower()}/{url[2]}/{path}"
    root = (
        _GLOB_SUFFIX_PATTERN.sub("", source.location) if "*" in source.location else source.location
    )
    return root if root.rpartition("/")[2] == path else f"{root}/{path}"
