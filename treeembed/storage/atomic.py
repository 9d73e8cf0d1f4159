"""The atomic, durable replacement of a local file."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from treeembed.common.disk import add_path_to_errors, make_partial_path, sync_path


@contextlib.contextmanager
def open_atomically(path: Path, partial_path: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` if the block completes, and is deleted otherwise.

    Args:
        path: The destination.
        partial_path: A temporary path on the same file system. By default it is beside `path`.
    """
    partial_path = partial_path or make_partial_path(path)
    try:
        with add_path_to_errors(path), partial_path.open("wb") as file:
            yield file
        replace_atomically(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def replace_atomically(complete_path: Path, path: Path) -> None:
    """Flush the file at `complete_path` and rename it to `path`, keeping the mode of `path`."""
    with add_path_to_errors(path):
        sync_path(complete_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            complete_path.chmod(path.stat().st_mode)
        complete_path.replace(path)
        try:
            sync_path(path.parent)
        except OSError as error:
            # Some writable directories cannot be opened or synced.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP):
                raise
