from collections import Counter

import conllu
import numpy as np
import pytest

import treeembed
from tests.samples import convert_to_lists, format_sentence, generate_treebank
from treeembed.trees import rule_baseline
from treeembed.trees.forest import Forest
from treeembed.trees.grammar import Grammar
from treeembed.trees.random_trees import generate_random_trees


def sample_shape_frequencies(family, size, **options):
    forest = generate_random_trees(family, [size] * 6000, np.random.default_rng(0), **options)
    return {
        shape: count / 6000
        for shape, count in Counter(
            tuple(parents) for parents, _ in convert_to_lists(forest)
        ).items()
    }


def test_deterministic_families_have_one_shape():
    assert sample_shape_frequencies("star", 4) == {(-1, 0, 0, 0): 1}
    assert (
        sample_shape_frequencies("linear", 4)
        == sample_shape_frequencies("markov", 4, order=2)
        == {(-1, 0, 1, 2): 1}
    )
    assert sample_shape_frequencies("balanced", 6) == {(-1, 0, 1, 1, 0, 4): 1}


def test_markov_tree_attaches_after_a_recent_node():
    expected = dict.fromkeys([(-1, 0, 1, 0), (-1, 0, 0, 2), (-1, 0, 1, 1), (-1, 0, 1, 2)], 0.25)
    assert sample_shape_frequencies("markov", 4, order=3) == pytest.approx(expected, abs=0.02)
    assert sample_shape_frequencies("markov", 4, order=10**12) == sample_shape_frequencies(
        "uniform", 4
    )
    assert (
        not generate_random_trees("markov", [30] * 10, np.random.default_rng(0), 5)
        .is_before_parent()
        .any()
    )


def test_left_child_count_is_uniform():
    root_positions = generate_random_trees("star", [5] * 4000, np.random.default_rng(0)).positions[
        ::5
    ]
    assert np.bincount(root_positions) / 4000 == pytest.approx([0.25] * 4, abs=0.03)


def test_grammar_recombines_observed_modifiers():
    # "a V" and "V b": the two sides are sampled independently, so "a V b" appears too.
    forest = Forest.from_parents([[1, -1], [-1, 0]])
    sampled = Grammar.from_forest(forest, [0, 1, 0, 2]).sample_trees(
        [3] * 10 + [2] * 2000, np.random.default_rng(0)
    )
    actual = Counter(tuple(labels) for _, labels in convert_to_lists(sampled))
    assert actual.pop(("root", "before", "after")) == 10
    assert actual == pytest.approx({("root", "before"): 1000, ("root", "after"): 1000}, abs=90)


def test_grammar_replaces_unreachable_sizes():
    grammar = Grammar.from_forest(Forest.from_parents([[1, -1]]), [0, 1])
    assert grammar.sample_trees([1, 2, 7], np.random.default_rng(0)).tree_sizes.tolist() == [
        2,
        2,
        2,
    ]


@pytest.mark.parametrize(
    "family", ["uniform", "star", "balanced", "linear", "markov", "context-free"]
)
def test_generate_is_seeded_projective_and_matches_treebank_sizes(tmp_path, run_cli, family):
    text = generate_treebank(20, longest=12)
    (tmp_path / "a.conllu").write_text(text)
    output, repeated_output, other_seed_output = (
        run_cli("generate", family, "--like", "a.conllu", "--count", 300, "--seed", seed)[1]
        for seed in (1, 1, 2)
    )
    assert output == repeated_output != other_seed_output
    assert set(map(len, conllu.parse(output))) == set(map(len, conllu.parse(text)))
    assert rule_baseline.compute_rule_accuracy(treeembed.read(output).forest) == (1, 1)


def test_rule_baseline_misses_only_positions_at_crossing_edge():
    words = ("a", 3, "x"), ("b", 4, "x"), ("c", 0, "root"), ("d", 3, "x"), ("e", 3, "x")
    assert rule_baseline.compute_rule_accuracy(treeembed.read(format_sentence(*words)).forest) == (
        0.6,
        1,
    )
