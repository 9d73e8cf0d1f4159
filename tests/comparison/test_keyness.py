import csv
import math
import random
from collections import Counter

import conllu
import numpy as np
import pytest

import treeembed
from tests.samples import generate_python_module
from treeembed import TreeembedError
from treeembed.comparison import tree_archive
from treeembed.comparison.keyness import adjust_by_holm
from treeembed.config.specs import CompareSpec


def generate_documents(document_count, seed, passive_rate=0.2, sentence_count=10, burstiness=0):
    """Return CoNLL-U clauses. A fraction `burstiness` of the documents is entirely passive."""
    rng = random.Random(seed)
    lines = []
    for document in range(document_count):
        lines.append(f"# newdoc id = d{seed}x{document}")
        rate = 1 if rng.random() < burstiness else passive_rate
        for sentence in range(sentence_count):
            subtype = ":pass" if rng.random() < rate else ""
            words = [
                (f"né{seed}x{document}x{sentence}", "NOUN", 3, f"nsubj{subtype}"),
                ("was", "AUX", 3, f"aux{subtype}"),
                ("seen", "VERB", 0, "root"),
            ]
            for _ in range(rng.randrange(3)):
                words.append(("in", "ADP", len(words) + 2, "case"))
                words.append(("it", rng.choice(["PRON", "NOUN"]), 3, "obl"))
            lines.append(f"# sent_id = d{seed}x{document}x{sentence}")
            lines.append(f"# text = {' '.join(word[0] for word in words)}")
            for index, (form, upos, head, relation) in enumerate(words, 1):
                lines.append(f"{index}\t{form}\t_\t{upos}\t_\t_\t{head}\t{relation}\t_\t_")
            lines.append("")
    return "\n".join(lines) + "\n"


def list_constructions(sentence):
    """Return the name of each occurrence in a sentence that the `conllu` package parsed."""
    words = {word["id"]: word for word in sentence if isinstance(word["id"], int)}
    names = []
    for word in words.values():
        names.append(word["upos"])
        if head := words.get(word["head"]):
            arc = f"{word['deprel']} {'before' if word['id'] < head['id'] else 'after'}"
            names += [arc, f"{word['upos']} {arc} {head['upos']}", f"{arc}, under {head['deprel']}"]
        frame = [
            f"[{other['deprel']}]" if other is word else other["deprel"]
            for other in words.values()
            if other is word or other["head"] == word["id"]
        ]
        if 2 <= len(frame) - 1 <= 6:
            names.append(" ".join(frame))
    return names


@pytest.fixture
def compare_texts(tmp_path):
    def compare(text_a, text_b, suffix=".conllu", **options):
        paths = {"a": tmp_path / f"a{suffix}", "b": tmp_path / f"b{suffix}"}
        paths["a"].write_text(text_a)
        paths["b"].write_text(text_b)
        return treeembed.compare(paths, trials=1, **options)

    return compare


