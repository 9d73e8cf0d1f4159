import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

import treeembed
from tests.samples import (
    compute_zss_distance,
    convert_to_lists,
    format_jsonl,
    generate_function_families,
    generate_python_module,
    generate_treebank,
    parse_content,
    parse_json_output,
)
from treeembed import TreeembedError
from treeembed.evaluation import baselines, metrics
from treeembed.evaluation.methods import EvaluationCorpus, iter_methods
from treeembed.token_index.token_vectors import NodeWords

SENTENCES = parse_content(generate_treebank(70, longest=9), "a.conllu").forest
CANDIDATE_COUNT = 60
QUERIES = np.arange(60, 70)


def create_distance_function(matrix):
    return lambda queries: matrix[queries].astype(np.float32)


@pytest.fixture(scope="module")
def edit_distances():
    trees = convert_to_lists(SENTENCES)
    return np.array([[compute_zss_distance(a, b) for b in trees[:CANDIDATE_COUNT]] for a in trees])


def test_shortlist_recall_is_maximal_for_edit_distance_and_zero_for_its_negation(edit_distances):
    candidates = SENTENCES.take(range(CANDIDATE_COUNT))
    neighbors = metrics.find_exact_neighbors(SENTENCES.take(QUERIES), candidates, 10)

    def compute_recall(matrix, shortlist_size):
        distance_function = create_distance_function(matrix)
        return metrics.compute_shortlist_recall(
            distance_function, QUERIES, neighbors, shortlist_size
        )

    assert compute_recall(edit_distances, 10) == 1
    assert compute_recall(edit_distances, 4) == pytest.approx(0.4)
    assert compute_recall(-edit_distances, 5) == 0


def test_equal_size_correlation_is_zero_for_a_function_of_size(edit_distances):
    pairs = metrics.EqualSizePairs(SENTENCES, CANDIDATE_COUNT, QUERIES, np.random.default_rng(0))
    affine_distance = create_distance_function(3 * edit_distances + 1)
    size_distance = create_distance_function(
        np.add.outer(SENTENCES.tree_sizes, SENTENCES.tree_sizes)
    )
    assert pairs.compute_correlation(affine_distance) == pytest.approx(1)
    assert pairs.compute_correlation(size_distance) == 0


def test_top1_accuracy_gives_fractional_credit_for_ties():
    distance_function = create_distance_function(np.array([[1, 1, 5], [2, 0, 5], [0, 3, 3]]))
    nearest = metrics.find_nearest_candidates(distance_function, np.arange(3))
    assert metrics.compute_top1_accuracy(nearest, np.array([0, 1, 2])) == pytest.approx(1.5 / 3)


def test_map_at_r_matches_average_precision_of_the_first_r_results():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=40)
    distances = rng.random((40, 40))
    hits, precisions = [], []
    for query, query_class in enumerate(classes):
        ranking = [index for index in np.argsort(distances[query]) if index != query]
        is_relevant = (classes[ranking] == query_class)[: (classes == query_class).sum() - 1]
        hits.append(is_relevant[0])
        average_precision = average_precision_score(is_relevant, -np.arange(len(is_relevant)))
        precisions.append(average_precision * is_relevant.mean())
    actual = metrics.compute_class_metrics(create_distance_function(distances), classes)
    assert actual == pytest.approx((np.mean(hits), np.mean(precisions)))


def test_baseline_distances_match_their_definitions():
    forest = parse_content(generate_python_module(20), "a.py").forest
    empty_hashes = np.zeros(len(forest.parents), np.uint64)
    corpus = EvaluationCorpus(forest, NodeWords(empty_hashes, empty_hashes > 0), [], 20)
    methods = dict(iter_methods(corpus, []))
    queries = np.array([3])
    pairs = treeembed.distance(forest.take([3] * 20), forest, "pq-gram")
    expected = [pair.distance for pair in pairs]
    assert methods["pq-grams"](queries)[0] == pytest.approx(expected, rel=1e-5)
    windows = baselines.compute_hashed_window_vectors(forest)
    expected = ((windows - windows[3]) ** 2).sum(axis=1)
    assert methods["hashed windows"](queries)[0] == pytest.approx(expected)


