"""A Ray cluster of several nodes on this machine, with the dependencies but not the package."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import treeembed
from benchmarks.kills import kill_process_tree

# Disables an editable install in every Python process of the cluster.
_SITECUSTOMIZE_SOURCE = """
import sys
sys.meta_path[:] = [
    finder for finder in sys.meta_path if "treeembed" not in getattr(finder, "__module__", "")
]
"""
# Nodes reuse the checkout's numba cache, which saves a minute of compilation per cluster.
_CACHE_LOCATOR_SOURCE = """
from numba.core.caching import InTreeCacheLocator

class Locator(InTreeCacheLocator):
    def __init__(self, function, file):
        super().__init__(function, {package!r} + file.rpartition("/treeembed")[2])
"""
# `ray start` cannot join a cluster that is bound to the loopback interface.
_WORKER_SOURCE = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
address, metrics_port, agent_port = sys.argv[1:]
ports = dict(metrics_export_port=int(metrics_port), dashboard_agent_listen_port=int(agent_port))
settings = dict(node_ip_address="127.0.0.1", num_cpus=1, object_store_memory=500_000_000)
worker_ports = dict(min_worker_port=0, max_worker_port=0)
node = Node(RayParams(gcs_address=address, **settings, **ports, **worker_ports), head=False)
print("Ray runtime started", flush=True)
time.sleep(10**6)
"""


def find_free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.2)
    return result


class LocalCluster(contextlib.ExitStack):
    """A head node without task CPUs, plus added workers. All bind to the loopback interface."""

    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self.token = secrets.token_hex(16)
        (self.directory / "ray_bootstrap_config.yaml").write_text("{}")
        (self.directory / "sitecustomize.py").write_text(_SITECUSTOMIZE_SOURCE)
        package = str(Path(treeembed.__file__).parent)
        (self.directory / "compiled.py").write_text(_CACHE_LOCATOR_SOURCE.format(package=package))
        self._environment = os.environ | {
            "NUMBA_CACHE_LOCATOR_CLASSES": "compiled.Locator",
            "HOME": str(directory),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(directory),
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled:",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_idle_worker_killing_time_threshold_ms": "60000",
            "RAY_health_check_period_ms": "1000",
            "RAY_metrics_report_interval_ms": "5000",
        }
        self._environment.pop("OMP_NUM_THREADS", None)
        flag_prefixes = [
            "",
            "dashboard-",
            "ray-client-server-",
            "metrics-export-",
            "dashboard-agent-listen-",
        ]
        ports = dict(zip(flag_prefixes, find_free_ports(len(flag_prefixes)), strict=True))
        self._gcs_port = ports[""]
        self.address = f"http://127.0.0.1:{ports['dashboard-']}"
        command = [
            "ray",
            "start",
            "--head",
            "--block",
            "--num-cpus=0",
            f"--temp-dir={directory}/ray",
        ]
        command += ["--object-store-memory=500000000", "--min-worker-port=0", "--max-worker-port=0"]
        self.head = self._start_node(
            [*command, *(f"--{prefix}port={port}" for prefix, port in ports.items())]
        )

    def add_worker(self, hidden_directory=None):
        """Add a worker with one CPU. The worker sees the directory `hidden_directory` as empty."""
        mount_command = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs none "$0" && exec "$@"',
            hidden_directory,
        ]
        command = [
            sys.executable,
            "-c",
            _WORKER_SOURCE,
            f"127.0.0.1:{self._gcs_port}",
            *find_free_ports(2),
        ]
        return self._start_node([*(mount_command if hidden_directory else []), *command])

    def _start_node(self, command):
        log_path = self.directory / f"{secrets.token_hex(4)}.log"
        with log_path.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                env=self._environment | {"PYTHONUNBUFFERED": "1"},
                cwd=self.directory,
                stdout=file,
                stderr=file,
            )
        self.callback(kill_process_tree, process)
        wait_until(
            lambda: "Ray runtime started" in log_path.read_text() or process.poll() is not None
        )
        assert process.poll() is None, log_path.read_text()
        return process


def find_processes(node, command_substring):
    """Return the descendants of `node` whose command line contains `command_substring`."""
    matches = []
    for process in psutil.Process(node.pid).children(True):
        with contextlib.suppress(psutil.Error):
            if command_substring in " ".join(process.cmdline()):
                matches.append(process)
    return matches
