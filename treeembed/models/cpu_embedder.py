"""CPU inference without PyTorch, for a `SegmentEncoder` that has no attention layer."""

import numpy as np
import safetensors.numpy
from numba import njit, uint64

from treeembed.common.arrays import (
    FloatArray,
    Int32Array,
    Int64Array,
    UInt16Array,
    UInt64Array,
    round_to_bfloat16,
)
from treeembed.models.config import (
    SATURATION_NODE_COUNT,
    SIZE_SCALING_EXPONENT,
    SIZE_STEP_COUNT,
    SIZE_STEPS_PER_DOUBLING,
    WEIGHTS_FILE,
    Model,
    create_weights_error,
)
from treeembed.models.inputs import NUMERIC_FEATURE_COUNT, TOKEN_COUNT, featurize_nodes
from treeembed.trees.forest import Forest

# The pooled vectors of a batch, and the inputs of a group of nodes, stay in the CPU's cache.
_BATCH_TREE_COUNT = 1024
_GROUP_NODE_COUNT = 2048
_HEADER_LENGTH_BYTES = 8
_MIN_COLUMN_RANGE = 1e-6


class CpuEmbedder:
    """Featurizes, gathers and pools in one compiled pass, and applies the head with BLAS."""

    def __init__(self, model: Model) -> None:
        architecture = self._architecture = model.config.architecture
        width, hidden, dimension = architecture.width, architecture.hidden, architecture.dimension
        pooled_width = width * architecture.segments + SIZE_STEP_COUNT
        expected_shapes = {
            "tokens": (TOKEN_COUNT * architecture.buckets, width),
            "numbers.weight": (width, NUMERIC_FEATURE_COUNT),
            "numbers.bias": (width,),
            "direct.weight": (dimension, pooled_width),
            "head.0.weight": (hidden, pooled_width),
            "head.0.bias": (hidden,),
            "head.2.weight": (dimension, hidden),
        }
        try:
            stored = safetensors.numpy.load(model.files[WEIGHTS_FILE])
        except safetensors.SafetensorError:
            raise create_weights_error(model) from None
        if {name: value.shape for name, value in stored.items()} != expected_shapes:
            raise create_weights_error(model)
        weights = {name: value.astype(np.float32) for name, value in stored.items()}
        self._token_table, scales = _quantize_table(weights["tokens"])
        # A node's state is linear in its quantized tokens, its numeric features and a constant 1.
        # So those are pooled instead, and the linear map is folded into the first layer.
        to_state = np.hstack(
            [np.diag(scales), weights["numbers.weight"], weights["numbers.bias"][:, None]]
        )
        first_weights = np.vstack([weights["direct.weight"], weights["head.0.weight"]])
        segment_weights = first_weights[:, :-SIZE_STEP_COUNT].reshape(-1, width) @ to_state
        self._first_weights = np.hstack(
            [segment_weights.reshape(len(first_weights), -1), first_weights[:, -SIZE_STEP_COUNT:]]
        ).T
        self._hidden_bias = weights["head.0.bias"]
        self._output_weights = weights["head.2.weight"].T

    @staticmethod
    def is_supported(model: Model) -> bool:
        """Return False for another architecture, or for weights of a type that NumPy lacks."""
        if not model.config.architecture.is_attention_free:
            return False
        data = model.files[WEIGHTS_FILE]
        header_length = int.from_bytes(data[:_HEADER_LENGTH_BYTES], "little")
        return b'"BF16"' not in data[: _HEADER_LENGTH_BYTES + header_length]

    def embed_forest(self, forest: Forest) -> FloatArray:
        architecture = self._architecture
        dimension = architecture.dimension
        vectors = np.empty((len(forest), dimension), np.float32)
        label_hashes = forest.hash_labels()
        for start in range(0, len(forest), _BATCH_TREE_COUNT):
            offsets = forest.offsets[start : start + _BATCH_TREE_COUNT + 1]
            pooled = _pool_trees(
                offsets,
                forest.parents,
                forest.positions,
                forest.labels,
                label_hashes,
                self._token_table,
                architecture.segments,
            )
            projected = pooled @ self._first_weights
            hidden = projected[:, dimension:] + self._hidden_bias
            output = np.maximum(hidden, 0, out=hidden) @ self._output_weights
            output += projected[:, :dimension]
            output *= np.sqrt(np.diff(offsets), dtype=np.float32)[:, None]
            vectors[start : start + len(output)] = round_to_bfloat16(output)
        return vectors


