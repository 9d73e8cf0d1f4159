import numpy as np
import ot
import pytest
import torch
from scipy.special import xlogy

from treeembed import TreeembedError
from treeembed.distances import sinkhorn


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def convert_array(request):
    return request.param


def make_point_clouds(seed, sizes=(70, 50), shift=1.0):
    rng = np.random.default_rng(seed)
    x, y = (rng.normal(size=(size, 6)) * [5, 1, 1, 1, 1, 1] for size in sizes)
    return torch.tensor(x).float(), torch.tensor(y + shift).float()


def solve_with_pot(costs, regularization, a=None, b=None):
    costs = costs.double().numpy()
    a, b = (
        ot.unif(point_count) if masses is None else masses
        for masses, point_count in zip((a, b), costs.shape, strict=True)
    )
    plan = ot.sinkhorn(a, b, costs, regularization, "sinkhorn_log", 100_000, stopThr=1e-8)
    cost = (plan * costs).sum()
    return cost, cost + regularization * xlogy(plan, plan / np.outer(a, b)).sum()


@pytest.mark.slow
@pytest.mark.parametrize("regularization", [3.0, 0.3, 0.06])
def test_solve_transport_matches_pot(regularization, convert_array):
    costs = torch.stack(
        [torch.cdist(*make_point_clouds(seed, shift=4 * seed)) for seed in range(4)]
    )
    actual = sinkhorn.solve_transport(convert_array(costs), regularization)
    expected = np.array([solve_with_pot(matrix, regularization) for matrix in costs])
    np.testing.assert_allclose(np.column_stack(actual[:2]), expected, rtol=1e-3)


def test_solve_transport_approaches_exact_cost_at_small_regularization(convert_array):
    costs = torch.cdist(*make_point_clouds(0))
    actual = sinkhorn.solve_transport(convert_array(costs[None]), 3e-4)
    assert actual.cost.item() == pytest.approx(ot.emd2([], [], costs.double().numpy()), rel=1e-3)


@pytest.mark.slow
def test_solve_transport_in_blocks_matches_pot_with_nonuniform_masses(monkeypatch, convert_array):
    monkeypatch.setitem(sinkhorn._BLOCK_CELLS, "cpu", 500)
    monkeypatch.setattr(sinkhorn, "_PILOT_POINT_COUNT", 20)
    (x, y), rng = make_point_clouds(1), np.random.default_rng(0)
    a, b = rng.dirichlet(np.ones(len(x))), rng.dirichlet(np.ones(len(y)))
    actual = sinkhorn.solve_transport_in_blocks(convert_array(x), convert_array(y), 0.1, a, b)
    np.testing.assert_allclose(
        np.concatenate(actual[:2]), solve_with_pot(torch.cdist(x, y), 0.1, a, b), rtol=1e-3
    )


def test_solve_transport_raises_without_convergence(monkeypatch):
    monkeypatch.setattr(sinkhorn, "MAX_ITERATIONS", 3)
    with pytest.raises(TreeembedError, match="did not converge"):
        sinkhorn.solve_transport(torch.cdist(*make_point_clouds(0))[None], 0.01)
