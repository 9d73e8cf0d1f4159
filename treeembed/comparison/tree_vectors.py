"""The default representation of `compare`: a random projection of each tree's local features.

A feature counts once per tree, and the vector has unit length, so tree size has little effect. The
weights were chosen on the treebanks of `benchmarks/treebanks.csv`.
"""

import numpy as np
from numba import njit

from treeembed.common.arrays import FloatArray, Int64Array, UInt64Array
from treeembed.comparison.label_features import (
    combine_hashes,
    hash_nodes,
    hash_trigrams,
    parse_label,
)
from treeembed.trees.forest import Forest

# A feature adds to one coordinate in each block. Six bits of its hash select the index and sign.
_BLOCK_COUNT = 8
_BLOCK_SIZE = 32
DIMENSION = _BLOCK_COUNT * _BLOCK_SIZE

# The frequencies of these relations depend on genre and annotation practice more than on grammar.
_GENRE_RELATIONS = frozenset(
    {
        *("appos", "conj", "dep", "discourse", "dislocated", "fixed", "flat", "goeswith"),
        *("list", "nummod", "orphan", "parataxis", "punct", "reparandum", "root", "vocative"),
    }
)
_GENRE_RELATION_WEIGHT = 0.4
_UPOS_WEIGHTS = {"AUX": 1.2, "NOUN": 0.75, "PART": 1.5, "PRON": 1.2, "PROPN": 0.5, "VERB": 1.3}
# The sides of these relations define the basic word order types, whatever the dependent's UPOS.
_WORD_ORDER_RELATIONS = frozenset({"acl", "amod", "case", "nmod", "nsubj", "obj"})
_WORD_ORDER_WEIGHT = 1.0
# The weights of the first four templates: dependent, relation with subtype, arc, trigram.
_DEPENDENCY_TEMPLATE_WEIGHTS = (1.0, 0.3, 0.25, 0.4)
_OTHER_TEMPLATE_WEIGHTS = (0.3, 0.0, 1.0, 0.7)


def compute_tree_vectors(forest: Forest) -> FloatArray:
    """Return a unit vector of `DIMENSION` for each tree, which depends on that tree only."""
    nodes = hash_nodes(forest)
    is_before = forest.is_before_parent()
    dependents = combine_hashes(1, nodes.relations, nodes.tags, is_before)
    templates = [
        dependents,
        combine_hashes(2, nodes.full_relations, is_before),
        combine_hashes(3, dependents, nodes.tags[forest.get_parent_indices()]),
        hash_trigrams(forest, nodes.tags),
        combine_hashes(4, nodes.relations, is_before),
    ]
    label_weights = np.array([_compute_weights(label) for label in forest.vocabulary], np.float32)
    label_weights = label_weights.reshape(-1, len(templates))
    vectors = np.zeros((len(forest), DIMENSION), np.float32)
    for features, weights in zip(templates, label_weights.T, strict=True):
        _add_projections(forest.offsets, features, weights[forest.labels], vectors)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _compute_weights(label: str) -> list[float]:
    """Return the weight of each template's feature at a node with `label`."""
    parts = parse_label(label)
    if not parts.side and parts.relation != "root":
        return [*_OTHER_TEMPLATE_WEIGHTS, 0.0]
    weight = _UPOS_WEIGHTS.get(parts.upos, 1.0)
    if parts.relation in _GENRE_RELATIONS:
        weight *= _GENRE_RELATION_WEIGHT
    weights = [weight * template_weight for template_weight in _DEPENDENCY_TEMPLATE_WEIGHTS]
    return [*weights, _WORD_ORDER_WEIGHT if parts.relation in _WORD_ORDER_RELATIONS else 0.0]


@njit(cache=True, nogil=True)
def _add_projections(
    offsets: Int64Array, features: UInt64Array, weights: FloatArray, vectors: FloatArray
) -> None:
    """Add each distinct feature of a tree to its row of `vectors`, with its maximum weight."""
    for tree_index in range(len(offsets) - 1):
        start = offsets[tree_index]
        order = start + np.argsort(features[start : offsets[tree_index + 1]])
        weight = 0.0
        for rank, node in enumerate(order):
            weight = max(weight, weights[node])
            if rank + 1 < len(order) and features[order[rank + 1]] == features[node]:
                continue
            bits = np.int64(features[node] >> np.uint64(1))
            for block_start in range(0, DIMENSION, _BLOCK_SIZE):
                index = block_start + (bits >> 1) % _BLOCK_SIZE
                vectors[tree_index, index] += weight if bits & 1 else -weight
                bits //= 2 * _BLOCK_SIZE
            weight = 0.0
