"""Kill `index` at random times: python -m benchmarks.kills ENGINE COUNT

After each kill the store must be readable, and after the rerun equal to a fresh build.
"""

import contextlib
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil

import treeembed
from tests.samples import CLI_COMMAND, generate_python_module, generate_treebank, read_store_rows

_COMPARED_COLUMNS = "id, path, start_line, parents::TEXT, labels::TEXT"


class KillOutcome(NamedTuple):
    """The store's state after a kill, and whether it was readable then and complete on a rerun."""

    state: str
    is_recovered: bool


def kill_process_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def kill_and_rerun(scratch_directory, engine, kill_count, sentence_count=40_000):
    """Kill and rerun an update that adds `sentence_count` trees, and yield each outcome."""
    source_directory = scratch_directory / "source"
    old_store_path = scratch_directory / "old"
    new_store_path = scratch_directory / "new"
    store_path = scratch_directory / "out"
    source_directory.mkdir()
    for index in range(6):
        (source_directory / f"{index}.py").write_text(generate_python_module(200, index))
    (source_directory / "kept.conllu").write_text(generate_treebank(500, 1))
    old_tree_count = len(treeembed.index(source_directory, old_store_path))
    (source_directory / "0.py").unlink()
    (source_directory / "1.py").write_text(generate_python_module(150, 9))
    (source_directory / "large.conllu").write_text(generate_treebank(sentence_count, 2, longest=40))
    new_tree_count = len(treeembed.index(source_directory, new_store_path))
    expected_rows = read_store_rows(new_store_path, _COMPARED_COLUMNS)

    command = [*CLI_COMMAND, "index", source_directory, "--out", store_path, "--engine", engine]

    def start_update(is_first_run):
        shutil.rmtree(store_path, ignore_errors=True)
        if not is_first_run:
            shutil.copytree(old_store_path, store_path)
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    start_time = time.perf_counter()
    assert start_update(is_first_run=False).wait() == 0
    update_seconds = time.perf_counter() - start_time
    rng = random.Random(0)
    for kill_index in range(kill_count):
        is_first_run = kill_index % 4 == 3
        process = start_update(is_first_run)
        # Most writes happen late in a run, so the delay is biased towards its end.
        time.sleep(update_seconds * rng.random() ** 0.5)
        kill_process_tree(process)
        state = "no store yet"
        is_readable = is_first_run
        if (store_path / "manifest.json").exists():
            store = treeembed.Store(store_path)
            state = {old_tree_count: "old state", new_tree_count: "new state"}[len(store)]
            is_readable = _is_valid(store) and bool(store.search([-1, 0], exact=True))
        if any(store_path.glob("staging/*.parquet")):
            state += ", with staged shards"
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        has_expected_rows = read_store_rows(store_path, _COMPARED_COLUMNS).equals(expected_rows)
        is_complete = has_expected_rows and _is_valid(treeembed.Store(store_path))
        yield KillOutcome(state, is_readable and is_complete)


def _is_valid(store):
    return not store.info(verify=True).problems


def main(engine, kill_count):
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch_directory:
        for outcome in kill_and_rerun(Path(scratch_directory), engine, kill_count):
            counts.update(["passed" if outcome.is_recovered else "FAILED", outcome.state])
            print(dict(counts), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