def _quantize_table(table: FloatArray) -> tuple[np.ndarray, FloatArray]:
    """Return `table` as int16, and the unit of each column. Overwrites `table`.

    The gather is bound by memory bandwidth, which this halves. The sum of a node's tokens, one from
    each part of the table, cannot overflow.
    """
    parts = table.reshape(TOKEN_COUNT, -1, table.shape[1])
    max_sums = np.maximum(parts.max(axis=1), -parts.min(axis=1)).sum(axis=0)
    scales = max_sums.clip(_MIN_COLUMN_RANGE) / np.float32(np.iinfo(np.int16).max - TOKEN_COUNT)
    table /= scales
    return np.rint(table, out=table).astype(np.int16), scales


@njit(cache=True, nogil=True)
def _pool_trees(
    offsets: Int64Array,
    parents: Int32Array,
    positions: Int32Array,
    labels: Int32Array,
    label_hashes: UInt64Array,
    token_table: np.ndarray,
    segment_count: int,
) -> FloatArray:
    """Return the input of the head for each tree: its scaled segment means, and its size code."""
    tree_count = len(offsets) - 1
    pooled_width = (
        segment_count * (token_table.shape[1] + NUMERIC_FEATURE_COUNT + 1) + SIZE_STEP_COUNT
    )
    pooled = np.zeros((tree_count, pooled_width), np.float32)
    first_tree = 0
    while first_tree < tree_count:
        start = offsets[first_tree]
        end_tree = first_tree + 1
        while end_tree < tree_count and offsets[end_tree] - start < _GROUP_NODE_COUNT:
            end_tree += 1
        end = offsets[end_tree]
        group_offsets = np.empty(end_tree - first_tree + 1, np.int64)
        for index in range(len(group_offsets)):
            group_offsets[index] = offsets[first_tree + index] - start
        tokens, numeric_features = featurize_nodes(
            group_offsets,
            parents[start:end],
            positions[start:end],
            labels[start:end],
            label_hashes,
            len(token_table) // TOKEN_COUNT,
        )
        _pool_group(
            group_offsets,
            tokens,
            numeric_features,
            token_table,
            pooled[first_tree:end_tree],
        )
        first_tree = end_tree
    return pooled


@njit(nogil=True, fastmath=True, error_model="numpy")
def _pool_group(
    offsets: Int64Array,
    tokens: UInt16Array,
    numeric_features: FloatArray,
    token_table: np.ndarray,
    pooled: FloatArray,
) -> None:
    """Add each node to the two segments that are nearest to its index in the preorder."""
    width = uint64(token_table.shape[1])
    constant_column = width + uint64(NUMERIC_FEATURE_COUNT)
    segment_width = constant_column + uint64(1)
    segment_count = (pooled.shape[1] - SIZE_STEP_COUNT) // np.int64(segment_width)
    for tree in range(len(offsets) - 1):
        size = offsets[tree + 1] - offsets[tree]
        scale = min(size, SATURATION_NODE_COUNT) ** SIZE_SCALING_EXPONENT / size
        step = (segment_count - 1) / size
        for index in range(size):
            node = uint64(offsets[tree] + index)
            position = (index + 0.5) * step
            upper_weight = np.float32(scale * (position - int(position)))
            lower_weight = np.float32(scale) - upper_weight
            lower = uint64(position) * segment_width
            upper = lower + segment_width
            # With the `TOKEN_COUNT` rows in separate variables, the next loop is vectorized.
            a, b, c, d = tokens[node, 0], tokens[node, 1], tokens[node, 2], tokens[node, 3]
            e, f, g, h = tokens[node, 4], tokens[node, 5], tokens[node, 6], tokens[node, 7]
            for column in range(width):
                total = token_table[a, column] + token_table[b, column] + token_table[c, column]
                total += token_table[d, column] + token_table[e, column] + token_table[f, column]
                total += token_table[g, column] + token_table[h, column]
                value = np.float32(np.int16(total))
                pooled[tree, lower + column] += lower_weight * value
                pooled[tree, upper + column] += upper_weight * value
            for feature in range(uint64(NUMERIC_FEATURE_COUNT)):
                value = numeric_features[node, feature]
                pooled[tree, lower + width + feature] += lower_weight * value
                pooled[tree, upper + width + feature] += upper_weight * value
            pooled[tree, lower + constant_column] += lower_weight
            pooled[tree, upper + constant_column] += upper_weight
        size_position = np.log2(size) * SIZE_STEPS_PER_DOUBLING
        for threshold in range(SIZE_STEP_COUNT):
            code = min(max(size_position - threshold, 0.0), 1.0)
            pooled[tree, pooled.shape[1] - SIZE_STEP_COUNT + threshold] = code
