"""A fallback for `@njit(cache=True)`, which raises if numba finds no writable cache directory."""

import contextlib
import functools
from typing import Any

from numba.core import config
from numba.core.dispatcher import Dispatcher

from treeembed.common.private_directory import find_private_directory


def install_cache_fallback() -> None:
    """Cache treeembed's functions in a private temporary directory if the defaults are read-only.

    Without such a directory, each process compiles them. A cache locator cannot express that, so
    this wraps `enable_caching`. Other packages' functions and the environment are unaffected.
    """
    enable_default_caching = Dispatcher.enable_caching

    @functools.wraps(enable_default_caching)
    def enable_caching(dispatcher: Any) -> None:
        try:
            enable_default_caching(dispatcher)
            return
        except RuntimeError:
            if not (dispatcher.py_func.__module__ or "").startswith("treeembed."):
                raise
        # The cache consists of pickles, so no other user may be able to write to it.
        if directory := find_private_directory():
            configured_directory = config.CACHE_DIR
            config.CACHE_DIR = str(directory / "numba")
            try:
                with contextlib.suppress(RuntimeError):
                    enable_default_caching(dispatcher)
            finally:
                config.CACHE_DIR = configured_directory

    Dispatcher.enable_caching = enable_caching
