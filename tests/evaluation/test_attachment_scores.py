import numpy as np
import pytest

import treeembed
from tests.samples import format_sentence
from treeembed.evaluation.attachment_scores import PairedBootstrap

GOLD = format_sentence(("the", 2, "det"), ("owl", 3, "nsubj"), ("hunts", 0, "root"))
WRONG_DETERMINER = format_sentence(("the", 3, "det"), ("owl", 3, "nsubj"), ("hunts", 0, "root"))
WRONG_SUBJECT = format_sentence(("the", 2, "det"), ("owl", 3, "obj"), ("hunts", 0, "root"))


@pytest.mark.slow
def test_scores_match_official_scorer_on_czech(public_data):
    """The expected values are from the CoNLL 2018 scorer, in udtools."""
    gold, system = sorted((public_data / "parsers").glob("*.conllu*"))
    (score,) = treeembed.parsers(gold, system)
    assert [round(value, 2) for value in (score.uas, score.las, score.clas)] == [
        92.27,
        89.10,
        87.80,
    ]


@pytest.mark.slow
def test_clas_and_relation_scores_count_their_words_only():
    systems = {"determiner": WRONG_DETERMINER * 40, "subject": WRONG_SUBJECT * 10 + GOLD * 30}
    determiner, subject = treeembed.parsers(GOLD * 40, systems)
    assert (determiner.clas, subject.clas) == (100, 87.5)
    actual = {
        row.relation: (row.gold_count, row.precision, row.recall) for row in subject.relations
    }
    assert actual == {
        "det": (40, 100, 100),
        "nsubj": (40, 100, 75),
        "root": (40, 100, 100),
        "obj": (0, 0, 0),
    }
    uas = subject.differences[0]
    assert (uas.other, uas.metric, uas.is_p_bound) == ("determiner", "uas", True)
    assert (uas.low, uas.difference, uas.high) == pytest.approx([100 / 3] * 3)


@pytest.mark.slow
def test_command_prints_differences_and_relations(run_cli, tmp_path):
    for name, text in (("gold", GOLD * 9), ("a", GOLD * 9), ("b", WRONG_SUBJECT + GOLD * 8)):
        (tmp_path / f"{name}.conllu").write_text(text)
    paths = [tmp_path / f"{name}.conllu" for name in ("gold", "a", "b")]
    output = " ".join(run_cli("parsers", *paths, "--by-relation")[1].split())
    assert "b.conllu las -3.70 [" in output
    assert "nsubj 9 100.00 94.12" in output


@pytest.mark.slow
def test_paired_interval_covers_true_difference_with_document_effects():
    """The systems are equally good on average, but each is better on some documents."""
    rng = np.random.default_rng(0)
    document_indices = np.repeat(np.arange(60), 10)
    coverage = []
    for seed in range(100):
        difficulty = rng.uniform(-0.1, 0.1, 600)
        accuracies = 0.7 + difficulty + rng.uniform(-0.1, 0.1, (2, 60))[:, document_indices]
        counts = [
            np.array([[200 * rng.binomial(20, accuracy)] * 3, np.full((3, 600), 40)])
            for accuracy in accuracies
        ]
        difference = PairedBootstrap(counts, document_indices, seed).compare_systems(0, 1, "b")[0]
        coverage.append(difference.low <= 0 <= difference.high)
    assert np.mean(coverage) >= 0.9
