"""End-to-end command latency and edit distance throughput, each with a baseline."""

import random
import shutil
import sys
import timeit
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.dataset

import treeembed
from benchmarks.timing import (
    JSCPD,
    STANDARD_LIBRARY,
    TREEEMBED,
    time_command,
    time_command_median,
    time_tree_sitter,
)
from tests.samples import convert_to_lists, generate_python_module
from treeembed.distances.ted import compute_edit_distances
from treeembed.loading.inline_inputs import read_item

STOCK_COMMAND = sys.executable, "-m", "benchmarks.stock_pipeline"


def create_large_model(scratch_directory):
    """Save a 4 x 256 model. One training step is enough, because weights do not affect speed."""
    corpus = {"trees": treeembed.Forest.from_parents([[-1, 0]])}
    return treeembed.Learner(corpus, layers=4, steps=1).save(scratch_directory / "4x256")


def time_stock_pipeline(input_directory, scratch_directory):
    output_directory = scratch_directory / "stock"
    duration = time_command(*STOCK_COMMAND, input_directory, output_directory)
    tree_count = pyarrow.dataset.dataset(output_directory).count_rows()
    print(f"stock pipeline: {_format_throughput(tree_count, duration)}")
    return duration


def _format_throughput(tree_count, duration):
    return f"{tree_count:,} trees in {duration:.2f} s, {tree_count / duration:,.0f} trees/s"


def measure_treebank_embedding(arguments, scratch_directory):
    store = scratch_directory / "store"
    command = TREEEMBED, "embed", arguments.treebanks, "--out", store
    time_command(*command)  # Warm up the JIT cache.
    time_embedding = partial(time_command_median, *command, output_directory=store)
    durations = {"default": time_embedding(), "--engine ray": time_embedding("--engine", "ray")}
    model_flag = "--model", create_large_model(scratch_directory)
    durations["4 x 256"] = time_embedding(*model_flag, run_count=1)
    durations["4 x 256, --engine ray"] = time_embedding(*model_flag, "--engine", "ray", run_count=1)
    for mode in ("data", "actors"):
        print(f"Ray startup, {mode}: {time_command_median(*STOCK_COMMAND, mode):.1f} s")
    stock_duration = time_stock_pipeline(arguments.treebanks, scratch_directory)
    tree_count = len(treeembed.Store(store))
    for name, duration in durations.items():
        print(
            f"{name}: {_format_throughput(tree_count, duration)}, {stock_duration / duration:.1f}x"
        )


def _copy_standard_library(target_directory):
    """Copy the standard library's Python files, and return the paths of the copies."""
    copies = []
    for file in sorted(STANDARD_LIBRARY.rglob("*.py")):
        if "site-packages" not in file.parts:
            target_path = target_directory / file.relative_to(STANDARD_LIBRARY)
            target_path.parent.mkdir(parents=True, exist_ok=True)
            copies.append(shutil.copy(file, target_path))
    return copies


def measure_stdlib_indexing(arguments, scratch_directory):
    source_directory = scratch_directory / "stdlib"
    store = scratch_directory / "store"
    files = _copy_standard_library(source_directory)
    command = TREEEMBED, "index", source_directory, "--out", store
    jscpd_duration = time_command_median(
        JSCPD, "--similarity", "--reporters", "silent", source_directory
    )
    duration = time_command_median(*command, output_directory=store)
    line_count = sum(file.read_bytes().count(b"\n") for file in files)
    print(f"{line_count:,} lines, {len(treeembed.Store(store)):,} functions")
    print(
        f"jscpd --similarity: {jscpd_duration:.2f} s; "
        f"index: {duration:.2f} s, {duration / jscpd_duration:.1f}x its time"
    )
    print(f"tree-sitter alone: {time_tree_sitter(files):.2f} s")
    print(f"rerun, nothing changed: {time_command_median(*command):.2f} s")
    rng = random.Random(0)
    incremental_durations = []
    for run_index in range(3):
        added_function = b"\ndef added(a):\n    return a" + b" + 1" * run_index
        for file in rng.sample(files, len(files) // 100):
            file.write_bytes(file.read_bytes() + added_function)
        incremental_durations.append(time_command(*command))
    print(f"rerun, 1% of the files changed: {np.median(incremental_durations):.2f} s")
    (scratch_directory / "new.py").write_text(generate_python_module(1))
    for subcommand in (
        ["--help"],
        ["info", store],
        ["search", store, f"{source_directory}/json/decoder.py:345"],
        ["search", store, f"{scratch_directory}/new.py:1"],
    ):
        print(f"{subcommand[0]}: {time_command_median(TREEEMBED, *subcommand):.2f} s")


def measure_edit_distance(arguments, scratch_directory):
    import xted

    rng = np.random.default_rng(0)
    core_count = pa.cpu_count()
    for name, location, pair_count in (
        ("sentences", arguments.treebanks, 100_000),
        ("functions", STANDARD_LIBRARY / "asyncio", 5000),
    ):
        forest = read_item(location, None, None).forest
        first, second = (forest.take(rng.integers(len(forest), size=pair_count)) for _ in range(2))
        pairs = [
            (*first_tree, *second_tree)
            for first_tree, second_tree in zip(
                convert_to_lists(first), convert_to_lists(second), strict=True
            )
        ]
        assert compute_edit_distances(first, second).tolist() == xted.x_ted_batch_compute(pairs)
        durations = {}
        for thread_count in (1, core_count):
            pa.set_cpu_count(thread_count)
            functions = {
                "treeembed": partial(compute_edit_distances, first, second),
                "x-ted": partial(xted.x_ted_batch_compute, pairs, num_threads=thread_count),
            }
            for tool, function in functions.items():
                durations[tool, thread_count] = np.median(
                    timeit.repeat(function, number=1, repeat=3)
                )
        baseline = min(durations["x-ted", 1], durations["x-ted", core_count])
        for (tool, thread_count), duration in durations.items():
            print(
                f"{name}, {tool}, {thread_count} threads: "
                f"{duration / pair_count * 1e6:.2f} us per pair, {baseline / duration:.1f}x"
            )
