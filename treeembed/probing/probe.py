"""Hewitt and Manning's structural probe: a linear map under which squared distance is path length.

Under a second, low-rank map, a word's squared norm is its depth. It selects the root for export.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from treeembed.common.arrays import Int64Array
from treeembed.common.devices import select_device
from treeembed.probing.activations import LayerActivations
from treeembed.probing.sentences import SentenceBatch

TRAINING_BATCH_SIZE = 24
_DEPTH_RANK = 16
# The learning rate is for BERT's hidden size, and is scaled for other sizes.
_BASE_LEARNING_RATE = 1e-3
_BASE_HIDDEN_SIZE = 768
_STANDARDIZATION_BATCH_COUNT = 100


class Probe(NamedTuple):
    """The columns of `matrix` are those of the distance map, followed by those of the depth map."""

    mean: Tensor
    matrix: Tensor

    def project_words(
        self, activations: LayerActivations, word_indices: Int64Array
    ) -> tuple[Tensor, Tensor]:
        """Return the points and the predicted depths of the words."""
        states = torch.from_numpy(activations[word_indices]).to(self.matrix.device).float()
        projected = (states - self.mean) @ self.matrix
        return projected[..., :-_DEPTH_RANK], projected[..., -_DEPTH_RANK:].square().sum(-1)


def compute_squared_distances(points: Tensor) -> Tensor:
    products = points @ points.mT
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    return squared_norms.unsqueeze(-1) + squared_norms.unsqueeze(-2) - 2 * products


def train_probe(
    activations: LayerActivations,
    batches: Sequence[SentenceBatch],
    rank: int,
    epochs: int,
    seed: int,
) -> Probe:
    """Minimize the mean absolute error of each sentence's distances, as Hewitt and Manning do.

    The map is learned on standardized states, so one learning rate suits every model and layer.
    """
    rng, device = np.random.default_rng(seed), select_device()
    sample_batches = rng.permutation(len(batches))[:_STANDARDIZATION_BATCH_COUNT]
    sample_words = np.concatenate([batches[index].word_indices.ravel() for index in sample_batches])
    sample = torch.from_numpy(activations[sample_words]).to(device).float()
    mean, std = sample.mean(0), sample.std(0)
    scale = 1 / (std + 1e-3 * std.mean() + 1e-12)[:, None]
    hidden_size = len(mean)
    initial_weights = rng.normal(0, (hidden_size * rank) ** -0.5, (hidden_size, rank + _DEPTH_RANK))
    weights = torch.from_numpy(initial_weights).float().to(device).requires_grad_()
    optimizer = torch.optim.Adam([weights], fused=True)
    learning_rate = _BASE_LEARNING_RATE * (_BASE_HIDDEN_SIZE / hidden_size) ** 0.5
    batch_order = np.concatenate([rng.permutation(len(batches)) for _ in range(epochs)])
    with torch.enable_grad():
        for step, batch_index in enumerate(batch_order.tolist()):
            batch = batches[batch_index]
            probe = Probe(mean, weights * scale)
            points, depths = probe.project_words(activations, batch.word_indices)
            gold_distances = torch.from_numpy(batch.path_lengths).to(device)
            distance_loss = (compute_squared_distances(points) - gold_distances).abs().mean()
            depth_loss = (depths - torch.from_numpy(batch.depths).to(device)).abs().mean()
            ((distance_loss + depth_loss) * len(batch.word_indices)).backward()
            optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / len(batch_order))
            optimizer.step()
            optimizer.zero_grad()
    return Probe(mean, (weights * scale).detach())
