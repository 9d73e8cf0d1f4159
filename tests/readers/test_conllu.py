import gzip
import re

import conllu
import pytest

from tests.samples import convert_to_lists, format_sentence, generate_treebank, parse_content
from treeembed.readers import chunks

VALID_CONLLU = format_sentence(
    ("Dogs", 2, "nsubj:pass"), ("bark", 0, "root"), ("loudly", 2, "advmod"), name="a"
) + format_sentence(("Go", 0, "root"), ("home", 1, "obl"), name="b")
EXPECTED_TREES = [
    ([-1, 0, 0], ["root", "nsubj before", "advmod after"]),
    ([-1, 0], ["root", "obl after"]),
]


def build_reference_tree(tokens):
    """Return the tree according to the `conllu` package, or None if that omits words."""
    parents = []
    labels = []
    words = []
    stack = [(tokens.to_tree(), -1)]
    while stack:
        node, parent = stack.pop()
        word = node.token
        side = "before" if word["id"] < (word["head"] or 0) else "after"
        labels.append("root" if parent < 0 else f"{word['deprel'].split(':')[0].lower()} {side}")
        parents.append(parent)
        words.append(word["id"])
        stack += [(child, len(parents) - 1) for child in reversed(node.children)]
    is_complete = len([word for word in words if word]) == sum(
        isinstance(token["id"], int) for token in tokens
    )
    return (parents, labels, [word - min(words) for word in words]) if is_complete else None


@pytest.mark.slow
def test_reader_matches_conllu_package_on_public_treebanks(public_data):
    """The `conllu` package is slow, so only every fifth sentence is compared."""
    files = sorted(public_data.glob("treebanks/*/*.conllu.gz"))
    assert files
    for file in files:
        text = "\n\n".join(gzip.decompress(file.read_bytes()).decode().split("\n\n")[::5]) + "\n\n"
        actual = parse_content(gzip.compress(text.encode(), 1), file.name)
        sentences = conllu.parse(text)
        expected = [
            (tokens.metadata, tree)
            for tokens in sentences
            if (tree := build_reference_tree(tokens))
        ]
        assert len(actual.rejects) == len(sentences) - len(expected), file
        assert convert_to_lists(actual.forest) == [tree[:2] for _, tree in expected], file
        assert actual.forest.positions.tolist() == [
            position for _, tree in expected for position in tree[2]
        ]
        for tree_metadata, (metadata, _) in zip(actual.tree_metadata, expected, strict=True):
            assert tree_metadata.name == metadata.get("sent_id", tree_metadata.name)
            assert tree_metadata.text.strip() == metadata.get("text", tree_metadata.text).strip()


def test_reader_returns_sentence_names_lines_text_and_spans():
    actual = parse_content(VALID_CONLLU, "a.conllu")
    assert convert_to_lists(actual.forest) == EXPECTED_TREES
    assert [
        (metadata.name, metadata.start_line, metadata.end_line, metadata.text)
        for metadata in actual.tree_metadata
    ] == [
        ("a", 1, 4, "Dogs bark loudly"),
        ("b", 6, 8, "Go home"),
    ]
    assert actual.spans[:3].tolist() == [[5, 9], [0, 4], [10, 16]]


def convert_to_conllu_plus(text):
    rows = [line.split("\t") for line in text.split("\n")]
    lines = [
        "\t".join([row[0], row[7], row[6], row[1]]) if len(row) > 1 else row[0] for row in rows
    ]
    return "# global.columns = ID DEPREL HEAD FORM\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ("\ufeff" + VALID_CONLLU, "a.conllu"),
        (VALID_CONLLU.replace("\n", "\r\n"), "a.conllu"),
        (VALID_CONLLU.rstrip("\n"), "a.conllu"),
        (VALID_CONLLU.replace("# sent_id", "\ufeff# sent_id"), "a.conllu"),
        ("\n\n" + VALID_CONLLU.replace("\n\n", "\n \t\n\n\n"), "a.conllu"),
        (VALID_CONLLU.replace("1\tGo", "1-2\tGohome" + "\t_" * 8 + "\n1\tGo"), "a.conllu"),
        (VALID_CONLLU.replace("2\thome", "1.1\tgone" + "\t_" * 8 + "\n2\thome"), "a.conllu"),
        (VALID_CONLLU.replace("Dogs", "Hot dogs\u2028\x0c"), "a.conllu"),
        (VALID_CONLLU.replace("Dogs", "Dögs").encode("latin-1"), "a.conllu"),
        (VALID_CONLLU.replace("sent_id", "note"), "a.conllu"),
        (VALID_CONLLU.replace("= b", "= a"), "a.conllu"),
        (VALID_CONLLU.replace("\t_\t_\n", "\n"), "a.conll"),
        (VALID_CONLLU, "A.CONLLU"),
        (gzip.compress(VALID_CONLLU.encode()), "a.conllu.GZ"),
        (convert_to_conllu_plus(VALID_CONLLU), "a.conllup"),
    ],
)
def test_reader_accepts_common_format_variants(content, path):
    actual = parse_content(content, path)
    assert (convert_to_lists(actual.forest), actual.rejects) == (EXPECTED_TREES, [])
    assert (
        len(
            {
                (tree_metadata.name, tree_metadata.occurrence)
                for tree_metadata in actual.tree_metadata
            }
        )
        == 2
    )


