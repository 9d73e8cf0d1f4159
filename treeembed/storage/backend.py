"""The storage interface of a store, and its implementation on a local file system."""

import contextlib
import os
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Protocol

from treeembed.common.disk import PARTIAL_FILE_NAME
from treeembed.common.errors import StoreLockedError, TreeembedError
from treeembed.common.urls import (
    expand_path,
    is_object_url,
    redact_argument,
    redact_credentials,
    require_unambiguous_url,
)
from treeembed.storage.atomic import open_atomically, replace_atomically
from treeembed.storage.layout import MANIFEST_FILE, MARKER_FILE, STAGING_DIRECTORY

LOCK_FILE = "writer.lock"


class WriterLock(Protocol):
    """Exclusive write access to a store. Both methods raise `TreeembedError` if it was lost."""

    def require_held(self) -> None: ...

    def commit_manifest(self, manifest: bytes) -> None: ...


class StorageBackend(Protocol):
    """A directory or bucket prefix.

    File names are relative and use `/` as the separator. Reading a missing file raises
    `FileNotFoundError`.
    """

    location: str

    def open_file(self, name: str) -> IO[bytes]: ...

    def read_bytes(self, name: str) -> bytes: ...

    def write_bytes(self, name: str, data: bytes) -> None:
        """Create or replace the file `name` atomically and durably."""

    def import_file(self, path: Path, name: str) -> None:
        """Move the local file at `path`, in the scratch directory, to `name`."""

    def get_scratch_directory(self) -> Path | None:
        """Return a local directory for temporary files, or None for the system default."""

    def get_local_path(self, name: str) -> Path:
        """Return a local path of the immutable file `name`, downloading it if necessary."""

    def evict_cached_file(self, name: str) -> None:
        """Delete the local copy of the file `name`, if there is one."""

    def prune_cache(self, live_names: Collection[str]) -> None:
        """Delete the local copies of the directories that contain none of `live_names`."""

    def move_file(self, name: str, new_name: str) -> None: ...

    def delete_file(self, name: str) -> None: ...

    def list_files(self, prefix: str) -> dict[str, str | None]:
        """Map each file name under `prefix` to its ETag, or to None if there are no ETags."""

    def is_empty(self) -> bool: ...

    def acquire_lock(self) -> AbstractContextManager[WriterLock]: ...


def open_storage(location: str) -> StorageBackend:
    require_unambiguous_url(location)
    if is_object_url(location) and redact_credentials(location) == location:
        from treeembed.storage.object_storage import ObjectStorage

        return ObjectStorage(location)
    if "://" in location:
        raise TreeembedError(
            f"{redact_argument(location)}: a store must be a directory or s3://BUCKET/PREFIX, "
            "with credentials in the environment"
        )
    return LocalStorage(location)


def make_locked_error(location: str) -> StoreLockedError:
    return StoreLockedError(f"another run is writing to {location}; try again when it has finished")


class LocalStorage:
    def __init__(self, location: str) -> None:
        self.location = location
        self.root = expand_path(location).absolute()

    def open_file(self, name: str) -> IO[bytes]:
        return (self.root / name).open("rb")

    def read_bytes(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def write_bytes(self, name: str, data: bytes) -> None:
        if name == MARKER_FILE:
            self.root.mkdir(parents=True, exist_ok=True)
            (self.root / MARKER_FILE).touch()
            return
        partial_path = self.get_scratch_directory() / f"{uuid.uuid4().hex}.partial"
        with open_atomically(self.root / name, partial_path) as file:
            file.write(data)

    def import_file(self, path: Path, name: str) -> None:
        replace_atomically(path, self.root / name)

    def get_scratch_directory(self) -> Path:
        # Without `parents`, a worker that lacks the store fails instead of creating a second one.
        (self.root / STAGING_DIRECTORY).mkdir(exist_ok=True)
        return self.root / STAGING_DIRECTORY

    def get_local_path(self, name: str) -> Path:
        return (self.root / name).resolve(strict=True)

    def evict_cached_file(self, name: str) -> None:
        """A local file has no copy."""

    def prune_cache(self, live_names: Collection[str]) -> None:
        """A local store has no cache."""

    def move_file(self, name: str, new_name: str) -> None:
        (self.root / new_name).parent.mkdir(exist_ok=True)
        (self.root / name).replace(self.root / new_name)

    def delete_file(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.root / parent).rmdir()

    def list_files(self, prefix: str) -> dict[str, str | None]:
        return {
            Path(directory, name).relative_to(self.root).as_posix(): None
            for directory, _, names in os.walk(self.root / prefix)
            for name in names
        }

    def is_empty(self) -> bool:
        if not self.root.is_dir():
            return not self.root.exists()
        return all(
            path.name in ("lost+found", ".DS_Store") or PARTIAL_FILE_NAME.fullmatch(path.name)
            for path in self.root.iterdir()
        )

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[WriterLock]:
        """Acquire a file lock, which the operating system releases when the process exits."""
        from filelock import FileLock, Timeout

        try:
            file_lock = FileLock(self.root / LOCK_FILE, blocking=False).acquire()
        except Timeout:
            raise make_locked_error(self.location) from None
        with file_lock:
            yield _ProcessLock(lambda manifest: self.write_bytes(MANIFEST_FILE, manifest))


class _ProcessLock:
    def __init__(self, write_manifest: Callable[[bytes], None]) -> None:
        self._write_manifest = write_manifest

    def require_held(self) -> None:
        """Do nothing: a running process cannot lose a file lock."""

    def commit_manifest(self, manifest: bytes) -> None:
        self._write_manifest(manifest)
