from collections import Counter

import pytest
import ray

from treeembed.execution import actor_pool
from treeembed.execution.stage import Resources


@pytest.mark.parametrize(
    ("nodes", "max_cpu_count", "gpu_count", "max_workers", "expected"),
    [
        ([{"CPU": 8}] * 2, 16, None, 1000, (16, 16, 16, 0, True)),
        ([{"CPU": 8}] * 2, 16, None, 0.1, (1, 1, 1, 0, True)),
        ([{"CPU": 8}] * 2, 400, None, 1000, (12, 12, 300, 0, False)),
        ([{"CPU": 4}, {"CPU": 12}], 16, None, 1000, (12, 12, 12, 0, False)),
        ([{"CPU": 16, "GPU": 1}], 16, None, 1000, (16, 16, 16, 0.0625, True)),
        ([{"CPU": 12, "GPU": 4}], 12, None, 1000, (12, 12, 12, 0.3333, True)),
        ([{"CPU": 64, "GPU": 1}], 64, None, 1000, (1, 4, 4, 0.25, False)),
        ([{"CPU": 16, "GPU": 4}], 400, None, 1000, (1, 4, 4, 1, False)),
        ([{"CPU": 16, "GPU": 1}] * 4, 64, 1, 1000, (1, 1, 1, 1, False)),
        ([{"CPU": 4}], 400, 8, 1000, (1, 1, 8, 1, False)),
    ],
)
def test_pool_fits_the_cluster_and_the_input(
    nodes, max_cpu_count, gpu_count, max_workers, expected, monkeypatch
):
    monkeypatch.setattr(ray, "cluster_resources", lambda: sum(map(Counter, nodes), Counter()))
    monkeypatch.setattr(actor_pool, "list_worker_nodes", lambda: dict(enumerate(nodes)))
    monkeypatch.setattr(actor_pool, "get_max_capacity", lambda resource: max_cpu_count)
    resources = Resources(cpus=0.1, can_use_gpu=True, max_workers=max_workers)
    assert actor_pool.plan_actor_pool(resources, gpu_count) == expected
