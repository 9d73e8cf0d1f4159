"""Every use of Ray's private APIs. Review this module when the bound on Ray's version changes."""

import contextlib
from typing import Any

_MAX_IDLE_WORKERS_PER_CORE = 4
# These log routine details of each submission at INFO.
JOB_CLIENT_LOGGER_NAMES = (
    "ray.dashboard.modules.dashboard_sdk",
    "ray.dashboard.modules.job.sdk",
    "ray._private.runtime_env.packaging",
)


def get_autoscaler_limits() -> dict[str, float]:
    """Return the maximum of each resource that the cluster's autoscaler may provide."""
    from ray._private.state import state

    return state.get_max_resources_from_cluster_config() or {}


def restrict_to_loopback() -> None:
    """Make the next cluster bind to loopback. Ray reads the variable only when it is imported."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False


def forget_auth_token() -> None:
    """Make Ray read its token again. It otherwise keeps that of the first cluster that it used."""
    from ray._raylet import AuthenticationTokenLoader

    AuthenticationTokenLoader.instance().reset_cache()


def get_raylet_pid() -> int:
    """Return the process id of the raylet that this process started."""
    from ray._private import worker

    return int(worker._global_node.all_processes["raylet"][0].process.pid)


def build_private_cluster_options(core_count: int) -> dict[str, Any]:
    """Return the undocumented `ray.init` options of a single-node cluster."""
    return {
        "_system_config": {
            # Tasks take fractions of a CPU, and Ray would keep killing all but one worker per core.
            "num_workers_soft_limit": _MAX_IDLE_WORKERS_PER_CORE * core_count,
            # Prestarted workers have the private home directory, so they would never be used.
            "enable_worker_prestart": False,
            "prestart_worker_first_driver": False,
            # There is no dashboard to read metrics or task events.
            "enable_metrics_collection": False,
            "task_events_report_interval_ms": 0,
        }
    }


def kill_actors(class_name: str) -> None:
    """Kill this job's actors whose class name contains `class_name`. Ray Data hides its handles."""
    import ray

    worker = ray._private.worker.global_worker
    if not worker.connected:
        return
    for actor_id, actor in ray._private.state.actors(job_id=worker.current_job_id).items():
        if class_name in actor["ActorClassName"] and actor["State"] != "DEAD":
            # An actor whose last handle has just been released is unknown to the worker.
            with contextlib.suppress(ValueError, ray.exceptions.RayError):
                worker.core_worker.kill_actor(ray.ActorID.from_hex(actor_id), True)
