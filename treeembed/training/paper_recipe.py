"""The `paper` recipe: predict masked node positions and parents, and optionally the tree's class.

It uses neither node labels nor edit distances.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from treeembed.common.arrays import BoolArray, Int64Array
from treeembed.common.errors import TreeembedError
from treeembed.config.specs import PaperSettings
from treeembed.models import shape_inputs
from treeembed.models.batching import Batch, pack_batch, split_by_token_budget
from treeembed.models.config import Architecture
from treeembed.models.encoder import Encoder, create_encoder
from treeembed.models.inputs import NodeInputs
from treeembed.results.core import Scores
from treeembed.trees import rule_baseline
from treeembed.trees.forest import Forest

_PEAK_LEARNING_RATE = 3e-4
_WEIGHT_DECAY = 1e-4
_INFERENCE_BATCH_NODES = 8192
_NODE_COUNT_MULTIPLE = 128


class PaperStep(NamedTuple):
    """The inputs and targets of one training step. Nodes are in preorder.

    Attributes:
        batch: The packed encoder inputs.
        slots: The slot of each node in `batch`.
        parents: The index of each node's parent among all nodes, or -1 for a root.
        tree_sizes: The node count of each tree.
        targets: The position and the parent of each node.
        loss_weights: 1 / tree size for each masked target, and 0 for the others.
        class_indices: The class of each tree.
    """

    batch: Batch
    slots: Tensor
    parents: Tensor
    tree_sizes: Tensor
    targets: Tensor
    loss_weights: Tensor
    class_indices: Tensor


class PaperRecipe(nn.Module):
    """An encoder with prediction heads.

    The optional `network` runs after the encoder's layers, so that other architectures can be
    trained with the same objective. Its arguments are the node states in preorder, the row of each
    node's parent (-1 for a root) and the tree sizes.
    """

    def __init__(
        self,
        architecture: Architecture,
        settings: PaperSettings,
        class_forests: Sequence[Forest],
        network: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.encoder: Encoder = create_encoder(architecture)
        self.network = network
        self.node_head = nn.Linear(architecture.width, 2 * architecture.window)
        self.class_head = nn.Linear(architecture.width, len(class_forests))
        self._settings = settings
        self._class_forests = class_forests
        # The current epoch of each class, and its permutation of the class's trees.
        self._permutations: dict[int, tuple[int, Int64Array]] = {}

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        parameters = list(self.parameters())
        return [
            {"params": parameters, "peak_lr": _PEAK_LEARNING_RATE, "weight_decay": _WEIGHT_DECAY}
        ]

    def compute_learning_rate_factor(self, step_index: int, total_steps: int) -> float:
        return (1 + math.cos(math.pi * step_index / total_steps)) / 2

    def iter_steps(
        self, step_indices: range, seed: int, rank: int, worker_count: int
    ) -> Iterator[PaperStep]:
        """Yield this worker's batches. Classes are drawn round-robin and reshuffled each epoch."""
        batch_size = self._settings.batch_size
        for step_index in step_indices:
            start = step_index * batch_size
            sample_indices = np.arange(start + rank, start + batch_size, worker_count)
            draw_indices, class_indices = np.divmod(sample_indices, len(self._class_forests))
            forests = []
            for class_index in np.unique(class_indices).tolist():
                tree_indices = [
                    self._get_tree_index(class_index, draw_index, seed)
                    for draw_index in draw_indices[class_indices == class_index]
                ]
                forests.append(self._class_forests[class_index].take(tree_indices))
            forest = Forest.concat(forests)
            rng = np.random.default_rng([seed, step_index, rank])
            mask = rng.random((len(forest.parents), 1)).repeat(2, axis=1) < self._settings.mask_rate
            yield self._build_step(forest, np.sort(class_indices), mask)

    def _get_tree_index(self, class_index: int, draw_index: int, seed: int) -> int:
        tree_count = len(self._class_forests[class_index])
        epoch, index = divmod(draw_index, tree_count)
        if class_index not in self._permutations or self._permutations[class_index][0] != epoch:
            rng = np.random.default_rng([seed, class_index, epoch])
            self._permutations[class_index] = epoch, rng.permutation(tree_count)
        _, permutation = self._permutations[class_index]
        return permutation[index]

    def _build_step(
        self, forest: Forest, class_indices: Int64Array, mask: BoolArray | None
    ) -> PaperStep:
        architecture, device = self.encoder.architecture, self.encoder.tokens.device
        inputs = NodeInputs(*shape_inputs.compute_shape_inputs(forest, architecture, mask))
        batch = pack_batch(inputs, np.arange(len(forest)), architecture, device)
        sizes = forest.tree_sizes
        roots = np.repeat(forest.offsets[:-1], sizes)
        _, node_rows = shape_inputs.compute_row_layout(forest, architecture)
        parents = np.where(forest.parents < 0, -1, roots + forest.parents)
        targets = np.column_stack([forest.positions, forest.parents.clip(0)]).astype(np.int64)
        loss_weights = np.float32(1 if mask is None else mask) / np.repeat(sizes, sizes)[:, None]
        rows, *tensors = (
            torch.from_numpy(array).to(device)
            for array in (node_rows, parents, sizes, targets, loss_weights, class_indices)
        )
        return PaperStep(batch, batch.slots[rows].long(), *tensors)

    def _encode_step(self, step: PaperStep) -> tuple[Tensor, Tensor]:
        """Return the node states and the tree vectors."""
        states = self.encoder.compute_states(step.batch)
        node_states = states.index_select(0, step.slots)
        if self.network:
            node_states = self.network(node_states, step.parents, step.tree_sizes).to(states.dtype)
            states = states.index_copy(0, step.slots, node_states)
        return node_states, self.encoder.pool_states(states, step.batch)

    def _compute_logits(self, step: PaperStep) -> tuple[Tensor, Tensor]:
        """Return the logits of the node targets, and those of the tree classes."""
        node_states, vectors = self._encode_step(step)
        node_count = len(node_states)
        # PyTorch compiles a kernel per shape, so the row count is rounded up.
        padded = functional.pad(node_states, (0, 0, 0, -node_count % _NODE_COUNT_MULTIPLE))
        node_logits = self.node_head(padded)[:node_count].view(node_count, 2, -1)
        return node_logits.float(), self.class_head(vectors).float()

    def forward(self, step: PaperStep) -> Tensor:
        node_logits, class_logits = self._compute_logits(step)
        target_losses = functional.cross_entropy(
            node_logits.flatten(0, 1), step.targets.flatten(), reduction="none"
        )
        node_loss = (target_losses * step.loss_weights.flatten().float()).sum() / len(class_logits)
        class_loss = functional.cross_entropy(class_logits, step.class_indices)
        return node_loss / self._settings.mask_rate + self._settings.class_weight * class_loss

    @torch.inference_mode()
    def embed_forest(self, forest: Forest) -> np.ndarray:
        vectors = np.empty((len(forest), self.encoder.architecture.dimension), np.float32)
        for tree_indices in split_by_token_budget(forest.tree_sizes, _INFERENCE_BATCH_NODES):
            class_indices = np.zeros(len(tree_indices), np.int64)
            step = self._build_step(forest.take(tree_indices), class_indices, None)
            _, batch_vectors = self._encode_step(step)
            vectors[tree_indices] = batch_vectors.float().cpu().numpy()
        return vectors

    @torch.inference_mode()
    def compute_scores(self, class_forests: Sequence[Forest]) -> Scores:
        """Return the accuracies with all targets masked, macro-averaged over the classes."""
        window = self.encoder.architecture.window
        accuracies = []
        for class_index, forest in enumerate(class_forests):
            forest = forest.take(np.flatnonzero(forest.tree_sizes < window))
            if len(forest):
                rule_accuracies = rule_baseline.compute_rule_accuracy(forest)
                accuracies.append(
                    [*self._compute_accuracies(forest, class_index), *rule_accuracies]
                )
        if not accuracies:
            raise TreeembedError(f"there is no tree of fewer than {window} nodes to score")
        position, parent, tree_class, *rule_means = np.mean(accuracies, axis=0).tolist()
        is_classifier = self._settings.class_weight and len(self._class_forests) > 1
        return Scores(position, parent, tree_class if is_classifier else None, *rule_means)

    def _compute_accuracies(self, forest: Forest, class_index: int) -> list[float]:
        """Return the position, parent and class accuracies on the trees of one class."""
        correct_target_counts = np.zeros(2)
        correct_class_count = 0
        for tree_indices in split_by_token_budget(forest.tree_sizes, _INFERENCE_BATCH_NODES):
            batch = forest.take(tree_indices)
            class_indices = np.full(len(tree_indices), class_index)
            step = self._build_step(batch, class_indices, np.ones((len(batch.parents), 2), bool))
            node_logits, _ = self._compute_logits(step)
            correct_target_counts += (node_logits.argmax(2) == step.targets).sum(0).cpu().numpy()
            # The class is predicted from the inference-time vector, which may be unmasked.
            _, vectors = self._encode_step(self._build_step(batch, class_indices, None))
            correct_class_count += int((self.class_head(vectors).argmax(1) == class_index).sum())
        return [*correct_target_counts / len(forest.parents), correct_class_count / len(forest)]
