"""Lookahead in a stream that may not be seekable, to recognize its format."""

import io
from typing import IO, Any

from treeembed.readers.chunks import open_text

_PREFIX_BYTES = 1 << 20


def peek_text(stream: IO[bytes]) -> tuple[IO[bytes], str]:
    """Return a replacement for `stream` at the same position, and the text of its first MiB."""
    prefix = stream.read(_PREFIX_BYTES)
    return io.BufferedReader(_PrefixedStream(prefix, stream)), open_text(io.BytesIO(prefix)).read()


class _PrefixedStream(io.RawIOBase):
    def __init__(self, prefix: bytes, remainder: IO[bytes]) -> None:
        self._prefix = io.BytesIO(prefix)
        self._remainder = remainder

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._prefix.read(len(buffer)) or self._remainder.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
