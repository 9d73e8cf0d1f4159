"""Checks that a worker sees the driver's files, and not its own disk at the same path."""

import contextlib
import socket
import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from treeembed.common.errors import PathNotSharedError
from treeembed.storage.backend import LocalStorage, StorageBackend
from treeembed.storage.layout import STAGING_DIRECTORY

_passed_checks: set[tuple[str, ...]] = set()


class SharedPathCheck(NamedTuple):
    """A worker shares `location` if it can open at least one of `file_names` in `storage`."""

    location: str
    storage: StorageBackend
    file_names: tuple[str, ...]


def verify_shared_paths(checks: Iterable[SharedPathCheck]) -> None:
    """Raise `PathNotSharedError` unless this process passes all of `checks`."""
    for location, storage, file_names in checks:
        key = (location, *file_names)
        if key not in _passed_checks and not any(_can_open(storage, name) for name in file_names):
            raise PathNotSharedError(
                f"the worker on {socket.gethostname()} cannot access {location}; use object "
                "storage that every node has credentials for, or a directory that every node "
                "mounts at that path"
            )
        _passed_checks.add(key)


def _can_open(storage: StorageBackend, file_name: str) -> bool:
    try:
        with storage.open_file(file_name) as stream:
            stream.read(1)
    except OSError as error:
        # An existing but unreadable file is reported by the stage that reads it.
        return isinstance(error, PermissionError) and isinstance(storage, LocalStorage)
    return True


@contextlib.contextmanager
def create_sentinel_file(storage: StorageBackend) -> Iterator[SharedPathCheck]:
    """Write a uniquely named file to `storage`, and yield the check that looks for it."""
    file_name = f"{STAGING_DIRECTORY}/{uuid.uuid4().hex}.partial"
    storage.write_bytes(file_name, b"\n")
    try:
        yield SharedPathCheck(storage.location, storage, (file_name,))
    finally:
        with contextlib.suppress(OSError):
            storage.delete_file(file_name)
