import json
import random

import pytest

import treeembed
from tests.samples import convert_to_lists, format_sentence, generate_treebank, parse_json_output
from treeembed import TreeembedError


def make_chain(length, sent_id=None, form="w"):
    return format_sentence(
        *[(f"{form}{index}", index, "dep") for index in range(length)], name=sent_id
    )


def make_sentences(sent_ids, form="w"):
    """Return a sentence for each id, whose length depends only on the id's last character."""
    return "".join(make_chain(1 + ord(sent_id[-1]) % 16, sent_id, form) for sent_id in sent_ids)


def list_pairs(first, second, **options):
    return [(pair.a.name, pair.b.name) for pair in treeembed.distance(first, second, **options)]


def test_files_with_reordered_sent_ids_pair_by_id(run_cli, tmp_path):
    (tmp_path / "a.conllu").write_text(make_sentences(["s1", "s2", "s3"]))
    (tmp_path / "b.conllu").write_text(make_sentences(["s2", "s3", "s1"], form="translated"))
    command = ("distance", "a.conllu", "b.conllu", "--format", "jsonl")
    actual = [
        (row["a"]["name"], row["b"]["name"], row["distance"])
        for row in parse_json_output(run_cli(*command))
    ]
    assert actual == [("s1", "s1", 0), ("s2", "s2", 0), ("s3", "s3", 0)]
    assert [row["distance"] for row in parse_json_output(run_cli(*command, "--by-position"))] == [
        1,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("first_ids", "second_ids", "expected_ids"),
    [
        ("abc", "def", "def"),
        ("abc", "axc", "axc"),
        ("aab", "aab", "aab"),
        ("aabc", "aacb", "aabc"),
        ("012", "123", "123"),
        ("312", "231", "312"),
        ("123", "312", "123"),
    ],
)
def test_pairing_by_ids(first_ids, second_ids, expected_ids):
    actual = list_pairs(make_sentences(first_ids), make_sentences(second_ids))
    assert actual == list(zip(first_ids, expected_ids, strict=True))


@pytest.mark.parametrize(
    ("first_ids", "second_ids", "message"),
    [
        ("abc", "bcd", '"a" .* is only in the first input'),
        ("aab", "baa", '"a" .* is not unique'),
        ("123", "312", "ids or only positions"),
        ("123", "234", "only in the first input"),
    ],
)
def test_ambiguous_ids_raise(first_ids, second_ids, message):
    first, second = make_sentences(first_ids), make_sentences(second_ids, form="translated")
    with pytest.raises(TreeembedError, match=message):
        treeembed.distance(first, second)
    assert len(treeembed.distance(first, second, by_position=True)) == 3


def test_renumbered_parse_pairs_by_position():
    gold = make_chain(2, "3") + make_chain(3, "1") + make_chain(4, "2")
    parse = make_chain(2) + make_chain(3) + make_chain(4)
    assert [pair.distance for pair in treeembed.distance(gold, parse)] == [0, 0, 0]


def test_reordered_texts_without_ids_log_a_warning(caplog):
    treeembed.distance(make_chain(2) + make_chain(3), make_chain(3) + make_chain(2))
    assert "same texts in another order" in caplog.text


def test_explicit_list_keeps_its_order(caplog):
    first, second = make_chain(2, "a"), make_chain(3, "b")
    assert list_pairs([first, second], [second, first]) == [("a", "b"), ("b", "a")]
    assert "paired by position" in caplog.text


def test_methods_pair_by_qualified_name():
    first = "class A:\n    def run(self): pass\n"
    second = "class B:\n    def run(self): return [1, 2]\n"
    pairs = treeembed.distance(first + second, second + first, language="python")
    assert [pair.distance for pair in pairs] == [0, 0]


@pytest.mark.parametrize(("has_ids", "expected"), [(True, [0, 0]), (False, [1, 1])])
def test_records_pair_by_id_if_they_have_one(tmp_path, has_ids, expected):
    records = [{"id": "x", "parents": [-1]}, {"id": "y", "parents": [-1, 0]}]
    lines = [json.dumps(row if has_ids else {"parents": row["parents"]}) for row in records]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    (tmp_path / "b.jsonl").write_text("\n".join(reversed(lines)))
    pairs = treeembed.distance(tmp_path / "a.jsonl", tmp_path / "b.jsonl")
    assert [pair.distance for pair in pairs] == expected


def test_ids_that_repeat_across_files_pair_within_each_file(tmp_path):
    for directory, sent_ids in (("first", "ab"), ("second", "ba")):
        (tmp_path / directory).mkdir()
        for file_name in ("x.conllu", "y.conllu"):
            (tmp_path / directory / file_name).write_text(make_sentences(sent_ids))
    pairs = treeembed.distance(tmp_path / "first", tmp_path / "second")
    assert len(pairs) == 4
    assert all((pair.a.path, pair.a.name) == (pair.b.path, pair.b.name) for pair in pairs)


@pytest.mark.parametrize("missing_count", [0, 3])
@pytest.mark.parametrize("has_ids", [True, False])
def test_parser_scores_do_not_depend_on_sentence_order(has_ids, missing_count):
    gold = generate_treebank(30).strip().split("\n\n")
    gold = [block.replace("\tw", f"\tw{index}x") + "\n\n" for index, block in enumerate(gold)]
    if not has_ids:
        gold = [block.partition("\n")[2] for block in gold]
    system = [block.replace("amod", "obj") for block in gold[missing_count:]]
    shuffled = random.Random(0).sample(system, len(system))
    gold, system, shuffled = map("".join, (gold, system, shuffled))
    expected, actual = treeembed.parsers(gold, [system, shuffled])
    assert 0 < expected.las < expected.uas
    assert (actual.uas, actual.las, actual.edits) == (expected.uas, expected.las, expected.edits)
    expected_trees, actual_trees = (treeembed.align(gold, text)[1] for text in (system, shuffled))
    assert convert_to_lists(actual_trees) == convert_to_lists(expected_trees)


def test_parsers_pair_equal_texts_by_sent_id():
    first = format_sentence(("can", 0, "root"), ("fish", 1, "obj"), name="a")
    second = format_sentence(("can", 2, "aux"), ("fish", 0, "root"), name="b")
    assert treeembed.parsers(first + second, second + first)[0].las == 100
