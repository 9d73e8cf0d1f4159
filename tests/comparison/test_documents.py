"""Documents are the sampling units of the test, the interval and the bootstrap."""

import itertools
import re

import numpy as np
import pytest
from scipy.stats import false_discovery_control

import treeembed
from benchmarks import calibration
from tests.comparison.corpora import generate_documents, split_sentences
from tests.samples import format_jsonl, generate_python_module
from treeembed.comparison.mean_test import compute_mean_p_value
from treeembed.comparison.multiple_testing import adjust_benjamini_hochberg
from treeembed.comparison.sign_flips import Contrast, create_clusters


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    """400 documents of 2 to 40 sentences."""
    directory = tmp_path_factory.mktemp("population")
    sizes = np.random.default_rng(0).geometric(0.12, 400).clip(2, 40)
    for name, text in (("a", generate_documents(sizes, 0)), ("b", generate_documents([1], 1))):
        (directory / f"{name}.conllu").write_text(text)
    sample, _ = calibration.read_tree_samples(directory / "a.conllu", directory / "b.conllu")
    populations = calibration.Populations([sample])
    return populations, populations.group_by_document(np.arange(len(sample)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"sizes": (15, 15)},
        {"sizes": (10, 100)},
        {"sizes": (15, 15), "is_unmarked": True},
        {"sizes": (20, 20), "match_lengths": True},
    ],
)
def test_false_positive_rate_holds_for_correlated_sentences(population, options):
    rng = np.random.default_rng(0)
    assert calibration.compute_false_positive_rate(*population, 60, rng, **options) < 0.12


@pytest.mark.slow
def test_interval_covers_zero_for_correlated_sentences(population):
    populations, documents = population
    rng = np.random.default_rng(0)
    coverage = calibration.compute_interval_coverage(
        populations, documents, documents, 20, 50, rng, sample=30
    )
    assert coverage >= 0.9


def test_ignoring_the_documents_of_one_distribution_finds_a_difference():
    sets = {name: generate_documents([60] * 8, seed) for name, seed in (("a", 1), ("b", 2))}
    unmarked = {name: re.sub("# newdoc.*\n", "", text) for name, text in sets.items()}
    assert treeembed.compare(unmarked, trials=2)[0].p_value < 0.01
    (pair,) = treeembed.compare(sets)
    assert pair.p_value > 0.05
    assert pair.p_floor == 1 / 128
    assert pair.low < 0 < pair.high


def test_set_with_too_few_documents_has_no_p_value_and_states_the_reason():
    sets = {
        "few": generate_documents([20] * 3, 1),
        "a": generate_documents([2] * 30, 2),
        "b": generate_documents([2] * 30, 3),
    }
    comparison = treeembed.compare(sets, trials=2)
    untested, _, tested = comparison
    assert [info.documents for info in comparison.sets] == [3, 30, 30]
    assert [untested.p_value, untested.p_adjusted, untested.low, untested.high] == [None] * 4
    assert untested.untested_reason.startswith("few has 3 documents")
    assert (tested.untested_reason, tested.p_adjusted) == (None, tested.p_value)
    assert np.isnan(comparison.matrix("p_value")[0, 1:]).all()


@pytest.mark.parametrize(
    ("id_format", "document_count", "expected"),
    [
        ("text{document}-s{index}", 3, 3),
        ("wiki-{document}.p.{index}.s.1", 8, 8),
        ("19{document}.SAGA,{index}.{index}", 4, 4),
        ("email-{document}-{index:04}", 8, 8),
        ("genre{document}_{index}", 3, None),
        ("{document}_train-s{index}", 8, None),
        ("corpus-s{document}{index}", 8, None),
        ("{document}{index}", 8, None),
    ],
)
def test_documents_are_inferred_from_sentence_ids(id_format, document_count, expected):
    text = generate_documents([9] * document_count, 1, id_format, has_newdoc=False)
    sets = treeembed.compare([text, generate_documents([2] * 12, 2)], trials=1).sets
    assert sets[0].documents == expected


def test_single_document_counts_only_if_it_has_an_id():
    named = generate_documents([30], 1)
    unnamed = re.sub("# newdoc.*", "# newdoc", generate_documents([30], 2))
    assert [info.documents for info in treeembed.compare([named, unnamed]).sets] == [1, None]


