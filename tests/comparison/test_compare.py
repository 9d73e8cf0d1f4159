import json
import random

import numpy as np
import ot
import pytest
from hypothesis import given
from scipy.spatial.distance import cdist

import treeembed
from benchmarks import calibration
from tests.samples import (
    build_forest,
    compute_zss_distance,
    convert_to_lists,
    format_jsonl,
    format_sentence,
    generate_python_module,
    generate_treebank,
    labelled_trees,
    parse_json_output,
)
from treeembed import TreeembedError
from treeembed.comparison import ground_metric, intervals, pairwise, representation
from treeembed.config.specs import CompareSpec
from treeembed.trees.pruning import remove_relations


@pytest.fixture(autouse=True)
def _isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def write_sets(tmp_path):
    def write_files(**texts):
        paths = {name: tmp_path / f"{name}.conllu" for name in texts}
        for name, text in texts.items():
            paths[name].write_text(text)
        return paths

    return write_files


def generate_clauses(count, seed, flipped_fraction=0.0):
    """Return CoNLL-U in which adjectives follow their nouns in `flipped_fraction` of sentences."""
    rng = random.Random(seed)
    sentences = []
    for index in range(count):
        words = [("saw", 0, "root")]
        is_flipped = rng.random() < flipped_fraction
        for _ in range(rng.randint(1, 4)):
            adjective_count = rng.randint(0, 2)
            noun_id = len(words) + 1 + (0 if is_flipped else adjective_count)
            adjectives = [("red", noun_id, "amod")] * adjective_count
            noun = ("cat", 1, "obj")
            words += [noun, *adjectives] if is_flipped else [*adjectives, noun]
        sentences.append(format_sentence(*words, (".", 1, "punct"), name=f"p{seed}-{index}"))
    return "".join(sentences)


def split_without_ids(text):
    """Return the sentences of `text` without their first line, which has the sent_id."""
    return [block.partition("\n")[2] for block in text.strip().split("\n\n")]


@pytest.mark.slow
def test_whole_set_distance_matches_pot_in_memory_and_in_blocks(write_sets, monkeypatch):
    sets = write_sets(a=generate_treebank(90, 1), b=generate_treebank(70, 2, longest=20))
    costs = cdist(
        *(treeembed.encode(treeembed.read(path).forest, model="paper") for path in sets.values())
    )
    actual = treeembed.compare(sets, sample="all", model="paper")
    expected = ot.sinkhorn2([], [], costs, actual.settings["epsilon"], "sinkhorn_log", 20_000, 1e-7)
    assert actual[0].distance == pytest.approx(expected, rel=1e-3)
    assert actual[0].distance == pytest.approx(ot.emd2([], [], costs), rel=0.05)
    monkeypatch.setattr(ground_metric, "MAX_COST_MATRIX_CELLS", 100)
    (blockwise,) = treeembed.compare(sets, sample="all", model="paper")
    assert blockwise.distance == pytest.approx(expected, rel=1e-3)
    assert blockwise.divergence == pytest.approx(actual[0].divergence, abs=2e-3)


def test_ted_metric_matches_transport_over_zss_distances(write_sets):
    sets = write_sets(a=generate_treebank(22, 1, longest=7), b=generate_treebank(20, 2, longest=9))
    trees_a, trees_b = (convert_to_lists(treeembed.read(path).forest) for path in sets.values())
    costs = np.array([[compute_zss_distance(a, b) for b in trees_b] for a in trees_a], float)
    (pair,) = treeembed.compare(sets, metric="ted", sample="all", regularization=0.005)
    assert pair.distance == pytest.approx(ot.emd2([], [], costs), rel=2e-3)


