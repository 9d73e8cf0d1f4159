"""GPU benchmarks on generated input: python -m benchmarks.gpu [NAME...]

Each baseline runs on the same device in the same run.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import ot
import torch

import treeembed
from benchmarks import encoders
from benchmarks.speed import create_large_model, time_stock_pipeline
from benchmarks.synthetic import generate_conllu, generate_sentence_forest
from benchmarks.timing import time_command
from treeembed.common.devices import require_cuda
from treeembed.common.threads import get_core_count, map_threads
from treeembed.comparison.ground_metric import GroundMetric

COMMAND = [sys.executable, "-m", "treeembed"]
# The distinct files hold far more trees than the embedding cache, so the copies never hit it.
DISTINCT_FILE_COUNT = 32
SENTENCES_PER_FILE = 62_500
COPY_COUNT = 10
STOCK_SENTENCES_PER_FILE = 20_000
POINT_COUNT = 1000
PROBLEM_COUNT = 240
POT_PROBLEM_COUNT = 8
MAX_RELATIVE_ERROR = 0.001


def write_corpus(directory, file_count, sentences_per_file, families=("uniform",)):
    def write_file(seed):
        content = generate_conllu(sentences_per_file, seed, families[seed % len(families)])
        (directory / f"{seed:03}.conllu").write_bytes(content)

    directory.mkdir(parents=True)
    map_threads(write_file, range(file_count))
    return directory


def measure_pipeline(arguments, scratch_directory):
    """Time entire `embed` commands, start-up included, against the stock Ray Data pipeline."""
    corpus = scratch_directory / "corpus"
    first_copy = write_corpus(corpus / "0", DISTINCT_FILE_COUNT, SENTENCES_PER_FILE)
    for copy_index in range(1, COPY_COUNT):
        shutil.copytree(first_copy, corpus / str(copy_index), copy_function=os.link)
    time_command(
        *COMMAND, "embed", first_copy / "000.conllu", "--out", scratch_directory / "compilation"
    )
    stock_input = write_corpus(
        scratch_directory / "small", DISTINCT_FILE_COUNT, STOCK_SENTENCES_PER_FILE
    )
    stock_tree_count = DISTINCT_FILE_COUNT * STOCK_SENTENCES_PER_FILE
    stock_throughput = stock_tree_count / time_stock_pipeline(stock_input, scratch_directory)
    tree_count = DISTINCT_FILE_COUNT * SENTENCES_PER_FILE * COPY_COUNT
    for name, model in (("search", "search"), ("4 x 256", create_large_model(scratch_directory))):
        store = scratch_directory / "store"
        duration = time_command(
            *COMMAND, "embed", corpus, "--out", store, "--model", model, "--gpus", 1
        )
        assert len(treeembed.Store(store)) == tree_count
        throughput = tree_count / duration
        print(
            f"{name}: {tree_count:,} trees in {duration:.1f} s, {throughput:,.0f} trees/s, "
            f"{throughput / stock_throughput:.1f}x",
            flush=True,
        )
        shutil.rmtree(store)


def _time_call(function):
    """Return the result and the duration of a second call; the first one compiles kernels."""
    function()
    torch.cuda.synchronize()
    start_time = time.perf_counter()
    result = function()
    torch.cuda.synchronize()
    return result, time.perf_counter() - start_time


def _list_pot_solvers(regularization):
    """Return POT's solvers by name, each as a function from cost matrices to transport costs."""

    def solve_each(costs, dtype, threshold):
        masses = torch.full([POINT_COUNT], 1 / POINT_COUNT, dtype=dtype, device=costs.device)
        results = []
        for matrix in costs.to(dtype):
            # Without the row minima, the kernel underflows.
            minima = matrix.amin(1, keepdim=True)
            cost = ot.sinkhorn2(
                masses, masses, matrix - minima, regularization, numItermax=10**4, stopThr=threshold
            )
            results.append(cost + minima.mean())
        return torch.stack(results)

    def solve_batch(costs, threshold):
        return ot.solve_batch(
            costs, regularization, max_iter=2000, tol=threshold, method="log_sinkhorn"
        ).value_linear

    solvers = {"converged": lambda costs: solve_each(costs, torch.float64, 1e-7)}
    for threshold in (1e-4, 3e-4, 1e-3):
        for dtype in (torch.float32, torch.float64):
            solvers[f"sinkhorn2, {dtype}, {threshold}"] = partial(
                solve_each, dtype=dtype, threshold=threshold
            )
        solvers[f"solve_batch, {threshold}"] = partial(solve_batch, threshold=threshold)
    return solvers


