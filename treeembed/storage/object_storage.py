"""The object storage backend. Conditional puts implement the lock and the atomic commit."""

import contextlib
import hashlib
import io
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from obstore.exceptions import AlreadyExistsError, PreconditionError

from treeembed.common.errors import TreeembedError
from treeembed.common.user_cache import get_cache_directory
from treeembed.storage.atomic import open_atomically
from treeembed.storage.backend import LOCK_FILE, WriterLock, make_locked_error
from treeembed.storage.layout import MANIFEST_FILE
from treeembed.storage.object_client import ObjectFile, connect_object_store, translate_to_os_errors

RENEW_SECONDS = 2.0
LEASE_TTL_SECONDS = 30.0
_CONFLICT_ERRORS = (AlreadyExistsError, PreconditionError)


class ObjectStorage:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")

    def open_file(self, name: str) -> IO[bytes]:
        return io.BufferedReader(ObjectFile(self.location, name))

    def read_bytes(self, name: str) -> bytes:
        with translate_to_os_errors():
            return bytes(connect_object_store(self.location).get(name).bytes())

    def write_bytes(self, name: str, data: bytes) -> None:
        with translate_to_os_errors():
            connect_object_store(self.location).put(name, data)

    def import_file(self, path: Path, name: str) -> None:
        with translate_to_os_errors():
            connect_object_store(self.location).put(name, path)
        path.unlink()

    def get_scratch_directory(self) -> None:
        return None

    def get_local_path(self, name: str) -> Path:
        """Download the file `name` unless it is cached. Only `prune_cache` expires it."""
        path = self._get_cache_directory() / name
        if path.exists():
            return path
        self._get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with translate_to_os_errors(), open_atomically(path) as file:
            file.writelines(connect_object_store(self.location).get(name).stream())
        return path

    def evict_cached_file(self, name: str) -> None:
        (self._get_cache_directory() / name).unlink(missing_ok=True)

    def prune_cache(self, live_names: Collection[str]) -> None:
        cache_directory = self._get_cache_directory()
        live_directories = {(cache_directory / name).parent for name in live_names}
        with contextlib.suppress(OSError):
            for directory in set(cache_directory.glob("*/*")) - live_directories:
                shutil.rmtree(directory, ignore_errors=True)

    def _get_cache_directory(self) -> Path:
        return get_cache_directory() / hashlib.sha256(self.location.encode()).hexdigest()[:16]

    def move_file(self, name: str, new_name: str) -> None:
        with translate_to_os_errors():
            connect_object_store(self.location).rename(name, new_name)

    def delete_file(self, name: str) -> None:
        with translate_to_os_errors(), contextlib.suppress(FileNotFoundError):
            connect_object_store(self.location).delete(name)

    def list_files(self, prefix: str) -> dict[str, str | None]:
        with translate_to_os_errors():
            pages = connect_object_store(self.location).list(prefix)
            return {metadata["path"]: metadata["e_tag"] for page in pages for metadata in page}

    def is_empty(self) -> bool:
        with translate_to_os_errors():
            return not any(connect_object_store(self.location).list(chunk_size=1))

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[WriterLock]:
        lease = _Lease(self.location)
        try:
            yield lease
        finally:
            lease.release_lease()


class _Lease:
    """A writer lease, renewed every `RENEW_SECONDS` by writing a new token to the lock object.

    It expires when the lock object is unchanged for `LEASE_TTL_SECONDS`, so no clocks are compared.
    A writer that stalls and resumes cannot overwrite its successor's commit, because the manifest
    is replaced only if its ETag is the one that this writer last saw.
    """

    def __init__(self, location: str) -> None:
        self._location = location
        self._store = connect_object_store(location)
        self._release_event = threading.Event()
        self._renewal_lock = threading.Lock()
        self._lock_etag = self._wait_for_lease_expiry()
        if not self._renew_lease():
            raise make_locked_error(location)
        self._manifest_etag = self._read_object(MANIFEST_FILE)[0]
        threading.Thread(target=self._renew_until_released, daemon=True).start()

    def require_held(self) -> None:
        is_renewal_due = time.monotonic() - self._renewed_at > LEASE_TTL_SECONDS / 2
        if is_renewal_due and not self._renew_lease():
            raise self._make_lease_lost_error()

    def commit_manifest(self, manifest: bytes) -> None:
        if not self._renew_lease():
            raise self._make_lease_lost_error()
        etag = self._put_if_match(MANIFEST_FILE, manifest, self._manifest_etag)
        if etag is None:
            raise self._make_lease_lost_error()
        self._manifest_etag = etag

    def release_lease(self) -> None:
        self._release_event.set()
        with self._renewal_lock, contextlib.suppress(OSError):
            self._put_if_match(LOCK_FILE, b"", self._lock_etag)

    def _make_lease_lost_error(self) -> TreeembedError:
        return TreeembedError(
            f"the writer lease on {self._location} expired, and another run acquired it"
        )

    def _wait_for_lease_expiry(self) -> str | None:
        """Return the lock object's ETag once it is released or expired. Raise if it is renewed."""
        etag, token = self._read_object(LOCK_FILE)
        deadline = time.monotonic() + LEASE_TTL_SECONDS
        while token and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            etag, latest_token = self._read_object(LOCK_FILE)
            if latest_token and latest_token != token:
                raise make_locked_error(self._location)
            token = latest_token
        return etag

    def _renew_until_released(self) -> None:
        while not self._release_event.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):
                self._renew_lease()

    def _renew_lease(self) -> bool:
        with self._renewal_lock:
            if self._release_event.is_set():
                return False
            start_time = time.monotonic()
            etag = self._put_if_match(LOCK_FILE, uuid.uuid4().bytes, self._lock_etag)
            if etag:
                self._lock_etag, self._renewed_at = etag, start_time
            return bool(etag)

    def _read_object(self, name: str) -> tuple[str | None, bytes]:
        with translate_to_os_errors():
            try:
                response = self._store.get(name)
            except FileNotFoundError:
                return None, b""
            return response.meta["e_tag"], bytes(response.bytes())

    def _put_if_match(self, name: str, data: bytes, etag: str | None) -> str | None:
        """Replace the object `name` if its ETag is `etag`, or create it if `etag` is None.

        Return the new ETag, or None if the precondition fails.
        """
        mode: Any = {"e_tag": etag} if etag else "create"
        with translate_to_os_errors():
            try:
                return self._store.put(name, data, mode=mode)["e_tag"]
            except _CONFLICT_ERRORS:
                # A request whose response was lost is retried, and conflicts with its first
                # attempt.
                etag, stored_data = self._read_object(name)
                return etag if stored_data == data else None
