"""A bounded embedding cache, so that duplicate trees are encoded once."""

import threading
from collections.abc import Sequence

import numpy as np

from treeembed.common.arrays import FloatArray, Int64Array


class VectorCache:
    """A thread-safe FIFO cache of vectors, keyed by tree digest and stored in a ring buffer."""

    def __init__(self, capacity: int, dimension: int) -> None:
        self._vectors = np.zeros((capacity, dimension), np.float32)
        self._digests = [b""] * capacity
        self._slot_by_digest: dict[bytes, int] = {}
        self._insert_count = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._slot_by_digest)

    def get_vectors(self, digests: Sequence[bytes]) -> tuple[FloatArray, Int64Array]:
        """Return a row per digest, and the indices of the cache misses, whose rows are invalid."""
        with self._lock:
            slots = np.array([self._slot_by_digest.get(digest, -1) for digest in digests], np.int64)
            return self._vectors[slots], np.flatnonzero(slots < 0)

    def put_vectors(self, digests: Sequence[bytes], vectors: FloatArray) -> None:
        capacity = len(self._digests)
        digests, vectors = digests[-capacity:], vectors[-capacity:]
        with self._lock:
            slots = (self._insert_count + np.arange(len(digests))) % capacity
            self._insert_count += len(digests)
            self._vectors[slots] = vectors
            for slot, digest in zip(slots.tolist(), digests, strict=True):
                self._slot_by_digest.pop(self._digests[slot], None)
                self._slot_by_digest[digest] = slot
                self._digests[slot] = digest
