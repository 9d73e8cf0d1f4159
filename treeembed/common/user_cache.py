"""The per-user cache directory."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import time
from pathlib import Path

from treeembed.common.private_directory import find_private_directory

_CACHE_TTL_SECONDS = 14 * 86_400


def get_cache_directory() -> Path:
    """Return the user's cache directory, or a private temporary one if that is read-only."""
    # `Path.home` raises RuntimeError for a user id that has no passwd entry.
    with contextlib.suppress(OSError, RuntimeError):
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "treeembed")
        existing = next(path for path in (directory, *directory.parents) if path.exists())
        if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
            return directory
    return find_private_directory() or _create_process_cache()


@functools.cache
def _create_process_cache() -> Path:
    directory = tempfile.mkdtemp(prefix="treeembed-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def create_cache_directory(category: str, key: str) -> Path:
    """Return a private cache directory for `key`, and evict the expired ones of `category`.

    A directory expires when it has not been used for `_CACHE_TTL_SECONDS`.
    """
    directory = get_cache_directory() / category / key
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.touch()
    for sibling in directory.parent.iterdir():
        with contextlib.suppress(OSError):
            if sibling.stat().st_mtime < time.time() - _CACHE_TTL_SECONDS:
                shutil.rmtree(sibling)
    return directory
