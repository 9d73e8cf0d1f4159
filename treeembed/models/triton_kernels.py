"""Triton kernels for encoder inference on CUDA. Each replaces several memory-bound PyTorch ops.

Import this module only if `can_use_triton` returns True. The kernels have no backward pass.
"""

# mypy: disable-error-code="no-untyped-def"
import torch
import triton
import triton.language as tl
from torch import Tensor, nn

_SLOTS_PER_PROGRAM = 32
_COLUMNS_PER_PROGRAM = 128
_NORM_ELEMENTS_PER_PROGRAM = 4096
_ATTENTION_TILE_SIZE = 64
_MIN_DOT_SIZE = 16


def embed_slots(
    tokens: Tensor, table: Tensor, numeric_features: Tensor, linear: nn.Linear
) -> Tensor:
    """Return `table[tokens].sum(1) + linear(numeric_features)`, with one row per slot."""
    slot_count, width = len(tokens), table.shape[1]
    states = table.new_empty(slot_count, width)
    grid = triton.cdiv(slot_count, _SLOTS_PER_PROGRAM), triton.cdiv(width, _COLUMNS_PER_PROGRAM)
    _embed_slots[grid](
        tokens.contiguous(),
        table,
        numeric_features.contiguous(),
        linear.weight,
        linear.bias,
        states,
        slot_count,
        WIDTH=width,
        TOKEN_COUNT=tokens.shape[1],
        FEATURE_COUNT=numeric_features.shape[1],
        PADDED_FEATURE_COUNT=_pad_for_dot(numeric_features.shape[1]),
        SLOTS=_SLOTS_PER_PROGRAM,
        COLUMNS=_COLUMNS_PER_PROGRAM,
    )
    return states


