"""Helpers for files on a local file system."""

import contextlib
import errno
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

PARTIAL_FILE_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Name `path` in an out-of-space error: `write`, `fsync` and `close` report no file name."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE_ERRNOS and error.filename is None:
            error.filename = str(path)
        raise


def make_partial_path(path: Path) -> Path:
    """Return a unique sibling of `path` whose name matches `PARTIAL_FILE_NAME`."""
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def is_utf8_path(path: Path) -> bool:
    return os.fsencode(path) == str(path).encode(errors="replace")


@contextlib.contextmanager
def open_as_utf8_path(path: Path) -> Iterator[str]:
    """Yield a name for the file at `path`, for native libraries that accept only UTF-8 paths."""
    with path.open("rb") as file:
        yield str(path) if is_utf8_path(path) else f"/dev/fd/{file.fileno()}"


def sync_path(path: Path) -> None:
    """Flush the file or directory at `path` to its device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