def measure_sinkhorn(arguments, scratch_directory):
    """Time transport between samples of `paper` vectors, cost matrices included."""
    warnings.simplefilter("ignore")
    set_size = 4 * POINT_COUNT
    forests = [generate_sentence_forest(set_size, seed) for seed in range(2)]
    vectors = treeembed.encode(treeembed.Forest.concat(forests), model="paper")
    ground_metric = GroundMetric((vectors - vectors.mean(0)).astype(np.float16))
    rng = np.random.default_rng(0)
    first, second = (
        offset + np.array([rng.permutation(set_size)[:POINT_COUNT] for _ in range(PROBLEM_COUNT)])
        for offset in (0, set_size)
    )
    nearest_distance = ground_metric.compute_costs(first[0], second[0]).min(1).mean().item()
    # 0.04 is the default of `compare`. At 1, POT needs only a few iterations.
    for relative_regularization in (0.04, 1.0):
        print(f"regularization {relative_regularization} of the nearest-neighbour distance:")
        _compare_with_pot(ground_metric, first, second, relative_regularization * nearest_distance)


def _compare_with_pot(ground_metric, first, second, regularization):
    actual, duration = _time_call(
        lambda: ground_metric.solve_transport(first, second, regularization).cost
    )
    latency = duration / PROBLEM_COUNT
    points = [
        torch.tensor(ground_metric.get_vectors(side[:POT_PROBLEM_COUNT]), device="cuda")
        for side in (first, second)
    ]
    expected, latencies = None, {}
    for name, solve in _list_pot_solvers(regularization).items():
        costs, duration = _time_call(lambda solve=solve: solve(torch.cdist(*points)).cpu())
        expected = costs if expected is None else expected
        if (costs / expected - 1).abs().max() < MAX_RELATIVE_ERROR:
            latencies[name] = duration / POT_PROBLEM_COUNT
    error = (torch.from_numpy(actual[:POT_PROBLEM_COUNT]) / expected - 1).abs().max()
    print(f"  treeembed: {1000 * latency:.3f} ms per problem, relative error {error:.1e}")
    for name in sorted(latencies, key=latencies.get)[:3]:
        ratio = latencies[name] / latency
        print(f"  POT {name}: {1000 * latencies[name]:.2f} ms, {ratio:.1f}x", flush=True)


def measure_compare(arguments, scratch_directory):
    """Time the entire `compare` command on 21 sets, with the GPU and with the CPUs alone."""
    sets_directory = write_corpus(
        scratch_directory / "sets", 21, 4000, ("uniform", "markov", "uniform")
    )
    command = [*COMMAND, "compare", *sorted(sets_directory.iterdir())]
    time_command(*command[: len(COMMAND) + 3])
    print(f"GPU: {time_command(*command):.1f} s", flush=True)
    print(
        f"{get_core_count()} cores: {time_command('env', 'CUDA_VISIBLE_DEVICES=', *command):.1f} s"
    )


BENCHMARKS = {
    "encoder": encoders.measure_encoder,
    "step": encoders.measure_training_step,
    "sinkhorn": measure_sinkhorn,
    "compare": measure_compare,
    "pipeline": measure_pipeline,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--treebanks", type=Path, help="real sentences for `encoder` and `step`")
    arguments = parser.parse_args()
    require_cuda()
    print(f"{torch.cuda.get_device_name()}, {get_core_count()} cores, PyTorch {torch.__version__}")
    for name in arguments.names or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch_directory:
            BENCHMARKS[name](arguments, Path(scratch_directory))
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
