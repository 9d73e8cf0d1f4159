"""A cache directory in temporary storage, for a read-only installation and home directory."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

# Not `tempfile.gettempdir`: its last candidate is the working directory, whose content is input.
_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")


def find_private_directory(parents: Iterable[str] | None = None) -> Path | None:
    """Return a writable directory that no other user can have prepared, read or replace.

    It is created in the first suitable one of `parents`, which default to the temporary
    directories. Return None if none is suitable.
    """
    if not hasattr(os, "geteuid"):
        return None
    if parents is None:
        parents = (os.environ.get("TMPDIR", ""), *_TEMPORARY_DIRECTORIES)
    for parent in filter(os.path.isabs, parents):
        directory = Path(os.path.realpath(parent), f"treeembed-cache-{os.geteuid()}")
        with contextlib.suppress(OSError):
            if all(map(_has_protected_entries, directory.parents)):
                directory.mkdir(mode=0o700, exist_ok=True)
                if _is_private(directory) and os.access(directory, os.W_OK | os.X_OK):
                    return directory
    return None


def _has_protected_entries(directory: Path) -> bool:
    """Return True if only root and this user can rename this user's entries in `directory`."""
    status = directory.lstat()
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    is_sticky = bool(status.st_mode & stat.S_ISVTX)
    return status.st_uid in (0, os.geteuid()) and (is_sticky or not is_shared)


def _is_private(directory: Path) -> bool:
    status = directory.lstat()
    is_shared = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not is_shared
