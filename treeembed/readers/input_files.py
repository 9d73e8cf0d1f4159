"""The files that a listing yields, and opening them: on disk, in a bucket or in an archive."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterable
from typing import IO, NamedTuple

from treeembed.common.urls import is_object_url, split_bucket_url
from treeembed.readers.archive_members import Member
from treeembed.readers.tar_archives import TarReader
from treeembed.readers.zip_archives import ZipReader

_OBJECT_BUFFER_BYTES = 4 << 20


class ArchiveEntry(NamedTuple):
    """The location of a file inside an archive.

    Attributes:
        archive_address: The local path or URL of the archive.
        archive_size: The size of the archive in bytes.
        is_sequential: Whether the archive is a compressed tar, which has no random access.
        member: The member that has the file's content.
        max_expanded_bytes: For a compressed file, its share of the archive's expansion limit.
    """

    archive_address: str
    archive_size: int
    is_sequential: bool
    member: Member
    max_expanded_bytes: int | None


class InputFile(NamedTuple):
    """A file of a source.

    `path` is relative to the source, and `address` is its local path or URL. The address of an
    archive member continues that of the archive, and only a `FileOpener` can open it. `is_named` is
    True if the user specified the file itself, not a directory that contains it. `is_generated` is
    its attribute `linguist-generated`, or None if that is unspecified.
    """

    source: str
    path: str
    address: str
    size: int
    etag: str | None = None
    is_named: bool = False
    entry: ArchiveEntry | None = None
    is_generated: bool | None = None

    @property
    def physical_address(self) -> str:
        """The address of the file, or of the archive that contains it."""
        return self.entry.archive_address if self.entry else self.address

    def open(self) -> IO[bytes]:
        """Open a file that is not an archive member."""
        return open_address(self.address)


def open_address(address: str) -> IO[bytes]:
    if not is_object_url(address):
        return open(address, "rb")
    from treeembed.storage.object_client import ObjectFile

    return io.BufferedReader(ObjectFile(*split_bucket_url(address)), _OBJECT_BUFFER_BYTES)


def create_archive_reader(stream: IO[bytes], address: str, size: int) -> TarReader | ZipReader:
    return (ZipReader if address.lower().endswith(".zip") else TarReader)(stream, size)


class FileOpener(contextlib.ExitStack):
    """Opens input files one at a time, and keeps the most recent archive open between them."""

    def __init__(self) -> None:
        super().__init__()
        self._archive_address: str | None = None
        self._reader: TarReader | ZipReader | None = None

    def open_file(self, file: InputFile) -> IO[bytes]:
        """Return the content of `file`. Call this in the order of `sort_for_reading`."""
        entry = file.entry
        if entry is None:
            return file.open()
        if self._reader is None or entry.archive_address != self._archive_address:
            self._reader = None
            self.close()
            self._archive_address = entry.archive_address
            stream = self.enter_context(open_address(entry.archive_address))
            self._reader = create_archive_reader(stream, entry.archive_address, entry.archive_size)
        return self._reader.open_member(entry.member)


def sort_for_reading(files: Iterable[InputFile]) -> list[InputFile]:
    """Return the plain `files` in their order, and then each archive's members by offset.

    A member that several sources select is read in one pass for each of them.
    """
    selection_counts: Counter[str] = Counter()

    def compute_sort_key(file: InputFile) -> tuple[str, int, int]:
        if file.entry is None:
            return "", 0, 0
        selection_counts[file.address] += 1
        return file.physical_address, selection_counts[file.address], file.entry.member.offset

    return sorted(files, key=compute_sort_key)
