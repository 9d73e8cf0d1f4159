"""Translations are recognized, never meet across samples, and can be compared in pairs."""

import random
import re

import pytest

import treeembed
from tests.comparison.corpora import (
    generate_documents,
    generate_sentence,
    split_sentences,
    translate_words,
)
from tests.samples import compute_zss_distance, convert_to_lists
from treeembed import TreeembedError


def generate_numbered(seed, id_format="{}", sizes=(None,) * 120):
    rng = random.Random(seed)
    return "".join(
        generate_sentence(rng, id_format.format(index), size=size)
        for index, size in enumerate(sizes, 1)
    )


@pytest.mark.parametrize(
    ("first_format", "second_format"),
    [
        ("{}", "{}"),
        ("en_lines-ud-{}", "sv_lines-ud-{}"),
        ("a{0}\n# parallel_id = atis/{0}", "b{0}\n# parallel_id = atis/{0}"),
    ],
)
def test_translations_with_equal_trees_have_zero_divergence(first_format, second_format):
    translation = translate_words(generate_numbered(1, second_format))
    (pair,) = treeembed.compare([generate_numbered(1, first_format), translation])
    assert (pair.is_aligned, pair.p_value) == (True, 1)
    assert pair.divergence == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("match_lengths", [False, True])
def test_partial_shuffled_translation_has_no_negative_divergence(match_lengths):
    text = generate_numbered(1, sizes=[None] * 300)
    translation = split_sentences(translate_words(text))[:240]
    random.Random(0).shuffle(translation)
    (pair,) = treeembed.compare([text, translation], match_lengths=match_lengths)
    assert pair.is_aligned
    assert pair.low < 0 < pair.high
    assert abs(pair.divergence) < 0.01


def test_translation_without_document_marks_inherits_the_documents():
    text = generate_documents([10] * 8, 1)
    translation = re.sub("# newdoc.*\n", "", translate_words(text)).replace("det", "case")
    assert [info.documents for info in treeembed.compare([text, translation]).sets] == [8, 8]


@pytest.mark.parametrize("id_format", ["{}", "train-s{}"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_plain_numbering_is_not_alignment(id_format, is_sorted):
    texts = []
    for seed in (1, 2):
        sizes = random.Random(seed).choices(range(3, 30), k=120)
        texts.append(generate_numbered(seed, id_format, sorted(sizes) if is_sorted else sizes))
    comparison = treeembed.compare(texts, trials=1)
    assert not comparison[0].is_aligned
    with pytest.raises(TreeembedError, match="are not aligned"):
        comparison.compare_sentences("0", "1")
    with pytest.raises(TreeembedError, match="`paired` requires translations"):
        treeembed.compare(texts, paired=True)


def test_paired_lists_the_changed_translations_first():
    text = generate_numbered(1)
    translation = split_sentences(translate_words(text))
    translation[6] = translation[6].replace("NOUN", "ADJ").replace("PRON", "ADJ")
    translation[40] = translation[40].replace("NOUN", "ADJ", 1)
    comparison = treeembed.compare({"a": text, "b": translation[::-1]}, paired=True, trials=1)
    result = comparison.compare_sentences("a", "b")
    assert [pair.id for pair in result.sentences if pair.divergence > 0] == ["7", "41"]
    assert len(result.sentences) == 120
    assert all(pair.a.name == pair.b.name == pair.id for pair in result.sentences)
    source, target = result.examples[0]
    assert [word[1:] for word in source.words] == [word[1:] for word in target.words]


def test_paired_edit_distances_match_zss():
    texts = [generate_numbered(seed, sizes=[5] * 20) for seed in (1, 2)]
    trees = [convert_to_lists(treeembed.read(text).forest) for text in texts]
    comparison = treeembed.compare(texts, paired=True, metric="ted", trials=1)
    actual = {pair.id: pair.divergence for pair in comparison.compare_sentences("0", "1").sentences}
    expected = map(compute_zss_distance, *trees)
    assert actual == {str(index): distance for index, distance in enumerate(expected, 1)}
