"""Commands that start a private Ray cluster, each in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import time

import psutil
import pytest

import treeembed
from tests.samples import (
    CLI_COMMAND,
    assert_same_store,
    commit_all,
    generate_python_module,
    generate_treebank,
    read_store_rows,
)

pytestmark = pytest.mark.slow

# Every Python process that Ray starts loads this. It logs and blocks connections to other hosts.
NETWORK_AUDIT_HOOK = """
import sys

def audit_event(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if host not in (None, "localhost", "::1") and not str(host).startswith("127."):
        with open({log_path!r}, "a") as log:
            print(host, sys.argv, file=log)
        raise OSError("blocked by the test")

sys.addaudithook(audit_event)
"""


def monitor_process_tree(process):
    """Return the descendants of `process` and the addresses they listen on, once it exits."""
    descendants, addresses = set(), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(process.pid)
            descendants.update(root.children(recursive=True))
            for member in [root, *root.children(recursive=True)]:
                addresses |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}
        time.sleep(1)
    return descendants, addresses


def wait_until_exited(processes, timeout):
    """Return the command lines of the processes that are still running after `timeout`."""

    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + timeout
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [process.cmdline() for process in processes if is_running(process)]


def restrict_to_one_core():
    if sys.platform == "linux":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def test_update_on_one_core_equals_the_local_store_and_stays_on_loopback(
    project, out, tmp_path, small_chunks
):
    commit_all(project)
    treeembed.index(f"file://{project}", out)
    (project / "main.py").write_text(generate_python_module(2))
    commit_all(project)
    (tmp_path / "large.conllu").write_text(generate_treebank(200, longest=30))
    inputs, log_path = [f"file://{project}", tmp_path / "large.conllu"], tmp_path / "connections"
    (tmp_path / "sitecustomize.py").write_text(NETWORK_AUDIT_HOOK.format(log_path=str(log_path)))
    with subprocess.Popen(
        [*CLI_COMMAND, "index", *inputs, "--out", out, "--engine", "ray", "--format", "jsonl"],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"},
        preexec_fn=restrict_to_one_core,
        stdout=subprocess.PIPE,
    ) as process:
        descendants, addresses = monitor_process_tree(process)
        assert (process.returncode, json.load(process.stdout)["engine"]) == (0, "ray")
    assert not log_path.exists()
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert wait_until_exited(descendants, timeout=30) == []
    assert read_store_rows(out, "id, filename").filename.nunique() > 2
    treeembed.index(inputs, tmp_path / "local", engine="local")
    assert_same_store(out, tmp_path / "local")


def test_killed_training_leaves_no_process_and_resumes(project, out, tmp_path, run_cli):
    (project / "a.conllu").write_text(generate_treebank(100))
    model = tmp_path / "mine"
    arguments = ["train", project, "--out", model, "--workers", "2", "--groups", "2"]
    arguments += ["--steps", "30", "--checkpoint-every", "5", "--format", "jsonl"]
    with subprocess.Popen([*CLI_COMMAND, *arguments]) as process:
        deadline = time.monotonic() + 240
        while len(list(model.glob("checkpoints/*/progress.json"))) < 2:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert wait_until_exited(descendants, timeout=30) == []
    result = subprocess.run([*CLI_COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    training = json.loads(result.stdout)
    assert 0 < training["resumed_at"] < training["steps"] == 30
    assert treeembed.index(project, out, model=model).info().model == "mine"
    status, _, stderr = run_cli(*arguments, "--seed", "1")
    assert (status, "seed" in stderr) == (2, True)
