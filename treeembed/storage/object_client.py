"""The object storage client. Its errors are translated to `OSError`, as for local files."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, ObjectStore, S3Store

from treeembed.common.errors import TreeembedError
from treeembed.common.urls import redact_credentials, split_bucket_url

_STORE_CLASSES: dict[str, Callable[..., ObjectStore]] = {
    "s3": S3Store,
    "gs": GCSStore,
    "az": AzureStore,
}


@cache
def _get_runtime_process_id() -> int:
    """Return the id of the process whose first request started obstore's threads."""
    return os.getpid()


@contextlib.contextmanager
def translate_to_os_errors() -> Iterator[None]:
    # A forked child inherits obstore's runtime without its threads: a request would never return.
    if _get_runtime_process_id() != os.getpid():
        raise TreeembedError(
            "object storage cannot be used in a process that was forked after its parent used it; "
            'start workers with multiprocessing.get_context("spawn")'
        )
    try:
        yield
    except BaseError as error:
        raise OSError(errno.EIO, redact_credentials(str(error).partition("\n")[0])) from None


@lru_cache(maxsize=64)
def connect_object_store(url: str) -> ObjectStore:
    """Open a bucket or bucket prefix, with the credentials and endpoint in the environment."""
    bucket_url, prefix = split_bucket_url(url)
    scheme, _, bucket = bucket_url.partition("://")
    retry_config: Any = {"max_retries": 6, "retry_timeout": timedelta(seconds=60)}
    try:
        with translate_to_os_errors():
            # `from_url` would drop what follows `#` or `?`, decode `%` and resolve `..`.
            store_class = _STORE_CLASSES[scheme.lower()]
            return store_class(bucket, prefix=prefix or None, retry_config=retry_config)
    except ValueError as error:
        raise OSError(errno.EINVAL, f"invalid bucket prefix: {error}") from None


class ObjectFile(io.RawIOBase):
    """A seekable file backed by range requests. A read fails if the object's ETag has changed."""

    def __init__(self, url: str, key: str) -> None:
        self._store = connect_object_store(url)
        self._key = key
        self._position = 0
        with translate_to_os_errors():
            self._metadata = self._store.head(key)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._metadata["size"]}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._metadata["size"])
        if end <= self._position:
            return 0
        options: Any = {"range": (self._position, end), "if_match": self._metadata["e_tag"]}
        with translate_to_os_errors():
            data = self._store.get(self._key, options=options).bytes()
        buffer[: len(data)] = memoryview(data)
        self._position += len(data)
        return len(data)
