"""Reader for zip archives."""

import contextlib
import copy
import lzma
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from treeembed.readers.archive_members import (
    LINKS_REASON,
    SPECIAL_FILES_REASON,
    ArchiveError,
    Member,
    MemberStream,
    require_within_limits,
)
from treeembed.readers.compression import BZIP2, XZ, ZSTD, DecompressionError, open_decompressed

_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800
_UNIX_SYSTEM = 3
_ZIPFILE_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA)
# `zipfile` decompresses bzip2 without a bound on memory, and lacks the other two.
_CODECS_BY_METHOD = {zipfile.ZIP_BZIP2: BZIP2, 93: ZSTD, 95: XZ}
# `zipfile` expands this many bytes of LZMA at once, by a factor of up to 7,000.
_MAX_LZMA_READ_BYTES = 4096
# Windows tools write backslashes. After a byte that is not UTF-8, one is half of a Shift-JIS pair.
_BACKSLASH_SEPARATOR = re.compile(r"(?<![\udc80-\udcff])\\")


class ZipReader:
    """Reads the archive in the seekable `stream`, which has `size` bytes."""

    is_sequential = False

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._size = size
        with _translate_errors():
            self._archive = zipfile.ZipFile(stream)
        self._headers = {header.header_offset: header for header in self._archive.infolist()}

    def list_members(self) -> list[Member]:
        """Return the members of the central directory, without reading their content."""
        headers = self._archive.infolist()
        require_within_limits(len(headers), sum(header.file_size for header in headers), self._size)
        if len(self._headers) < len(headers):
            raise ArchiveError("invalid zip data: members overlap")
        return [member for header in headers if (member := _describe_member(header))]

    def open_member(self, member: Member) -> MemberStream:
        """Return the content of `member`."""
        header = self._headers.get(member.offset)
        if header is None or _get_version(header) != member.version:
            raise ArchiveError("the archive changed after it was listed")
        with _translate_errors():
            content = self._open_content(header)
        is_lzma = header.compress_type == zipfile.ZIP_LZMA
        checksum = 0

        def read_block(size: int) -> bytes:
            nonlocal checksum
            with _translate_errors():
                block = content.read(min(size, _MAX_LZMA_READ_BYTES) if is_lzma else size)
            checksum = zlib.crc32(block, checksum)
            return block

        def verify_content() -> None:
            if checksum != header.CRC:
                raise ArchiveError("invalid zip data: the CRC-32 does not match")

        return MemberStream(read_block, member.size, verify_content)

    def _open_content(self, header: zipfile.ZipInfo) -> IO[bytes]:
        if header.flag_bits & _ENCRYPTED_FLAG:
            raise ArchiveError("the member is encrypted; unpack the archive with its password")
        method = header.compress_type
        header = copy.copy(header)
        # Without `CRC`, `zipfile` verifies no checksum. `open_member` does so for all methods.
        del header.CRC
        if method in _ZIPFILE_METHODS:
            return self._archive.open(header)
        if method not in _CODECS_BY_METHOD:
            raise ArchiveError(
                f"zip compression method {method} is not supported; unpack the archive first"
            )
        max_bytes = header.file_size
        header.compress_type = zipfile.ZIP_STORED
        header.file_size = header.compress_size
        return open_decompressed(self._archive.open(header), _CODECS_BY_METHOD[method], max_bytes)


def _describe_member(header: zipfile.ZipInfo) -> Member | None:
    """Return None for a directory."""
    name = header.orig_filename
    if not header.flag_bits & _UTF8_NAME_FLAG:
        # `zipfile` assumes CP437, but macOS and Linux write UTF-8 without setting the flag.
        name = name.encode("cp437").decode(errors="surrogateescape")
    name = _BACKSLASH_SEPARATOR.sub("/", name)
    file_type = (
        stat.S_IFMT(header.external_attr >> 16) if header.create_system == _UNIX_SYSTEM else 0
    )
    if name.endswith("/") or file_type == stat.S_IFDIR:
        return None
    if file_type == stat.S_IFLNK:
        return Member(name, skip_reason=LINKS_REASON)
    if file_type not in (0, stat.S_IFREG):
        return Member(name, skip_reason=SPECIAL_FILES_REASON)
    return Member(name, header.file_size, header.header_offset, _get_version(header))


def _get_version(header: zipfile.ZipInfo) -> str:
    return f"{header.CRC:08x}-{header.file_size}"


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        DecompressionError,
        EOFError,
        NotImplementedError,
        OverflowError,
        ValueError,
    ) as error:
        cause = str(error) or "the file is truncated"
        if cause == "File is not a zip file":
            cause = "no central directory; the file is truncated or is not a zip archive"
        raise ArchiveError(f"invalid zip data: {cause}") from None