def test_identical_sets_have_zero_divergence_regardless_of_order_and_ids(write_sets):
    text = generate_treebank(200, 3)
    reversed_text = "\n\n".join(split_without_ids(text)[::-1]) + "\n"
    repeated_text = format_sentence(("a", 0, "root"), ("b", 1, "obj")) * 50
    for a, b in ((text, text), (text, reversed_text), (repeated_text, repeated_text)):
        comparison = treeembed.compare(write_sets(a=a, b=b))
        (pair,) = comparison
        assert [pair.divergence, pair.low, pair.high] == pytest.approx([0, 0, 0], abs=2e-3)
        assert pair.p_value == 1
        assert comparison.explain("a", "b").more_in_a == []
        assert pair.distance == pytest.approx(comparison.sets[0].floor, abs=2e-3)


def test_set_does_not_differ_significantly_from_its_subset(write_sets):
    unnamed = [f"{block}\n\n" for block in split_without_ids(generate_treebank(300, 3, 40))]
    for a, b in (
        (generate_treebank(300, 3), generate_treebank(200, 3)),
        ("".join(unnamed), "".join(unnamed[1:])),
    ):
        (pair,) = treeembed.compare(write_sets(a=a, b=b))
        assert pair.low < 0 < pair.high
        assert pair.p_value > 0.05


@pytest.mark.slow
def test_output_directory_keeps_files_that_compare_did_not_write(write_sets, tmp_path):
    sets = write_sets(a=generate_treebank(60, 1), b=generate_treebank(60, 2))
    output_directory = tmp_path / "out"
    treeembed.compare(sets, match_lengths=True, trials=1, out=output_directory)
    (output_directory / "map-unmatched.svg").write_text("user content")
    treeembed.compare(sets, trials=1, out=output_directory)
    assert [path.name for path in output_directory.glob("*unmatched*")] == ["map-unmatched.svg"]
    (output_directory / "comparison.json").write_text('{"user": "content"}')
    with pytest.raises(TreeembedError, match="contains other files"):
        treeembed.compare(sets, out=output_directory)


@pytest.mark.slow
def test_flipped_relation_is_detected_and_ranked_first(write_sets):
    flipped_text = generate_clauses(400, 2, flipped_fraction=1 / 3)
    comparison = treeembed.compare(write_sets(a=generate_clauses(400, 1), b=flipped_text), trials=3)
    assert comparison[0].p_value < 0.05
    first = comparison.explain("a", "b").more_in_b[0]
    words = [line.split("\t") for line in flipped_text.splitlines() if line[:1].isdigit()]
    flipped_count = sum(word[7] == "amod" and int(word[0]) > int(word[6]) for word in words)
    assert (first.name, first.other_rate) == ("amod after", 0)
    assert first.rate == pytest.approx(1000 * flipped_count / len(words))
    assert [first.example.words[index] for index in first.example.marked] == ["red"]


@pytest.mark.parametrize(("model", "min_unmatched"), [("paper", 0.2), ("features", 0.01)])
def test_match_lengths_removes_a_pure_length_difference(write_sets, model, min_unmatched):
    sets = write_sets(
        a=generate_treebank(500, 1, longest=12), b=generate_treebank(500, 2, longest=24)
    )
    comparison = treeembed.compare(sets, match_lengths=True, trials=4, model=model)
    (matched,) = comparison
    (unmatched,) = comparison.unmatched
    assert unmatched.low > min_unmatched
    assert matched.low < 0 < matched.high < 0.1
    assert (matched.length_distance, unmatched.p_value) == (0, 0.001)


@pytest.mark.slow
def test_p_value_and_confidence_interval_are_calibrated(write_sets):
    sets = write_sets(a=generate_treebank(1500, 1), b=generate_treebank(1500, 2, longest=18))
    populations = calibration.Populations(calibration.read_tree_samples(*sets.values()))
    rng = np.random.default_rng(0)
    a, b = np.arange(3000).reshape(2, 1500, 1)
    assert 0.01 < calibration.compute_false_positive_rate(populations, a[:120], 150, rng) < 0.1
    assert 0.87 < calibration.compute_interval_coverage(populations, a, b, 60, 100, rng) < 1
    matched_coverage = calibration.compute_interval_coverage(
        populations, a, a, 100, 60, rng, match_lengths=True, sample=12, trials=1
    )
    assert matched_coverage > 0.9


