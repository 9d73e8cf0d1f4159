"""Paths that lead to or through an archive, such as `release.tgz/ud/UD_English-EWT`."""

import os
import re
from collections.abc import Callable

from treeembed.readers.compression import CODECS_BY_SUFFIX

MAX_MEMBER_PATH_CHARACTERS = 1024
_ARCHIVE_SUFFIXES = (
    *(".zip", ".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst"),
    *(f".tar{suffix}" for suffix in CODECS_BY_SUFFIX),
)
_TAR_WILDCARD_SUFFIXES = (".tar*", ".tar.*")
_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/")


def get_archive_suffix(name: str) -> str | None:
    """Return the archive extension of `name` in its original case, or None if it has none."""
    lowercase_name = name.lower()
    if not lowercase_name.endswith(_ARCHIVE_SUFFIXES):
        return None
    return next(
        name[-len(suffix) :] for suffix in _ARCHIVE_SUFFIXES if lowercase_name.endswith(suffix)
    )


def is_archive_glob(component: str) -> bool:
    """Return True if one `component` of a glob asks for archives, as `*.zip` does."""
    return component.lower().endswith((*_ARCHIVE_SUFFIXES, *_TAR_WILDCARD_SUFFIXES))


def split_archive_path(
    address: str, is_file: Callable[[str], bool] = os.path.isfile
) -> tuple[str, str] | None:
    """Return the address of the archive in `address` and the path inside it, or None."""
    components = address.split("/")
    for end_index, component in enumerate(components, 1):
        if get_archive_suffix(component) and is_file(archive := "/".join(components[:end_index])):
            return archive, "/".join(components[end_index:])
    return None


def normalize_member_path(name: str) -> str | None:
    """Return `name` without empty and `.` components, or None if it is not a safe relative path."""
    components = [component for component in name.split("/") if component not in ("", ".")]
    is_unsafe = (
        not components
        or _ABSOLUTE_PATH.match(name)
        or ".." in components
        or "\0" in name
        or len(name) > MAX_MEMBER_PATH_CHARACTERS
    )
    return None if is_unsafe else "/".join(components)
