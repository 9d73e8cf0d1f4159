"""The Ray executor beside the local one. The tests share one Ray session."""

import logging
import os
from functools import partial

import pyarrow.parquet as pq
import pytest
import ray
import torch

import treeembed
from benchmarks.nodes import wait_until
from tests.conftest import set_s3_environment
from tests.samples import assert_same_store, generate_function_families, generate_treebank
from treeembed.clone_detection import join
from treeembed.execution import actor_pool
from treeembed.execution.local_executor import LocalExecutor
from treeembed.execution.ray_executor import RayExecutor
from treeembed.execution.ray_session import open_ray_session
from treeembed.execution.stage import ExpandingStage, Resources, Stage
from treeembed.readers import isolation
from treeembed.storage.object_client import connect_object_store

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray_session")]

ONE_CPU = Resources(cpus=1)


@pytest.fixture(scope="module", autouse=True)
def ray_session(s3_endpoint):
    """A private cluster that is told it has a GPU, which PyTorch need not find."""
    with pytest.MonkeyPatch.context() as patch:
        set_s3_environment(patch, s3_endpoint)
        patch.setattr(ray, "init", partial(ray.init, num_gpus=1))
        with open_ray_session(None):
            yield


@pytest.fixture
def forbid_driver_parsing(monkeypatch):
    """Return a function after whose call only Ray's workers can parse source code."""

    def raise_error(*arguments, **options):
        raise AssertionError("the driver parsed a chunk")

    def forbid_parsing():
        for name in ("parse_in_subprocess", "parse_in_process"):
            monkeypatch.setattr(isolation, name, raise_error)

    return forbid_parsing


@pytest.mark.parametrize("executor_type", [LocalExecutor, RayExecutor])
def test_executor_runs_any_list_of_stages(executor_type):
    stages = [
        ExpandingStage(function=lambda count: range(count), resources=ONE_CPU),
        Stage(
            function=lambda value, factor: (value * factor, os.getpid()),
            resources=ONE_CPU,
            arguments=(10,),
        ),
    ]
    values, process_ids = zip(*executor_type().run_stages([2, 3], stages), strict=True)
    assert sorted(values) == [0, 0, 10, 10, 20]
    assert (os.getpid() in process_ids) == (executor_type is LocalExecutor)


def test_worker_error_keeps_its_type_and_logs_the_traceback(caplog):
    def reject_item(item):
        raise treeembed.TreeembedError(f"cannot process {item}")

    caplog.set_level(logging.INFO, "treeembed")
    with pytest.raises(treeembed.TreeembedError, match=r"^cannot process 7$"):
        list(RayExecutor().run_stages([7], [Stage(function=reject_item, resources=ONE_CPU)]))
    assert "in reject_item" in caplog.text


def test_clones_parse_on_workers_and_equal_the_local_result(
    tmp_path, monkeypatch, forbid_driver_parsing
):
    source = tmp_path / "a.py"
    source.write_text("".join(generate_function_families(12, 5)))
    monkeypatch.setattr(join, "_MAX_BRUTE_FORCE_CLASSES", 0)

    def detect_clones(engine):
        treeembed.clones(source, dedup=True, out=tmp_path / engine, engine=engine)
        return treeembed.clones(source, engine=engine), pq.read_table(tmp_path / engine)

    expected_groups, expected_decisions = detect_clones("local")
    forbid_driver_parsing()
    assert detect_clones("ray") == (expected_groups, expected_decisions)
    assert len(expected_groups) >= 12 and not all(expected_decisions["keep"].to_pylist())


def test_compare_parses_on_workers_and_equals_the_local_result(tmp_path, forbid_driver_parsing):
    sets = {name: tmp_path / f"{name}.py" for name in "ab"}
    for seed, path in enumerate(sets.values()):
        path.write_text("".join(generate_function_families(30, 2, seed)))
    (expected,) = treeembed.compare(sets, metric="ted", trials=1, engine="local")
    forbid_driver_parsing()
    (actual,) = treeembed.compare(sets, metric="ted", trials=1, engine="ray")
    assert actual.distance == pytest.approx(expected.distance)


def test_actor_between_task_stages_builds_the_local_store(tmp_path, monkeypatch, small_chunks):
    monkeypatch.setattr(actor_pool, "_MAX_ACTORS_PER_GPU", 0)
    (source := tmp_path / "a.conllu").write_text(generate_treebank(100))
    assert treeembed.embed(source, tmp_path / "actual").run.engine == "ray"
    treeembed.embed(source, tmp_path / "expected", engine="local")
    assert_same_store(tmp_path / "actual", tmp_path / "expected")


def test_workers_read_and_write_a_bucket(bucket):
    connect_object_store(bucket).put("in/a.conllu", generate_treebank(30).encode())
    store = treeembed.index(f"{bucket}/in", f"{bucket}/out", engine="ray")
    assert (len(store), store.info(verify=True).problems) == (30, [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without a GPU")
def test_unusable_gpu_is_an_error_and_the_failed_run_releases_it(project, out):
    with pytest.raises(treeembed.TreeembedError, match="cannot use a GPU") as retained_error:
        treeembed.embed(project, out, gpus=1)
    wait_until(lambda: ray.available_resources().get("GPU") == 1, 60)
    assert retained_error.tb is not None
    with pytest.raises(treeembed.TreeembedError, match="cannot use a GPU"):
        RayExecutor(gpu_count=1).require_usable_gpu()