def test_quota_variance_matches_multinomial_resampling():
    quotas = np.array([0, 10, 0, 30, 60])
    stratum_potentials = np.array([9.0, 5, 9, -1, 2])
    fractions = np.random.default_rng(0).multinomial(400, quotas / 100, 20_000) / 400
    actual = intervals.compute_quota_variance(stratum_potentials.repeat(quotas), quotas, 400)
    assert actual == pytest.approx((fractions @ stratum_potentials).var(), rel=0.05)


def test_small_set_is_excluded_and_the_others_share_one_sample_size(write_sets, run_cli):
    sets = write_sets(
        a=generate_treebank(300, 1),
        b=generate_treebank(200, 2),
        c=generate_treebank(240, 3),
        tiny=generate_treebank(25, 4),
    )
    result = run_cli("compare", *sets.values(), "--format", "jsonl", "--trials", 2)
    status, stdout, stderr = result
    assert [pair["sample"] for pair in parse_json_output(result)] == [100, 100, 100]
    assert "left out tiny.conllu: it has 25 trees" in stderr
    first = json.loads(stdout.splitlines()[0])
    assert (status, first["settings"]["seed"], first["settings"]["model"]) == (0, 0, "features")
    assert first["p_adjusted"] >= first["p_value"]
    assert list(treeembed.compare(sets, sample=110, trials=1).left_out) == ["b", "tiny"]
    _, _, stderr = run_cli("compare", *sets.values(), "--sample", 140)
    assert "needs two sets that are large enough" in stderr


@pytest.mark.slow
def test_results_are_equal_for_files_stores_and_any_input_order(write_sets, tmp_path, small_chunks):
    sets = write_sets(a=generate_treebank(150, 1), b=generate_treebank(120, 2, longest=20))
    combined_store = treeembed.embed(sets, tmp_path / "combined", progress=False)
    store_a = treeembed.embed(sets["a"], tmp_path / "store_a", progress=False)
    expected = treeembed.compare(sets, trials=2)
    for actual in (
        treeembed.compare(combined_store, by="source", trials=2),
        treeembed.compare({"a": store_a, "b": sets["b"]}, trials=2),
    ):
        assert (actual, actual.sets) == (expected, expected.sets)
    reordered = treeembed.compare(dict(reversed(sets.items())), trials=2)
    (reordered_pair,) = reordered
    assert reordered.explain("b", "a").moved_from_b == expected.explain("a", "b").moved_from_a
    assert (reordered_pair.a, reordered_pair.divergence) == ("b", expected[0].divergence)
    assert treeembed.compare(sets, trials=2, seed=1)[0].distance != expected[0].distance
    assert list(expected.to_pandas()["distance"]) == [expected[0].distance]


@pytest.mark.slow
def test_by_splits_code_records_into_sets(tmp_path):
    functions = generate_python_module(80).split("\n\n\n")
    records = [
        {"id": index, "language": "python", "code": code, "year": 2020 + index % 2}
        for index, code in enumerate(functions)
    ]
    (tmp_path / "code.jsonl").write_text(format_jsonl(*records))
    sets = treeembed.compare(tmp_path / "code.jsonl", by="year", report=tmp_path / "page.html").sets
    assert [(info.name, info.trees) for info in sets] == [("2020", 40), ("2021", 40)]
    assert "<pre><span>def f0_" in (tmp_path / "page.html").read_text()


def test_compare_distinguishes_treebanks_without_word_forms(write_sets):
    reference = write_sets(reference=generate_treebank(300))["reference"]
    texts = {
        f"{family}{seed}": "".join(treeembed.generate(family, reference, 300, seed=seed))
        for family, seed in [("uniform", 1), ("uniform", 2), ("star", 3)]
    }
    same_family, different_family, _ = treeembed.compare(write_sets(**texts), trials=4)
    assert same_family.low < 0 < same_family.high < different_family.low


