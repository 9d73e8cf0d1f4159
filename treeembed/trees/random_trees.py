"""Random trees that grow a node at a time."""

from typing import Literal

import numpy as np

from treeembed.common.arrays import (
    BoolArray,
    Indices,
    Int32Array,
    Int64Array,
    compute_offsets,
    concatenate_ranges,
)
from treeembed.trees.features import ARITY, PARENT, SIBLING_RANK, compute_node_features
from treeembed.trees.forest import ROOT, Forest
from treeembed.trees.traversal import compute_projective_positions, sort_into_preorder


def generate_random_trees(
    family: Literal["uniform", "star", "balanced", "linear", "markov"],
    sizes: Indices,
    rng: np.random.Generator,
    order: int = 2,
) -> Forest:
    """Attach each node to an earlier one. In a Markov tree it is one of the `order - 1` latest.

    Siblings keep their order of creation. Of b children, the first 0 to b - 1 stand before their
    parent, and in linear and Markov trees none do. The surface order is projective.
    """
    offsets = compute_offsets(sizes)
    earlier = concatenate_ranges(np.zeros(len(sizes), np.int64), sizes)
    if family in ("star", "balanced"):
        heads = (earlier - 1) // 2 * (family == "balanced")
    else:
        reach = {"uniform": 2**31, "linear": 1, "markov": min(order - 1, 2**31)}[family]
        heads = earlier - 1 - rng.integers(0, earlier.clip(1, reach), len(earlier))
    parents, _, _ = sort_into_preorder(offsets, np.where(earlier, heads, -1).astype(np.int32))
    has_sides = family not in ("linear", "markov")
    return build_projective_forest(offsets, parents, _draw_sides(offsets, parents, rng) & has_sides)


def build_projective_forest(offsets: Int64Array, parents: Int32Array, before: BoolArray) -> Forest:
    """Make projective trees, labelled with their sides."""
    positions = compute_projective_positions(offsets, parents, before)
    return Forest(offsets, parents, positions, np.zeros_like(parents), (ROOT,)).shapes()


def _draw_sides(offsets: Int64Array, parents: Int32Array, rng: np.random.Generator) -> BoolArray:
    unplaced = Forest(offsets, parents, np.zeros_like(parents), np.zeros_like(parents), (ROOT,))
    features = compute_node_features(unplaced)
    children_before = rng.integers(features[:, ARITY].clip(1))
    above = np.repeat(offsets[:-1], unplaced.sizes) + features[:, PARENT]
    return (parents >= 0) & (features[:, SIBLING_RANK] < children_before[above])
