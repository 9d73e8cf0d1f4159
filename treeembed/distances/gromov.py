"""The Gromov-Wasserstein discrepancy between the path-length metrics of trees."""

import numpy as np
import ot
from numpy.typing import NDArray

from treeembed.common.arrays import Int32Array
from treeembed.common.errors import TreeembedError
from treeembed.trees.forest import Forest

MAX_NODES = 2000
_RANDOM_START_COUNT = 3
Matrix = NDArray[np.float64]


def compute_gromov_wasserstein_distances(a: Forest, b: Forest) -> Matrix:
    """Return the mean squared distortion of path lengths under the best coupling POT finds.

    Tree i of `a` is compared with tree i of `b`. Node masses are uniform, and labels are ignored.
    """
    if max(a.tree_sizes.max(initial=0), b.tree_sizes.max(initial=0)) > MAX_NODES:
        raise TreeembedError(f"Gromov-Wasserstein supports trees of at most {MAX_NODES:,} nodes")
    parent_arrays = (np.split(forest.parents, forest.offsets[1:])[:-1] for forest in (a, b))
    # A fixed order within each pair makes the result symmetric.
    pairs = (
        sorted(pair, key=lambda parents: parents.tolist())
        for pair in zip(*parent_arrays, strict=True)
    )
    return np.array([_compute_discrepancy(*map(compute_path_lengths, pair)) for pair in pairs])


def compute_path_lengths(parents: Int32Array) -> Matrix:
    lengths = np.zeros((len(parents), len(parents)))
    for node in range(1, len(parents)):
        lengths[node, :node] = lengths[:node, node] = lengths[parents[node], :node] + 1
    return lengths


def _compute_discrepancy(a: Matrix, b: Matrix) -> float:
    """Return the minimum discrepancy over several initial couplings: the problem is non-convex.

    Besides POT's default, the couplings match nodes by preorder index, by mean path length, and at
    random.
    """
    masses = ot.unif(len(a)), ot.unif(len(b))
    sort_keys = [(np.arange(len(a)), np.arange(len(b))), (a.mean(axis=1), b.mean(axis=1))]
    rng = np.random.default_rng(0)
    sort_keys += [(rng.random(len(a)), rng.random(len(b))) for _ in range(_RANDOM_START_COUNT)]
    initial_couplings = [
        None,
        *(ot.emd_1d(x.astype(float), y.astype(float), *masses) for x, y in sort_keys),
    ]
    discrepancies = [
        ot.gromov.gromov_wasserstein2(a, b, *masses, symmetric=True, G0=coupling)
        for coupling in initial_couplings
    ]
    return abs(round(float(min(discrepancies)), 9))