def test_equal_document_ids_of_different_files_are_different_documents(tmp_path):
    for seed in range(7):
        text = re.sub("# newdoc.*", "# newdoc id = 1", generate_documents([4], seed))
        (tmp_path / f"{seed}.conllu").write_text(text)
    assert treeembed.compare([tmp_path, generate_documents([30], 9)]).sets[0].documents == 7


@pytest.mark.slow
def test_code_is_sampled_by_file_and_by_record(tmp_path):
    (tmp_path / "files").mkdir()
    modules = [generate_python_module(4, seed) for seed in range(15)]
    for index, module in enumerate(modules[:7]):
        (tmp_path / f"files/{index}.py").write_text(module)
    records = ({"language": "python", "code": module} for module in modules[7:])
    (tmp_path / "records.jsonl").write_text(format_jsonl(*records))
    sets = [tmp_path / "files", tmp_path / "records.jsonl"]
    infos = treeembed.compare(sets, unit="function", trials=1).sets
    assert [(info.trees, info.documents) for info in infos] == [(28, 7), (32, 8)]


def test_sets_that_share_their_documents_have_no_negative_divergence():
    sentences = split_sentences(generate_documents([40] * 10, 5))
    marked = [f"# part = {index % 2}\n{text}" for index, text in enumerate(sentences)]
    (pair,) = treeembed.compare(marked, by="part")
    assert pair.low < 0 < pair.high
    assert abs(pair.divergence) < 0.01
    assert pair.p_value > 0.05


@pytest.mark.slow
def test_distance_of_the_paper_model_ignores_documents():
    sets = [generate_documents([10] * 8, seed) for seed in (1, 2)]
    actual = treeembed.compare(sets, model="paper", trials=3)
    unmarked = [re.sub("# newdoc.*\n", "", text) for text in sets]
    expected = treeembed.compare(unmarked, model="paper", trials=3)
    assert actual[0].distance == expected[0].distance
    assert actual.sets[0].floor == expected.sets[0].floor
    assert actual[0].divergence != expected[0].divergence


@pytest.mark.slow
def test_bootstrap_spread_matches_the_spread_over_new_corpora():
    def compare_new_corpora(seed):
        passive = generate_documents([4] * 40, 2 * seed).replace("nsubj", "nsubj:pass")
        return treeembed.compare([generate_documents([4] * 40, 2 * seed + 1), passive])

    comparisons = [compare_new_corpora(seed) for seed in range(20)]
    replicates = np.array([item.get_bootstrap_matrices()[:, 1, 0] for item in comparisons])
    divergences = [item[0].divergence for item in comparisons]
    np.testing.assert_allclose(replicates.mean(axis=1), divergences, atol=0.01)
    assert 0.6 < replicates.std(axis=1).mean() / np.std(divergences, ddof=1) < 1.8


def test_p_value_matches_exhaustive_exchange_of_shared_documents():
    values = np.random.default_rng(0).normal(size=(2, 8, 3))
    values[1] += 0.5
    differences = values[0].sum(axis=1) - values[1].sum(axis=1)
    statistics = np.abs(np.array(list(itertools.product([1, -1], repeat=8))) @ differences)
    documents = np.arange(8, dtype=np.uint64).repeat(3)
    contrast = Contrast(create_clusters(documents, documents, 999, 0), np.zeros(48, np.int64))
    # The correction for centering makes the permuted statistics 1% larger.
    expected = np.mean(statistics * (48 / 47) ** 0.5 >= statistics[0])
    assert compute_mean_p_value(values.reshape(-1, 1), [contrast]) == expected


def test_clusters_of_single_trees_match_the_sizes_of_unequal_documents():
    sizes = [100, 1, 1, 30, 60, 8]
    documents = np.arange(6, dtype=np.uint64).repeat(sizes)
    clusters = create_clusters(documents, np.arange(10, 210, dtype=np.uint64), 999, 0)
    first_sizes, second_sizes = map(np.bincount, np.split(clusters.indices, 2))
    assert sorted(first_sizes) == sorted(sizes)
    assert second_sizes.tolist() == first_sizes.tolist()


def test_adjustment_matches_scipy_and_skips_omitted_tests():
    p_values = np.random.default_rng(0).random(30) ** 3
    actual = adjust_benjamini_hochberg(np.insert(p_values, 4, np.nan))
    np.testing.assert_allclose(actual, np.insert(false_discovery_control(p_values), 4, np.nan))