def normalize_rows(states: Tensor, norm: nn.LayerNorm) -> Tensor:
    """Return `norm(states)`. PyTorch's kernel uses a thread block per row, however narrow."""
    row_count, width = states.shape
    padded_width = triton.next_power_of_2(width)
    rows_per_program = max(1, _NORM_ELEMENTS_PER_PROGRAM // padded_width)
    normalized = states.new_empty(row_count, width)
    _normalize_rows[(triton.cdiv(row_count, rows_per_program),)](
        states.contiguous(),
        norm.weight,
        norm.bias,
        normalized,
        row_count,
        norm.eps,
        WIDTH=width,
        PADDED_WIDTH=padded_width,
        ROWS=rows_per_program,
    )
    return normalized


def attend_within_blocks(
    projected: Tensor, blocks: Tensor, is_node: Tensor | None, self_bias: float
) -> Tensor:
    """Return block-diagonal self-attention, without materializing its mask.

    Args:
        projected: Queries, keys and values, as (row, slot, 3, head, head width).
        blocks: The block of each slot, as (row, slot).
        is_node: Where False, a slot's query is zero and its own key scores `self_bias`.
        self_bias: See `is_node`.
    """
    row_count, length, _, head_count, head_width = projected.shape
    attended = projected.new_empty(row_count * length, head_count * head_width)
    _attend_within_blocks[row_count * head_count, triton.cdiv(length, _ATTENTION_TILE_SIZE)](
        projected,
        blocks.contiguous(),
        None if is_node is None else is_node.contiguous().view(torch.int8),
        attended,
        length,
        head_width**-0.5,
        self_bias,
        HEAD_COUNT=head_count,
        HEAD_WIDTH=head_width,
        PADDED_HEAD_WIDTH=_pad_for_dot(head_width),
        TILE=_ATTENTION_TILE_SIZE,
        num_stages=1,
    )
    return attended


def _pad_for_dot(size: int) -> int:
    return max(triton.next_power_of_2(size), _MIN_DOT_SIZE)


@triton.jit(do_not_specialize=["slot_count"])
def _embed_slots(
    tokens,
    table,
    numeric_features,
    weight,
    bias,
    states,
    slot_count,
    WIDTH: tl.constexpr,
    TOKEN_COUNT: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    slots = tl.program_id(0).to(tl.int64) * SLOTS + tl.arange(0, SLOTS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    features = tl.arange(0, PADDED_FEATURE_COUNT)
    is_slot = slots < slot_count
    is_column = columns < WIDTH
    is_feature = features < FEATURE_COUNT
    inputs = tl.load(
        numeric_features + slots * FEATURE_COUNT + features[None, :],
        is_slot & is_feature[None, :],
        0,
    )
    weights = tl.load(
        weight + columns * FEATURE_COUNT + features[:, None], is_column & is_feature[:, None], 0
    )
    total = tl.dot(inputs.to(weights.dtype), weights, input_precision="ieee")
    total += tl.load(bias + columns, is_column, 0)
    for token_index in tl.static_range(TOKEN_COUNT):
        token = tl.load(tokens + slots * TOKEN_COUNT + token_index, is_slot, 0)
        total += tl.load(table + token * WIDTH + columns, is_column, 0)
    tl.store(states + slots * WIDTH + columns, total, is_slot & is_column)


@triton.jit(do_not_specialize=["row_count"])
def _normalize_rows(
    states,
    weight,
    bias,
    normalized,
    row_count,
    epsilon,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, PADDED_WIDTH)[None, :]
    is_column = columns < WIDTH
    is_element = (rows < row_count) & is_column
    values = tl.load(states + rows * WIDTH + columns, is_element, 0).to(tl.float32)
    centered = tl.where(is_column, values - tl.sum(values, 1)[:, None] / WIDTH, 0)
    scales = tl.rsqrt(tl.sum(centered * centered, 1) / WIDTH + epsilon)[:, None]
    result = centered * scales * tl.load(weight + columns, is_column, 0)
    result += tl.load(bias + columns, is_column, 0)
    tl.store(normalized + rows * WIDTH + columns, result, is_element)


@triton.jit(do_not_specialize=["length"])
def _attend_within_blocks(
    projected,
    blocks,
    is_node,
    attended,
    length,
    scale,
    self_bias,
    HEAD_COUNT: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    PADDED_HEAD_WIDTH: tl.constexpr,
    TILE: tl.constexpr,
):
    width: tl.constexpr = HEAD_COUNT * HEAD_WIDTH
    first_slot = (tl.program_id(0) // HEAD_COUNT).to(tl.int64) * length
    lanes = tl.arange(0, PADDED_HEAD_WIDTH)[None, :]
    is_lane = lanes < HEAD_WIDTH
    columns = tl.program_id(0) % HEAD_COUNT * HEAD_WIDTH + lanes
    projected += first_slot * 3 * width + columns
    query_slots = tl.program_id(1) * TILE + tl.arange(0, TILE)
    is_query = query_slots < length
    queries = tl.load(projected + query_slots[:, None] * 3 * width, is_query[:, None] & is_lane, 0)
    query_blocks = tl.load(blocks + first_slot + query_slots, is_query, -2)
    scales = tl.full([TILE], 1, tl.float32) * scale
    self_biases = tl.zeros([TILE], tl.float32)
    if is_node is not None:
        has_query = tl.load(is_node + first_slot + query_slots, is_query, 1) != 0
        scales = tl.where(has_query, scales, 0)
        self_biases = tl.where(has_query, 0, self_bias)

    # Online softmax. The initial maximum exceeds the score of a masked key, whose weight is 0.
    maxima = tl.full([TILE], -1e20, tl.float32)
    normalizers = tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, PADDED_HEAD_WIDTH], tl.float32)
    for first_key in range(0, length, TILE):
        key_slots = first_key + tl.arange(0, TILE)
        is_key = key_slots < length
        key_blocks = tl.load(blocks + first_slot + key_slots, is_key, -3)
        key_pointers = projected + key_slots[:, None] * 3 * width + width
        keys = tl.load(key_pointers, is_key[:, None] & is_lane, 0)
        values = tl.load(key_pointers + width, is_key[:, None] & is_lane, 0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scales[:, None]
        scores += tl.where(query_slots[:, None] == key_slots[None, :], self_biases[:, None], 0)
        scores = tl.where(query_blocks[:, None] == key_blocks[None, :], scores, -1e30)
        new_maxima = tl.maximum(maxima, tl.max(scores, 1))
        weights = tl.exp(scores - new_maxima[:, None])
        decay = tl.exp(maxima - new_maxima)
        normalizers = normalizers * decay + tl.sum(weights, 1)
        total = tl.dot(
            weights.to(values.dtype), values, total * decay[:, None], input_precision="ieee"
        )
        maxima = new_maxima
    outputs = attended + (first_slot + query_slots[:, None]) * width + columns
    tl.store(outputs, total / tl.maximum(normalizers, 1)[:, None], is_query[:, None] & is_lane)
