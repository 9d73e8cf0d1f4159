"""Node featurization. It runs on CPU workers, and does not import PyTorch."""

from dataclasses import dataclass

import numpy as np
from numba import njit, uint64

from treeembed.common.arrays import FloatArray, Int32Array, Int64Array, UInt16Array, UInt64Array
from treeembed.models import shape_inputs
from treeembed.models.config import Architecture
from treeembed.trees import features as node_features
from treeembed.trees.forest import Forest
from treeembed.trees.traversal import compute_subtree_sizes

TOKEN_COUNT = 8
NUMERIC_FEATURE_COUNT = 12
_MAX_HASHED_SUBTREE_SIZE = 4
_LOG_TABLE = (np.log1p(np.arange(1024)) / 3).astype(np.float32)


@dataclass(frozen=True)
class NodeInputs:
    """The encoder inputs of a forest, with one row per node.

    Attributes:
        offsets: The row offsets of the trees.
        tokens: Hashes of the node's label, each with one feature of its context. Feature hashing
            needs no vocabulary, so a model accepts any labels.
        numeric_features: Scaled structural features.
    """

    offsets: Int64Array
    tokens: UInt16Array
    numeric_features: FloatArray


def get_table_count(architecture: Architecture) -> int:
    return TOKEN_COUNT if architecture.uses_labels else shape_inputs.get_table_count(architecture)


def compute_node_inputs(forest: Forest, architecture: Architecture) -> NodeInputs:
    if not architecture.uses_labels:
        return NodeInputs(*shape_inputs.compute_shape_inputs(forest, architecture))
    arrays = forest.offsets, forest.parents, forest.positions, forest.labels
    inputs = featurize_nodes(*arrays, forest.hash_labels(), architecture.buckets)
    return NodeInputs(forest.offsets, *inputs)


@njit(cache=True, nogil=True)
def featurize_nodes(
    offsets: Int64Array,
    parents: Int32Array,
    positions: Int32Array,
    labels: Int32Array,
    label_hashes: UInt64Array,
    bucket_count: int,
) -> tuple[UInt16Array, FloatArray]:
    """Return `NodeInputs.tokens` and `NodeInputs.numeric_features` for the arrays of a forest."""
    features = node_features.compute_feature_matrix(offsets, parents, positions)
    subtree_sizes = compute_subtree_sizes(offsets, parents)
    tokens = _compute_tokens(offsets, labels, label_hashes, features, subtree_sizes, bucket_count)
    return tokens, _compute_numeric_features(features, subtree_sizes)


@njit(inline="always")
def _mix_hash(state: np.uint64, value: np.uint64 | int) -> np.uint64:
    mixed = (uint64(state) ^ (uint64(state) >> uint64(29))) + uint64(value) + uint64(1)
    return uint64(mixed * uint64(0x9E3779B97F4A7C15))


@njit(inline="always")
def _quantize_count(count: int) -> int:
    """Return `count` if it is below 8, and otherwise a bin for its three leading bits."""
    shift = 0
    while count >= 8:
        count >>= 1
        shift += 1
    return 4 * shift + count


@njit(nogil=True)
def _compute_tokens(
    offsets: Int64Array,
    labels: Int32Array,
    label_hashes: UInt64Array,
    features: Int32Array,
    subtree_sizes: Int32Array,
    bucket_count: int,
) -> UInt16Array:
    tokens = np.empty((len(labels), TOKEN_COUNT), np.uint16)
    label_counts = np.zeros(len(label_hashes), np.int32)
    subtree_hashes = np.zeros(len(labels), np.uint64)
    left_siblings = np.zeros(len(labels), np.uint64)
    no_context = uint64(0)
    for tree in range(len(offsets) - 1):
        root, end = offsets[tree], offsets[tree + 1]
        for node in range(end - 1, root - 1, -1):
            subtree_hash = label_hashes[labels[node]]
            left_sibling = no_context
            child = node + 1
            while child < node + subtree_sizes[node]:
                subtree_hash = _mix_hash(subtree_hash, subtree_hashes[child])
                left_siblings[child] = left_sibling
                left_sibling = label_hashes[labels[child]]
                child += subtree_sizes[child]
            subtree_hashes[node] = _mix_hash(subtree_hash, subtree_sizes[node])
        for node in range(root, end):
            label = label_hashes[labels[node]]
            parent = label_hashes[labels[root + features[node, node_features.PARENT]]]
            previous = label_hashes[labels[node - 1]] if node > root else no_context
            arity = uint64(_quantize_count(features[node, node_features.ARITY]))
            # With the occurrence count, token sums differ in proportion to the label counts.
            label_counts[labels[node]] += 1
            contexts = (
                no_context,
                uint64(_quantize_count(label_counts[labels[node]])),
                parent if node > root else no_context,
                previous,
                left_siblings[node],
                uint64(_quantize_count(subtree_sizes[node])),
                subtree_hashes[node] if subtree_sizes[node] <= _MAX_HASHED_SUBTREE_SIZE else arity,
                uint64(_quantize_count(features[node, node_features.DEPTH])),
            )
            for token_index in range(TOKEN_COUNT):
                label_seed = _mix_hash(label, token_index)
                mixed = _mix_hash(_mix_hash(label_seed, contexts[token_index]), 0)
                bucket = (mixed >> uint64(32)) * uint64(bucket_count) >> uint64(32)
                tokens[node, token_index] = uint64(token_index * bucket_count) + bucket
        for node in range(root, end):
            label_counts[labels[node]] = 0
    return tokens


@njit(nogil=True, error_model="numpy")
def _compute_numeric_features(features: Int32Array, subtree_sizes: Int32Array) -> FloatArray:
    """Scale the ten features and the subtree size to a range that is bounded for any tree."""
    max_count = len(_LOG_TABLE) - 1
    scaled = np.empty((len(features), NUMERIC_FEATURE_COUNT), np.float32)
    for node in range(len(features)):
        inverse_tree_size = np.float32(1) / np.float32(features[node, node_features.TREE_SIZE])
        for column in (
            node_features.PREORDER,
            node_features.POSITION,
            node_features.PARENT,
            node_features.ROOT_POSITION,
        ):
            scaled[node, column] = (2 * features[node, column] + 1) * inverse_tree_size - 1
        for column in (
            node_features.DEPTH,
            node_features.ARITY,
            node_features.SIBLINGS,
            node_features.SIBLING_RANK,
            node_features.TREE_SIZE,
        ):
            scaled[node, column] = _LOG_TABLE[min(features[node, column], max_count)]
        scaled[node, node_features.DIRECTION] = features[node, node_features.DIRECTION]
        scaled[node, node_features.FEATURE_COUNT] = _LOG_TABLE[min(subtree_sizes[node], max_count)]
        scaled[node, node_features.FEATURE_COUNT + 1] = subtree_sizes[node] * inverse_tree_size
    return scaled
