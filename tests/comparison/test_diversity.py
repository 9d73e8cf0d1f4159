import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import treeembed
from tests.comparison.test_keyness import generate_documents
from treeembed.comparison import diversity


def test_diversity_equals_direct_computation_without_pairs_of_one_document():
    points = np.random.default_rng(0).normal(size=(60, 3))
    documents = np.arange(60, dtype=np.uint64) // np.uint64(5)
    distances = cdist(points, points)

    def compute_measures(mask):
        by_tree = [row[mask & (documents != documents[i])] for i, row in enumerate(distances)]
        by_tree = [row for row, is_retained in zip(by_tree, mask, strict=True) if is_retained]
        return np.concatenate(by_tree).mean(), np.mean([row.min() for row in by_tree])

    expected = np.array(compute_measures(np.ones(60, bool)))
    replicates = np.array([compute_measures(documents != document) for document in range(12)])
    terms = (replicates - expected) ** 2 * 11 / 12
    degrees_of_freedom = (terms.sum(axis=0) ** 2 / (terms**2).sum(axis=0)).clip(2, 11)
    margins = stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(terms.sum(axis=0))
    actual = np.array(diversity.estimate_diversity(distances, documents))
    assert (
        pytest.approx(np.array([expected, expected - margins, expected + margins]), abs=1e-4)
        == actual.T
    )


@pytest.mark.parametrize(
    ("modes_a", "modes_b", "expected", "relationship"),
    [
        ([0, 1, 2, 3], [0, 1], (0.98, 0.5), "narrower"),
        (range(10), [0], (0.88, 0.1), "narrower"),
        ([0], [0, 1, 2, 3], (0.25, 0.96), "broader"),
        ([0, 1], [1, 2], (0.5, 0.5), "shifted"),
        ([0], [1], (0, 0), "shifted"),
    ],
)
def test_precision_and_recall_equal_shared_mass(modes_a, modes_b, expected, relationship):
    """For a subset with the mass m, the F-score of the contained side is 65 m / (64 m + 1)."""
    modes = np.concatenate([np.resize(modes_a, 400), np.resize(modes_b, 400)])
    points = np.random.default_rng(0).normal(size=(800, 4)) + 20 * modes[:, None]
    actual = diversity.estimate_precision_recall(cdist(points, points), np.arange(800))
    assert actual == pytest.approx(expected, abs=0.06)
    assert diversity.classify_difference(*actual) == relationship


def test_subset_by_construction_is_narrower_and_less_diverse(tmp_path):
    texts = {
        "all": generate_documents(60, 1, 0.5),
        "same": generate_documents(30, 2, 0.5),
        "passive": generate_documents(30, 3, 1),
        "few": generate_documents(2, 4, 0.5, 150),
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.conllu").write_text(text)
    comparison = treeembed.compare({name: tmp_path / f"{name}.conllu" for name in texts}, trials=1)
    overlap = comparison.measure_overlap("all", "passive")
    assert (overlap.precision, overlap.recall) == pytest.approx((1, 0.5), abs=0.08)
    assert overlap.relationship == "narrower"
    assert comparison.measure_overlap("passive", "all").relationship == "broader"
    assert comparison.measure_overlap("all", "same").relationship == "indistinguishable"
    assert comparison.measure_overlap("all", "few").relationship is None
    whole, same, passive, few = comparison.measure_diversity()
    assert whole.sample == same.sample == passive.sample
    assert passive.mean_distance_high < whole.mean_distance_low < same.mean_distance_high
    assert few.mean_distance_low is None
