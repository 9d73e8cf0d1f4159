"""The CUDA code paths, compared with float32 PyTorch on the CPU and with POT."""

import copy

import numpy as np
import ot
import pytest
import torch

import treeembed
from tests.samples import assert_close, generate_python_module, generate_treebank
from treeembed import Forest
from treeembed.common.devices import can_use_triton
from treeembed.distances import sinkhorn
from treeembed.models import encoder as encoder_module
from treeembed.models.config import Model
from treeembed.models.encoder import create_encoder
from treeembed.models.torch_embedder import TorchEmbedder, load_encoder

CUDA = torch.device("cuda")


@pytest.fixture(scope="module")
def forest():
    long_function = "def f():\n" + "    a = b + call(1)\n" * 300
    sentences = treeembed.read(generate_treebank(2000, longest=90)).forest
    functions = treeembed.read(generate_python_module(300) + long_function, "python").forest
    return Forest.concat([sentences, functions])


def test_triton_is_available():
    assert can_use_triton(CUDA)


@pytest.mark.parametrize("uses_triton", [True, False])
@pytest.mark.parametrize("model_name", ["search", "paper"])
def test_shipped_model_matches_cpu(forest, model_name, uses_triton, monkeypatch):
    model = Model.load(model_name)
    expected = TorchEmbedder(load_encoder(model)).embed_forest(forest)
    if not uses_triton:
        monkeypatch.setattr(encoder_module, "can_use_triton", lambda device: False)
    assert_close(TorchEmbedder.from_model(model).embed_forest(forest), expected)
    assert_close(TorchEmbedder.from_model(model).embed_forest(forest.take([0])), expected[:1])


@pytest.mark.parametrize("pooling", ["summing-vector", "tree-vector", "mean"])
def test_kernels_support_sizes_that_are_not_powers_of_two(forest, pooling):
    overrides = {"width": 150, "dimension": 150, "heads": 3, "head_width": 10, "pooling": pooling}
    encoder = create_encoder(Model.load("paper").config.architecture.model_copy(update=overrides))
    generator = torch.Generator().manual_seed(0)
    for parameter in encoder.parameters():
        parameter.data.normal_(std=0.2, generator=generator)
    actual = TorchEmbedder(copy.deepcopy(encoder).to(CUDA)).embed_forest(forest)
    np.testing.assert_allclose(actual, TorchEmbedder(encoder).embed_forest(forest), atol=2e-3)


def test_embedding_recovers_from_out_of_memory(forest):
    model = Model.load("paper")
    large_forest = treeembed.read(generate_treebank(20_000, longest=60)).forest
    expected = TorchEmbedder.from_model(model).embed_forest(large_forest)
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + (256 << 20)
    failure_count = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        actual = TorchEmbedder.from_model(model).embed_forest(large_forest)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failure_count
    assert_close(actual, expected)


def solve_with_pot(costs, regularization, a, b):
    arguments = a, b, costs.double(), regularization, "sinkhorn_log", 20_000
    return (ot.sinkhorn(*arguments, stopThr=1e-6) * costs).sum().item()


@pytest.mark.parametrize("regularization", [3.0, 0.06])
@pytest.mark.parametrize("shape", [(70, 50), (130, 1100), (3, 9000)])
def test_sinkhorn_matches_pot(shape, regularization):
    generator = torch.Generator(CUDA).manual_seed(0)
    x, y = (torch.randn(4, size, 6, device=CUDA, generator=generator) for size in shape)
    costs = torch.cdist(x, y + torch.arange(4, device=CUDA)[:, None, None])
    a, b = (0.1 + torch.rand(size, device=CUDA, generator=generator).double() for size in shape)
    expected = [
        solve_with_pot(matrix, regularization, a / a.sum(), b / b.sum()) for matrix in costs
    ]
    actual = sinkhorn.solve_transport(costs, regularization, a, b).cost
    np.testing.assert_allclose(actual.cpu(), expected, rtol=1e-3)
    blockwise_cost = sinkhorn.solve_transport_in_blocks(
        x[0], y[0], regularization, a.cpu(), b.cpu()
    ).cost
    assert blockwise_cost.item() == pytest.approx(expected[0], rel=1e-3)
