"""Speed and accuracy of `compare`, with POT as the baseline."""

import contextlib
import csv
import itertools
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import ot
import psutil
import torch
from threadpoolctl import threadpool_limits

import treeembed
from benchmarks.kills import kill_process_tree
from benchmarks.timing import TREEEMBED, profile_command, time_command
from treeembed.common.devices import limit_torch_threads
from treeembed.common.threads import map_threads
from treeembed.comparison.ground_metric import GroundMetric
from treeembed.readers import conllu

FAMILIES_PATH = Path(__file__).with_name("families.csv")
_TUNING_PAIR_COUNT = 8
_TRIAL_COUNT = 10
_SET_TREE_COUNT = 250
_MAX_RELATIVE_ERROR = 0.001


def _list_treebanks(arguments):
    return sorted(arguments.treebanks.glob("UD_*"))


def _list_pot_solvers(regularization):
    """Return POT's solvers by name, as functions of two point sets. The first one converges."""

    def solve_sinkhorn(first_points, second_points, threshold):
        # The kernel underflows without double precision and the subtraction of the row minima.
        costs = torch.cdist(first_points, second_points).double()
        minima = costs.amin(1, keepdim=True)
        masses = torch.full([len(first_points)], 1 / len(first_points), dtype=torch.float64)
        cost = ot.sinkhorn2(
            masses, masses, costs - minima, regularization, numItermax=10**4, stopThr=threshold
        )
        return (cost + minima.mean()).item()

    def solve_log_sinkhorn(first_points, second_points):
        masses = torch.full([len(first_points)], 1 / len(first_points))
        costs = torch.cdist(first_points, second_points)
        return ot.sinkhorn2(
            masses, masses, costs, regularization, "sinkhorn_log", 1000, 1e-4
        ).item()

    def solve_exactly(first_points, second_points):
        return ot.emd2([], [], torch.cdist(first_points, second_points).double().numpy())

    solvers = {
        f"sinkhorn, to {threshold}": partial(solve_sinkhorn, threshold=threshold)
        for threshold in (1e-7, 3e-5, 1e-4, 3e-4)
    }
    return solvers | {"sinkhorn_log": solve_log_sinkhorn, "emd2": solve_exactly}


def _time_solver(solve_pair, pairs):
    """Return the costs of `pairs`, and the seconds that solving them on all cores took."""
    start_time = time.perf_counter()
    with limit_torch_threads(len(pairs)), threadpool_limits(1, "blas"):
        costs = np.array(map_threads(solve_pair, pairs))
    return costs, time.perf_counter() - start_time


def measure_sinkhorn(arguments, scratch_directory):
    """Select POT's fastest accurate solver on a few pairs, and time it on all pairs."""
    warnings.simplefilter("ignore")
    treebanks = _list_treebanks(arguments)
    forests = [treeembed.read(treebank).forest for treebank in treebanks]
    settings = treeembed.compare(treebanks, model="paper", trials=1, progress=False).settings
    sample_size = settings["sample"]
    regularization = settings["epsilon"]
    set_size = 2 * sample_size
    rng = np.random.default_rng(0)
    samples = [forest.take(rng.permutation(len(forest))[:set_size]) for forest in forests]
    vectors = treeembed.encode(treeembed.Forest.concat(samples), model="paper")
    ground_metric = GroundMetric((vectors - vectors.mean(0)).astype(np.float16))
    point_indices = np.array(
        [[rng.permutation(set_size)[:sample_size] for _ in range(_TRIAL_COUNT)] for _ in forests]
    )
    point_indices += set_size * np.arange(len(forests))[:, None, None]
    pairs = list(itertools.combinations(point_indices, 2))

    def solve_with_treeembed(pair):
        first, second = pair
        return ground_metric.solve_transport(first, second, regularization).cost

    def solve_with_pot(solver, trial_count, pair):
        return [
            solver(*(torch.from_numpy(ground_metric.get_vectors(side[trial])) for side in pair))
            for trial in range(trial_count)
        ]

    actual_costs, duration = _time_solver(solve_with_treeembed, pairs)
    print(f"{len(pairs)} pairs, {_TRIAL_COUNT} trials of {sample_size}: {duration:.1f} s")
    tuning_indices = rng.permutation(len(pairs))[:_TUNING_PAIR_COUNT]
    solvers = _list_pot_solvers(regularization)
    converged_costs = None
    latencies = {}
    for name, solver in solvers.items():
        indices = tuning_indices[: 2 if name == "sinkhorn_log" else None]
        costs, pot_duration = _time_solver(
            partial(solve_with_pot, solver, 1), [pairs[index] for index in indices]
        )
        converged_costs = costs if converged_costs is None else converged_costs
        error = np.abs(costs / converged_costs[: len(indices)] - 1).max()
        latency = pot_duration / len(indices)
        print(f"POT {name}: {1000 * latency:.0f} ms per problem, relative error {error:.3%}")
        if error < _MAX_RELATIVE_ERROR or name == "emd2":
            latencies[name] = latency
    error = np.abs(actual_costs[tuning_indices, :1] / converged_costs - 1).max()
    print(f"treeembed: maximum relative error {error:.3%}")
    fastest_name = min(latencies, key=latencies.get)
    costs, pot_duration = _time_solver(
        partial(solve_with_pot, solvers[fastest_name], _TRIAL_COUNT), pairs
    )
    ratio = pot_duration / duration
    print(f"POT {fastest_name}, all pairs: {pot_duration:.1f} s, {ratio:.1f}x treeembed's time")
    print(f"maximum relative difference: {np.abs(actual_costs / costs - 1).max():.2%}")


