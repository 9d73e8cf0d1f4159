import random
import unicodedata

import conllu
import pytest

import treeembed
from tests.conftest import skip_unless_ci
from tests.samples import (
    compute_zss_distance,
    convert_to_lists,
    format_sentence,
    generate_treebank,
    parse_json_output,
)
from treeembed import TreeembedError

DOGS_BARK = format_sentence(("Dogs", 2, "nsubj"), ("bark", 0, "root"), (".", 2, "punct"))
YORK_SLEEPS = format_sentence(("New", 2, "amod"), ("York", 3, "nsubj:pass"), ("sleeps", 0, "root"))


def test_scores_of_raw_text_parse_match_the_official_scorer(public_data, run_cli):
    paths = [next(public_data.glob(f"parsers/*{name}*"), None) for name in ("gold", "udpipe")]
    if None in paths:
        skip_unless_ci("Czech-PUD is not available")
    (score,) = parse_json_output(run_cli("parsers", *paths, "--format", "jsonl"))
    assert score["sentences"] == 1000
    assert (round(score["uas"], 2), round(score["las"], 2)) == (92.27, 89.1)


def test_scores_with_gold_tokenization_match_their_definitions():
    gold_text = generate_treebank(40)
    rng = random.Random(0)
    gold_sentences, system_sentences = conllu.parse(gold_text), conllu.parse(gold_text)
    for words in system_sentences:
        heads = {word["head"] for word in words}
        leaves = [word for word in words if word["head"] and word["id"] not in heads]
        rng.choice(leaves)["head"] = words.filter(head=0)[0]["id"]
        rng.choice(leaves)["deprel"] = "obl:npmod"
    system_text = "".join(words.serialize() for words in system_sentences)
    word_pairs = [
        pair
        for gold_words, system_words in zip(gold_sentences, system_sentences, strict=True)
        for pair in zip(gold_words, system_words, strict=True)
    ]
    attached = [(a["deprel"], b["deprel"]) for a, b in word_pairs if a["head"] == b["head"]]
    labelled_count = sum(a.split(":")[0] == b.split(":")[0] for a, b in attached)

    systems = {"gold": gold_text, "changed": system_text}
    perfect, actual = treeembed.parsers(gold_text, systems, worst=3)

    assert (perfect.uas, perfect.las, perfect.edits, perfect.worst) == (100, 100, 0, [])
    assert actual.uas == pytest.approx(100 * len(attached) / len(word_pairs))
    assert actual.las == pytest.approx(100 * labelled_count / len(word_pairs))
    trees = (convert_to_lists(treeembed.read(text).forest) for text in (gold_text, system_text))
    expected_edits = list(map(compute_zss_distance, *trees))
    assert actual.edits == pytest.approx(sum(expected_edits) / 40)
    assert [worst.edits for worst in actual.worst] == sorted(expected_edits, reverse=True)[:3]
    pairs = treeembed.distance(gold_text, system_text, "embedding", model="paper")
    assert actual.distance == pytest.approx(sum(pair.distance for pair in pairs) / 40, abs=0.01)


def test_different_segmentation_and_tokenization_align_by_text():
    merged = format_sentence(
        ("Dogs", 2, "nsubj"),
        ("bark", 0, "root"),
        (".", 2, "punct"),
        ("New York", 5, "nsubj"),
        ("sleeps", 2, "conj"),
    )
    (score,) = treeembed.parsers(DOGS_BARK + YORK_SLEEPS, merged)
    assert (score.sentences, score.edits) == (2, 0.5)
    assert score.uas == score.las == pytest.approx(200 * 3 / 11)
    assert score.worst[0].wrong == ["New", "York", "sleeps"]


def test_words_of_multiword_tokens_align_by_form():
    def build_sentence(preposition, article):
        words = ("voy", 0, "root"), (preposition, 4, "case"), (article, 4, "det"), ("mar", 1, "obl")
        first_line, other_lines = format_sentence(*words).split("\n", 1)
        range_line = "2-3\tdel" + "\t_" * 8
        return f"{first_line}\n{range_line}\n{other_lines}"

    unsplit = format_sentence(("voy", 0, "root"), ("del", 3, "case"), ("mar", 1, "obl"))
    scores = treeembed.parsers(build_sentence("de", "el"), [build_sentence("De", "lo"), unsplit])
    assert [score.las for score in scores] == pytest.approx([75, 200 * 2 / 7])


def test_invalid_or_respelled_sentence_does_not_affect_the_others(caplog):
    cyclic = DOGS_BARK.replace("0\troot", "1\troot")
    respelled = YORK_SLEEPS.replace("New", "Nu")
    scores = treeembed.parsers(
        YORK_SLEEPS + DOGS_BARK + YORK_SLEEPS,
        [YORK_SLEEPS + cyclic + YORK_SLEEPS, respelled + DOGS_BARK + YORK_SLEEPS],
    )
    assert [score.uas for score in scores] == pytest.approx([100 * 6 / 9, 100])
    assert [score.edits for score in scores] == [1, 0]
    assert "lacks 1 gold sentence" in caplog.text


def test_multiple_roots_are_scored_as_roots():
    two_roots = format_sentence(("Dogs", 0, "root"), ("bark", 0, "root"), (".", 2, "punct"))
    scores = treeembed.parsers(two_roots, [two_roots, DOGS_BARK])
    assert [score.las for score in scores] == pytest.approx([100, 200 / 3])


def test_parse_of_different_text_is_rejected():
    with pytest.raises(TreeembedError, match="not a parse of the text"):
        treeembed.parsers(DOGS_BARK, YORK_SLEEPS)


def test_alignment_ignores_case_and_unicode_normalization():
    gold = DOGS_BARK.replace("Dogs", "Čápi") + YORK_SLEEPS + DOGS_BARK
    (score,) = treeembed.parsers(gold, unicodedata.normalize("NFD", gold.lower()))
    assert (score.las, score.edits) == (100, 0)


def test_sentence_absent_from_gold_is_not_scored(caplog):
    gold = DOGS_BARK.replace("Dogs", "Čápi") + YORK_SLEEPS + DOGS_BARK
    unrelated = format_sentence(("a", 0, "root"), *[("b", 1, "obj")] * 8, (".", 1, "punct"))
    (score,) = treeembed.parsers(gold, gold.replace(YORK_SLEEPS, unrelated))
    assert (score.las, score.edits) == (pytest.approx(200 / 3), 1)
    assert "has 1 sentence that the gold trees lack" in caplog.text
