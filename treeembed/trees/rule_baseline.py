"""A rule-based baseline that predicts positions and parents from depths and sides."""

import numpy as np

from treeembed.trees.features import DEPTH, DIRECTION, compute_node_features
from treeembed.trees.forest import Forest
from treeembed.trees.traversal import compute_parents_from_depths, compute_projective_positions


def compute_rule_accuracy(forest: Forest) -> tuple[float, float]:
    """Return the accuracy of the rule on the positions and on the parents of `forest`.

    In preorder, a node's parent is the most recent node at the previous depth. The predicted
    positions are those of the projective order, so only crossing edges cause errors.
    """
    features = compute_node_features(forest)
    parents = compute_parents_from_depths(forest.offsets, features[:, DEPTH].astype(np.int64))
    positions = compute_projective_positions(forest.offsets, parents, features[:, DIRECTION] < 0)
    return float((positions == forest.positions).mean()), float((parents == forest.parents).mean())
