"""Sizing of the actor pool that runs a stateful stage on a Ray cluster."""

import math
from typing import NamedTuple

import ray

from treeembed.execution.ray_session import get_max_capacity, list_worker_nodes
from treeembed.execution.stage import Resources

_CPU_ACTORS_PER_CORE = 0.75
_MAX_CPU_COUNT = 100_000
# A GPU idles while its actor prepares a batch, so it gets several if there are cores to feed them.
_CORES_PER_GPU_ACTOR = 4
_ACTOR_COUNTS_PER_GPU = (1, 2, 4)
# Each actor has its own CUDA context, of about 0.5 GB.
_MAX_ACTORS_PER_GPU = 16
# Ray counts resources in these fractions of 1.
_RESOURCE_UNITS = 10_000


class ActorPool(NamedTuple):
    """Ray Data requests nodes from an autoscaler by growing from `initial_size` to `max_size`.

    With `runs_all_stages`, each actor also runs the stages before and after the stateful one, so
    that no intermediate item is transferred. Otherwise those run as tasks.
    """

    min_size: int
    initial_size: int
    max_size: int
    gpus_per_actor: float = 0
    runs_all_stages: bool = False


def plan_actor_pool(resources: Resources, requested_gpu_count: int | None) -> ActorPool:
    """Size the pool. Without `requested_gpu_count`, it uses the GPUs that the cluster has now."""
    pool = _plan_largest_pool(resources.can_use_gpu, requested_gpu_count)
    max_size = math.ceil(min(pool.max_size, max(resources.max_workers, 1)))
    return pool._replace(
        min_size=min(pool.min_size, max_size),
        initial_size=min(pool.initial_size, max_size),
        max_size=max_size,
    )


def _plan_largest_pool(can_use_gpu: bool, requested_gpu_count: int | None) -> ActorPool:
    cluster_resources = ray.cluster_resources()
    present_gpu_count = int(cluster_resources.get("GPU", 0))
    cpu_count, max_cpu_count = (
        max(1, int(min(count, _MAX_CPU_COUNT)))
        for count in (cluster_resources.get("CPU", 1), get_max_capacity("CPU"))
    )
    # Ray spreads actors evenly over nodes, so those that run every stage need identical nodes.
    node_shapes = {(node["CPU"], node.get("GPU", 0)) for node in list_worker_nodes().values()}
    is_uniform = cpu_count == max_cpu_count and len(node_shapes) == 1
    gpu_count = (requested_gpu_count or present_gpu_count) if can_use_gpu else 0
    if not gpu_count:
        if is_uniform:
            return ActorPool(cpu_count, cpu_count, cpu_count, runs_all_stages=True)
        size = round(cpu_count * _CPU_ACTORS_PER_CORE)
        return ActorPool(size, size, round(max_cpu_count * _CPU_ACTORS_PER_CORE))
    cores_per_gpu = cpu_count // gpu_count
    if is_uniform and gpu_count == present_gpu_count and 1 <= cores_per_gpu <= _MAX_ACTORS_PER_GPU:
        size = cores_per_gpu * gpu_count
        gpus_per_actor = _RESOURCE_UNITS // cores_per_gpu / _RESOURCE_UNITS
        return ActorPool(size, size, size, gpus_per_actor, runs_all_stages=True)
    # Ray would spread fractional requests for a subset of the GPUs over all of them.
    actor_limit = cores_per_gpu // _CORES_PER_GPU_ACTOR if gpu_count >= present_gpu_count else 1
    actors_per_gpu = max(count for count in _ACTOR_COUNTS_PER_GPU if count <= max(actor_limit, 1))
    initial_size = actors_per_gpu * min(gpu_count, max(1, present_gpu_count))
    return ActorPool(1, initial_size, actors_per_gpu * gpu_count, 1 / actors_per_gpu)
