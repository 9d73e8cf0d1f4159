import io

import pytest

from tests.samples import convert_to_lists, parse_content
from treeembed.common.errors import NoTreesError
from treeembed.readers import brackets
from treeembed.readers.chunks import ReadOptions

EXPECTED_TREE = ([-1, 0, 1, 0, 3], ["S", "NP", "word", "VP", "word"])


@pytest.mark.parametrize(
    "text",
    [
        "(S (NP Dogs) (VP bark))\n" * 2,
        "(S (NP Dogs)(VP bark)) " * 2,
        "\ufeff*x* header\r\n" + "( (S\r\n    (NP Dogs)\r\n    (VP bark) ))\r\n\r\n" * 2,
        "(S\n(NP Dogs)\n(VP bark))\n" * 2,
    ],
)
def test_bracket_trees_are_independent_of_layout(text):
    actual = parse_content(text, "a.mrg")
    assert (convert_to_lists(actual.forest), actual.rejects) == ([EXPECTED_TREE] * 2, [])
    start, end = actual.spans[1]
    assert actual.tree_metadata[0].text[start:end] == "(NP Dogs)"


@pytest.mark.parametrize(
    "invalid", ["(S (NP a) (VP b)", "(S (NP a)) (VP b))", "(S\n  (NP a))\n  (VP b))", "()", "text"]
)
def test_reader_rejects_only_invalid_bracketing(invalid):
    valid = "(S (NP Dogs) (VP bark))\n"
    actual = parse_content(f"{valid}{invalid}\n{valid}", "a.mrg")
    assert convert_to_lists(actual.forest) == [EXPECTED_TREE] * 2
    assert actual.rejects


def test_balanced_brackets_form_one_tree_at_any_indentation():
    for text in (
        "(S\n(NP I)\n(VP said\n(S (NP he) (VP left))))",
        "(S (NP I)\n  (VP ran)\n(ADVP fast)\n(. .))",
    ):
        actual = parse_content(text, "a.mrg")
        assert ([metadata.text for metadata in actual.tree_metadata], actual.rejects) == (
            [text],
            [],
        )
    actual = parse_content(
        " (S (NP a))\n" * 600 + " (S (NP x)))\n (S (NP y)\n" + " (S (NP a))\n" * 600, "a.mrg"
    )
    assert (len(actual.tree_metadata), [reject.line for reject in actual.rejects]) == (
        1200,
        [601, 602],
    )


def parse_psd(content):
    options = ReadOptions()
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    (chunk,) = brackets.split_into_chunks(stream, "a.psd", options)
    return chunk, brackets.parse_chunk(chunk, "a.psd", options)


def list_words(result):
    """Return the words of the only tree of `result`."""
    (metadata,) = result.tree_metadata
    ((_, labels),) = convert_to_lists(result.forest)
    return [
        metadata.text.encode()[start:end].decode()
        for label, (start, end) in zip(labels, result.spans, strict=True)
        if label == "word"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "( (S (NP Dögs) (VP bark))\n  (ID SAGA,.1))",
        "((ID SAGA,.1)(S (NP Dögs)(VP bark)))",
        "( (METADATA (AUTHOR É:MALE)\n\t(ID 2))\n  (S (NP Dögs) (VP bark)) (ID SAGA,.1))",
        "( (CODE <P_1>)\n  (S (CODING-S a:b) (NP (CODE {COM:þ}) Dögs)\n"
        "  (CODE (-NONE- {TEXT:x})) (VP bark))\n  (ID SAGA,.1))",
    ],
)
def test_psd_markup_is_not_syntax(text):
    chunk, actual = parse_psd(f"( (CODE <BEGIN>))\n\n( (CODE <P_1>) (ID SAGA,.0))\n\n{text}\n")
    assert convert_to_lists(actual.forest) == [EXPECTED_TREE]
    assert (actual.tree_metadata[0].name, list_words(actual)) == ("SAGA,.1", ["Dögs", "bark"])
    assert (chunk.rejects, chunk.skipped) == ([], {"bracketings with only markup": 2})


@pytest.mark.parametrize(
    "text", ["(S (ID a) (CODE b))", "( (S (ID a) (N b)))", "( (CODE (NP (N a) (N b))) (ID 1))"]
)
def test_markup_labels_elsewhere_are_syntax(text):
    assert list_words(parse_content(text, "a.mrg")) == ["a", "b"]


def test_comment_blocks_yield_no_tree():
    tree = "(S (NP Dogs) (VP bark))"
    text = f"/*\n(a (b\n*/\n/~*\n(X,1) */\n*~/\n{tree} /* (c) */\n// (d)\n /*(e)*/ /* f */ {tree}\n"
    actual = parse_content(f"{text}/*\n{tree}\n", "a.mrg")
    assert convert_to_lists(actual.forest) == [EXPECTED_TREE] * 2
    assert [metadata.start_line for metadata in actual.tree_metadata] == [7, 9]
    assert [reject.line for reject in actual.rejects] == [10]


@pytest.mark.parametrize(
    "leaves",
    [
        [("-LRB-", "("), ("N", "é"), ("-RRB-", ")")],
        [("N", "1"), ("-RRB-", ")")],
        [("PU", "("), ("N", "a")],
        [("Fpa", "("), ("N", "a"), ("Fpt", ")")],
        [("(", "("), ("N", "a"), (")", ")")],
        [("$(", '"'), ("$(", "("), ("$(", ")")],
        [("X", "\\("), ("X", "\\)")],
        [("UH", ":-("), ("NNS", "friend(s)"), ("SYM", "/*"), ("SYM", "\\")],
    ],
)
@pytest.mark.parametrize("separator", [" ", "\n  "])
def test_unescaped_brackets_are_words(leaves, separator):
    text = "(S " + separator.join(f"({label} {word})" for label, word in leaves) + ")\n"
    actual = parse_content(text, "a.mrg")
    ((parents, labels),) = convert_to_lists(actual.forest)
    assert list(zip(labels[1::2], list_words(actual), strict=True)) == leaves
    assert (set(parents[1::2]), actual.rejects) == ({0}, [])


def test_node_without_children_is_not_a_word():
    actual = parse_content("(a (b ) (c ))", "a.mrg")
    assert convert_to_lists(actual.forest) == [([-1, 0, 0], ["a", "b", "c"])]


def test_empty_node_is_rejected():
    actual = parse_content("(S (NP a) () (VP b))", "a.mrg")
    assert (len(actual.forest), "node is empty" in actual.rejects[0].cause) == (0, True)


@pytest.mark.parametrize(
    "content",
    [b"8BPS\0\1" + bytes(20) + b"\n(a b)", b"version https://git-lfs.github.com/spec/v1\n"],
)
def test_photoshop_file_has_no_trees(content):
    with pytest.raises(NoTreesError):
        parse_psd(content)