def test_drop_and_length_limits_are_equivalent_to_filtering_the_files(write_sets):
    def filter_text(text):
        blocks = (block.rpartition("\n")[0] for block in text.strip().split("\n\n"))
        return "".join(f"{block}\n\n" for block in blocks if 3 <= block.count("\n") <= 8)

    a, b = generate_clauses(150, 1), generate_clauses(150, 2, flipped_fraction=0.5)
    actual = treeembed.compare(
        write_sets(a=a, b=b), drop=["punct"], min_length=3, max_length=8, trials=2
    )
    expected = treeembed.compare(write_sets(a=filter_text(a), b=filter_text(b)), trials=2)
    assert [info.hash for info in actual.sets] == [info.hash for info in expected.sets]


@given(labelled_trees())
def test_remove_relations_reattaches_dependents_to_the_nearest_kept_ancestor(tree):
    parents, labels = tree
    kept_nodes = [node for node, label in enumerate(labels) if label != "a" or parents[node] < 0]

    def find_new_head(node):
        parent = parents[node]
        if parent < 0:
            return -1
        return kept_nodes.index(parent) if parent in kept_nodes else find_new_head(parent)

    def build_dependency_tree(heads, relations):
        sides = ("before" if node < head else "after" for node, head in enumerate(heads))
        sided_labels = [f"{name} {side}" for name, side in zip(relations, sides, strict=True)]
        return build_forest([(heads, sided_labels)])

    expected = build_dependency_tree(
        [find_new_head(node) for node in kept_nodes], [labels[node] for node in kept_nodes]
    )
    actual, _ = remove_relations(build_dependency_tree(parents, labels), ["a"])
    assert actual.compute_digests() == expected.compute_digests()


