"""Connecting to a Ray cluster, or starting a private one that is restricted to loopback."""

import contextlib
import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treeembed.common.errors import TreeembedError
from treeembed.common.formatting import format_count
from treeembed.common.process import override_environment
from treeembed.common.threads import get_core_count
from treeembed.common.urls import redact_argument, redact_credentials
from treeembed.execution import ray_internals

_LOOPBACK_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "NCCL_SOCKET_IFNAME": "lo",
}
_WARNING_VARIABLES = {"RAY_DISABLE_IMPORT_WARNING": "1", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
# All private clusters of this process share one token.
_PRIVATE_TOKEN = secrets.token_hex(32)
# With less, Ray Data keeps too few items in flight to occupy the cores.
_OBJECT_STORE_BYTES_PER_CORE = 512 << 20
# `read` returns when the driver's end of the pipe closes.
_WATCHDOG_SCRIPT = 'read -r _; kill -KILL "$@"; rm -rf -- "$0"'
_logger = logging.getLogger(__name__)


def has_assigned_gpu() -> bool:
    """Return True in a Ray task or actor that holds a GPU."""
    return is_ray_connected() and bool(sys.modules["ray"].get_gpu_ids())


def is_ray_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def get_max_capacity(resource: str) -> float:
    """Return the amount of `resource` that the cluster has, or that its autoscaler may provide."""
    import ray

    autoscaler_limit = ray_internals.get_autoscaler_limits().get(resource, 0)
    return max(ray.cluster_resources().get(resource, 0), autoscaler_limit)


def list_worker_nodes() -> dict[str, dict[str, float]]:
    """Return the resources of each live node that has a CPU, by node id."""
    import ray

    live_nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {node_id: resources for node_id, resources in live_nodes.items() if resources.get("CPU")}


def require_gpus(gpu_count: int) -> None:
    """Raise if the cluster can never have `gpu_count` GPUs, for which Ray would wait forever."""
    max_gpu_count = get_max_capacity("GPU")
    if gpu_count > max_gpu_count:
        raise TreeembedError(
            f"this run needs {format_count(gpu_count, 'GPU')}, "
            f"but the Ray cluster can have at most {max_gpu_count:g}"
        )


@contextlib.contextmanager
def open_ray_session(address: str | None) -> Iterator[None]:
    """Reuse the caller's Ray connection, or connect for the duration of the block.

    Args:
        address: The cluster to join. Without it or `RAY_ADDRESS`, a private cluster is started.
    """
    if is_ray_connected():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with _join_cluster(address) if address else _start_private_cluster():
        # `ray.init` replaces the SIGTERM handler with one that prints a stack trace and exits 15.
        if callable(sigterm_handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
        _log_cluster_resources()
        yield


def _log_cluster_resources() -> None:
    if _logger.isEnabledFor(logging.INFO):
        import ray

        resources = ray.cluster_resources()
        _logger.info(
            "Ray %s: %s, %g CPUs, %g GPUs",
            ray.__version__,
            format_count(len(list_worker_nodes()), "worker node"),
            resources.get("CPU", 0),
            resources.get("GPU", 0),
        )


def _build_logging_options() -> dict[str, Any]:
    """Return `ray.init` options that show Ray's and the workers' logs at the DEBUG level."""
    is_verbose = _logger.isEnabledFor(logging.DEBUG)
    level = logging.INFO if is_verbose else logging.ERROR
    return {"log_to_driver": is_verbose, "logging_level": level}


@contextlib.contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    if address.startswith(("http://", "https://", "ray://")):
        raise TreeembedError(
            "`address` must be HOST:PORT or auto, on a node of the cluster; to reach "
            f"{redact_argument(address)} from elsewhere, use `treeembed submit` with its dashboard"
        )
    with override_environment(_WARNING_VARIABLES):
        import ray

        ray_internals.forget_auth_token()
        try:
            ray.init(address, **_build_logging_options())
        except (ConnectionError, ValueError, RuntimeError) as error:
            message = f"cannot connect to Ray at {address}: {error}"
            raise TreeembedError(redact_credentials(message)) from None
        try:
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _start_private_cluster() -> Iterator[None]:
    """Start a single-node cluster that contacts no other host.

    Ray's head queries cloud metadata addresses unless its home directory has a cluster file, so it
    gets a temporary home. The workers keep the user's home, which has git's credentials.
    """
    defaults = {"RAY_AUTH_TOKEN": _PRIVATE_TOKEN}
    if not _logger.isEnabledFor(logging.DEBUG):
        # Ray's core otherwise logs advice on Ray Data's own actors as an error, in every run.
        defaults["RAY_BACKEND_LOG_LEVEL"] = "fatal"
    variables = {name: os.environ.get(name, default) for name, default in defaults.items()}
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            override_environment(_WARNING_VARIABLES | _LOOPBACK_VARIABLES | variables)
        )
        import ray

        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="treeembed-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        ray_internals.restrict_to_loopback()
        ray_internals.forget_auth_token()
        core_count = get_core_count()
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        worker_variables = {"HOME": str(Path.home())}
        stack.callback(ray.shutdown)
        with override_environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
            ray.init(
                "local",
                num_cpus=core_count,
                object_store_memory=min(
                    core_count * _OBJECT_STORE_BYTES_PER_CORE, memory_bytes // 4
                ),
                include_dashboard=False,
                runtime_env={"env_vars": worker_variables},
                **_build_logging_options(),
                **ray_internals.build_private_cluster_options(core_count),
            )
        stack.callback(_shut_down_with_workers, ray_internals.get_raylet_pid())
        stack.enter_context(_watch_for_driver_exit(home))
        yield


def _shut_down_with_workers(raylet_pid: int) -> None:
    """Shut Ray down, and kill the workers that outlive it, as one that is still starting does."""
    import psutil
    import ray

    workers = []
    with contextlib.suppress(psutil.NoSuchProcess):
        workers = psutil.Process(raylet_pid).children(recursive=True)
    ray.shutdown()
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()


@contextlib.contextmanager
def _watch_for_driver_exit(home: Path) -> Iterator[None]:
    """Kill the private cluster's agents and delete `home` if this process is killed.

    Ray's other processes exit with the driver. Its agents block on a report to the dead GCS.
    """
    import psutil

    raylet = psutil.Process(ray_internals.get_raylet_pid())
    agent_pids = [str(child.pid) for child in raylet.children()]
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG_SCRIPT, str(home), *agent_pids],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()
