"""Intermediate results of a long comparison, saved in the user's cache until it completes."""

import contextlib
import json
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np

from treeembed.common.user_cache import create_cache_directory
from treeembed.storage.atomic import open_atomically

_RECORDS_FILE = "pairs.jsonl"
_VECTORS_FILE = "vectors.npy"


class ComparisonCheckpoint:
    """A checkpoint that is disabled if `key` is None or the cache is not writable.

    Attributes:
        is_enabled: Whether results are saved.
        records: The records that previous runs with the same `key` appended.
    """

    def __init__(self, key: str | None) -> None:
        self.is_enabled = False
        self.records: list[list[Any]] = []
        if key:
            with contextlib.suppress(OSError):
                self._load_records(key)

    def _load_records(self, key: str) -> None:
        self._directory = create_cache_directory("compare", key)
        self._records_path = self._directory / _RECORDS_FILE
        self._records_path.touch()
        for line in self._records_path.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # A killed process can leave a truncated line.
                self.records.append(json.loads(line))
        self.is_enabled = True

    def append_record(self, record: list[Any]) -> None:
        if self.is_enabled:
            with contextlib.suppress(OSError), self._records_path.open("a") as file:
                file.write(f"\n{json.dumps(record)}")

    def load_or_compute_vectors(self, compute_vectors: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the vectors that a previous run saved, or call `compute_vectors` and save them."""
        if not self.is_enabled:
            return compute_vectors()
        path = self._directory / _VECTORS_FILE
        with contextlib.suppress(OSError, ValueError, EOFError):
            return np.load(path, allow_pickle=False)
        vectors = compute_vectors()
        with contextlib.suppress(OSError), open_atomically(path) as file:
            np.save(file, vectors)
        return vectors

    def discard(self) -> None:
        if self.is_enabled:
            shutil.rmtree(self._directory, ignore_errors=True)
