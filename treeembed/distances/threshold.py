"""Similarity thresholding of tree pairs: lower bounds first, then banded edit distance."""

import numpy as np
from numpy.typing import NDArray

from treeembed.common.arrays import BoolArray, Int32Array, Int64Array
from treeembed.distances.banded import compute_bounded_distances
from treeembed.distances.bounds import compute_pair_label_bounds, compute_pair_string_bounds
from treeembed.distances.postorder import build_postorder
from treeembed.trees.forest import Forest

# A minimum similarity for all pairs, or one per pair.
Thresholds = float | NDArray[np.float64]


def compute_similarities(edits: Int32Array, larger_sizes: Int64Array) -> NDArray[np.float64]:
    return np.maximum(larger_sizes - edits, 0) / larger_sizes


def compute_max_edits(larger_sizes: Int64Array, min_similarity: Thresholds) -> Int32Array:
    """Return the largest distance whose similarity is at least `min_similarity`.

    The epsilon compensates for rounding: in floating point, 10 * (1 - 0.9) is less than 1.
    """
    return np.floor(larger_sizes * (1 - min_similarity) + 1e-9).astype(np.int32)


class FilteredPairs:
    """The pairs (`first[i]`, `second[i]`) that no lower bound excludes from `min_similarity`.

    Attributes:
        pair_indices: The index i of each retained pair.
        larger_sizes: The node count of its larger tree.
        lower_bounds: The tightest lower bound on its distance.
    """

    def __init__(
        self, forest: Forest, first: Int64Array, second: Int64Array, min_similarity: Thresholds
    ) -> None:
        offsets, label_count = forest.offsets, len(forest.vocabulary)
        self.pair_indices = np.arange(len(first))
        self.larger_sizes = np.maximum(
            *(offsets[tree_indices + 1] - offsets[tree_indices] for tree_indices in (first, second))
        )
        self._max_edits = compute_max_edits(self.larger_sizes, min_similarity)
        self._first, self._second = first, second
        self.lower_bounds = np.zeros(len(first), np.int32)
        self._apply_bounds(
            compute_pair_label_bounds(offsets, forest.labels, label_count, first, second)
        )

        used_trees, local_indices = np.unique([self._first, self._second], return_inverse=True)
        self._trees = build_postorder(forest.take(used_trees))
        self._first, self._second = local_indices.reshape(2, -1)
        for view in range(2):
            self._apply_bounds(
                compute_pair_string_bounds(
                    self._trees, view, label_count, self._first, self._second
                )
            )

    def _apply_bounds(self, bounds: Int32Array) -> None:
        is_retained = bounds <= self._max_edits
        self.lower_bounds = np.maximum(self.lower_bounds, bounds)[is_retained]
        self.pair_indices = self.pair_indices[is_retained]
        self.larger_sizes = self.larger_sizes[is_retained]
        self._max_edits = self._max_edits[is_retained]
        self._first = self._first[is_retained]
        self._second = self._second[is_retained]

    def compute_distances(self, indices: Int64Array) -> tuple[Int32Array, BoolArray]:
        """Return the distances of the retained pairs `indices`, and a mask of the accepted ones.

        A pair is accepted if it meets the threshold or its distance is `LIMIT_EXCEEDED`.
        """
        max_edits = self._max_edits[indices]
        pairs = self._first[indices], self._second[indices]
        edits = compute_bounded_distances(
            self._trees, *pairs, self.lower_bounds[indices], max_edits
        )
        return edits, edits <= max_edits
