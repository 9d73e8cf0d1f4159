"""Reading, writing and checksum verification of the files that a manifest lists."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from treeembed.common.errors import CorruptStoreError
from treeembed.common.hashing import compute_checksum
from treeembed.models.config import Model
from treeembed.storage.backend import StorageBackend
from treeembed.storage.layout import MANIFEST_FILE
from treeembed.store.manifest import (
    PUBLISHED_DIRECTORY,
    SHARD_DIRECTORIES,
    Manifest,
    Shard,
    StoredFile,
    StoredModel,
)


def write_file(storage: StorageBackend, name: str, data: bytes) -> StoredFile:
    storage.write_bytes(name, data)
    return StoredFile(name=name, bytes=len(data), checksum=compute_checksum(data))


def import_file(storage: StorageBackend, path: Path, name: str) -> StoredFile:
    with path.open("rb") as file:
        stored_file = StoredFile(
            name=name, bytes=path.stat().st_size, checksum=compute_checksum(file)
        )
    storage.import_file(path, name)
    return stored_file


def list_candidate_names(file: StoredFile) -> list[str]:
    """Return the storage names at which `file` may exist, in lookup order."""
    if not isinstance(file, Shard):
        return [file.name]
    return [f"{directory}/{file.name}" for directory in (PUBLISHED_DIRECTORY, *SHARD_DIRECTORIES)]


def open_file(storage: StorageBackend, file: StoredFile) -> IO[bytes]:
    for name in list_candidate_names(file):
        with contextlib.suppress(FileNotFoundError):
            return storage.open_file(name)
    raise CorruptStoreError(storage.location, f"{list_candidate_names(file)[0]} is missing")


def read_file(storage: StorageBackend, file: StoredFile) -> bytes:
    with open_file(storage, file) as stream:
        data = stream.read(file.bytes + 1)
    if compute_checksum(data) != file.checksum:
        raise CorruptStoreError(storage.location, f"{list_candidate_names(file)[0]} is corrupt")
    return data


def get_local_path(storage: StorageBackend, file: StoredFile) -> Path:
    """Return a local path of `file`, after verifying its checksum."""
    try:
        path = storage.get_local_path(file.name)
        stream = path.open("rb")
    except FileNotFoundError:
        raise CorruptStoreError(storage.location, f"{file.name} is missing") from None
    with stream:
        if compute_checksum(stream) != file.checksum:
            storage.evict_cached_file(file.name)
            raise CorruptStoreError(storage.location, f"{file.name} is corrupt")
    return path


def read_cached_file(storage: StorageBackend, file: StoredFile) -> bytes:
    """Read `file` through the local cache, so that an object is downloaded only once."""
    return get_local_path(storage, file).read_bytes()


def verify_file(storage: StorageBackend, file: StoredFile) -> str | None:
    """Return a description of the problem if `file` is missing or corrupt, else None."""
    try:
        with open_file(storage, file) as stream:
            checksum = compute_checksum(stream)
    except CorruptStoreError as error:
        return error.problem
    return None if checksum == file.checksum else f"{list_candidate_names(file)[0]} is corrupt"


def read_manifest(storage: StorageBackend) -> Manifest | None:
    try:
        return Manifest.from_json(storage.read_bytes(MANIFEST_FILE), storage.location)
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_model(storage: StorageBackend, model: Model) -> StoredModel:
    return StoredModel(
        name=model.config.name,
        hash=model.hash,
        dimension=model.config.architecture.dimension,
        files={
            name: write_file(storage, f"models/{model.hash}/{name}", data)
            for name, data in model.files.items()
        },
    )


def read_model(
    storage: StorageBackend,
    model: StoredModel,
    read_content: Callable[[StorageBackend, StoredFile], bytes] = read_file,
) -> Model:
    return Model.from_files(
        {name: read_content(storage, file) for name, file in model.files.items()}
    )
