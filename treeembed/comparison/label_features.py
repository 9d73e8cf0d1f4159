"""Hashes of each node's label parts and context, which are comparable across forests."""

from typing import NamedTuple

import numpy as np
import xxhash

from treeembed.common.arrays import BoolArray, Int64Array, UInt64Array, hash_splitmix64
from treeembed.trees.annotations import LabelParts, split_label
from treeembed.trees.forest import ROOT, Forest

_BOUNDARY_HASH = np.uint64(1)


class NodeHashes(NamedTuple):
    """One hash per node, in preorder.

    Attributes:
        relations: The relation without its subtype, or the label of a non-dependency node.
        full_relations: The relation with its subtype.
        tags: The UPOS tag, or the relation if the node has no tag.
    """

    relations: UInt64Array
    full_relations: UInt64Array
    tags: UInt64Array


def hash_nodes(forest: Forest) -> NodeHashes:
    rows = []
    for label in forest.vocabulary:
        relation, subtype, upos, _ = parse_label(label)
        names = relation, f"{relation}:{subtype}", upos or relation
        rows.append([xxhash.xxh3_64_intdigest(name.encode()) for name in names])
    table = np.array(rows, np.uint64).reshape(-1, len(NodeHashes._fields))
    return NodeHashes(*(column[forest.labels] for column in table.T))


def parse_label(label: str) -> LabelParts:
    """Split a dependency label. Any other label, such as `/` or `::` in code, is one relation."""
    parts = split_label(label)
    return parts if parts.side or parts.relation == ROOT else LabelParts(label, "", "", "")


def combine_hashes(salt: int, *columns: UInt64Array | BoolArray) -> UInt64Array:
    """Return a hash of each row of `columns`. `salt` distinguishes feature templates."""
    combined = np.full(len(columns[0]), salt, np.uint64)
    for column in columns:
        combined = combined * np.uint64(0x9E3779B97F4A7C15) + column
    return hash_splitmix64(combined)


def get_tree_indices(forest: Forest) -> Int64Array:
    """Return the index of each node's tree."""
    return np.repeat(np.arange(len(forest)), forest.tree_sizes)


def hash_trigrams(forest: Forest, values: UInt64Array) -> UInt64Array:
    """Return, for each node, a hash of its value and those of its neighbors in surface order."""
    surface_indices = np.repeat(forest.offsets[:-1], forest.tree_sizes) + forest.positions
    centers = np.empty_like(values)
    centers[surface_indices] = values
    previous, following = np.roll(centers, 1), np.roll(centers, -1)
    previous[forest.offsets[:-1]] = _BOUNDARY_HASH
    following[forest.offsets[1:] - 1] = _BOUNDARY_HASH
    return combine_hashes(0, previous, centers, following)[surface_indices]