def test_multiword_token_words_share_one_span():
    text = (
        "1-2\tdel"
        + "\t_" * 8
        + "\n"
        + format_sentence(("de", 3, "case"), ("el", 3, "det"), ("año", 0, "root"))
    )
    actual = parse_content(text, "a.conllu")
    assert (actual.tree_metadata[0].text, actual.spans.tolist()) == (
        "del año",
        [[4, 8], [0, 3], [0, 3]],
    )


def test_reader_joins_multiple_roots_under_artificial_root():
    actual = parse_content(
        format_sentence(("a", 0, "root"), ("b", 3, "det"), ("c", 0, "root")) + VALID_CONLLU,
        "a.conllu",
    )
    assert convert_to_lists(actual.forest) == [
        ([-1, 0, 0, 2], ["root", "root after", "root after", "det before"]),
        *EXPECTED_TREES,
    ]


@pytest.mark.parametrize(
    ("invalid_sentence", "line", "cause"),
    [
        (
            format_sentence(("a", 0, "root"), ("b", 31, "det")),
            2,
            "word 2 has head 31, but the sentence has 2 words",
        ),
        (format_sentence(("a", 0, "root"), ("b", 3, "det"), ("c", 2, "det")), 2, "form a cycle"),
        (format_sentence(("a", 2, "det"), ("b", 1, "det")), 1, "form a cycle"),
        (format_sentence(("a", "_", "_")), 1, "has not been parsed"),
        (format_sentence(("a", -1, "root")), 1, "not a valid word ID"),
        (format_sentence(("a", 0, "root")).replace("\t", "  "), 1, "separated by spaces"),
        (format_sentence(("a", 0, "root"))[:-1] * 2 + "\n", 2, "is a blank line missing"),
        (format_sentence(("a", 0, "root"), ("b", 1, "advmod"))[:-9] + "\n\n", 2, "has 8 of the 10"),
    ],
)
def test_reader_rejects_only_invalid_sentence_and_reports_its_line(invalid_sentence, line, cause):
    actual = parse_content(VALID_CONLLU + invalid_sentence + VALID_CONLLU, "a.conllu")
    assert convert_to_lists(actual.forest) == EXPECTED_TREES * 2
    assert [(reject.line, cause in reject.cause) for reject in actual.rejects] == [(9 + line, True)]


@pytest.mark.parametrize(
    ("content", "path", "cause"),
    [
        (VALID_CONLLU.encode("utf-16"), "a.conllu", "UTF-16"),
        (bytes(range(256)) * 9, "a.conllu", "binary"),
        (gzip.compress(VALID_CONLLU.encode())[:-20], "a.conllu.gz", "gzip"),
        (VALID_CONLLU, "a.conllu.gz", "gzip"),
    ],
)
def test_reader_rejects_non_text_file(content, path, cause):
    actual = parse_content(content, path)
    assert not actual.tree_metadata
    assert [(reject.line, cause in reject.cause) for reject in actual.rejects] == [(0, True)]


@pytest.mark.parametrize("chunk_bytes", [1, 37, 1000])
def test_result_is_independent_of_chunk_size(chunk_bytes, monkeypatch):
    text = (
        generate_treebank(30) * 3
        + generate_treebank(30).replace("sent_id", "note")
        + format_sentence(("a", 9, "root"))
    )
    expected = parse_content(text, "a.conllu")
    monkeypatch.setenv("TREEEMBED_CHUNK_BYTES", str(chunk_bytes))
    actual = parse_content(text, "a.conllu")
    assert (actual.tree_metadata, actual.rejects) == (expected.tree_metadata, expected.rejects)
    assert [tree_metadata.occurrence for tree_metadata in actual.tree_metadata[:90:30]] == [0, 1, 2]
    assert actual.forest.compute_digests() == expected.forest.compute_digests()


def test_reader_rejects_sentence_over_node_limit(monkeypatch):
    monkeypatch.setattr("treeembed.readers.conllu.MAX_TREE_NODES", 2)
    actual = parse_content(VALID_CONLLU, "a.conllu")
    assert (convert_to_lists(actual.forest), actual.rejects) == (
        EXPECTED_TREES[1:],
        [(1, chunks.TOO_MANY_NODES_REASON)],
    )


# All other test cases of the Universal Dependencies validator contain only well-defined trees.
EXPECTED_CAUSES_BY_CASE = {
    "duplicate-id": "follows another word",
    "word-id-sequence-2": "follows another word",
    "empty-head": "not a valid word ID",
    "invalid-line": "not a valid word ID",
    "nan-id": "not a valid word ID",
    "invalid-head": "but the sentence has",
    "cyclic-deps": "cycle",
    "self-cycle-head": "cycle",
}


def test_reader_accepts_validator_cases_with_well_defined_trees(public_data):
    files = sorted(public_data.glob("conllu-cases/*/*.conllu"))
    assert files
    for file in files:
        actual = parse_content(file.read_bytes(), file.name)
        text = file.read_text()
        if cause := EXPECTED_CAUSES_BY_CASE.get(file.stem):
            assert [cause in reject.cause for reject in actual.rejects] == [True], file
        else:
            node_count = len(re.findall(r"^ *\d+ *\t", text, re.MULTILINE))
            if file.stem == "multiple-roots":
                node_count += 1
            assert (actual.rejects, actual.forest.tree_sizes.sum()) == ([], node_count), file
