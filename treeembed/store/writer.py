"""Exclusive write access to a store: the atomic commit, and the idempotent steps around it."""

import contextlib
import json
import re
from collections.abc import Iterator

from treeembed.common.errors import TreeembedError
from treeembed.common.threads import map_threads
from treeembed.storage.backend import LOCK_FILE, LocalStorage, StorageBackend, WriterLock
from treeembed.storage.layout import MARKER_FILE, STAGING_DIRECTORY
from treeembed.storage.outputs import require_output_directory
from treeembed.store import files, shards
from treeembed.store.manifest import (
    PUBLISHED_DIRECTORY,
    RETIRED_DIRECTORY,
    SHARD_DIRECTORIES,
    Manifest,
    Shard,
)
from treeembed.store.snapshot import is_store

_NON_SHARD_DIRECTORIES = ("ledger", "index", "models")
# Only files whose names match this pattern are ever moved or deleted.
_MANAGED_FILE_PATTERN = re.compile(
    rf"(staging|trees|retired)/{shards.SHARD_NAME_PATTERN.pattern}"
    r"|(staging|ledger|index|models)/[0-9a-f]{32}.*"
)
# The ETags of the verified objects, which avoids downloading them again in every run.
_VERIFIED_ETAGS_FILE = "verified.json"


class StoreWriter:
    def __init__(self, storage: StorageBackend, lock: WriterLock) -> None:
        self.storage = storage
        self._lock = lock
        self.manifest = files.read_manifest(storage)
        if self.manifest:
            self._publish_shards(self.manifest)
        self._initial_etags = self._list_managed_files()
        self._has_committed = False

    def find_corrupt_files(self) -> set[str]:
        """Return the names of the manifest's files that are missing or fail their checksum."""
        if self.manifest is None:
            return set()
        verified_etags: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            verified_etags = json.loads(self.storage.read_bytes(_VERIFIED_ETAGS_FILE))
        verified_names = {
            name
            for name, etag in self._initial_etags.items()
            if etag and verified_etags.get(name) == etag
        }
        unverified_files = [
            file
            for file in self.manifest.list_stored_files()
            if files.list_candidate_names(file)[0] not in verified_names
        ]
        problems = map_threads(lambda file: files.verify_file(self.storage, file), unverified_files)
        return {
            file.name for file, problem in zip(unverified_files, problems, strict=True) if problem
        }

    def recover_uncommitted_shards(self) -> list[shards.WrittenShard]:
        """Return the valid shards of an interrupted run, or those of a lost manifest."""
        directories = (
            (STAGING_DIRECTORY,) if self.manifest else (STAGING_DIRECTORY, PUBLISHED_DIRECTORY)
        )
        names = sorted(name for name in self._initial_etags if name.startswith(directories))
        recovered = map_threads(lambda name: shards.recover_shard(self.storage, name), names)
        return [written for written in recovered if written]

    def is_published(self, shard: Shard) -> bool:
        return f"{PUBLISHED_DIRECTORY}/{shard.name}" in self._initial_etags

    def commit_manifest(self, manifest: Manifest, retains_previous: bool = True) -> Manifest:
        """Make `manifest` the current generation, unless it is equivalent to the current one.

        With `retains_previous`, the replaced generation's files remain for open readers until the
        next call, which deletes them even if it changes nothing else.
        """
        if previous := self.manifest:
            bookkeeping = {"generation": previous.generation, "retained": previous.retained}
            if manifest.model_copy(update=bookkeeping) == previous:
                manifest = (
                    previous.model_copy(update={"retained": []}) if previous.retained else previous
                )
            else:
                retained = (
                    sorted(_get_file_names(previous) - _get_file_names(manifest))
                    if retains_previous
                    else []
                )
                manifest = manifest.model_copy(update={"retained": retained})
        # After this point, even a failed call may have replaced the manifest.
        self._has_committed = True
        if manifest is not previous:
            self._lock.commit_manifest(manifest.model_dump_json(indent=1).encode())
        self.manifest = manifest
        self._publish_shards(manifest)
        self._delete_unreferenced_files(manifest)
        return manifest

    def roll_back(self) -> None:
        """Delete the files that this run wrote, unless it has committed."""
        if self._has_committed:
            return
        for name in self._list_managed_files().keys() - self._initial_etags.keys():
            self._lock.require_held()
            self.storage.delete_file(name)

    def _publish_shards(self, manifest: Manifest) -> None:
        """Move shards so that `trees/` contains exactly those of `manifest`."""
        live_names = {shard.name for shard in manifest.shards}
        file_names = [
            name for directory in SHARD_DIRECTORIES for name in self.storage.list_files(directory)
        ]
        for file_name in file_names:
            directory, _, shard_name = file_name.partition("/")
            is_live = shard_name in live_names
            is_published = directory == PUBLISHED_DIRECTORY
            if shards.SHARD_NAME_PATTERN.fullmatch(shard_name) and is_live != is_published:
                self._lock.require_held()
                self.storage.move_file(
                    file_name,
                    f"{PUBLISHED_DIRECTORY if is_live else RETIRED_DIRECTORY}/{shard_name}",
                )

    def _delete_unreferenced_files(self, manifest: Manifest) -> None:
        """Delete the files that neither `manifest` nor the previous generation references."""
        referenced_names = _get_file_names(manifest) | set(manifest.retained)
        etags = {}
        for name, etag in self._list_managed_files().items():
            if name not in referenced_names and name.partition("/")[2] not in referenced_names:
                self._lock.require_held()
                self.storage.delete_file(name)
            elif etag:
                etags[name] = etag
        self.storage.prune_cache(_get_file_names(manifest))
        if etags:
            self.storage.write_bytes(_VERIFIED_ETAGS_FILE, json.dumps(etags).encode())

    def _list_managed_files(self) -> dict[str, str | None]:
        listings = map(self.storage.list_files, (*SHARD_DIRECTORIES, *_NON_SHARD_DIRECTORIES))
        return {
            name: etag
            for listing in listings
            for name, etag in listing.items()
            if _MANAGED_FILE_PATTERN.fullmatch(name)
        }


def _get_file_names(manifest: Manifest) -> set[str]:
    return {file.name for file in manifest.list_stored_files()}


@contextlib.contextmanager
def open_writer(storage: StorageBackend) -> Iterator[StoreWriter]:
    """Acquire the writer lock of `storage`, and yield a `StoreWriter`.

    A `TreeembedError` in the block rolls back the uncommitted files. After any other exception, the
    complete shards remain for the next run to reuse.
    """
    creates_directory = isinstance(storage, LocalStorage) and not storage.root.exists()
    is_new = _initialize_directory(storage)
    with storage.acquire_lock() as lock:
        writer = StoreWriter(storage, lock)
        try:
            yield writer
        except TreeembedError:
            writer.roll_back()
            if is_new and writer.manifest is None:
                storage.delete_file(LOCK_FILE)
                storage.delete_file(MARKER_FILE)
                if creates_directory and isinstance(storage, LocalStorage):
                    with contextlib.suppress(OSError):
                        storage.root.rmdir()
            raise


def _initialize_directory(storage: StorageBackend) -> bool:
    """Write the store marker to `storage`. Return True if `storage` was empty."""
    is_empty = storage.is_empty()
    require_output_directory(storage, lambda: is_store(storage))
    try:
        storage.read_bytes(MARKER_FILE)
    except FileNotFoundError:
        storage.write_bytes(MARKER_FILE, b"")
    return is_empty
