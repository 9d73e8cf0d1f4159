"""Sequence packing: trees are packed into rows of equal length to minimize padding."""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from treeembed.common.arrays import (
    FloatArray,
    Indices,
    Int32Array,
    Int64Array,
    compute_offsets,
    concatenate_ranges,
    split_by_budget,
)
from treeembed.models.config import Architecture
from treeembed.models.inputs import NodeInputs

# Matrix libraries compile a kernel per shape, so row counts are rounded up to limit the shapes.
_SLOT_COUNT_MULTIPLE = 512
_MIN_ROW_LENGTH = 64
_ROW_LENGTH_MULTIPLE = 16

# The slots, weights and bag offsets for `embedding_bag`.
_PoolingArrays = tuple[Int32Array, FloatArray, Int32Array]


class Batch(NamedTuple):
    """Trees split into blocks of consecutive nodes, and the blocks packed into rows of slots.

    A node attends only to the nodes of its block.

    Attributes:
        tokens: The embedding table indices of each slot, as (row, slot, table).
        numeric_features: The numeric inputs of each slot, as (row, slot, feature).
        blocks: The block index of each slot, or -1 for padding, as (row, slot).
        pool_slots: The slots that are pooled, concatenated over all segments of all trees.
        pool_weights: The weight of each of `pool_slots`.
        pool_starts: The start offset of each segment in `pool_slots`.
        tree_sizes: The node count of each tree.
        slots: The slot of each node.
        block_offsets: The offsets of the blocks in `slots`.
    """

    tokens: torch.Tensor
    numeric_features: torch.Tensor
    blocks: torch.Tensor
    pool_slots: torch.Tensor
    pool_weights: torch.Tensor
    pool_starts: torch.Tensor
    tree_sizes: torch.Tensor
    slots: torch.Tensor
    block_offsets: torch.Tensor


def split_by_token_budget(
    sizes: Int64Array, token_budget: int, window: int | None = None
) -> list[Int64Array]:
    """Sort trees by size, and return batches of at most `token_budget` nodes or of one tree.

    With the packing `window`, trees that need the same row length are not sorted, so that small
    trees fill the gaps beside large ones.
    """
    sort_keys = sizes.clip(_MIN_ROW_LENGTH, window) if window else sizes
    order = np.argsort(-sort_keys, kind="stable")
    return [order[batch_slice] for batch_slice in split_by_budget(sizes[order], token_budget)]