def measure_compare_command(arguments, scratch_directory):
    command = TREEEMBED, "compare", *_list_treebanks(arguments)
    print(f"defaults: {time_command(*command):.1f} s")
    duration = time_command(*command, "--report", scratch_directory / "page.html")
    print(f"with a report: {duration:.1f} s")


def measure_sample_all(arguments, scratch_directory):
    """Compare two sets of 20,000 trees, all of them distinct."""
    forest = treeembed.read(arguments.treebanks).forest.to_shapes()
    unique_indices = np.unique(np.array(forest.compute_digests()), return_index=True)[1]
    # Sorting restores the order of the treebanks, so the two sets have different languages.
    sampled_indices = np.sort(np.random.default_rng(0).permutation(unique_indices)[:40_000])
    for name, indices in zip("ab", np.split(sampled_indices, 2), strict=True):
        text = conllu.format_conllu(forest.take(indices), 1)
        (scratch_directory / f"{name}.conllu").write_text(text)
    duration, memory = profile_command(
        TREEEMBED, "compare", *scratch_directory.iterdir(), "--sample", "all"
    )
    print(f"20,000 x 20,000: {duration:.0f} s, {memory}")


def measure_resume_latency(arguments, scratch_directory, set_count=300, options=()):
    """Kill a comparison of many sets on Ray once it has saved pairs, and resume it to the end."""
    forest = treeembed.read(arguments.treebanks).forest
    paths = [scratch_directory / f"part-{index:03}.conllu" for index in range(set_count)]
    for index, path in enumerate(paths):
        indices = np.arange(_SET_TREE_COUNT) + index * (len(forest) // set_count)
        path.write_text(conllu.format_conllu(forest.take(indices), 1))
    cache_directory = scratch_directory / "cache"
    command = [sys.executable, "-m", "treeembed", "compare", *paths, "--engine", "ray", *options]
    command = ["env", f"XDG_CACHE_HOME={cache_directory}", *map(str, command)]
    start_time = time.perf_counter()
    log_path = scratch_directory / "log.txt"
    with log_path.open("w") as log, subprocess.Popen(command, stderr=log) as process:
        while process.poll() is None and _count_saved_pairs(cache_directory) < set_count:
            time.sleep(0.2)
        kill_process_tree(process)
    saved_count = _count_saved_pairs(cache_directory)
    if not saved_count:
        sys.exit(f"the comparison ended before the kill:\n{log_path.read_text()[-3000:]}")
    print(f"killed after {time.perf_counter() - start_time:.0f} s and {saved_count:,} pairs")
    start_time = time.perf_counter()
    with (
        log_path.open("w") as log,
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process,
    ):
        peak_bytes = cpu_seconds = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                cpu_seconds = sum(process.cpu_times()[:2])
            time.sleep(0.5)
    print(next(line for line in log_path.read_text().splitlines() if "resuming" in line))
    print(
        f"exit status {process.returncode} after {time.perf_counter() - start_time:.0f} s; "
        f"the driver used {cpu_seconds:.0f} s of CPU and at most {peak_bytes / 1e9:.2f} GB"
    )


def _count_saved_pairs(cache_directory):
    return sum(path.read_bytes().count(b"\n") for path in cache_directory.rglob("pairs.jsonl"))


def measure_family_accuracy(arguments, scratch_directory):
    """Count the treebanks whose nearest neighbour is in the same language family."""
    with FAMILIES_PATH.open() as lines:
        rows_by_name = {row["name"]: row for row in csv.DictReader(lines)}
    families = [row["family"] for row in rows_by_name.values()]

    def print_accuracy(title, comparison, statistic="divergence"):
        rows = [rows_by_name[name] for name in comparison.names]
        distances = comparison.matrix(statistic) + np.diag([np.inf] * len(rows))
        pairs = [
            (row, rows[index]) for row, index in zip(rows, distances.argmin(axis=1), strict=True)
        ]
        matches = [
            row["family"] == neighbour["family"]
            for row, neighbour in pairs
            if families.count(row["family"]) > 1
        ]
        print(f"{title}: {sum(matches)} of {len(matches)} nearest neighbours share the family")
        descriptions = (f"{row['label']}: {neighbour['label']}" for row, neighbour in pairs)
        print(" ", ", ".join(descriptions), flush=True)

    treebanks = _list_treebanks(arguments)
    comparison = treeembed.compare(treebanks, match_lengths=True, progress=False)
    print_accuracy("length alone", comparison.unmatched, "length_distance")
    print_accuracy("unmatched", comparison.unmatched)
    print_accuracy("matched", comparison)
    for options in ({"drop": ["punct"]}, {"model": "search"}):
        comparison = treeembed.compare(treebanks, match_lengths=True, progress=False, **options)
        print_accuracy(f"matched, {options}", comparison)
