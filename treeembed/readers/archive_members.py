"""The member type, the limits and the member stream that the zip and tar readers share."""

import errno
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from treeembed.readers.compression import BLOCK_BYTES, EXPANSION_ALLOWANCE_BYTES

MAX_MEMBER_COUNT = 250_000
MAX_EXPANSION_RATIO = 200
MAX_EXPANDED_BYTES = 1 << 40
LINKS_REASON = "links"
SPECIAL_FILES_REASON = "special files"


class ArchiveError(OSError):
    """An archive or a member cannot be read.

    As after any I/O error, a store retains the previous trees, and the next run tries again.
    """

    def __init__(self, message: str) -> None:
        super().__init__(errno.EIO, message)


class Member(NamedTuple):
    """An entry of an archive, other than a directory.

    Attributes:
        name: The path as the archive has it, with surrogate escapes for bytes that are not UTF-8.
        size: The size in bytes, after the archive's own compression is removed.
        offset: The offset of a zip member's header, or of a tar member's decompressed content.
        version: A checksum of the content.
        skip_reason: Why the entry is not a regular file.
    """

    name: str
    size: int = 0
    offset: int = 0
    version: str = ""
    skip_reason: str | None = None


def compute_expansion_limit(archive_bytes: int) -> int:
    """Return the maximum total size of the content of an archive of `archive_bytes`."""
    return min(EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * archive_bytes, MAX_EXPANDED_BYTES)


def require_within_limits(member_count: int, expanded_bytes: int, archive_bytes: int) -> None:
    if member_count > MAX_MEMBER_COUNT:
        raise ArchiveError(
            f"the archive exceeds the limit of {MAX_MEMBER_COUNT:,} members; unpack it first"
        )
    if expanded_bytes > (max_bytes := compute_expansion_limit(archive_bytes)):
        raise ArchiveError(
            f"the archive of {archive_bytes:,} bytes exceeds its expansion limit of "
            f"{max_bytes:,} bytes; unpack it first"
        )


class MemberStream(io.BufferedReader):
    """A file of exactly `size` bytes from `read_block`, which cannot seek.

    `verify_content` is called before the last block is returned.
    """

    def __init__(
        self, read_block: Callable[[int], bytes], size: int, verify_content: Callable[[], None]
    ) -> None:
        self._reader = _MemberReader(read_block, size, verify_content)
        super().__init__(self._reader)

    def verify_remainder(self) -> None:
        """Read and discard the rest of the content, even if this file is closed."""
        while self._reader.read_next_block(BLOCK_BYTES):
            pass


class _MemberReader(io.RawIOBase):
    def __init__(
        self, read_block: Callable[[int], bytes], size: int, verify_content: Callable[[], None]
    ) -> None:
        self._read_block = read_block
        self._size = size
        self._verify_content = verify_content
        self._offset = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        block = self.read_next_block(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read_next_block(BLOCK_BYTES), b""))

    def read_next_block(self, max_bytes: int) -> bytes:
        if self._offset == self._size:
            return b""
        block = self._read_block(min(max_bytes, self._size - self._offset, BLOCK_BYTES))
        if not block:
            raise ArchiveError(f"a member is truncated after {self._offset:,} bytes")
        self._offset += len(block)
        if self._offset == self._size:
            self._verify_content()
        return block
