"""The manifest, which lists the files of a store's current generation.

The field names of these models are the keys of `manifest.json`, and must not be renamed.
"""

import json
from typing import Literal

from pydantic import BaseModel, ValidationError

from treeembed.common.errors import TreeembedError
from treeembed.config.specs import Profile, Unit
from treeembed.storage.layout import MANIFEST_FILE, STAGING_DIRECTORY

FORMAT = "treeembed-store"
FORMAT_VERSION = 2
VECTORS_FILE = "vectors.faiss"
# A shard moves through these directories in this order, so a reader that searches them in the same
# order cannot miss it.
PUBLISHED_DIRECTORY = "trees"
RETIRED_DIRECTORY = "retired"
SHARD_DIRECTORIES = (STAGING_DIRECTORY, PUBLISHED_DIRECTORY, RETIRED_DIRECTORY)


class StoredFile(BaseModel, frozen=True):
    name: str
    bytes: int
    checksum: str


class Shard(StoredFile, frozen=True):
    """`name` excludes the directory. `work` is the total `ChunkRecord.work` of the shard.

    `format_version` is the store format whose columns the shard has.
    """

    rows: int
    work: int
    format_version: int = 1


class StoredModel(BaseModel, frozen=True):
    name: str
    hash: str
    dimension: int
    files: dict[str, StoredFile]


class StoredSource(BaseModel, frozen=True):
    """`recipe` fingerprints the settings with which `commit` was read, if it was read fully."""

    location: str
    commit: str | None = None
    recipe: str | None = None
    record_options: str = ""
    exclude: tuple[str, ...] = ()
    vendored: bool = False
    # For a git source, the listing's counts by reason, which a run that does not fetch it reports.
    skipped: dict[str, int] = {}
    stale: str | None = None
    files: int = 0
    trees: int = 0


class StoredIndex(BaseModel, frozen=True):
    """`drift` counts the vectors added or removed since training on `trained_with` vectors."""

    factory: str
    profile: Profile
    vectors: int
    probes: int
    recall: float
    trained_with: int
    drift: int
    files: dict[str, StoredFile]


class Manifest(BaseModel, frozen=True):
    """`ledger` is the chunk table. `retained` lists files used only by the previous generation."""

    format: Literal["treeembed-store"] = "treeembed-store"
    format_version: int = FORMAT_VERSION
    generation: int
    model: StoredModel
    unit: Unit | None
    text: bool
    rejected: int
    sources: dict[str, StoredSource]
    shards: list[Shard]
    ledger: StoredFile
    index: StoredIndex | None
    next_key: int
    retained: list[str] = []

    @property
    def tree_count(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def list_stored_files(self) -> list[StoredFile]:
        index_files = self.index.files.values() if self.index else ()
        return [*self.model.files.values(), self.ledger, *self.shards, *index_files]

    @classmethod
    def from_json(cls, data: bytes, location: str) -> "Manifest":
        try:
            fields = json.loads(data)
            if not isinstance(fields, dict) or fields.get("format") != FORMAT:
                raise TreeembedError(
                    f"{location} is not a store: its {MANIFEST_FILE} has another format"
                )
            if fields["format_version"] > FORMAT_VERSION:
                raise TreeembedError(
                    f"{location} has format {fields['format_version']}, and this treeembed reads "
                    f"up to {FORMAT_VERSION}; upgrade treeembed"
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError, ValidationError, RecursionError):
            raise TreeembedError(
                f"{location}/{MANIFEST_FILE} is corrupt; restore it, or remove it and "
                "index all the store's sources again with the same options"
            ) from None
