"""Encoder and training throughput, with stock PyTorch as the baseline. Uses a GPU if available."""

import time
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import treeembed
from benchmarks.synthetic import generate_conllu
from benchmarks.timing import STANDARD_LIBRARY
from treeembed.common.devices import select_device, select_dtype
from treeembed.config.specs import PaperSettings
from treeembed.models.batching import pack_batch, split_by_token_budget
from treeembed.models.config import Model
from treeembed.models.encoder import create_encoder
from treeembed.models.inputs import compute_node_inputs
from treeembed.models.torch_embedder import load_encoder
from treeembed.training import search_recipe
from treeembed.training.paper_recipe import PaperRecipe
from treeembed.training.trainer import Trainer

DEVICE = select_device()
DTYPE = select_dtype(DEVICE)
IS_GPU = DEVICE.type == "cuda"
STEP_COUNT = 20 if IS_GPU else 8


class BaselineEncoder(nn.Module):
    """An `nn.TransformerEncoder` with the dimensions of `architecture`, on padded batches."""

    def __init__(self, architecture):
        super().__init__()
        sizes = architecture.width, architecture.heads, architecture.feedforward
        layer = nn.TransformerEncoderLayer(*sizes, dropout=0, batch_first=True)
        self.projection = nn.Linear(10, architecture.width)
        self.layers = nn.TransformerEncoder(layer, architecture.layers, enable_nested_tensor=False)

    def forward(self, features, padding_mask):
        return self.layers(self.projection(features), src_key_padding_mask=padding_mask)


def _time_function(function):
    """Return the seconds of the fastest of three calls, after a warm-up call."""
    durations = []
    for _ in range(4):
        start_time = time.perf_counter()
        function()
        if IS_GPU:
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return min(durations[1:])


def _measure_peak_flops():
    """Return the floating-point operations per second of a large matrix multiplication."""
    size = 8192 if IS_GPU else 2048
    matrix = torch.randn(size, size, device=DEVICE, dtype=DTYPE)
    return 2 * size**3 / _time_function(lambda: functional.linear(matrix, matrix))


def _profile_function(function):
    """Return the seconds of `function`, and its FLOP/s as a fraction of the peak."""
    duration = _time_function(function)
    with FlopCounterMode(display=False) as counter:
        function()
    return duration, counter.get_total_flops() / duration / _measure_peak_flops()


def _sample_forests(treebanks_directory):
    """Yield trees that fit one block of the `paper` model, so both sides attend to all nodes."""
    packages = [STANDARD_LIBRARY / name for name in ("asyncio", "email", "idlelib", "unittest")]
    for kind, inputs, tree_count in (
        ("sentences", treebanks_directory, 8000),
        ("functions", packages, 2000),
    ):
        forest = treeembed.read(inputs or generate_conllu(50_000, 0).decode()).forest
        eligible_indices = np.flatnonzero(forest.tree_sizes < 256)
        sample_size = 25 * tree_count if IS_GPU else tree_count
        yield kind, forest.take(np.random.default_rng(0).choice(eligible_indices, sample_size))


def _build_padded_batch(forest, dtype=torch.float32):
    trees = torch.from_numpy(forest.features()).to(dtype).split(forest.tree_sizes.tolist())
    features = nn.utils.rnn.pad_sequence(trees, batch_first=True)
    padding_mask = torch.arange(features.shape[1]) >= torch.tensor(forest.tree_sizes)[:, None]
    return features.to(DEVICE), padding_mask.to(DEVICE)


def _build_encoders():
    """Return the shipped encoders and, on a GPU, a `paper` encoder of the stock pipeline's size."""
    modules = {name: load_encoder(Model.load(name)) for name in ("paper", "search")}
    if IS_GPU:
        size = {"layers": 4, "heads": 8, "head_width": 32, "feedforward": 1024}
        modules["4 x 256"] = create_encoder(modules["paper"].architecture.model_copy(update=size))
    return modules


