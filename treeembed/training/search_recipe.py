"""The `search` recipe: learn to rank a tree's neighbors by tree edit distance.

Each step trains on groups of trees that are neighbors under the current model (hard negative
mining). All edit distances within a group are exact.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from treeembed.common.arrays import Int64Array
from treeembed.common.devices import select_dtype
from treeembed.distances.postorder import build_postorder
from treeembed.distances.ted import compute_pair_distances
from treeembed.models.batching import pack_batch
from treeembed.models.encoder import Encoder
from treeembed.models.inputs import compute_node_inputs
from treeembed.models.torch_embedder import TorchEmbedder
from treeembed.trees.forest import Forest
from treeembed.trees.mutations import ALL_EDITS, mutate_trees

GROUP_SIZE = 16
# Edit distances between larger trees are too slow to compute as training targets.
MAX_TRAINING_NODES = 800
_MAX_POOL_SIZE = 48_000
_CROSS_LANGUAGE_FRACTION = 0.1
_MAX_NEIGHBOR_RANK = 500
_ANCHOR_BATCH_SIZE = 256
# Anchors of this size are the most likely: smaller trees are easy, larger ones slow to label.
_PREFERRED_ANCHOR_NODES = 120
# Neighbors give no signal about distant trees, so some groups are random trees of similar size.
_RANDOM_GROUP_FRACTION = 0.15
_UNMUTATED_FRACTION = 0.8
_ADAM_BETAS = (0.9, 0.98)
_WARMUP_STEPS = 50
_FINE_TUNING_RATE_FACTOR = 0.5
_INVERSE_TEMPERATURE = 30.0
_REGRESSION_WEIGHT = 2.0


class SearchStep(NamedTuple):
    """Groups of `GROUP_SIZE` consecutive trees, and a matrix of edit distances for each group."""

    trees: Forest
    edits: Tensor


class SearchRecipe(nn.Module):
    """`forests` has a forest per language. `group_count` is the batch size over all workers."""

    def __init__(
        self,
        encoder: Encoder,
        forests: Sequence[Forest],
        sampling_weights: Sequence[float],
        group_count: int,
        is_fine_tuning: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self._forests = forests
        self._sampling_weights = sampling_weights
        self._group_count = group_count
        self._rate_factor = _FINE_TUNING_RATE_FACTOR if is_fine_tuning else 1

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        token_table = self.encoder.tokens
        others = [parameter for parameter in self.parameters() if parameter is not token_table]
        return [
            {"params": [token_table], "peak_lr": 3e-3, "weight_decay": 0.1, "betas": _ADAM_BETAS},
            {"params": others, "peak_lr": 8e-4, "weight_decay": 0.05, "betas": _ADAM_BETAS},
        ]

    def compute_learning_rate_factor(self, step_index: int, total_steps: int) -> float:
        warmup_factor = (step_index + 1) / _WARMUP_STEPS
        return self._rate_factor * min(warmup_factor, 1 - step_index / total_steps)

    def iter_steps(
        self, step_indices: range, seed: int, rank: int, worker_count: int
    ) -> Iterator[SearchStep]:
        dtype = select_dtype(self.encoder.tokens.device)
        embedder = TorchEmbedder(copy.deepcopy(self.encoder).to(dtype))
        groups_per_step = len(range(rank, self._group_count, worker_count))
        rng = np.random.default_rng([seed, step_indices.start, rank])
        return mine_steps(
            self._forests, self._sampling_weights, embedder, len(step_indices), groups_per_step, rng
        )

    def forward(self, step: SearchStep) -> Tensor:
        architecture, device = self.encoder.architecture, self.encoder.tokens.device
        inputs = compute_node_inputs(step.trees, architecture)
        vectors = self.encoder(pack_batch(inputs, np.arange(len(step.trees)), architecture, device))
        return compute_ranking_loss(vectors, step.edits.to(device))


def mine_steps(
    forests: Sequence[Forest],
    sampling_weights: Sequence[float],
    embedder: TorchEmbedder,
    step_count: int,
    groups_per_step: int,
    rng: np.random.Generator,
) -> Iterator[SearchStep]:
    """Yield `step_count` steps, whose groups are drawn from `forests` by `sampling_weights`."""
    group_counts = rng.multinomial(step_count * groups_per_step, sampling_weights)
    pools = [
        _sample_pool(forest, group_count, rng)
        for forest, group_count in zip(forests, group_counts, strict=True)
        if group_count
    ]
    all_trees = Forest.concat(pools)
    vectors = torch.from_numpy(embedder.embed_forest(all_trees))
    groups = []
    pool_start = 0
    for pool, group_count in zip(pools, group_counts[group_counts > 0], strict=True):
        pool_indices = np.arange(pool_start, pool_start + len(pool))
        weights = np.minimum(
            pool.tree_sizes / _PREFERRED_ANCHOR_NODES,
            (_PREFERRED_ANCHOR_NODES / pool.tree_sizes) ** 0.5,
        )
        anchors = rng.choice(pool_indices, group_count, p=weights / weights.sum())
        extra_indices = rng.integers(len(all_trees), size=int(_CROSS_LANGUAGE_FRACTION * len(pool)))
        candidates = np.union1d(pool_indices, extra_indices)
        random_count = int(_RANDOM_GROUP_FRACTION * group_count)
        groups.append(pool_start + _sample_random_groups(pool, random_count, rng))
        groups.append(_sample_neighbor_groups(vectors, anchors[random_count:], candidates, rng))
        pool_start += len(pool)
    members = rng.permutation(np.concatenate(groups))
    # The last member of each group is replaced by a mutated copy of the first.
    copies = _create_mutated_copies(all_trees, members[:, 0], rng)
    members[:, -1] = len(all_trees) + np.arange(len(copies))
    all_trees = Forest.concat([all_trees, copies])
    for tree_indices in members.reshape(step_count, -1):
        trees = all_trees.take(tree_indices)
        yield SearchStep(trees, _compute_group_distances(trees))


def _sample_pool(forest: Forest, group_count: int, rng: np.random.Generator) -> Forest:
    """Sample the candidates for neighbor mining, and fill the pool with mutated copies."""
    pool_size = min(max(group_count * GROUP_SIZE, 2 * _MAX_NEIGHBOR_RANK), _MAX_POOL_SIZE)
    originals = forest.take(rng.permutation(len(forest))[: int(pool_size * _UNMUTATED_FRACTION)])
    copied_indices = rng.integers(len(forest), size=pool_size - len(originals))
    return Forest.concat([originals, _create_mutated_copies(forest, copied_indices, rng)])


def _create_mutated_copies(
    forest: Forest, tree_indices: Int64Array, rng: np.random.Generator
) -> Forest:
    """Mutate each tree, but keep the original if the copy exceeds `MAX_TRAINING_NODES`."""
    copies = mutate_trees(forest, tree_indices, rng, ALL_EDITS).forest
    indices = np.arange(len(tree_indices))
    selected = np.where(copies.tree_sizes <= MAX_TRAINING_NODES, indices, len(indices) + indices)
    return Forest.concat([copies, forest.take(tree_indices)]).take(selected)


def _sample_random_groups(pool: Forest, group_count: int, rng: np.random.Generator) -> Int64Array:
    size_order = np.lexsort((rng.random(len(pool)), pool.tree_sizes))
    starts = rng.integers(len(pool) - GROUP_SIZE, size=(group_count, 1))
    return size_order[starts + np.arange(GROUP_SIZE)]


def _sample_neighbor_groups(
    vectors: Tensor, anchors: Int64Array, candidates: Int64Array, rng: np.random.Generator
) -> Int64Array:
    """Return a row per anchor: the anchor, then neighbors with ranks stratified on a log scale."""
    candidate_vectors = vectors[candidates]
    squared_norms = candidate_vectors.square().sum(dim=1)
    nearest = torch.cat(
        [
            torch.addmm(squared_norms, anchor_vectors, candidate_vectors.T, alpha=-2)
            .topk(_MAX_NEIGHBOR_RANK, largest=False)
            .indices
            for anchor_vectors in vectors[anchors].split(_ANCHOR_BATCH_SIZE)
        ]
    ).numpy()
    strata = np.arange(GROUP_SIZE - 1)
    exponents = (strata + rng.random((len(anchors), len(strata)))) / len(strata)
    ranks = ((_MAX_NEIGHBOR_RANK - GROUP_SIZE) ** exponents).astype(np.int64) + strata
    return np.column_stack([anchors, candidates[np.take_along_axis(nearest, ranks, axis=1)]])


def _compute_group_distances(trees: Forest) -> Tensor:
    first, second = np.triu_indices(GROUP_SIZE, 1)
    starts = np.arange(0, len(trees), GROUP_SIZE)[:, None]
    distances = compute_pair_distances(
        build_postorder(trees), (starts + first).ravel(), (starts + second).ravel()
    )
    matrices = np.zeros((len(starts), GROUP_SIZE, GROUP_SIZE), np.float32)
    matrices[:, first, second] = matrices[:, second, first] = distances.reshape(len(starts), -1)
    return torch.from_numpy(matrices)


def compute_ranking_loss(vectors: Tensor, edit_distances: Tensor) -> Tensor:
    """Return a listwise ranking loss plus a regression loss, from squared L2 to edit distance."""
    vectors = vectors.view(len(edit_distances), GROUP_SIZE, -1)
    squared_distances = (vectors[:, :, None] - vectors[:, None]).square().sum(dim=-1)
    predictions = _drop_diagonals(squared_distances).log1p()
    targets = _drop_diagonals(edit_distances).log1p()
    ranking_loss = torch.nn.functional.kl_div(
        (-_INVERSE_TEMPERATURE * predictions).log_softmax(dim=1),
        (-_INVERSE_TEMPERATURE * targets).softmax(dim=1),
        reduction="batchmean",
    )
    return ranking_loss + _REGRESSION_WEIGHT * (predictions - targets).square().mean()


def _drop_diagonals(matrices: Tensor) -> Tensor:
    """Return each row without its diagonal entry. A boolean mask would synchronize the GPU."""
    shifted = matrices.flatten(1)[:, 1:].unflatten(1, (GROUP_SIZE - 1, GROUP_SIZE + 1))
    return shifted[..., :-1].reshape(-1, GROUP_SIZE - 1)
