"""The ground metric of optimal transport. A point is an index into the unique trees of all sets."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit

from treeembed.common.array_backend import Array, has_gpu, to_gpu, to_numpy
from treeembed.common.arrays import FloatArray, Int64Array, UInt16Array, make_readonly_array
from treeembed.common.errors import TreeembedError
from treeembed.distances import sinkhorn
from treeembed.distances.postorder import Postorder
from treeembed.distances.sinkhorn import TransportResult
from treeembed.distances.ted import compute_pair_distances

# A larger cost matrix is never materialized. Smaller matrices are solved in batches.
MAX_COST_MATRIX_CELLS = 1 << 24
_CPU_BATCH_CELL_COUNT = 3 << 18
# The solver holds about six float32 copies of a batch, and may use half of the GPU's memory.
_GPU_BYTES_PER_CELL = 48
_GPU_LOCK = threading.Lock()
# A lookup in this table is several times as fast as NumPy's conversion.
_FLOAT16_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True)
class GroundMetric:
    """Euclidean distance between `vectors` (centered, float16), or edit distance of `trees`.

    All results are NumPy arrays. Transport is solved on a GPU if there is one.
    """

    vectors: np.ndarray | None = None
    trees: Postorder | None = None

    def get_vectors(self, points: Int64Array) -> FloatArray:
        assert self.vectors is not None
        bits = make_readonly_array(self.vectors.view(np.uint16), np.uint16)
        vectors = _gather_rows(bits, make_readonly_array(points, np.int64).ravel(), _FLOAT16_VALUES)
        return vectors.reshape(*np.shape(points), -1)

    def compute_costs(self, first: Int64Array, second: Int64Array) -> FloatArray:
        """Return one cost matrix for each pair of corresponding rows of `first` and `second`."""
        if self.trees is None:
            return sinkhorn.compute_euclidean_costs(
                self.get_vectors(first), self.get_vectors(second)
            )
        rows, columns = np.broadcast_arrays(first[..., :, None], second[..., None, :])
        return self.compute_pair_costs(rows.ravel(), columns.ravel()).reshape(rows.shape)

    def compute_pair_costs(self, first: Int64Array, second: Int64Array) -> FloatArray:
        """Return the cost between each point of `first` and the corresponding one of `second`."""
        if self.trees is None:
            return np.linalg.norm(self.get_vectors(first) - self.get_vectors(second), axis=1)
        return compute_pair_distances(self.trees, first, second).astype(np.float32)

    def solve_transport(
        self, first: Int64Array, second: Int64Array, regularization: float
    ) -> TransportResult:
        """Solve one problem for each row of `first` and `second`."""
        cell_count = first.shape[1] * second.shape[1]
        if cell_count > MAX_COST_MATRIX_CELLS:
            uniform_masses = np.ones(first.shape[1]), np.ones(second.shape[1])
            results = [
                self.solve_weighted_transport(*problem, *uniform_masses, regularization)
                for problem in zip(first, second, strict=True)
            ]
        else:
            batch_count = min(
                len(first), math.ceil(len(first) * cell_count / _get_batch_cell_count())
            )
            batches = zip(
                np.array_split(first, batch_count), np.array_split(second, batch_count), strict=True
            )
            with _lock_device():
                results = [
                    sinkhorn.solve_transport(self._compute_device_costs(*batch), regularization)
                    for batch in batches
                ]
        fields = zip(*results, strict=True)
        return TransportResult(*(np.concatenate(list(map(to_numpy, parts))) for parts in fields))

    def solve_weighted_transport(
        self,
        first: Int64Array,
        second: Int64Array,
        first_masses: np.ndarray,
        second_masses: np.ndarray,
        regularization: float,
    ) -> TransportResult:
        """Solve one problem. Duplicate points are merged, and their masses are summed."""
        row_points, row_indices = np.unique(first, return_inverse=True)
        column_points, column_indices = np.unique(second, return_inverse=True)
        masses = np.bincount(row_indices, first_masses), np.bincount(column_indices, second_masses)
        if len(row_points) * len(column_points) <= MAX_COST_MATRIX_CELLS:
            costs = self._compute_device_costs(row_points, column_points)
            result = sinkhorn.solve_transport(costs[None], regularization, *masses)
        elif self.trees is None:
            with _lock_device():
                result = sinkhorn.solve_transport_in_blocks(
                    self._get_device_vectors(row_points),
                    self._get_device_vectors(column_points),
                    regularization,
                    *masses,
                )
        else:
            raise TreeembedError(
                f'`metric="ted"` supports at most {MAX_COST_MATRIX_CELLS**0.5:,.0f} trees per set'
            )
        cost, objective, row_potentials, column_potentials = map(to_numpy, result)
        return TransportResult(
            cost, objective, row_potentials[:, row_indices], column_potentials[:, column_indices]
        )

    def _get_device_vectors(self, points: Int64Array) -> Array:
        assert self.vectors is not None
        if not has_gpu():
            return self.get_vectors(points)
        # Trials repeat points, so each one is transferred to the device once.
        unique_points, indices = np.unique(points, return_inverse=True)
        return to_gpu(self.vectors[unique_points]).float()[to_gpu(indices.reshape(points.shape))]

    def _compute_device_costs(self, first: Int64Array, second: Int64Array) -> Array:
        if self.trees is None:
            return sinkhorn.compute_euclidean_costs(*map(self._get_device_vectors, (first, second)))
        costs = self.compute_costs(first, second)
        return to_gpu(costs) if has_gpu() else costs


@njit(cache=True, nogil=True)
def _gather_rows(bits: UInt16Array, rows: Int64Array, values: FloatArray) -> FloatArray:
    vectors = np.empty((len(rows), bits.shape[1]), np.float32)
    for index, row in enumerate(rows):
        for column in range(bits.shape[1]):
            vectors[index, column] = values[bits[row, column]]
    return vectors


def _get_batch_cell_count() -> int:
    if not has_gpu():
        return _CPU_BATCH_CELL_COUNT
    import torch

    return torch.cuda.get_device_properties("cuda").total_memory // _GPU_BYTES_PER_CELL


@contextlib.contextmanager
def _lock_device() -> Iterator[None]:
    """Serialize the threads that share a GPU, since one batch is sized for its memory."""
    with _GPU_LOCK if has_gpu() else contextlib.nullcontext():
        yield
