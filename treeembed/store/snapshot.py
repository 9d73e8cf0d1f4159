"""Store detection, and read access to one generation of a store."""

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from treeembed.common.errors import TreeembedError
from treeembed.storage.backend import StorageBackend, open_storage
from treeembed.storage.layout import MANIFEST_FILE, MARKER_FILE
from treeembed.store import files
from treeembed.store.manifest import FORMAT, Manifest

if TYPE_CHECKING:
    from treeembed.readers.sources import Source


class StoreSnapshot(NamedTuple):
    """One generation of a store."""

    storage: StorageBackend
    manifest: Manifest


def is_store(storage: StorageBackend) -> bool:
    """Return True for a store, complete or not. An archive may have lost the hidden marker."""
    for file_name, signature in ((MARKER_FILE, ""), (MANIFEST_FILE, f'"{FORMAT}"')):
        with contextlib.suppress(OSError):
            if signature.encode() in storage.read_bytes(file_name):
                return True
    return False


def open_source_as_store(source: "Source") -> StoreSnapshot | None:
    """Return the latest generation of the store that `source` names, or None for other input."""
    if source.kind == "git" or source.pattern:
        return None
    storage = open_storage(source.address)
    if not is_store(storage):
        return None
    manifest = files.read_manifest(storage)
    if manifest is None:
        raise TreeembedError(f"{source.argument} is an incomplete store; index it again")
    return StoreSnapshot(storage, manifest)