def test_keyness_counts_whole_sets_and_matches_independent_count(compare_texts, monkeypatch):
    monkeypatch.setattr(CompareSpec, "get_pool_size", lambda spec, set_count: 100)
    monkeypatch.setattr(tree_archive, "_MAX_IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(tree_archive, "_MAX_BLOCK_NODES", 100)
    monkeypatch.setattr(tree_archive, "_MAX_BATCH_NODES", 350)
    texts = generate_documents(40, 1), generate_documents(30, 2, passive_rate=0.6)
    comparison = compare_texts(*texts)
    keyness = comparison.compute_keyness("a", "b")
    frame = keyness.to_pandas().set_index("construction")
    for name, text in zip("ab", texts, strict=True):
        sentences = conllu.parse(text)
        occurrences = list(map(list_constructions, sentences))
        rows = frame[frame[f"count_{name}"] > 0]
        expected_counts = Counter(item for names in occurrences for item in names)
        assert rows[f"count_{name}"].to_dict() == expected_counts
        expected_tree_counts = Counter(item for names in occurrences for item in set(names))
        assert rows[f"trees_{name}"].to_dict() == expected_tree_counts
        assert frame.attrs[f"nodes_{name}"] == sum(map(len, sentences))

    row = frame.loc["aux:pass before"]
    counts, sizes = [row.count_a, row.count_b], [keyness.nodes_a, keyness.nodes_b]
    expected = 2 * sum(
        count * math.log(count / (size * sum(counts) / sum(sizes)))
        for count, size in zip(counts, sizes, strict=True)
    )
    assert row.log_likelihood == pytest.approx(expected)
    assert row.log_ratio == pytest.approx(math.log2(counts[0] / sizes[0] / (counts[1] / sizes[1])))
    assert row.rate_a == pytest.approx(1000 * counts[0] / sizes[0])
    assert row.p_value < row.p_adjusted < 0.001
    assert frame.log_likelihood.is_monotonic_decreasing

    matches = comparison.find_occurrences("case before", "b")
    assert [(item.tree.name, len(item.spans)) for item in matches] == [
        (sentence.metadata["sent_id"], names.count("case before"))
        for sentence, names in zip(sentences, occurrences, strict=True)
        if "case before" in names
    ]
    assert {item.tree.text[start:end] for item in matches for start, end in item.spans} == {"in"}
    assert comparison.find_occurrences("no such construction", "b") == []
    for construction in comparison.explain("a", "b").more_in_b:
        example = construction.example
        assert construction.kind == "frame" or "pass" in example.relations[example.marked[0]]


def test_explanation_names_subtypes_once(compare_texts):
    comparison = compare_texts(generate_documents(8, 1, 0), generate_documents(8, 2, 1))
    explanation = comparison.explain("a", "b")
    names = [item.name for item in explanation.more_in_b if item.kind != "frame"]
    assert sorted(names) == ["aux:pass before", "nsubj:pass before"]
    assert explanation.note is None
    assert explanation.more_in_b[0].example.tags[:3] == ["NOUN", "AUX", "VERB"]


def test_dispersion_equals_leverage_corrected_variance_between_documents(compare_texts):
    text = generate_documents(8, 1, 0.1, burstiness=0.5)
    sentences = conllu.parse(text)
    counts = np.array([list_constructions(item).count("aux:pass before") for item in sentences])
    counts = counts.reshape(8, 10).sum(axis=1)
    shares = np.reshape(list(map(len, sentences)), (8, 10)).sum(axis=1) / sum(map(len, sentences))
    expected = ((counts - counts.sum() * shares) ** 2 / (1 - shares)).sum() / counts.sum()
    keyness = compare_texts(text, generate_documents(8, 2, 0)).compute_keyness("a", "b")
    actual = keyness.to_pandas().set_index("construction").dispersion["aux:pass before"]
    assert actual == pytest.approx(expected)
    assert actual > 2


def test_construction_of_one_document_is_not_significant(compare_texts):
    bursty_text = generate_documents(9, 1, 0, 40) + generate_documents(1, 2, 1, 40)
    comparison = compare_texts(bursty_text, generate_documents(10, 3, 0, 40))
    row = comparison.compute_keyness("a", "b").to_pandas().iloc[0]
    assert row.log_likelihood > 50
    assert row.p_value > 0.05
    assert comparison.explain("a", "b").more_in_a == []


def test_too_few_documents_give_no_p_values_but_a_reason(compare_texts):
    comparison = compare_texts(generate_documents(2, 1, 0, 40), generate_documents(2, 2, 1, 40))
    keyness = comparison.compute_keyness("a", "b")
    assert keyness.table["p_adjusted"].null_count == len(keyness) > 0
    assert "documents" in keyness.untested_reason
    explanation = comparison.explain("a", "b")
    assert explanation.more_in_b == []
    assert explanation.untested_in_b[0].name == "aux:pass before"
    assert keyness.untested_reason in explanation.note


def test_length_matching_weights_rates_and_keeps_raw_counts(compare_texts):
    long_sentences = generate_documents(120, 2).split("\n\n")
    skewed = [
        block
        for index, block in enumerate(long_sentences)
        if block.count("\tcase\t") == 2 or index % 5 == 0
    ]
    texts = generate_documents(40, 1), "\n\n".join(skewed) + "\n\n"
    comparison = compare_texts(*texts, match_lengths=True)
    matched, unmatched = (
        variant.compute_keyness("a", "b").to_pandas().set_index("construction").loc["case before"]
        for variant in (comparison, comparison.unmatched)
    )
    assert matched.count_b == unmatched.count_b == texts[1].count("\tcase\t")
    assert matched.rate_a == pytest.approx(matched.rate_b)
    assert unmatched.rate_b > 1.2 * unmatched.rate_a


def test_upos_is_ignored_if_one_set_has_none(compare_texts):
    untagged = generate_documents(8, 2)
    for upos in ("NOUN", "AUX", "VERB", "ADP", "PRON"):
        untagged = untagged.replace(f"\t{upos}\t", "\t_\t")
    keyness = compare_texts(generate_documents(8, 1), untagged).compute_keyness("a", "b")
    assert set(keyness.to_pandas().kind) == {"arc", "chain", "frame"}


def test_subtypes_are_ignored_against_a_bare_forest(tmp_path):
    path = tmp_path / "a.conllu"
    path.write_text(generate_documents(8, 1, 0.5))
    comparison = treeembed.compare({"a": path, "b": treeembed.read(path).forest}, trials=1)
    frame = comparison.compute_keyness("a", "b").to_pandas()
    assert "nsubj before" in set(frame.construction)
    assert frame.count_a.tolist() == frame.count_b.tolist()


def test_code_constructions_have_readable_names(compare_texts):
    division = "".join(f"def g{index}(é):\n    return é / {index}\n" for index in range(30))
    comparison = compare_texts(generate_python_module(30), division, ".py")
    counts = comparison.compute_keyness("a", "b").to_pandas().set_index("construction").count_b
    for name in (
        "binary_operator(/)",
        "binary_operator(/), under return_statement",
        "binary_operator(/) -> identifier integer",
    ):
        assert counts[name] == 30
    first = comparison.find_occurrences("binary_operator(/)", "b")[0]
    assert first.tree.text[slice(*first.spans[0])] == "é / 0"


def test_bracket_constructions_are_productions_without_words(compare_texts):
    texts = (
        "".join(f"(S (NP (DT a) ({tag} b{index})) (VP (VB c)))\n" for index in range(30))
        for tag in ("NN", "NNS")
    )
    comparison = compare_texts(*texts, ".mrg")
    names = comparison.compute_keyness("a", "b").table["construction"].to_pylist()
    assert {"NP -> DT NN", "S -> NP VP", "VB, under VP"} <= set(names)
    assert not any("word" in name for name in names)
    assert [item.name for item in comparison.explain("a", "b").more_in_b] == ["NNS", "NP -> DT NNS"]


@pytest.mark.slow
def test_output_files_have_full_table_and_every_sentence_of_each_row(compare_texts, tmp_path):
    comparison = compare_texts(
        generate_documents(8, 1), generate_documents(8, 2, 0.9), out=tmp_path / "out"
    )
    keyness_rows, sentence_rows = (
        list(csv.DictReader((tmp_path / "out" / name).read_text("utf-8-sig").splitlines()))
        for name in ("keyness.csv", "sentences.csv")
    )
    assert len(keyness_rows) == len(comparison.compute_keyness("a", "b"))
    for row in keyness_rows:
        set_names = Counter(
            sentence["set"]
            for sentence in sentence_rows
            if f";{row['construction']};" in sentence["constructions"]
        )
        assert (set_names["a"], set_names["b"]) == (int(row["trees_a"]), int(row["trees_b"]))


def test_unknown_or_repeated_set_is_an_error(compare_texts):
    comparison = compare_texts(generate_documents(6, 1), generate_documents(6, 2))
    with pytest.raises(TreeembedError, match='no set "c"'):
        comparison.find_occurrences("NOUN", "c")
    with pytest.raises(TreeembedError, match="two different sets"):
        comparison.compute_keyness("a", "a")


def test_adjust_by_holm_is_monotonic_and_bounded():
    actual = adjust_by_holm(np.array([0.04, 0.01, 0.03, 0.6, 0.7]), np.ones(5))
    assert actual == pytest.approx([0.12, 0.05, 0.12, 1, 1])
    actual = adjust_by_holm(np.array([0.02, 0.015, 0.3]), np.array([0.5, 0.25, 0.25]))
    assert actual == pytest.approx([0.04, 0.04, 0.3])