@pytest.mark.slow
def test_model_outperforms_size_baseline_with_equal_results_from_a_store(tmp_path, run_cli):
    (tmp_path / "a.py").write_text(generate_python_module(700))
    (tmp_path / "small.conllu").write_text(generate_treebank(5))
    inputs = [tmp_path / "a.py", tmp_path / "small.conllu"]
    results = treeembed.evaluate(inputs, models="search", shortlist=20, progress=False)
    by_method = {result.method: result for result in results}
    assert {result.part for result in results} == {"python"}
    for metric in ("shortlist", "mutant", "correlation"):
        assert getattr(by_method["search"], metric) > getattr(by_method["size only"], metric) + 0.3
    treeembed.embed(tmp_path / "a.py", tmp_path / "store", progress=False)
    arguments = "--model", "search", "--shortlist", 20, "--format", "jsonl"
    assert parse_json_output(run_cli("evaluate", "store", *arguments)) == list(map(vars, results))


@pytest.mark.slow
def test_classes_are_read_from_a_column_and_unlabelled_trees_are_skipped(tmp_path, run_cli):
    labelled = [
        {"code": code, "task": code[5:].partition("_")[0]}
        for code in generate_function_families(12, 12)
    ]
    unlabelled = [{"code": generate_python_module(1, seed), "task": None} for seed in range(30)]
    (tmp_path / "a.jsonl").write_text(format_jsonl(*labelled, *unlabelled))
    options = "--language", "python", "--classes", "task", "--model", "search"
    rows = parse_json_output(
        run_cli("evaluate", tmp_path / "a.jsonl", *options, "--format", "jsonl")
    )
    hit_rates = {row["method"]: row["hit"] for row in rows}
    digests = parse_content(
        format_jsonl(*labelled), "a.jsonl", language="python"
    ).forest.compute_digests()
    tasks = [record["task"] for record in labelled]
    assert rows[0]["trees"] == len(set(zip(digests, tasks, strict=True)))
    assert hit_rates["token channel"] > 0.95
    assert hit_rates["size only"] < 0.7
    assert "MAP@R" in run_cli("evaluate", tmp_path / "a.jsonl", *options)[1]


def test_token_methods_are_omitted_for_trees_without_words(tmp_path):
    trees = convert_to_lists(parse_content(generate_treebank(300), "a.conllu").forest)
    records = [{"parents": parents, "labels": labels} for parents, labels in trees]
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    results = treeembed.evaluate(path, models="search", progress=False)
    assert not any("token" in result.method for result in results)
    assert results[0].shortlist > 0.9


def test_evaluate_rejects_too_few_trees(tmp_path):
    (tmp_path / "a.conllu").write_text(generate_treebank(20))
    with pytest.raises(TreeembedError, match="needs about 100 distinct trees"):
        treeembed.evaluate(tmp_path / "a.conllu", progress=False)


def test_small_tree_limit_does_not_reduce_query_count(tmp_path):
    (tmp_path / "a.conllu").write_text(generate_treebank(1500))
    results = treeembed.evaluate(tmp_path, models="search", trees=80, queries=50, progress=False)
    assert (results[0].trees, results[0].queries) == (80, 50)


def test_token_methods_are_omitted_if_one_input_is_a_store_without_text(tmp_path):
    for seed in range(2):
        (tmp_path / f"{seed}.py").write_text(generate_python_module(150, seed))
    store = treeembed.embed(tmp_path / "0.py", tmp_path / "store", text=False, progress=False)
    results = treeembed.evaluate([store, tmp_path / "1.py"], models="search", progress=False)
    assert results[0].trees > 250
    assert not any("token" in result.method for result in results)


@pytest.mark.parametrize(
    ("task", "message"),
    [(float("nan"), 'a value for "task"'), (None, 'a value for "task"'), ("None", "two classes")],
)
def test_evaluate_rejects_class_column_with_fewer_than_two_values(tmp_path, task, message):
    functions = [generate_python_module(1, seed) for seed in range(80)]
    pq.write_table(pa.table({"code": functions, "task": [task] * 80}), tmp_path / "a.parquet")
    with pytest.raises(TreeembedError, match=message):
        treeembed.evaluate(tmp_path, language="python", classes="task", progress=False)
