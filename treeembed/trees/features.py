"""The ten structural features of a node."""

import numpy as np
from numba import njit

from treeembed.common.arrays import Int32Array, Int64Array
from treeembed.trees.forest import Forest

# Column indices of the feature matrix.
PREORDER = 0
POSITION = 1
PARENT = 2
DEPTH = 3
DIRECTION = 4
ARITY = 5
SIBLINGS = 6
SIBLING_RANK = 7
TREE_SIZE = 8
ROOT_POSITION = 9
FEATURE_COUNT = 10


def compute_node_features(forest: Forest) -> Int32Array:
    """Return a matrix with one row of `FEATURE_COUNT` features for each node of `forest`.

    `PARENT` is the parent's preorder index. `DIRECTION` is -1 for a node before its parent and +1
    for a node after it. Both are 0 for the root. `SIBLINGS` excludes the node itself.
    """
    return compute_feature_matrix(forest.offsets, forest.parents, forest.positions)


@njit(cache=True, nogil=True)
def compute_feature_matrix(
    offsets: Int64Array, parents: Int32Array, positions: Int32Array
) -> Int32Array:
    features = np.zeros((len(parents), FEATURE_COUNT), np.int32)
    for tree_index in range(len(offsets) - 1):
        root, end = offsets[tree_index], offsets[tree_index + 1]
        for node in range(root, end):
            features[node, PREORDER] = node - root
            features[node, POSITION] = positions[node]
            features[node, TREE_SIZE] = end - root
            features[node, ROOT_POSITION] = positions[root]
        for node in range(root + 1, end):
            parent = root + parents[node]
            features[node, PARENT] = parents[node]
            features[node, DEPTH] = features[parent, DEPTH] + 1
            features[node, DIRECTION] = -1 if positions[node] < positions[parent] else 1
            features[node, SIBLING_RANK] = features[parent, ARITY]
            features[parent, ARITY] += 1
        for node in range(root + 1, end):
            features[node, SIBLINGS] = features[root + parents[node], ARITY] - 1
    return features
