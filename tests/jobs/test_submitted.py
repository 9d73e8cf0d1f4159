"""Jobs on a real cluster of several nodes, with a real Prometheus. The tests share the cluster."""

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
import urllib.parse
import urllib.request

import psutil
import pytest
import yaml

import treeembed
from benchmarks.kills import kill_process_tree
from benchmarks.nodes import LocalCluster, find_free_ports, find_processes, wait_until
from tests.conftest import PROJECT, find_tool, skip_unless_ci
from tests.samples import (
    assert_same_store,
    generate_treebank,
    parse_json_output,
    run_cli_subprocess,
)
from treeembed.storage.backend import open_storage

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]

BUSY_ACTOR_TITLE = "_StageActor)).submit"
DRIVER_MODULE = "treeembed.cli.driver"
CHUNK_BYTES = "100000"


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("TREEEMBED_CHUNK_BYTES", CHUNK_BYTES)
        # The paths of Ray's sockets must be short.
        nodes = stack.enter_context(
            LocalCluster(stack.enter_context(tempfile.TemporaryDirectory()))
        )
        patch.setenv("RAY_AUTH_TOKEN", nodes.token)
        nodes.workers = [nodes.add_worker(), nodes.add_worker()]
        yield nodes


@pytest.fixture(scope="module")
def corpus(cluster, tmp_path_factory):
    """A directory with `input`, of about 20 shards, and its locally built store `expected`."""
    directory = tmp_path_factory.mktemp("corpus")
    (directory / "input").mkdir()
    text = generate_treebank(700, longest=30)
    for index in range(12):
        (directory / f"input/{index}.conllu").write_text(text.replace("\tdet\t", f"\tdet{index}\t"))
    treeembed.index(directory / "input", directory / "expected", engine="local")
    return directory


def write_job(directory, **content):
    (directory / "job.yaml").write_text(yaml.safe_dump(content))
    return directory / "job.yaml"


def submit_index_job(cluster, corpus, store_path, **content):
    index = {"inputs": str(corpus / "input"), "out": str(store_path)}
    return treeembed.submit(write_job(store_path.parent, index=index, **content), cluster.address)


def wait_for_results(run_cli, submission):
    """Return the standard output and the log of `submission`, which must succeed."""
    status, stdout, stderr = run_cli(
        "status", submission.id, "--address", submission.address, "--follow"
    )
    assert status == 0, stderr
    return stdout, stderr


