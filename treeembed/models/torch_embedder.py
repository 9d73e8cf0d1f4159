"""Batched inference with the PyTorch module of any model, on a CPU or a GPU."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch

from treeembed.common.arrays import FloatArray, Int64Array, round_to_bfloat16, split_by_budget
from treeembed.common.devices import select_device, select_dtype
from treeembed.models.batching import pack_batch, split_by_token_budget
from treeembed.models.cache import VectorCache
from treeembed.models.config import WEIGHTS_FILE, Model, create_weights_error
from treeembed.models.encoder import Encoder, create_encoder
from treeembed.models.inputs import NodeInputs, compute_node_inputs
from treeembed.trees.forest import Forest

_TOKEN_BUDGET_BY_DEVICE = {"cpu": 1 << 14, "cuda": 1 << 19}
_CACHE_CAPACITY_VECTORS = 1 << 15
_FEATURIZATION_BATCH_NODES = 1 << 20


class TorchEmbedder:
    """An encoder on a device, with a cache of recent vectors. It is thread-safe."""

    def __init__(self, encoder: Encoder, token_budget: int | None = None) -> None:
        self._encoder = encoder.eval()
        self._device = encoder.tokens.device
        self._token_budget = token_budget or _TOKEN_BUDGET_BY_DEVICE[self._device.type]
        self._cache = VectorCache(_CACHE_CAPACITY_VECTORS, encoder.architecture.dimension)

    @classmethod
    def from_model(cls, model: Model) -> "TorchEmbedder":
        device = select_device()
        return cls(load_encoder(model).to(device, select_dtype(device)))

    def embed_forest(self, forest: Forest) -> FloatArray:
        vectors = np.empty((len(forest), self._encoder.architecture.dimension), np.float32)
        for batch_slice in split_by_budget(forest.tree_sizes, _FEATURIZATION_BATCH_NODES):
            batch = forest.take(np.arange(batch_slice.start, batch_slice.stop))
            inputs = compute_node_inputs(batch, self._encoder.architecture)
            vectors[batch_slice] = self.embed_inputs(inputs, batch.compute_digests())
        return vectors

    def embed_inputs(
        self, inputs: NodeInputs, digests: Sequence[bytes], slot_counts: Counter[str] | None = None
    ) -> FloatArray:
        """Return a vector per tree, and add the "filled" and "all" batch slots to `slot_counts`."""
        if slot_counts is None:
            slot_counts = Counter()
        vectors, missing_indices = self._cache.get_vectors(digests)
        index_by_digest: dict[bytes, int] = {}
        first_occurrences = [
            index_by_digest.setdefault(digests[index], index) for index in missing_indices.tolist()
        ]
        unique_indices = np.array(list(index_by_digest.values()), np.int64)
        sizes = np.diff(inputs.offsets)[unique_indices]
        window = self._encoder.architecture.window
        for batch in split_by_token_budget(sizes, self._token_budget, window):
            tree_indices = unique_indices[batch]
            vectors[tree_indices] = self._encode_with_retry(inputs, tree_indices, slot_counts)
        self._cache.put_vectors(list(index_by_digest), vectors[unique_indices])
        vectors[missing_indices] = vectors[first_occurrences]
        return vectors

    def _encode_with_retry(
        self, inputs: NodeInputs, tree_indices: Int64Array, slot_counts: Counter[str]
    ) -> FloatArray:
        """Encode a batch. If the GPU runs out of memory, halve the batch and the token budget."""
        node_count = int((inputs.offsets[tree_indices + 1] - inputs.offsets[tree_indices]).sum())
        # The retry is outside this block, where the exception no longer references its tensors.
        with contextlib.suppress(torch.OutOfMemoryError), torch.inference_mode():
            if node_count <= self._token_budget or len(tree_indices) == 1:
                vectors, slot_count = self._encode_batch(inputs, tree_indices)
                slot_counts.update(filled=node_count, all=slot_count)
                return vectors
        if len(tree_indices) == 1:
            raise OSError(f"out of GPU memory for a single tree of {node_count:,} nodes")
        if node_count <= self._token_budget:
            self._token_budget = node_count // 2
        halves = np.array_split(tree_indices, 2)
        return np.concatenate(
            [self._encode_with_retry(inputs, half, slot_counts) for half in halves]
        )

    def _encode_batch(self, inputs: NodeInputs, tree_indices: Int64Array) -> tuple[FloatArray, int]:
        """Return the vectors, and the number of slots including padding."""
        batch = pack_batch(inputs, tree_indices, self._encoder.architecture, self._device)
        vectors = self._encoder(batch).cpu().numpy()
        if self._encoder.architecture.is_attention_free:
            vectors = round_to_bfloat16(vectors)
        return vectors, batch.blocks.numel()


def load_encoder(model: Model) -> Encoder:
    # Weight initialization must not advance the caller's random number generator.
    with torch.random.fork_rng(devices=[]):
        encoder = create_encoder(model.config.architecture)
    try:
        encoder.load_state_dict(safetensors.torch.load(model.files[WEIGHTS_FILE]))
    except (safetensors.SafetensorError, RuntimeError):
        raise create_weights_error(model) from None
    return encoder
