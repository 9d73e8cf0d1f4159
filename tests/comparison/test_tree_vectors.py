"""The default representation and the Jensen-Shannon baseline."""

from collections import Counter

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from treeembed.comparison.jensen_shannon import (
    compute_jensen_shannon,
    compute_jensen_shannon_matrix,
    count_trigrams,
)
from treeembed.comparison.tree_vectors import DIMENSION, compute_tree_vectors
from treeembed.trees.forest import Forest

ACTIVE = [2, 2, -1], ["nsubj/NOUN before", "aux/AUX before", "root/VERB"]
PASSIVE = [2, 2, -1], ["nsubj:pass/NOUN before", "aux:pass/AUX before", "root/VERB"]
PRONOUN = [2, 2, -1], ["nsubj/PRON before", "aux/AUX before", "root/VERB"]
SUBJECT_LAST = [1, -1, 1], ["aux/AUX before", "root/VERB", "nsubj/NOUN after"]
AUXILIARY_FIRST = [2, 2, -1], ["aux/AUX before", "nsubj/NOUN before", "root/VERB"]


def build_forest(*trees):
    return Forest.from_parents(*zip(*trees, strict=True))


def generate_tagged_trees(tags, seed):
    """Return a forest of random trees, and each tree's tags in surface order."""
    rng = np.random.default_rng(seed)
    trees, tag_lists = [], []
    for size in rng.integers(1, 9, 40):
        order = rng.permutation(size)
        parents = np.full(size, -1)
        for rank in range(1, size):
            parents[order[rank]] = order[rng.integers(rank)]
        tag_lists.append(rng.choice(tags, size).tolist())
        labels = [
            f"root/{tag}" if parent < 0 else f"dep/{tag} {'before' if index < parent else 'after'}"
            for index, (parent, tag) in enumerate(zip(parents, tag_lists[-1], strict=True))
        ]
        trees.append((parents, labels))
    return build_forest(*trees), tag_lists


@pytest.mark.parametrize("other", [PASSIVE, PRONOUN, SUBJECT_LAST, AUXILIARY_FIRST])
def test_vectors_distinguish_subtype_upos_side_and_order(other):
    first, second = compute_tree_vectors(build_forest(ACTIVE, other))
    assert np.linalg.norm(first - second) > 0.25


def test_vectors_are_independent_of_batch_and_vocabulary_order():
    forest, _ = generate_tagged_trees(["NOUN", "VERB", "ADJ"], 0)
    vectors = compute_tree_vectors(forest)
    recoded = forest.recode_labels(["unused", *reversed(forest.vocabulary)])
    np.testing.assert_array_equal(compute_tree_vectors(recoded.take([7, 3])), vectors[[7, 3]])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert compute_tree_vectors(Forest.from_parents([])).shape == (0, DIMENSION)


def test_repetition_changes_a_vector_less_than_word_order():
    def build_clause(count, side):
        if side == "after":
            return [-1] + [0] * count, ["root/VERB"] + ["obl/NOUN after"] * count
        return [count] * count + [-1], ["obl/NOUN before"] * count + ["root/VERB"]

    short, long, mirrored = compute_tree_vectors(
        build_forest(build_clause(2, "after"), build_clause(60, "after"), build_clause(2, "before"))
    )
    assert np.linalg.norm(short - long) < np.linalg.norm(short - mirrored) / 3


@pytest.mark.parametrize("labels", [("/", "//"), ("::", ":"), ("NP/PP", "NP/VP"), ("a:b", "a:c")])
def test_separators_in_other_labels_are_not_annotation(labels):
    forests = [build_forest(([-1, 0], ["block", label])) for label in labels]
    first, second = compute_tree_vectors(Forest.concat(forests))
    assert np.linalg.norm(first - second) > 0.5
    assert compute_jensen_shannon_matrix(forests)[0, 1] == pytest.approx(1)


def test_vectors_distinguish_the_parents_of_code_nodes():
    labels = ["block", "if", "call", "return"]
    nested, flat = compute_tree_vectors(
        build_forest(([-1, 0, 1, 1], labels), ([-1, 0, 0, 0], labels))
    )
    assert np.linalg.norm(nested - flat) > 0.5


def test_jensen_shannon_matches_scipy():
    forests, counters = [], []
    for seed, tags in enumerate([["NOUN", "VERB", "ADJ"], ["NOUN", "VERB"], ["X"]]):
        forest, tag_lists = generate_tagged_trees(tags, seed)
        forests.append(forest)
        padded = [["", *tag_list, ""] for tag_list in tag_lists]
        counters.append(Counter(tuple(t[i : i + 3]) for t in padded for i in range(len(t) - 2)))
    trigrams = list(sum(counters, Counter()))
    counts = [[counter[trigram] for trigram in trigrams] for counter in counters]
    expected = [[jensenshannon(p, q, base=2) ** 2 for q in counts] for p in counts]
    np.testing.assert_allclose(compute_jensen_shannon_matrix(forests), expected, atol=1e-12)


def test_tree_weights_are_equivalent_to_repeats():
    forest = build_forest(ACTIVE, PRONOUN, SUBJECT_LAST)
    weighted = count_trigrams(forest, np.array([0.5, 0.25, 0]))
    repeated = count_trigrams(forest.take([0, 0, 1]))
    assert compute_jensen_shannon(weighted, repeated) == pytest.approx(0, abs=1e-12)