@contextlib.contextmanager
def run_server(*arguments):
    with subprocess.Popen(list(map(str, arguments)), stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture
def prometheus(cluster, tmp_path):
    """Run the shipped configuration with this cluster's token, files and ports."""
    address, gateway = (f"127.0.0.1:{port}" for port in find_free_ports(2))
    config = (PROJECT / "cluster/prometheus/prometheus.yml").read_text()
    replacements = {
        "/tmp/ray": cluster.directory / "ray",
        "/etc/prometheus": tmp_path,
        "localhost:9091": gateway,
        "15s": "1s\n  evaluation_interval: 1s",
    }
    for original, replacement in replacements.items():
        config = config.replace(original, str(replacement))
    (tmp_path / "prometheus.yml").write_text(config)
    (tmp_path / "ray-token").write_text(cluster.token)
    shutil.copy(PROJECT / "cluster/prometheus/alerts.yml", tmp_path)
    flags = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"

    def run_query(query):
        with contextlib.suppress(OSError):
            url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
            with urllib.request.urlopen(url) as response:
                return json.load(response)["data"]["result"]

    with (
        run_server(find_tool("prometheus"), *flags, f"--web.listen-address={address}"),
        run_server(
            find_tool("prometheus-pushgateway"),
            f"--web.listen-address={gateway}",
            "--persistence.file=",
        ),
    ):
        yield run_query, f"http://{gateway}"


def suspend_busy_actor(nodes):
    """Suspend an actor during a task, so that the job cannot end. Return it and its node."""
    for node in nodes:
        for actor in find_processes(node, BUSY_ACTOR_TITLE):
            with contextlib.suppress(psutil.NoSuchProcess):
                actor.suspend()
                if BUSY_ACTOR_TITLE in " ".join(actor.cmdline()):
                    return actor, node
                actor.resume()
    return None


def test_submit_recovers_from_actor_failure_and_fills_every_dashboard_panel(
    cluster, corpus, out, run_cli, prometheus
):
    run_query, gateway = prometheus
    submission = submit_index_job(cluster, corpus, out, metrics={"pushgateway": gateway})
    actor, _ = wait_until(lambda: suspend_busy_actor(cluster.workers))
    actor.kill()
    _, log = wait_for_results(run_cli, submission)
    assert re.search(r"^\d{4}-\d\d-\d\d .* INFO stage embed: [\d.]+ s$", log, re.MULTILINE)
    assert_same_store(out, corpus / "expected")
    query = generate_treebank(3, 5)
    actual, expected = (
        treeembed.Store(path).search(query, exact=True) for path in (out, corpus / "expected")
    )
    assert actual == expected

    wait_until(lambda: run_query("treeembed_exit_status == 0"), 20)
    for panel in json.loads((PROJECT / "cluster/grafana-dashboard.json").read_bytes())["panels"]:
        expression = panel["targets"][0]["expr"].replace("$job", "job")
        assert run_query(f"last_over_time(({expression})[5m:1s])"), expression
    assert run_query("ALERTS") == []


def test_submit_resumes_after_driver_failure(cluster, corpus, out, run_cli):
    submission = submit_index_job(cluster, corpus, out)
    staged_shards = wait_until(lambda: list(out.glob("staging/*.parquet")))
    for driver in find_processes(cluster.head, DRIVER_MODULE):
        driver.kill()
    assert submission.wait(progress=False).exit_status == 2
    assert not (out / "manifest.json").exists()
    job_path = out.parent / "job.yaml"
    (summary,) = parse_json_output(
        run_cli("submit", job_path, "--address", cluster.address, "--format", "jsonl")
    )
    assert summary["engine"] == "ray"
    assert summary["embedded"] < summary["trees"]
    assert (out / "trees" / staged_shards[0].name).exists()
    assert_same_store(out, corpus / "expected")


def test_submit_rejects_a_store_that_another_run_has_locked(cluster, corpus, out):
    treeembed.embed(corpus / "input/0.conllu", out, engine="local")
    with open_storage(str(out)).acquire_lock():
        submission = submit_index_job(cluster, corpus, out)
        assert submission.wait(progress=False).exit_status == 2
    assert treeembed.Store(out).info().files == 1


def test_alerts_fire_for_a_failure_a_stale_source_and_many_rejects(prometheus, project, tmp_path):
    run_query, gateway = prometheus
    metrics = {"pushgateway": gateway}
    (tmp_path / "a.conllu").write_text(generate_treebank(5) + "1\tbroken\n\n" * 9)
    index = {"inputs": ["project", "a.conllu"], "out": "store"}
    job_path = write_job(tmp_path, index=index, metrics=metrics)
    treeembed.run(job_path)
    shutil.rmtree(project)
    assert treeembed.run(job_path).status == 1
    with pytest.raises(treeembed.TreeembedError):
        treeembed.run(write_job(tmp_path, name="other", clones={"inputs": "no"}, metrics=metrics))

    def list_alert_names():
        return {alert["metric"]["alertname"] for alert in run_query("ALERTS") or ()}

    wait_until(lambda: len(list_alert_names()) == 3, 20)


def test_training_recovers_from_worker_failure_and_reaches_the_loss_of_one_worker(
    cluster, tmp_path, run_cli
):
    """Runs the shipped multi-GPU job, reduced in size and moved to CPUs."""
    from treeembed.common.progress import Progress
    from treeembed.config.specs import TrainSpec
    from treeembed.models.config import Model
    from treeembed.training.corpus import read_corpus
    from treeembed.training.trainer import Trainer

    steps = yaml.safe_load((PROJECT / "jobs/train-gpus.yaml").read_bytes())["steps"]
    options = {"recipe": "paper", "width": 32, "steps": 150, "checkpoint_every": 25, "groups": 16}
    steps[0]["train"] |= options | {"workers": 2, "gpus": None}
    steps[1]["index"]["gpus"] = None
    (tmp_path / "corpus").mkdir()
    for seed in range(2):
        (tmp_path / f"corpus/{seed}.conllu").write_text(generate_treebank(150, seed))
    job_path = write_job(tmp_path, steps=steps)
    _, job_id, _ = run_cli(
        "submit", job_path, "--address", cluster.address, "--format=jsonl", "--detach"
    )
    submission = treeembed.Submission(cluster.address, json.loads(job_id)["id"])
    wait_until(lambda: list(tmp_path.glob("model/checkpoints/*/progress.json")))
    next(
        worker for node in cluster.workers for worker in find_processes(node, "RayTrainWorker")
    ).kill()
    training, indexing = map(json.loads, wait_for_results(run_cli, submission)[0].splitlines())
    assert (training["steps"], indexing["trees"], training["scores"]["rule_parent"]) == (
        150,
        300,
        1,
    )

    spec = TrainSpec(inputs=tmp_path / "corpus", out="unused", **options)
    architecture = Model.load(tmp_path / "model").config.architecture
    trainer = Trainer(read_corpus(spec, Progress(False)).build_recipe(spec, architecture), 150, 0)
    for _ in range(6):
        trainer.run_round(25)
    assert training["loss"] == pytest.approx(trainer.loss, rel=0.01)


def test_submit_recovers_from_node_failure(cluster, corpus, out, run_cli):
    submission = submit_index_job(cluster, corpus, out)
    _, node = wait_until(lambda: suspend_busy_actor(cluster.workers))
    cluster.workers.remove(node)
    kill_process_tree(node)
    wait_for_results(run_cli, submission)
    assert_same_store(out, corpus / "expected")


@pytest.fixture
def submit_failing_job(cluster, run_cli, tmp_path):
    def submit_job(**content):
        job_path = write_job(tmp_path, **content)
        status, _, log = run_cli("submit", job_path, "--address", cluster.address)
        assert status == 2, log
        return log

    return submit_job


def test_failed_job_logs_its_versions_the_cluster_and_the_cause(project, submit_failing_job):
    log = submit_failing_job(embed={"inputs": "project", "out": "store", "gpus": 2})
    assert f"INFO treeembed {treeembed.__version__}, Python" in log
    assert re.search(r"INFO Ray [\d.]+: \d worker nodes?, \d CPUs, 0 GPUs", log)
    assert "needs 2 GPUs" in log
    assert "Traceback" not in log


def test_client_uses_the_current_token_after_another(cluster, run_cli, monkeypatch):
    arguments = "status", "none", "--address", cluster.address
    with monkeypatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", "0" * 32)
        assert "needs the cluster's token" in run_cli(*arguments)[2]
    assert "there is no job none" in run_cli(*arguments)[2]


def test_stop_ends_a_job_and_rejects_an_unknown_id(cluster, corpus, out, run_cli):
    assert "there is no job none" in run_cli("stop", "none", "--address", cluster.address)[2]
    submission = submit_index_job(cluster, corpus, out)
    assert "stopped" in run_cli("stop", submission.id, "--address", cluster.address)[1]


def test_submit_requires_the_token(cluster, project, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    job_path = write_job(tmp_path, embed={"inputs": "project", "out": "store"})
    result = run_cli_subprocess("submit", job_path, "--address", cluster.address)
    assert (result.returncode, "needs the cluster's token" in result.stderr) == (2, True)


def test_submit_rejects_paths_that_a_node_cannot_access(
    cluster, project, tmp_path, submit_failing_job
):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        skip_unless_ci("requires mount namespaces")
    (unshared := tmp_path / "unshared").mkdir()
    node = cluster.add_worker(hidden_directory=unshared)
    log = submit_failing_job(embed={"inputs": "project", "out": "unshared/store"})
    assert "cannot access" in log
    assert "worker error:" in log
    assert not list(unshared.iterdir())
    shutil.copytree(project, unshared / "project")
    assert "cannot access" in submit_failing_job(
        embed={"inputs": "unshared/project", "out": "store"}
    )
    kill_process_tree(node)
