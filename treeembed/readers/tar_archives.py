"""Reader for tar archives. A compressed one is only ever read forward."""

import tarfile
from typing import IO, Any, Self

import xxhash

from treeembed.common.hashing import compute_checksum
from treeembed.readers.archive_members import (
    LINKS_REASON,
    MAX_EXPANSION_RATIO,
    SPECIAL_FILES_REASON,
    ArchiveError,
    Member,
    MemberStream,
    require_within_limits,
)
from treeembed.readers.archive_paths import MAX_MEMBER_PATH_CHARACTERS
from treeembed.readers.compression import (
    BLOCK_BYTES,
    DecompressionError,
    detect_codec,
    open_decompressed,
)

_MAX_EXTENDED_HEADER_BYTES = 1 << 20
_ZERO_BLOCK = bytes(tarfile.BLOCKSIZE)


class TarReader:
    """Reads the archive in the seekable `stream`, which has `size` bytes.

    The codec is determined from the content, because browsers decompress a `.tar.gz` on download.

    Attributes:
        is_sequential: Whether a member can be reached only by decompressing all that precede it.
        offset: The position in the decompressed archive.
    """

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self._size = size
        self._codec = detect_codec(stream.read(tarfile.BLOCKSIZE))
        self.is_sequential = self._codec is not None
        self._content = stream
        self._failure: str | None = None
        self.offset = 0
        self._rewind()

    def list_members(self) -> list[Member]:
        """Read the whole archive once, and return its members with the checksums of their data."""
        members = []
        header_stream: Any = _HeaderStream(self)
        try:
            with tarfile.TarFile(
                fileobj=header_stream, tarinfo=_StrictTarInfo, ignore_zeros=True, encoding="utf-8"
            ) as archive:
                for member_count, header in enumerate(iter(archive.next, None), 1):
                    # `TarFile` would retain every header, and copy the global ones to each member.
                    archive.members.clear()  # type: ignore[attr-defined]
                    archive.pax_headers = {}
                    if header.size < 0:
                        raise tarfile.ReadError(f"{header.name} has a negative size")
                    require_within_limits(member_count, archive.offset, self._size)
                    if not header.isdir():
                        members.append(self._describe_member(header))
        except (tarfile.TarError, ValueError, RecursionError) as error:
            raise ArchiveError(f"invalid tar data: {error}") from None
        # A codec detects its own truncation. Without one, only the final zero blocks show it.
        if not self.offset or not (self._codec or header_stream.is_after_zero_block):
            raise ArchiveError("invalid tar data: the file is truncated")
        return members

    def open_member(self, member: Member) -> MemberStream:
        """Return the content of `member`. It is valid until another member is opened."""
        self.seek(member.offset)
        digest = xxhash.xxh3_128()

        def read_and_hash_block(size: int) -> bytes:
            block = self.read_block(size)
            digest.update(block)
            return block

        def verify_content() -> None:
            if digest.hexdigest() != member.version:
                raise ArchiveError("the archive changed after it was listed")

        return MemberStream(read_and_hash_block, member.size, verify_content)

    def read_block(self, size: int) -> bytes:
        if self._failure:
            raise ArchiveError(self._failure)
        try:
            block = self._content.read(size)
        except DecompressionError as error:
            self._failure = str(error)
            raise ArchiveError(self._failure) from None
        self.offset += len(block)
        return block

    def seek(self, offset: int) -> None:
        if not self._codec:
            self.offset = self._stream.seek(offset)
        elif offset < self.offset:
            self._rewind()
        while self.offset < offset and self.read_block(min(offset - self.offset, BLOCK_BYTES)):
            pass

    def _rewind(self) -> None:
        self.offset = self._stream.seek(0)
        self._failure = None
        if self._codec:
            self._content = open_decompressed(self._stream, self._codec, ratio=MAX_EXPANSION_RATIO)

    def _describe_member(self, header: tarfile.TarInfo) -> Member:
        # A longer name is unsafe whatever its remainder is.
        name = header.name[: MAX_MEMBER_PATH_CHARACTERS + 1]
        if header.issym() or header.islnk():
            return Member(name, skip_reason=LINKS_REASON)
        if not header.isreg() or header.issparse():
            return Member(name, skip_reason=SPECIAL_FILES_REASON)
        version = compute_checksum(MemberStream(self.read_block, header.size, lambda: None))
        return Member(name, header.size, header.offset_data, version)


class _HeaderStream:
    """The file from which `tarfile` reads headers. It bounds their size, and never seeks back."""

    def __init__(self, reader: TarReader) -> None:
        self._reader = reader
        self.is_after_zero_block = False

    def tell(self) -> int:
        return self._reader.offset

    def seek(self, offset: int) -> None:
        if offset < self._reader.offset:
            raise tarfile.ReadError(f"members overlap at byte {offset:,}")
        self._reader.seek(offset)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_EXTENDED_HEADER_BYTES:
            raise tarfile.ReadError(
                f"a header exceeds the limit of {_MAX_EXTENDED_HEADER_BYTES:,} bytes"
            )
        block = self._reader.read_block(size)
        if block:
            self.is_after_zero_block = _ZERO_BLOCK.startswith(block) and size == len(_ZERO_BLOCK)
        return block


class _StrictTarInfo(tarfile.TarInfo):
    """Fails on a corrupt header, which `tarfile` would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            stream: Any = archive.fileobj
            if stream.is_after_zero_block or stream.tell() == archive.offset:
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None
