"""Initialize a model without attention: python training/remove_attention.py MODEL OUT INPUT...

The token table is fitted to the node states after MODEL's attention layers, and the head keeps its
most active hidden units. Both fits are least squares, on a sample of each INPUT. The result is the
`--init` of `train_shipped.py`.
"""

import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import treeembed
from treeembed.models.batching import pack_batch
from treeembed.models.config import (
    CONFIG_FILE,
    SEARCH_ARCHITECTURE,
    WEIGHTS_FILE,
    Model,
    ModelConfig,
)
from treeembed.models.encoder import create_encoder
from treeembed.models.inputs import compute_node_inputs
from treeembed.models.torch_embedder import load_encoder
from treeembed.training.search_recipe import MAX_TRAINING_NODES

TREES_PER_INPUT = 1500
BATCH_TREE_COUNT = 256
BACKFITTING_PASSES = 3
# A token's correction is shrunk as if it had this many more nodes with no residual.
PRIOR_NODE_COUNT = 5
RIDGE_PENALTY = 1e-4


def sample_batches(inputs, architecture):
    rng = np.random.default_rng(0)
    for item in inputs:
        forest = treeembed.read(item).forest
        indices = rng.permutation(np.flatnonzero(forest.tree_sizes <= MAX_TRAINING_NODES))
        indices = indices[:TREES_PER_INPUT]
        node_inputs = compute_node_inputs(forest, architecture)
        for start in range(0, len(indices), BATCH_TREE_COUNT):
            batch_indices = indices[start : start + BATCH_TREE_COUNT]
            yield pack_batch(node_inputs, batch_indices, architecture, torch.device("cpu"))


def solve_least_squares(features, targets):
    gram = (features.T @ features).double()
    gram += RIDGE_PENALTY * gram.diagonal().mean() * torch.eye(len(gram))
    return torch.linalg.solve(gram, (features.T @ targets).double()).float()


def fit_node_states(student, teacher, batches):
    """Add to the student's input embeddings the additive part of what the layers compute."""
    residuals = torch.cat(
        [
            (teacher.compute_states(batch) - student.compute_states(batch))[batch.slots]
            for batch in batches
        ]
    )
    tokens = torch.cat([batch.tokens.flatten(0, 1)[batch.slots] for batch in batches]).long()
    features = torch.cat([batch.numeric_features.flatten(0, 1)[batch.slots] for batch in batches])
    features = torch.nn.functional.pad(features, (0, 1), value=1)
    for _ in range(BACKFITTING_PASSES):
        solution = solve_least_squares(features, residuals)
        student.numbers.weight += solution[:-1].T
        student.numbers.bias += solution[-1]
        residuals.addmm_(features, solution, alpha=-1)
        for column in tokens.T.contiguous():
            counts = torch.bincount(column, minlength=len(student.tokens)) + PRIOR_NODE_COUNT
            means = (
                torch.zeros_like(student.tokens).index_add_(0, column, residuals) / counts[:, None]
            )
            student.tokens += means
            residuals -= means[column]


def fit_head(student, teacher, batches):
    """Keep the teacher's hidden units that contribute most, and refit both output projections."""
    captured = []
    student.direct.register_forward_pre_hook(lambda _, arguments: captured.append(arguments[0]))
    pooled_parts, target_parts = [], []
    for batch in batches:
        student(batch)
        pooled_parts.append(torch.cat(captured)[: len(batch.tree_sizes)])
        captured.clear()
        target_parts.append(teacher(batch) / batch.tree_sizes[:, None].sqrt())
    pooled, targets = torch.cat(pooled_parts), torch.cat(target_parts)
    hidden = teacher.head[0](pooled).relu()
    nonlinear_parts = hidden - pooled @ solve_least_squares(pooled, hidden)
    contributions = nonlinear_parts.norm(dim=0) * teacher.head[2].weight.norm(dim=0)
    units = contributions.topk(student.architecture.hidden).indices
    student.head[0].weight.copy_(teacher.head[0].weight[units])
    student.head[0].bias.copy_(teacher.head[0].bias[units])
    features = torch.cat([pooled, hidden[:, units]], dim=1)
    prior = torch.cat([teacher.direct.weight, teacher.head[2].weight[:, units]], dim=1)
    solution = prior + solve_least_squares(features, targets - features @ prior.T).T
    student.direct.weight.copy_(solution[:, : pooled.shape[1]])
    student.head[2].weight.copy_(solution[:, pooled.shape[1] :])
    return 1 - (targets - features @ solution.T).var(dim=0).sum() / targets.var(dim=0).sum()


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    model_name, output_directory, *input_names = sys.argv[1:]
    torch.set_grad_enabled(False)
    teacher_encoder = load_encoder(Model.load(model_name)).eval()
    student_encoder = create_encoder(SEARCH_ARCHITECTURE).eval()
    student_encoder.tokens.copy_(teacher_encoder.tokens)
    student_encoder.numbers.load_state_dict(teacher_encoder.numbers.state_dict())
    sampled_batches = list(sample_batches(input_names, SEARCH_ARCHITECTURE))
    fit_node_states(student_encoder, teacher_encoder, sampled_batches)
    explained_variance = fit_head(student_encoder, teacher_encoder, sampled_batches)
    print(f"explained variance: {explained_variance:.4f}")
    path = Path(output_directory)
    path.mkdir(parents=True)
    config = ModelConfig(name=path.name, architecture=SEARCH_ARCHITECTURE)
    (path / CONFIG_FILE).write_text(config.model_dump_json(indent=1))
    safetensors.torch.save_file(student_encoder.state_dict(), path / WEIGHTS_FILE)
