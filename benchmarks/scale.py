"""Cluster jobs and index profiles on large generated inputs."""

import contextlib
import json
import os
import time
from pathlib import Path

import psutil

import treeembed
from benchmarks.nodes import LocalCluster, find_processes

# Ray names a worker process after the task that it runs.
_COORDINATOR_TASK_NAME = "coordinate_tasks"
_DRIVER_MODULE = "treeembed.cli.driver"


def _write_generated_trees(treebanks_directory, output_directory, tree_count):
    path = output_directory / "trees.conllu"
    with path.open("w") as file:
        file.writelines(treeembed.generate("uniform", treebanks_directory, tree_count))
    return path


def _get_anonymous_megabytes(process):
    with contextlib.suppress(psutil.Error):
        memory = process.memory_info()
        return (memory.rss - memory.shared) / 1e6
    return 0


def _poll_peak_memory(submission, head, workers):
    """Wait for `submission`, and return the peak megabytes of the driver and the coordinator."""
    driver_megabytes = 0
    coordinator_megabytes = 0
    while submission.status().exit_status is None:
        for process in find_processes(head, _DRIVER_MODULE):
            driver_megabytes = max(driver_megabytes, _get_anonymous_megabytes(process))
        for worker in workers:
            for process in find_processes(worker, _COORDINATOR_TASK_NAME):
                coordinator_megabytes = max(
                    coordinator_megabytes, _get_anonymous_megabytes(process)
                )
        time.sleep(1)
    return driver_megabytes, coordinator_megabytes


def measure_submitted_job(arguments, scratch_directory):
    """Index on a head and two workers, and print the memory of the driver and the coordinator."""
    (scratch_directory / "ray").mkdir()
    job_path = scratch_directory / "job.yaml"
    with LocalCluster(scratch_directory / "ray") as cluster:
        workers = [cluster.add_worker(), cluster.add_worker()]
        os.environ["RAY_AUTH_TOKEN"] = cluster.token
        for tree_count in (200_000, 2_000_000):
            corpus = _write_generated_trees(arguments.treebanks, scratch_directory, tree_count)
            store_name = f"{tree_count}.store"
            index_step = {"inputs": corpus.name, "out": store_name}
            job_path.write_text(json.dumps({"index": index_step, "metrics": {"file": "job.prom"}}))
            start_time = time.perf_counter()
            submission = treeembed.submit(job_path, cluster.address)
            driver_megabytes, coordinator_megabytes = _poll_peak_memory(
                submission, cluster.head, workers
            )
            assert submission.status().exit_status == 0, submission.wait()
            info = treeembed.Store(scratch_directory / store_name).info()
            duration = time.perf_counter() - start_time
            print(
                f"{tree_count:,} trees: {duration:.0f} s, driver {driver_megabytes:.0f} MB,\n"
                f"  index coordinator {coordinator_megabytes:.0f} MB, "
                f"store {info.bytes:,} B, {info.index}"
            )
            lines = (scratch_directory / "job.prom").read_text().splitlines()
            print(*(f"  {line}" for line in lines if line.startswith("treeembed_")), sep="\n")


def measure_index_profiles(arguments, scratch_directory):
    """Build each index profile on 300,000 trees: the treebanks, padded with generated trees."""
    generated_path = _write_generated_trees(arguments.treebanks, scratch_directory, 225_000)
    inputs = [arguments.treebanks, generated_path]
    for name in ("exact", "balanced", "compact"):
        profile = Path(__file__).parent.parent / f"index/{name}.yaml"
        store = treeembed.index(
            inputs, scratch_directory / "store", profile=profile, progress=False
        )
        print(name, store.info().index, flush=True)
