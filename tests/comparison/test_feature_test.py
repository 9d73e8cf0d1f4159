"""The level and the power of the feature-wise permutation test, on a small synthetic grammar."""

import numpy as np
import pytest

from benchmarks.counting_baselines import Word
from benchmarks.detection_power import flip_relation
from treeembed.comparison.feature_test import compute_feature_p_value, extract_test_features
from treeembed.comparison.sign_flips import Contrast, create_clusters
from treeembed.trees.forest import Forest

PERMUTATION_COUNT = 199


def generate_sentence(rng, subject="nsubj", adjective_rate=0.5, max_oblique_count=3):
    """Return a verb and its noun phrases. Obliques are on either side, and adjectives before."""
    obliques = ["obl"] * rng.integers(max_oblique_count + 1)
    cut = rng.integers(len(obliques) + 1)
    rows = []
    for relation in [*obliques[:cut], subject, "root", "obj", *obliques[cut:]]:
        if relation == "root":
            root_index = len(rows)
            rows.append(("VERB", -1, relation))
            continue
        if rng.random() < adjective_rate:
            rows.append(("ADJ", len(rows) + 1, "amod"))
        rows.append((rng.choice(["NOUN", "PROPN", "PRON", "NUM"]), None, relation))
    return [Word("w", upos, root_index if head is None else head, rel) for upos, head, rel in rows]


def generate_sentences(rng, count, **options):
    return [generate_sentence(rng, **options) for _ in range(count)]


def build_forest(sentences):
    def get_label(index, word):
        side = "" if word.head < 0 else " before" if index < word.head else " after"
        return f"{word.relation}/{word.upos}{side}"

    return Forest.from_parents(
        [[word.head for word in sentence] for sentence in sentences],
        [[get_label(*item) for item in enumerate(sentence)] for sentence in sentences],
    )


def compute_p_value(first, second, document_size=1, seed=0):
    documents = np.arange(len(first) + len(second), dtype=np.uint64) // document_size
    clusters = create_clusters(*np.split(documents, 2), PERMUTATION_COUNT, seed)
    contrast = Contrast(clusters, np.zeros(len(documents), np.int64))
    return compute_feature_p_value(*map(extract_test_features, (first, second)), contrast)


def test_flip_relation_moves_the_subtree():
    sentence = [
        Word("eat", "VERB", -1, "root"),
        Word("red", "ADJ", 2, "amod"),
        Word("apples", "NOUN", 0, "obj"),
    ]
    flipped = flip_relation(sentence, "obj")
    assert [(word.form, word.head) for word in flipped] == [("red", 1), ("apples", 2), ("eat", -1)]


@pytest.mark.parametrize("relation", ["obj", "nsubj"])
def test_detects_a_relation_flipped_in_a_tenth_of_150_sentences(relation):
    rng = np.random.default_rng(0)
    first, second = (generate_sentences(rng, 150) for _ in range(2))
    second[:15] = [flip_relation(sentence, relation) for sentence in second[:15]]
    assert compute_p_value(build_forest(first), build_forest(second)) <= 0.01


@pytest.mark.parametrize(
    "options", [{"subject": "nsubj:pass"}, {"adjective_rate": 0.7}, {"max_oblique_count": 5}]
)
def test_detects_differences_in_subtype_frequency_and_length(options):
    rng = np.random.default_rng(0)
    first, second = generate_sentences(rng, 150), generate_sentences(rng, 150, **options)
    assert compute_p_value(build_forest(first), build_forest(second)) <= 0.01


def test_six_documents_reach_the_floor_with_a_difference_in_frequency_only():
    rng = np.random.default_rng(0)
    first, second = (generate_sentences(rng, 120, subject=name) for name in ("nsubj", "nsubj:pass"))
    assert compute_p_value(build_forest(first), build_forest(second), document_size=20) == 1 / 32


@pytest.mark.parametrize("trees", [[[-1]], [[-1, 0]], [[-1, 0], [1, -1]]])
def test_degenerate_equal_sets_have_p_value_one(trees):
    forest = Forest.from_parents(trees[:1] * 20)
    other = Forest.from_parents(trees).take([0] * 20)
    assert compute_p_value(forest, other) == 1


@pytest.mark.slow
def test_false_positive_rate_with_heterogeneous_documents():
    rng = np.random.default_rng(0)
    documents = [generate_sentences(rng, 5, adjective_rate=rng.random()) for _ in range(400)]
    forest = build_forest([sentence for document in documents for sentence in document])
    p_values = []
    for seed in range(200):
        halves = (5 * rng.permutation(400)[:60, None] + np.arange(5)).reshape(2, -1)
        p_values.append(compute_p_value(*map(forest.take, halves), document_size=5, seed=seed))
    assert 0.01 <= np.mean(np.array(p_values) <= 0.05) <= 0.09
