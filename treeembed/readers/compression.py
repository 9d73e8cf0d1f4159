"""Streaming decompression of gzip, Zstandard, xz and bzip2 data.

The standard library's file classes are not used, because they treat a corrupt or padded stream
after the first one as the end of the file, and so lose data without an error.
"""

import bz2
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple, Protocol

from treeembed.common.errors import TreeembedError

BLOCK_BYTES = 1 << 20
# Data may always expand to this size. The ratio limits apply to the remainder.
EXPANSION_ALLOWANCE_BYTES = 256 << 20
# Above the maximum of DEFLATE, 1,032, so that no gzip file is refused.
MAX_FILE_EXPANSION_RATIO = 1100
# `zstd --long=31`. The decoder's default is 27.
_MAX_WINDOW_LOG = 31
_INPUT_BLOCK_BYTES = 128 << 10


class DecompressionError(TreeembedError):
    """Compressed data is corrupt or truncated, or exceeds an expansion limit."""


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Codec(NamedTuple):
    """`create_decompressor` returns the decompressor of one stream, and its exception type."""

    name: str
    signatures: tuple[bytes, ...]
    create_decompressor: Callable[[], tuple[_Decompressor, type[Exception]]]


class _GzipDecompressor:
    """Adapts zlib to the interface of the other decompressors."""

    def __init__(self) -> None:
        # Adding 32 to `wbits` makes zlib read the header and verify the checksum.
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS + 32)
        self.eof = False
        self.needs_input = True
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.eof = self._inflater.eof
        self.needs_input = len(output) < max_length
        self.unused_data = self._inflater.unused_data
        return output


def _create_zstd_decompressor() -> tuple[_Decompressor, type[Exception]]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    options: Any = {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG}
    return zstd.ZstdDecompressor(options=options), zstd.ZstdError


GZIP = Codec("gzip", (b"\x1f\x8b",), lambda: (_GzipDecompressor(), zlib.error))
# The second signature is that of the skippable frame with which pzstd starts a file.
ZSTD = Codec("zstd", (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), _create_zstd_decompressor)
XZ = Codec("xz", (b"\xfd7zXZ\0",), lambda: (lzma.LZMADecompressor(), lzma.LZMAError))
BZIP2 = Codec(
    "bzip2",
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    lambda: (bz2.BZ2Decompressor(), OSError),
)
CODECS_BY_SUFFIX = {
    ".gz": GZIP,
    ".gzip": GZIP,
    ".zst": ZSTD,
    ".zstd": ZSTD,
    ".xz": XZ,
    ".bz2": BZIP2,
}


def split_compression_suffix(path: str) -> tuple[str, Codec | None]:
    """Return `path` without its compression extension, and the codec of that extension."""
    stem, suffix = os.path.splitext(path)
    codec = CODECS_BY_SUFFIX.get(suffix.lower())
    return (stem, codec) if codec else (path, None)


def detect_codec(header: bytes) -> Codec | None:
    """Return the codec whose signature `header` starts with."""
    codecs = CODECS_BY_SUFFIX.values()
    return next((codec for codec in codecs if header.startswith(codec.signatures)), None)


def open_decompressed(
    stream: IO[bytes],
    codec: Codec,
    max_bytes: int | None = None,
    ratio: int = MAX_FILE_EXPANSION_RATIO,
) -> IO[bytes]:
    """Return the content of all concatenated streams in `stream`, as a file that cannot seek.

    Reading raises `DecompressionError` for invalid data, and for output beyond `max_bytes`. By
    default, that limit grows by `ratio` bytes for each byte of input that was consumed.
    """
    return io.BufferedReader(_DecompressingReader(stream, codec, max_bytes, ratio), BLOCK_BYTES)


class _DecompressingReader(io.RawIOBase):
    def __init__(self, stream: IO[bytes], codec: Codec, max_bytes: int | None, ratio: int) -> None:
        self._ratio = ratio
        self._stream = stream
        self._codec = codec
        self._max_bytes = max_bytes
        self._decompressor, self._error_type = codec.create_decompressor()
        self._input_bytes = 0
        self._output_bytes = 0
        self._is_exhausted = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        output = b""
        while not output and (data := self._read_next_input()) is not None:
            try:
                output = self._decompressor.decompress(data, min(len(buffer), BLOCK_BYTES))
            except self._error_type as error:
                raise DecompressionError(f"invalid {self._codec.name} data: {error}") from None
        self._output_bytes += len(output)
        max_bytes = self._max_bytes or (EXPANSION_ALLOWANCE_BYTES + self._ratio * self._input_bytes)
        if self._output_bytes > max_bytes:
            raise DecompressionError(
                f"{self._codec.name} data exceeds its expansion limit of {max_bytes:,} bytes; "
                "unpack it first"
            )
        buffer[: len(output)] = output
        return len(output)

    def _read_next_input(self) -> bytes | None:
        """Return the next input of the decompressor, or None after the last stream."""
        if self._is_exhausted:
            return None
        if self._decompressor.eof:
            return self._start_next_stream()
        if not self._decompressor.needs_input:
            return b""
        if data := self._read_block():
            return data
        if self._input_bytes:
            raise DecompressionError(f"invalid {self._codec.name} data: the file is truncated")
        return None

    def _start_next_stream(self) -> bytes | None:
        # xz allows NUL padding after a stream, and bsdtar adds it to any compressed output.
        data = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (block := self._read_block()):
            data = block.lstrip(b"\0")
        if not data:
            self._is_exhausted = True
            return None
        self._decompressor, _ = self._codec.create_decompressor()
        return data

    def _read_block(self) -> bytes:
        block = self._stream.read(_INPUT_BLOCK_BYTES)
        self._input_bytes += len(block)
        return block
