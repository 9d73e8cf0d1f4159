"""Decoding of source code, whose encoding is usually not declared."""

import io
import re
from typing import IO

import chardetng_py
import webencodings

from treeembed.common.errors import UnreadableFileError
from treeembed.readers.chunks import require_text

_MAX_BYTES_PER_CHARACTER = 4
_BLOCK_BYTES = 1 << 18
# chardetng takes its prior from a top-level domain. With a Western European one, a few accented
# letters are read as Windows-1252, not as Central European.
_PRIOR_DOMAIN = b"fr"
_BINARY_CHECK_CHARACTERS = 8000
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f]")


def decode_source(content: bytes) -> str:
    """Decode `content` as a browser does: by its BOM, as UTF-8 if valid, or else as detected.

    All line breaks become line feeds.
    """
    # ASCII lines are no evidence of an encoding, and scoring them would take most of the time.
    non_ascii_lines = b"".join([line for line in io.BytesIO(content) if not line.isascii()])
    text, _ = webencodings.decode(
        content, chardetng_py.detect(non_ascii_lines, allow_utf8=True, tld=_PRIOR_DOMAIN)
    )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_prefix(stream: IO[bytes], max_bytes: int) -> bytes:
    """Return up to `max_bytes` of `stream`, which may be unbuffered and return short reads."""
    content = io.BytesIO()
    while block := stream.read(min(_BLOCK_BYTES, max_bytes - content.tell())):
        content.write(block)
        if content.tell() == max_bytes:
            break
    return content.getvalue()


def read_source_text(stream: IO[bytes], max_characters: int) -> str:
    """Decode `stream`. Raise UnreadableFileError if it is binary or exceeds `max_characters`."""
    max_bytes = _MAX_BYTES_PER_CHARACTER * max_characters
    content = read_prefix(stream, max_bytes + 1)
    if len(content) > max_bytes or len(text := decode_source(content)) > max_characters:
        raise UnreadableFileError(f"is longer than the limit of {max_characters:,} characters")
    if "\0" in (prefix := text[:_BINARY_CHECK_CHARACTERS]):
        # A single-byte encoding accepts any data, so control characters count as undecodable.
        require_text(_CONTROL_CHARACTER.sub("\ufffd", prefix))
    return text
