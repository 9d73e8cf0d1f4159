"""Ray overhead, scaling and search latency on millions of distinct trees."""

import re
import shutil
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pyarrow.dataset
from scipy import stats

import treeembed
from benchmarks.speed import create_large_model, time_stock_pipeline
from benchmarks.timing import TREEEMBED, profile_command, time_command
from tests.samples import convert_to_lists
from treeembed import Forest
from treeembed.common.devices import select_device
from treeembed.common.threads import get_core_count, map_threads
from treeembed.readers import conllu
from treeembed.store.rows import FOREST_COLUMNS
from treeembed.trees.random_trees import generate_random_trees

QUERY_COUNT = 200
BATCH_SIZE = 50_000


def _read_sentence_sizes(arguments):
    return treeembed.read(arguments.treebanks).forest.tree_sizes


def _generate_batch(sizes, seed, tree_count=BATCH_SIZE):
    rng = np.random.default_rng(seed)
    return generate_random_trees("uniform", rng.choice(sizes, tree_count), rng)


def _compute_batch_digests(sizes, seed):
    digests = _generate_batch(sizes, seed).compute_digests()
    return np.frombuffer(b"".join(digests), "<u8")[::2].copy()


def _write_batch(sizes, directory, seed, tree_indices):
    forest = _generate_batch(sizes, seed).take(tree_indices)
    (directory / f"{seed}.conllu").write_text(conllu.format_conllu(forest, 1 + seed * BATCH_SIZE))