def pack_batch(
    inputs: NodeInputs, tree_indices: Indices, architecture: Architecture, device: torch.device
) -> Batch:
    tree_indices = np.asarray(tree_indices, np.int64)
    starts = inputs.offsets[tree_indices]
    sizes = inputs.offsets[tree_indices + 1] - starts
    # Rows are shortened to fit the largest tree, which does not change any tree's blocks.
    max_size = int(sizes.max(initial=1))
    padded_size = max_size + -max_size % _ROW_LENGTH_MULTIPLE
    row_length = min(max(_MIN_ROW_LENGTH, padded_size), architecture.window)
    is_large = sizes.sum() > 4 * _SLOT_COUNT_MULTIPLE
    slot_multiple = _SLOT_COUNT_MULTIPLE if is_large else _SLOT_COUNT_MULTIPLE // 4
    row_multiple = max(slot_multiple // row_length, 1)
    nodes, blocks, slots = _pack_rows(starts, sizes, row_length, row_multiple)
    if architecture.pooling == "segments":
        pooling_arrays = _compute_segment_pooling(sizes, slots, architecture.segments)
    else:
        pooling_arrays = _compute_tree_pooling(sizes, slots, architecture)
    arrays = (
        inputs.tokens.take(nodes, axis=0).astype(np.int32),
        inputs.numeric_features.take(nodes, axis=0),
        blocks,
        *pooling_arrays,
        sizes.astype(np.float32),
        slots,
        _compute_block_offsets(sizes, architecture.window),
    )
    return Batch(*(torch.from_numpy(array).to(device, non_blocking=True) for array in arrays))


def _compute_block_offsets(sizes: Int64Array, window: int) -> Int32Array:
    block_counts = (sizes + window - 1) // window
    tree_offsets = compute_offsets(sizes)
    block_indices = concatenate_ranges(np.zeros_like(block_counts), block_counts)
    starts = np.repeat(tree_offsets[:-1], block_counts) + window * block_indices
    return np.append(starts, tree_offsets[-1]).astype(np.int32)


def _compute_tree_pooling(
    sizes: Int64Array, slots: Int32Array, architecture: Architecture
) -> _PoolingArrays:
    """Pool all nodes for "mean", and otherwise the blocks' tree vectors, weighted by length."""
    node_indices = concatenate_ranges(np.zeros_like(sizes), sizes)
    tree_sizes = np.repeat(sizes, sizes)
    is_tree_vector = node_indices % architecture.window == 0
    is_pooled, weights = ~is_tree_vector, np.ones(len(node_indices))
    if architecture.pooling != "mean":
        is_pooled = is_tree_vector
        weights = np.minimum(tree_sizes - node_indices, architecture.window)
    starts = compute_offsets(is_pooled.astype(np.int64))[compute_offsets(sizes)[:-1]]
    normalized_weights = (weights / tree_sizes)[is_pooled]
    return slots[is_pooled], normalized_weights.astype(np.float32), starts.astype(np.int32)


@njit(cache=True, nogil=True)
def _pack_rows(
    starts: Int64Array, sizes: Int64Array, row_length: int, row_multiple: int
) -> tuple[Int64Array, Int32Array, Int32Array]:
    """Return each slot's node and block, and each node's slot.

    Each row is filled greedily with the longest pending block that fits.
    """
    tree_offsets = np.cumsum(sizes) - sizes
    # Pending blocks form one linked list per length. An entry is (tree, first node, next block).
    entries = np.empty(((sizes // row_length + 1).sum(), 3), np.int64)
    list_heads = np.full(row_length + 1, -1, np.int64)
    pending_count = 0
    for tree in range(len(sizes)):
        for first_node in range(0, sizes[tree], row_length):
            length = min(row_length, sizes[tree] - first_node)
            entries[pending_count, 0] = tree
            entries[pending_count, 1] = first_node
            entries[pending_count, 2] = list_heads[length]
            list_heads[length] = pending_count
            pending_count += 1

    # At most one row is less than half full.
    max_row_count = 2 * sizes.sum() // row_length + 1 + row_multiple
    nodes = np.zeros((max_row_count, row_length), np.int64)
    blocks = np.full((max_row_count, row_length), -1, np.int32)
    slots = np.empty(sizes.sum(), np.int32)
    row = 0
    while pending_count:
        column, length = 0, row_length
        while length:
            block = list_heads[length]
            if block < 0:
                length -= 1
                continue
            tree, first_node = entries[block, 0], entries[block, 1]
            list_heads[length] = entries[block, 2]
            for node in range(first_node, first_node + length):
                nodes[row, column] = starts[tree] + node
                blocks[row, column] = block
                slots[tree_offsets[tree] + node] = row * row_length + column
                column += 1
            pending_count -= 1
            length = min(length, row_length - column)
        row += 1
    row_count = row + -row % row_multiple
    return nodes[:row_count], blocks[:row_count], slots


@njit(cache=True, nogil=True)
def _compute_segment_pooling(
    sizes: Int64Array, slots: Int32Array, segment_count: int
) -> _PoolingArrays:
    """Space segments evenly in each tree's preorder, and interpolate each node between two."""
    pool_slots = np.empty(2 * len(slots), np.int32)
    weights = np.empty(2 * len(slots), np.float32)
    starts = np.empty(len(sizes) * segment_count, np.int32)
    entry_count = tree_offset = 0
    for tree, size in enumerate(sizes):
        for segment in range(segment_count):
            starts[tree * segment_count + segment] = entry_count
            for node in range(size):
                distance = abs((2 * node + 1) * (segment_count - 1) - 2 * size * segment)
                if distance < 2 * size:
                    pool_slots[entry_count] = slots[tree_offset + node]
                    weights[entry_count] = (2 * size - distance) / (2.0 * size * size)
                    entry_count += 1
        tree_offset += size
    return pool_slots[:entry_count], weights[:entry_count], starts
