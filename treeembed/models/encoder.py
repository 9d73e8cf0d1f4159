"""The Transformer encoder that maps a tree to a vector.

The names of submodules and parameters are the keys in model.safetensors.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from treeembed.common.devices import can_use_triton
from treeembed.models.batching import Batch
from treeembed.models.config import (
    SATURATION_NODE_COUNT,
    SIZE_SCALING_EXPONENT,
    SIZE_STEP_COUNT,
    SIZE_STEPS_PER_DOUBLING,
    Architecture,
)
from treeembed.models.inputs import NUMERIC_FEATURE_COUNT, get_table_count

# On a CPU, rows pass through the layers in chunks that are small enough to stay in its cache.
_CPU_CHUNK_SLOTS = 2048
_ROW_COUNT_MULTIPLE = 64
_MASKED_SCORE = -1e9
_TOKEN_INIT_STD = 0.3
_SELF_WEIGHT = 64


def _compute_masked_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor
) -> Tensor:
    if queries.is_cuda:
        return functional.scaled_dot_product_attention(queries, keys, values, mask)
    # On rows this short, PyTorch's fused kernel for CPUs takes two to five times as long.
    scores = mask.add(queries @ keys.transpose(2, 3), alpha=queries.shape[-1] ** -0.5)
    return scores.softmax(dim=-1) @ values


def _pad_rows(rows: Tensor) -> Tensor:
    """Round the row count up. PyTorch caches a kernel per shape, and each takes memory."""
    return functional.pad(rows, (0, 0, 0, -len(rows) % _ROW_COUNT_MULTIPLE))


def _uses_triton(tensor: Tensor) -> bool:
    """Return True for plain inference on a GPU. The Triton kernels have no backward pass."""
    is_inference = not (torch.is_grad_enabled() or torch.is_autocast_enabled())
    return is_inference and can_use_triton(tensor.device)


def _apply_layer_norm(states: Tensor, norm: nn.LayerNorm) -> Tensor:
    if not _uses_triton(states):
        return norm(states)
    from treeembed.models.triton_kernels import normalize_rows

    return normalize_rows(states, norm)


def _concatenate_chunks(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


@dataclass
class _AttentionPattern:
    """A slot attends to the slots of the same block.

    Where `is_node` is False, it attends uniformly, with `_SELF_WEIGHT` times the weight on itself.
    """

    blocks: Tensor
    is_node: Tensor | None
    dtype: torch.dtype

    @cached_property
    def mask(self) -> Tensor:
        is_other_block = self.blocks[:, None, :, None] != self.blocks[:, None, None, :]
        mask = is_other_block.to(self.dtype).mul_(_MASKED_SCORE)
        if self.is_node is not None:
            mask.diagonal(dim1=2, dim2=3).add_(~self.is_node[:, None], alpha=math.log(_SELF_WEIGHT))
        return mask


class _TransformerLayer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.head_count = architecture.heads
        width = architecture.width
        attention_width = architecture.heads * architecture.head_width
        self.attention_norm = nn.LayerNorm(width)
        self.queries_keys_values = nn.Linear(width, 3 * attention_width)
        self.attention_out = nn.Linear(attention_width, width, bias=False)
        self.feedforward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, architecture.feedforward),
            nn.ReLU(inplace=True),
            nn.Linear(architecture.feedforward, width, bias=False),
        )
        # A new layer is the identity, so training starts from the sum of the input embeddings.
        for output_projection in (self.attention_out, self.feedforward[-1]):
            nn.init.zeros_(output_projection.get_parameter("weight"))

    def forward(self, states: Tensor, pattern: _AttentionPattern) -> Tensor:
        return self.apply_output_layers(states, self.compute_attention(states, pattern))

    def compute_attention(self, states: Tensor, pattern: _AttentionPattern) -> Tensor:
        projected = self.queries_keys_values(_apply_layer_norm(states, self.attention_norm))
        by_head = projected.view(*pattern.blocks.shape, 3, self.head_count, -1)
        if _uses_triton(states):
            from treeembed.models.triton_kernels import attend_within_blocks

            self_bias = math.log(_SELF_WEIGHT)
            return attend_within_blocks(by_head, pattern.blocks, pattern.is_node, self_bias)
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        if pattern.is_node is not None:
            queries = queries * pattern.is_node[:, None, :, None]
        attended = _compute_masked_attention(queries, keys, values, pattern.mask)
        return attended.transpose(1, 2).reshape(len(states), -1)

    def compute_uniform_attention(self, states: Tensor, batch: Batch) -> Tensor:
        """Return the attention output of each block's tree vector, whose weights are fixed.

        The value projection is affine, so it is applied to the mean instead of to each node.
        """
        normalized = _apply_layer_norm(states, self.attention_norm)
        block_starts = batch.block_offsets[:-1]
        sums = functional.embedding_bag(batch.slots, normalized, block_starts, mode="sum")
        tree_vectors = normalized.index_select(0, batch.pool_slots)
        sums = sums.float() + (_SELF_WEIGHT - 1) * tree_vectors.float()
        means = sums / (batch.block_offsets.diff() + _SELF_WEIGHT - 1)[:, None]
        projected = self.queries_keys_values(_pad_rows(means.to(normalized.dtype)))
        _, _, values = projected.chunk(3, dim=1)
        return values

    def apply_output_layers(self, states: Tensor, attended: Tensor) -> Tensor:
        """Apply the attention output projection and the feedforward network, with residuals."""
        if not _uses_triton(states):
            states = states + self.attention_out(attended)
            return states + self.feedforward(states)
        # The same computation, with the residuals and the ReLU fused into the matrix products.
        norm, expand, _, contract = cast(Any, self.feedforward)
        states = torch.addmm(states, attended, self.attention_out.weight.T)
        hidden = torch._addmm_activation(
            expand.bias, _apply_layer_norm(states, norm), expand.weight.T
        )
        return states.addmm_(hidden, contract.weight.T)


class Encoder(nn.Module):
    """Attention within blocks of nodes, then a weighted sum of their states.

    Blocks are independent until they are pooled, so time and memory are linear in a tree's size.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        token_count = get_table_count(architecture) * architecture.buckets
        token_table = torch.empty(token_count, architecture.width)
        self.tokens = nn.Parameter(self._initialize_tokens(token_table))
        self.numbers = nn.Linear(NUMERIC_FEATURE_COUNT, architecture.width)
        self.layers = nn.ModuleList(
            _TransformerLayer(architecture) for _ in range(architecture.layers)
        )

    def _initialize_tokens(self, token_table: Tensor) -> Tensor:
        return token_table.normal_(std=_TOKEN_INIT_STD)

    def forward(self, batch: Batch) -> Tensor:
        if not (self.layers and self.architecture.pooling.endswith("vector")):
            return self.pool_states(self.compute_states(batch), batch).float()
        # Only the tree vectors are read, so the last layer's output is not computed for the nodes.
        last_layer = cast(_TransformerLayer, self.layers[-1])
        state_chunks, attention_chunks = [], []
        for chunk in self._split_into_chunks(batch):
            states, pattern = self._prepare_layer_inputs(*chunk)
            for layer in self.layers[:-1]:
                states = layer(states, pattern)
            state_chunks.append(states)
            if pattern.is_node is None:
                attention_chunks.append(last_layer.compute_attention(states, pattern))
        states = _concatenate_chunks(state_chunks)
        if attention_chunks:
            attended = _pad_rows(
                _concatenate_chunks(attention_chunks).index_select(0, batch.pool_slots)
            )
        else:
            attended = last_layer.compute_uniform_attention(states, batch)
        states = last_layer.apply_output_layers(
            _pad_rows(states.index_select(0, batch.pool_slots)), attended
        )
        pool_indices = torch.arange(len(batch.pool_slots), dtype=torch.int32, device=states.device)
        return self.pool_states(states, batch._replace(pool_slots=pool_indices)).float()

    def compute_states(self, batch: Batch) -> Tensor:
        """Return the final hidden state of each slot."""
        chunks = self._split_into_chunks(batch)
        return _concatenate_chunks([self.compute_layer_states(*chunk)[-1] for chunk in chunks])

    def _split_into_chunks(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        rows_per_chunk, row_length = batch.blocks.shape
        if batch.blocks.is_cpu and not self.training:
            rows_per_chunk = max(1, _CPU_CHUNK_SLOTS // row_length)
        return zip(
            batch.tokens.split(rows_per_chunk),
            batch.numeric_features.split(rows_per_chunk),
            batch.blocks.split(rows_per_chunk),
            strict=True,
        )

    def compute_layer_states(
        self, tokens: Tensor, numeric_features: Tensor, blocks: Tensor
    ) -> list[Tensor]:
        """Return the slots' hidden states before the first layer and after each layer."""
        states, pattern = self._prepare_layer_inputs(tokens, numeric_features, blocks)
        states_by_layer = [states]
        for layer in self.layers:
            states_by_layer.append(layer(states_by_layer[-1], pattern))
        return states_by_layer

    def _prepare_layer_inputs(
        self, tokens: Tensor, numeric_features: Tensor, blocks: Tensor
    ) -> tuple[Tensor, _AttentionPattern]:
        states = self._embed_slots(tokens.flatten(0, 1), numeric_features.flatten(0, 1))
        is_node = None
        if self.architecture.pooling == "summing-vector":
            # Without a class loss, the tree vector's attention gets no gradient, and a plain mean
            # loses the tree size. So its weights are uniform, with a larger weight on itself.
            is_node = tokens[..., 0] != self.architecture.buckets - 1
        return states, _AttentionPattern(blocks, is_node, states.dtype)

    def _embed_slots(self, tokens: Tensor, numeric_features: Tensor) -> Tensor:
        if _uses_triton(tokens):
            from treeembed.models.triton_kernels import embed_slots

            return embed_slots(tokens, self.tokens, numeric_features, self.numbers)
        projected = self.numbers(numeric_features.to(self.numbers.weight.dtype))
        token_sums = functional.embedding_bag(tokens, self.tokens, mode="sum")
        return projected + token_sums.to(projected.dtype)

    def pool_states(self, states: Tensor, batch: Batch) -> Tensor:
        return functional.embedding_bag(
            batch.pool_slots,
            states,
            batch.pool_starts,
            mode="sum",
            per_sample_weights=batch.pool_weights.to(states.dtype),
        )


class SegmentEncoder(Encoder):
    """Pools segments of the preorder, and maps their means and the tree size with an MLP."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        pooled_width = architecture.width * architecture.segments + SIZE_STEP_COUNT
        self.direct = nn.Linear(pooled_width, architecture.dimension, bias=False)
        self.head = nn.Sequential(
            nn.Linear(pooled_width, architecture.hidden),
            nn.ReLU(inplace=True),
            nn.Linear(architecture.hidden, architecture.dimension, bias=False),
        )

    def _initialize_tokens(self, token_table: Tensor) -> Tensor:
        """Initialize context tokens near zero, unlike label tokens, so rare ones add no noise."""
        token_table.normal_(std=0.01)[: self.architecture.buckets] *= 20
        return token_table

    def pool_states(self, states: Tensor, batch: Batch) -> Tensor:
        segments, sizes = super().pool_states(states, batch), batch.tree_sizes[:, None]
        thresholds = torch.arange(SIZE_STEP_COUNT, device=sizes.device)
        size_code = sizes.log2() * SIZE_STEPS_PER_DOUBLING - thresholds
        scales = sizes.clamp(max=SATURATION_NODE_COUNT) ** SIZE_SCALING_EXPONENT
        scaled = segments.view(len(sizes), -1) * scales
        pooled = torch.cat([scaled, size_code.clamp(0, 1)], dim=1).to(self.direct.weight.dtype)
        padded = _pad_rows(pooled)
        chunk_size = len(padded) if padded.is_cuda else 4 * _ROW_COUNT_MULTIPLE
        vectors = [
            self.direct(chunk).float() + self.head(chunk) for chunk in padded.split(chunk_size)
        ]
        return torch.cat(vectors)[: len(sizes)] * sizes.sqrt()


def create_encoder(architecture: Architecture) -> Encoder:
    encoder_class = SegmentEncoder if architecture.pooling == "segments" else Encoder
    return encoder_class(architecture)