@torch.inference_mode()
def measure_encoder(arguments, scratch_directory):
    """Time inference on prebuilt batches. The baseline uses the faster of two batch sizes."""
    token_budget = 1 << (19 if IS_GPU else 14)
    print(f"{DEVICE}, {DTYPE}: peak matmul throughput {_measure_peak_flops() / 1e9:,.0f} GFLOP/s")
    for kind, forest in _sample_forests(arguments.treebanks):
        for name, encoder in _build_encoders().items():
            duration, utilization = _profile_encoder(encoder, forest, token_budget)
            print(
                f"{kind}, {name}: {len(forest) / duration:,.0f} trees/s, {utilization:.0%} of peak"
            )
            if name != "search":
                baseline = min(
                    _time_baseline_encoder(encoder.architecture, forest, budget)
                    for budget in (token_budget, token_budget // 8)
                )
                print(
                    f"  nn.TransformerEncoder: {len(forest) / baseline:,.0f} trees/s, "
                    f"speedup {baseline / duration:.2f}x"
                )


def _profile_encoder(encoder, forest, token_budget):
    encoder.eval().to(DEVICE, DTYPE).requires_grad_(False)
    architecture = encoder.architecture
    inputs = compute_node_inputs(forest, architecture)
    batches = [
        pack_batch(inputs, indices, architecture, DEVICE)
        for indices in split_by_token_budget(
            np.diff(inputs.offsets), token_budget, architecture.window
        )
    ]
    return _profile_function(lambda: list(map(encoder, batches)))


def _time_baseline_encoder(architecture, forest, token_budget):
    encoder = BaselineEncoder(architecture).eval().to(DEVICE, DTYPE)
    batches = [
        _build_padded_batch(forest.take(indices), DTYPE)
        for indices in split_by_token_budget(forest.tree_sizes, token_budget)
    ]
    return _time_function(lambda: [encoder(*batch)[:, 0] for batch in batches])


def measure_training_step(arguments, scratch_directory):
    for kind, forest in _sample_forests(arguments.treebanks):
        _measure_paper_step(kind, forest)
        _measure_search_step(kind, forest)


def _measure_paper_step(kind, forest):
    architecture = Model.load("paper").config.architecture
    recipe = PaperRecipe(architecture, PaperSettings(class_weight=0), [forest.to_shapes()]).to(
        DEVICE
    )
    batches = [forest.take(range(32 * step, 32 * step + 32)) for step in range(STEP_COUNT)]
    trainer = Trainer(recipe, 10**6, 0)
    duration, utilization = _profile_function(lambda: trainer.run_round(STEP_COUNT))
    baseline = _time_baseline_steps(architecture, batches, _compute_prediction_loss)
    _print_step_time(f"{kind}, paper", duration, utilization, baseline)


def _measure_search_step(kind, forest):
    """Time the `search` recipe. The edit distances are precomputed for both sides."""
    architecture = Model.load("search").config.architecture
    recipe = search_recipe.SearchRecipe(create_encoder(architecture), [forest], [1.0], 16).to(
        DEVICE
    )
    steps = list(recipe.iter_steps(range(STEP_COUNT), 0, 0, 1))
    trainer = Trainer(recipe, 10**6, 0)
    duration, utilization = _profile_function(lambda: list(map(trainer.run_step, steps)))
    compute_loss = partial(_compute_ranking_loss, edit_distances=steps[0].edits.to(DEVICE))
    baseline = _time_baseline_steps(architecture, [step.trees for step in steps], compute_loss)
    _print_step_time(f"{kind}, search", duration, utilization, baseline)


def _compute_prediction_loss(logits, features, padding_mask):
    targets = features[~padding_mask][:, 1:3].long().clamp(0, 255)
    return functional.cross_entropy(logits[~padding_mask].view(-1, 256), targets.flatten())


def _compute_ranking_loss(states, features, padding_mask, edit_distances):
    vectors = (states * ~padding_mask[..., None]).sum(dim=1) / 100
    return search_recipe.compute_ranking_loss(vectors, edit_distances)


def _time_baseline_steps(architecture, forests, compute_loss):
    encoder = BaselineEncoder(architecture).to(DEVICE)
    output_size = architecture.dimension if architecture.uses_labels else 2 * architecture.window
    head = nn.Linear(architecture.width, output_size).to(DEVICE)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], 3e-4)

    def run_steps():
        for batch in map(_build_padded_batch, forests):
            compute_loss(head(encoder(*batch)), *batch).backward()
            optimizer.step()
            optimizer.zero_grad()

    return _time_function(run_steps)


def _print_step_time(name, duration, utilization, baseline_duration):
    print(
        f"{name}: {duration / STEP_COUNT * 1000:.1f} ms "
        f"against {baseline_duration / STEP_COUNT * 1000:.1f} ms, "
        f"{baseline_duration / duration:.2f}x, {utilization:.0%} of peak",
        flush=True,
    )
