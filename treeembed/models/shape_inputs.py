"""Inputs of the `paper` encoder: the ten structural features of each node, without labels.

Nodes are arranged in `Architecture.order` and split into blocks. Each block starts with a row for
the learned tree vector. Only a tree that exceeds `Architecture.window` has several blocks.
"""

import numpy as np

from treeembed.common.arrays import (
    BoolArray,
    FloatArray,
    Int32Array,
    Int64Array,
    UInt16Array,
    compute_offsets,
    concatenate_ranges,
)
from treeembed.models.config import Architecture
from treeembed.trees import features as node_features
from treeembed.trees.forest import Forest

PREDICTED_COLUMNS = [node_features.POSITION, node_features.PARENT]
# Each embedding table ends with a row for the mask token and a row for the tree vector.
_SPECIAL_TOKEN_COUNT = 2
_FEATURE_SCALES = np.array([32, 32, 32, 8, 2, 8, 8, 8, 32, 32], np.float32)


def get_table_count(architecture: Architecture) -> int:
    """Return the number of embedding tables, including one for the sequence position."""
    return 1 if architecture.inputs == "features-linear-1" else 1 + node_features.FEATURE_COUNT


def compute_row_layout(forest: Forest, architecture: Architecture) -> tuple[Int64Array, Int64Array]:
    """Return the row offsets of the trees, and the row of each node."""
    sizes = forest.tree_sizes
    nodes_per_block = architecture.window - 1
    block_counts = (sizes + nodes_per_block - 1) // nodes_per_block
    offsets = compute_offsets(sizes + block_counts)
    ranks = concatenate_ranges(np.zeros_like(sizes), sizes)
    if architecture.order == "text":
        ranks = forest.positions.astype(np.int64)
    elif architecture.order != "depth-first":
        tree_indices = np.repeat(np.arange(len(sizes)), sizes)
        sort_keys = _compute_sort_keys(forest, architecture, ranks)
        ranks[np.lexsort((sort_keys, tree_indices))] = ranks.copy()
    return offsets, np.repeat(offsets[:-1], sizes) + ranks + ranks // nodes_per_block + 1


def _compute_sort_keys(
    forest: Forest, architecture: Architecture, preorder_indices: Int64Array
) -> np.ndarray:
    if architecture.order == "breadth-first":
        return node_features.compute_node_features(forest)[:, node_features.DEPTH]
    # The random order is seeded by the tree's shape, so its vector is independent of the batch.
    seeds = np.frombuffer(b"".join(forest.to_shapes().compute_digests()), "<u8")[::2]
    keys = np.repeat(seeds, forest.tree_sizes) + preorder_indices.astype(np.uint64)
    for _ in range(2):
        keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return keys


def compute_shape_inputs(
    forest: Forest, architecture: Architecture, mask: BoolArray | None = None
) -> tuple[Int64Array, UInt16Array, FloatArray]:
    """Return the fields of `NodeInputs`: offsets, tokens and numeric features.

    `mask` has a row per node, and two columns that hide its position and its parent.
    """
    offsets, rows = compute_row_layout(forest, architecture)
    features: Int32Array = node_features.compute_node_features(forest)
    if mask is None:
        mask = np.full((len(rows), len(PREDICTED_COLUMNS)), architecture.is_masked)
    bucket_count, table_count = architecture.buckets, get_table_count(architecture)
    mask_token = bucket_count - 2
    tree_vector_token = bucket_count - 1

    node_tokens = np.empty((len(rows), 1 + node_features.FEATURE_COUNT), np.int32)
    node_tokens[:, 0] = (
        rows - np.repeat(offsets[:-1], forest.tree_sizes)
    ) % architecture.window - 1
    node_tokens[:, 1:] = np.minimum(features, bucket_count - _SPECIAL_TOKEN_COUNT - 1)
    node_tokens[:, 1 + node_features.DIRECTION] += 1
    scaled_features = np.concatenate([features / _FEATURE_SCALES, mask], axis=1, dtype=np.float32)
    for column, is_masked in zip(PREDICTED_COLUMNS, mask.T, strict=True):
        node_tokens[is_masked, 1 + column] = mask_token
        scaled_features[is_masked, column] = 0

    tokens = np.full((offsets[-1], table_count), tree_vector_token, np.uint16)
    tokens[rows] = node_tokens[:, :table_count]
    tokens += np.arange(table_count, dtype=np.uint16) * np.uint16(bucket_count)
    numeric_features = np.zeros((offsets[-1], scaled_features.shape[1]), np.float32)
    if architecture.inputs != "features-tables-1":
        numeric_features[rows] = scaled_features
    return offsets, tokens, numeric_features