def _write_distinct_trees(sizes, tree_count, directory):
    """Write `tree_count` distinct uniform random trees, and return `directory`."""
    # Fewer than half of the generated trees are duplicates.
    seeds = range(1, 2 + 2 * tree_count // BATCH_SIZE)
    directory.mkdir()
    with ProcessPoolExecutor(get_core_count()) as pool:
        digests = np.concatenate(list(pool.map(partial(_compute_batch_digests, sizes), seeds)))
        unique_indices = np.sort(np.unique(digests, return_index=True)[1])[:tree_count]
        assert len(unique_indices) == tree_count
        batch_starts = np.flatnonzero(np.diff(unique_indices // BATCH_SIZE)) + 1
        indices_by_batch = np.split(unique_indices % BATCH_SIZE, batch_starts)
        list(pool.map(partial(_write_batch, sizes, directory), seeds, indices_by_batch))
    return directory


def measure_ray_overhead(arguments, scratch_directory):
    """Run the local executor before and after Ray, since a shared machine's speed drifts."""
    sizes = _read_sentence_sizes(arguments)
    corpus = _write_distinct_trees(sizes, 2_000_000, scratch_directory / "trees")
    store = scratch_directory / "store"
    durations = []
    for engine in ("local", "ray", "local"):
        duration, memory = profile_command(
            TREEEMBED, "embed", corpus, "--out", store, "--engine", engine
        )
        shutil.rmtree(store)
        durations.append(duration)
        print(f"{engine}: {duration:.1f} s, {memory}", flush=True)
    print(f"Ray overhead: {durations[1] / np.mean(durations[::2]) - 1:.0%}")


def measure_ray_throughput(arguments, scratch_directory):
    """Embed 10 million trees, or 100,000 without a GPU. The stock pipeline embeds a tenth."""
    sizes = _read_sentence_sizes(arguments)
    tree_count = 10**7 if select_device().type == "cuda" else 10**5
    stock_tree_count = tree_count // 10
    corpus, stock_corpus = (
        _write_distinct_trees(sizes, count, scratch_directory / str(count))
        for count in (tree_count, stock_tree_count)
    )
    stock_throughput = stock_tree_count / time_stock_pipeline(stock_corpus, scratch_directory)
    for name, model in (("search", "search"), ("4 x 256", create_large_model(scratch_directory))):
        flags = "--out", scratch_directory / name, "--model", model, "--engine", "ray"
        throughput = tree_count / time_command(TREEEMBED, "embed", corpus, *flags)
        print(
            f"{name}: {tree_count:,} trees, {throughput:,.0f} trees/s, "
            f"{throughput / stock_throughput:.1f}x",
            flush=True,
        )
        shutil.rmtree(scratch_directory / name)


def _time_indexing(corpus, store):
    duration, memory = profile_command(TREEEMBED, "index", corpus, "--out", store)
    print(f"index: {duration:.0f} s, {memory}, {treeembed.Store(store).info().index}", flush=True)
    return duration


def measure_million_trees(arguments, scratch_directory):
    sizes = _read_sentence_sizes(arguments)
    store = scratch_directory / "store"
    _time_indexing(_write_distinct_trees(sizes, 10**6, scratch_directory / "trees"), store)
    _search_generated_trees(sizes, store, scratch_directory, exact_query_count=60)


def measure_ten_million_trees(arguments, scratch_directory):
    """Index one million before and after ten million, since a shared machine's speed drifts."""
    sizes = _read_sentence_sizes(arguments)
    small_corpus, large_corpus = (
        _write_distinct_trees(sizes, count, scratch_directory / str(count))
        for count in (10**6, 10**7)
    )
    corpora = {"before": small_corpus, "store": large_corpus, "after": small_corpus}
    durations = [
        _time_indexing(corpus, scratch_directory / name) for name, corpus in corpora.items()
    ]
    print(f"ten million take {durations[1] / np.mean(durations[::2]):.1f}x the time of one million")
    shutil.rmtree(large_corpus)
    store = scratch_directory / "store"
    _search_generated_trees(sizes, store, scratch_directory, exact_query_count=20)


def _search_generated_trees(sizes, store, scratch_directory, exact_query_count):
    queries = _generate_batch(sizes, 0, QUERY_COUNT)
    query_path = scratch_directory / "query.conllu"
    query_path.write_text(conllu.format_conllu(queries.take([0]), 1))
    duration, memory = profile_command(TREEEMBED, "search", store, query_path)
    print(f"the command `search`: {duration:.1f} s, {memory}", flush=True)
    _measure_search(store, queries, _generate_batch(sizes, 1, 2000), exact_query_count)


def measure_million_functions(arguments, scratch_directory):
    """Query with trees that occur once in the store, and exclude each query's self-match."""
    if not arguments.large:
        print("skipped: requires --large")
        return
    store = scratch_directory / "store"
    print(f"index: {time_command(TREEEMBED, 'index', arguments.large, '--out', store):.0f} s")
    print(treeembed.Store(store).info().index, flush=True)
    dataset = pyarrow.dataset.dataset(store / "trees")
    digests = np.array(dataset.to_table(["digest"])["digest"].to_pylist())
    _, first_indices, counts = np.unique(digests, return_index=True, return_counts=True)
    rng = np.random.default_rng(0)
    sampled_indices = rng.choice(first_indices[counts == 1], QUERY_COUNT + 200, replace=False)
    trees = Forest.from_arrow(dataset.take(sampled_indices, columns=list(FOREST_COLUMNS)))
    queries = trees.take(range(QUERY_COUNT))
    stored_sample = trees.take(range(QUERY_COUNT, len(trees)))
    _measure_search(store, queries, stored_sample, exact_query_count=100, self_match_count=1)


def _measure_memory_bandwidth():
    """Return the bytes per second that all cores read from memory."""
    arrays = np.ones((get_core_count(), 1 << 25), np.int64)
    return arrays.nbytes / min(timeit.repeat(lambda: map_threads(np.max, arrays), number=1))


def _measure_search(store_path, queries, stored_sample, exact_query_count, self_match_count=0):
    """Print the latency and recall@10 of search, and the latency of brute force.

    Args:
        store_path: The indexed store.
        queries: The query trees.
        stored_sample: The trees on which brute force is timed, to extrapolate to the store.
        exact_query_count: How many of the first queries are also searched exactly.
        self_match_count: How many of each query's first hits are ignored.
    """
    import xted

    store = treeembed.Store(store_path)
    hit_count = 10 + self_match_count
    store.search(stored_sample.take([0, 1]))
    latencies = []
    default_edits = []
    for query in [queries.take([index]) for index in range(len(queries))]:
        start_time = time.perf_counter()
        hits = store.search(query, hit_count)[self_match_count:]
        default_edits.append([hit.edits for hit in hits])
        latencies.append(time.perf_counter() - start_time)
    print(
        f"search latency: median {np.median(latencies) * 1000:.1f} ms, "
        f"mean {np.mean(latencies) * 1000:.1f} ms"
    )

    index_info = store.info().index
    list_count = int(re.search(r"IVF(\d+)", index_info.type)[1])
    scan_seconds = index_info.bytes * index_info.probes / list_count / _measure_memory_bandwidth()
    print(f"reading the probed lists at memory bandwidth: {scan_seconds * 1000:.1f} ms")

    stored_trees = convert_to_lists(stored_sample)
    brute_force_latencies = []
    for query in convert_to_lists(queries)[:41]:
        pairs = [(*query, *tree) for tree in stored_trees]
        start_time = time.perf_counter()
        xted.x_ted_batch_compute(pairs, num_threads=get_core_count())
        seconds_per_pair = (time.perf_counter() - start_time) / len(pairs)
        brute_force_latencies.append(seconds_per_pair * index_info.vectors)
    speedup = np.median(np.divide(brute_force_latencies, latencies[: len(brute_force_latencies)]))
    print(f"x-ted: median {np.median(brute_force_latencies):.1f} s, {speedup:,.0f}x", flush=True)

    exact_queries = queries.take(range(exact_query_count))
    start_time = time.perf_counter()
    exact_hits = store.search(exact_queries, hit_count, exact=True, progress=False)
    print(f"exact: {(time.perf_counter() - start_time) / exact_query_count:.2f} s per query")
    tenth_edits = np.array([hit.edits for hit in exact_hits if hit.rank == hit_count])
    wide_hits = store.search(exact_queries, hit_count, candidates=8000, progress=False)
    for name, edits in (
        ("default", default_edits[:exact_query_count]),
        ("8,000 candidates", [hit.edits for hit in wide_hits if hit.rank > self_match_count]),
    ):
        recalls = (np.reshape(edits, (exact_query_count, 10)) <= tenth_edits[:, None]).mean(axis=1)
        print(f"recall@10, {name}: {recalls.mean():.3f} +- {stats.sem(recalls):.3f}")