@pytest.mark.slow
def test_interrupted_comparison_resumes_from_checkpoint(write_sets, monkeypatch, tmp_path):
    sets = write_sets(**{name: generate_treebank(40, seed) for seed, name in enumerate("abcdef")})
    expected = treeembed.compare(sets, trials=1)
    compare_pairs = pairwise.compare_pairs
    resumed_tasks = []

    def interrupt_late_pairs(pairs, *arguments):
        if max(pairs[0]) == 5 and min(pairs[0]) > 1:
            raise KeyboardInterrupt
        return compare_pairs(pairs, *arguments)

    def record_pairs(pairs, *arguments):
        resumed_tasks.append(pairs)
        return compare_pairs(pairs, *arguments)

    monkeypatch.setattr(pairwise, "compare_pairs", interrupt_late_pairs)
    with pytest.raises(KeyboardInterrupt):
        treeembed.compare(sets, trials=1)
    monkeypatch.setattr(pairwise, "compare_pairs", record_pairs)
    monkeypatch.setattr(representation, "embed_trees", None)
    actual = treeembed.compare(sets, trials=1)
    assert actual == expected
    np.testing.assert_array_equal(
        actual.get_bootstrap_matrices(), expected.get_bootstrap_matrices()
    )
    assert len(resumed_tasks) == 4
    assert not list((tmp_path / "cache").glob("*/compare/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.conllu"], "takes 2 to 300 sets"),
        (["a.conllu", "nothing"], "no such file"),
        (["a.conllu", "b.conllu", "--drop", "punc"], "--drop punc matches no node"),
        (["a.conllu", "--by", "genre"], 'no column "genre"'),
        (["a.conllu", "b.conllu", "--metric", "ted", "--model", "search"], "does not apply"),
        (["a.conllu", "b.conllu", "--out", "."], "contains other files"),
        (
            ["a.conllu", "b.conllu", "--report", "no/page.html"],
            "the parent directory does not exist",
        ),
        (["a.conllu", "b.conllu", "--explain", "a.conllu", "c"], "no such set"),
        (["a.conllu", "raw.txt", "--parser", "udpipe:a.conllu"], "not a UDPipe 1 model"),
    ],
)
def test_invalid_arguments_print_one_error_line(write_sets, run_cli, tmp_path, arguments, message):
    write_sets(a=generate_treebank(40, 1), b=generate_treebank(40, 2))
    (tmp_path / "raw.txt").write_text("Some words.")
    status, stdout, stderr = run_cli("compare", *arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_raw_text_requires_a_parser(write_sets, run_cli, tmp_path):
    write_sets(a=generate_treebank(40, 1))
    (tmp_path / "raw.txt").write_text("Some words.")
    status, stdout, stderr = run_cli("compare", "a.conllu", "raw.txt")
    assert (status, stdout, "set --parser" in stderr.splitlines()[-1]) == (2, "", True)


def test_length_limit_that_excludes_all_trees_is_reported_before_the_error(write_sets, run_cli):
    sets = write_sets(a=generate_treebank(40, 1), b=generate_treebank(40, 2))
    status, stdout, stderr = run_cli("compare", *sets.values(), "--max-length", 1)
    assert (status, stdout) == (2, "")
    warning, error = stderr.splitlines()
    assert "trees over" in warning
    assert warning.endswith(" 80")
    assert "large enough" in error


@pytest.mark.slow
def test_compare_parses_raw_text_with_the_configured_parser(write_sets, tmp_path):
    from experiments.texts import train_udpipe

    gold_path = write_sets(gold=generate_clauses(60, 1))["gold"]
    (tmp_path / "model").write_bytes(train_udpipe(gold_path, 9))
    parser = f"udpipe:{tmp_path / 'model'}"
    text = "saw red cat\ncat .\n\nsaw cat .\n\n" * 20
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/answers.txt").write_text(text, "utf-8-sig", newline="\r\n")
    sets = {"raw": tmp_path / "raw", **write_sets(parsed=treeembed.parse(text, parser))}
    raw, parsed = treeembed.compare(sets, parser=parser, trials=1).sets
    assert raw.hash == parsed.hash
    assert raw.trees >= 40


@pytest.mark.slow
def test_parse_with_spacy_returns_conllu(spacy_model):
    text = treeembed.parse("The cat\nsat.  It slept.\n\nYes", f"spacy:{spacy_model}")
    actual = treeembed.read(text)
    assert [tree.text for tree in actual.trees] == ["The cat sat.", "It slept.", "Yes"]
    assert convert_to_lists(actual.forest)[0][1] == [
        "root",
        "nsubj before",
        "det before",
        "punct after",
    ]
    with pytest.raises(TreeembedError, match="has no model"):
        treeembed.parse("Yes", "spacy:no_such_model")


def test_example_shows_multiword_token_once_and_placeholder_for_synthetic_root(write_sets):
    words = ("de", 3, "case"), ("el", 3, "det"), ("año", 0, "root"), ("sí", 0, "root")
    text = "1-2\tdel" + "\t_" * 8 + "\n" + format_sentence(*words)
    comparison = treeembed.compare(write_sets(a=text * 30, b=generate_treebank(30)), trials=1)
    assert comparison.explain("a", "b").moved_from_a[0].start.words == ["_", "del", "", "año", "sí"]


def test_sample_all_reduces_trial_count_only_for_large_sets(write_sets):
    comparison = treeembed.compare(
        write_sets(a=generate_treebank(40), b=generate_treebank(40, 1)), sample="all"
    )
    assert comparison.settings["trials"] == 10
    spec = CompareSpec(inputs=["a", "b"], sample="all")
    assert [spec.get_trial_count(size) for size in (1000, 1400, 10_000)] == [10, 5, 1]


def test_drop_accepts_comma_separated_relations():
    assert CompareSpec(inputs="a", drop=["punct, det", "case"]).drop == ("punct", "det", "case")


def test_validation_error_names_the_keyword():
    with pytest.raises(TreeembedError, match=r"^`sample`: Input should be greater"):
        treeembed.compare(["a", "b"], sample=1)
