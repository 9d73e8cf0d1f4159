"""Checksums of bytes and files."""

from typing import IO

import xxhash

_BLOCK_BYTES = 1 << 18


def compute_checksum(content: bytes | IO[bytes]) -> str:
    """Return the XXH3-128 of `content` in hexadecimal. A stream is read to its end."""
    if isinstance(content, bytes):
        return xxhash.xxh3_128_hexdigest(content)
    digest = xxhash.xxh3_128()
    while block := content.read(_BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()
