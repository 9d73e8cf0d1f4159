"""The neural baselines of supplement I. Each maps the nodes' input states to output states.

`parents` has the row index of each node's parent, or -1 for a root. The nodes of a tree are
consecutive, in preorder. The modules' attribute names are keys in the cached model files.
"""

import math

import torch
from torch import nn
from torch.nn import functional

_PRIOR_DECAY = 0.7
_HEAD_COUNT = 4


def _compute_depths(parents):
    depths = torch.zeros_like(parents)
    ancestors = parents
    while (ancestors >= 0).any():
        depths += ancestors >= 0
        ancestors = torch.where(ancestors >= 0, parents[ancestors], ancestors)
    return depths


def _apply_padded(layer, rows):
    """Apply `layer` with the row count rounded up, because each new shape requires a new kernel."""
    multiple = 16 if len(rows) < 128 else 128
    return layer(functional.pad(rows, (0, 0, 0, -len(rows) % multiple)))[: len(rows)].float()


class TreeLSTM(nn.Module):
    """The child-sum TreeLSTM, computed bottom-up. It has one layer, as in the original paper.

    Attributes:
        own: Projects a node's input to the four gates.
        below: Projects a child's hidden state to the four gates.
    """

    def __init__(self, width, layers):
        super().__init__()
        self.own = nn.Linear(width, 4 * width)
        self.below = nn.Linear(width, 4 * width, bias=False)

    def forward(self, states, parents, sizes):
        width = states.shape[1]
        depths = _compute_depths(parents)
        depth_order = depths.argsort(stable=True)
        inverse_order = depth_order.argsort()
        level_sizes = depths.bincount()
        indices_in_level = inverse_order - (level_sizes.cumsum(0) - level_sizes)[depths]
        projected = _apply_padded(self.own, states.index_select(0, depth_order))
        inputs_by_level = projected.split(level_sizes.tolist())
        parents_by_level = indices_in_level[parents[depth_order]].split(level_sizes.tolist())
        hidden_by_level = []
        cells = child_parents = None
        for inputs, level_parents in zip(
            inputs_by_level[::-1], parents_by_level[::-1], strict=True
        ):
            gates, forget_inputs = inputs.split([3 * width, width], dim=1)
            retained_cells = torch.zeros_like(forget_inputs)
            if hidden_by_level:
                child_projection = _apply_padded(self.below, hidden_by_level[-1])
                child_gates, child_forget = child_projection.split([3 * width, width], dim=1)
                gates = gates.index_add(0, child_parents, child_gates)
                forget_gate = forget_inputs.index_select(0, child_parents) + child_forget
                retained_cells = retained_cells.index_add(
                    0, child_parents, forget_gate.sigmoid() * cells
                )
            input_gate, output_gate, update = gates.chunk(3, dim=1)
            cells = input_gate.sigmoid() * update.tanh() + retained_cells
            hidden_by_level.append(output_gate.sigmoid() * cells.tanh())
            child_parents = level_parents
        return torch.cat(hidden_by_level[::-1]).index_select(0, inverse_order)


class GCN(nn.Module):
    """Kipf and Welling's graph convolution, on the undirected tree with self-loops."""

    def __init__(self, width, layers):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))

    def forward(self, states, parents, sizes):
        children = (parents >= 0).nonzero()[:, 0]
        edge_sources = torch.cat([children, parents[children]])
        edge_targets = edge_sources.roll(len(children))
        degree_norms = (1 + edge_sources.bincount(minlength=len(states))).rsqrt()[:, None]
        for layer in self.layers:
            messages = states * degree_norms
            aggregated = messages.index_add(0, edge_targets, messages.index_select(0, edge_sources))
            states = _apply_padded(layer, aggregated * degree_norms).relu()
        return states


class TreeTransformer(nn.Module):
    """A transformer whose attention weights have a prior that decays with the path length."""

    def __init__(self, width, layers):
        super().__init__()
        self.layers = nn.ModuleList(_create_transformer_layer(width) for _ in range(layers))

    def forward(self, states, parents, sizes):
        tree_count = len(sizes)
        length = math.ceil(int(sizes.max()) / 16) * 16
        is_node = torch.arange(length, device=sizes.device) < sizes[:, None]
        padded_indices = is_node.flatten().nonzero()[:, 0]
        # `ancestry[tree, i, j]` is 1 if node j is node i or one of its ancestors.
        ancestry = states.new_zeros(tree_count * length, length)
        rows = padded_indices
        ancestors = torch.arange(len(states), device=sizes.device)
        while len(ancestors):
            ancestry[rows, padded_indices[ancestors] % length] = 1
            has_parent = parents[ancestors] >= 0
            rows = rows[has_parent]
            ancestors = parents[ancestors][has_parent]
        ancestry = ancestry.view(tree_count, length, length)
        depths = ancestry.sum(dim=2).float()
        path_lengths = depths[:, :, None] + depths[:, None] - 2 * (ancestry @ ancestry.mT).float()
        bias = (path_lengths * math.log(_PRIOR_DECAY)).masked_fill(~is_node[:, None], -1e9)[:, None]
        for input_projection, output_projection, feedforward in self.layers:
            projected = _apply_padded(input_projection, states)
            padded = projected.new_zeros(tree_count * length, projected.shape[1])
            padded = padded.index_copy(0, padded_indices, projected)
            by_head = padded.view(tree_count, length, 3, _HEAD_COUNT, -1)
            queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
            weights = (queries @ keys.mT / math.sqrt(keys.shape[-1]) + bias).softmax(dim=-1)
            attended = (weights @ values).transpose(1, 2).flatten(2).flatten(0, 1)
            attended = attended.index_select(0, padded_indices)
            states = states + _apply_padded(output_projection, attended)
            states = states + _apply_padded(feedforward, states)
        return states


def _create_transformer_layer(width):
    """Return the input projection, the output projection and the feedforward network."""
    feedforward = nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
    return nn.ModuleList(
        [
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
            nn.Linear(width, width),
            nn.Sequential(nn.LayerNorm(width), *feedforward),
        ]
    )
