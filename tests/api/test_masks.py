from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treeembed
from tests.samples import assert_close, convert_to_lists
from treeembed import TreeembedError
from treeembed.loading import inline_inputs, inline_parsing
from treeembed.store import rows
from treeembed.trees.annotations import ANNOTATION_SCHEMA

CODE = ["def f(a): return a + 1", "def g(): pass"]
SENTENCE = "1\tOwls\towl\tNOUN\t_\t_\t2\tnsubj\t_\t_\n2\thunt\thunt\tVERB\t_\t_\t0\troot\t_\t_\n"
CYCLE = SENTENCE.replace("\t0\troot", "\t1\tdep")
# The item, its language, and a part of its error or None.
MIXED_ITEMS = [
    (7, None, "got int"),
    (SENTENCE, None, None),
    ([1, -1, 1], None, None),
    (CODE[0], "py", None),
    (None, "python", "missing value"),
    (CYCLE, "conllu", "no usable tree"),
    ({"parents": [-1, 0], "labels": ["a", "b"]}, None, None),
    ([-1, 9], None, "out of range"),
    (f"# sent_id = a\n{SENTENCE}\n", None, None),
    ("f = 1\n", "haskell", "unknown language"),
    ("x = 1\n", None, "needs a language"),
    ("", "python", "no usable tree"),
    ([-1, 0], None, None),
    (SENTENCE.rstrip(), "CoNLLU", None),
    (b"x", "python", "got bytes"),
    (f"# newdoc id = d\n{SENTENCE}", None, None),
    (f"# doc_id = e\n{SENTENCE}", None, None),
    (f"# sent_id = a\n{SENTENCE}", None, None),
    ("(S (NP Owls))", "brackets", None),
    ([], None, "at least one node"),
]
ITEMS, LANGUAGES, CAUSES = map(list, zip(*MIXED_ITEMS, strict=True))
VALID_ROWS = [row for row, cause in enumerate(CAUSES) if cause is None]


def assert_errors_match(result):
    assert np.flatnonzero(result.is_valid).tolist() == VALID_ROWS
    assert list(result.errors) == np.flatnonzero(~result.is_valid).tolist()
    for row, error in result.errors.items():
        assert CAUSES[row] in error


@pytest.mark.parametrize("block_size", [4, 1024])
def test_encode_keeps_rows_aligned_with_items(monkeypatch, block_size):
    monkeypatch.setattr(inline_inputs, "_BLOCK_ITEM_COUNT", block_size)
    result = treeembed.encode(ITEMS, LANGUAGES, on_error="mask")
    assert_errors_match(result)
    expected = np.concatenate(
        [treeembed.encode([ITEMS[row]], LANGUAGES[row]) for row in VALID_ROWS]
    )
    assert_close(result.vectors[result.is_valid], expected)
    assert np.isnan(result.vectors[~result.is_valid]).all()


@pytest.mark.parametrize("block_size", [4, 1024])
def test_read_of_batch_equals_reads_of_items(monkeypatch, block_size):
    monkeypatch.setattr(inline_inputs, "_BLOCK_ITEM_COUNT", block_size)
    result = treeembed.read(ITEMS, LANGUAGES, on_error="mask")
    assert_errors_match(result)
    expected = inline_inputs.Trees.concat(
        [treeembed.read([ITEMS[row]], LANGUAGES[row]) for row in VALID_ROWS]
    )
    assert result.item_indices.tolist() == VALID_ROWS
    assert result.trees.trees == expected.trees
    assert result.trees.annotations == expected.annotations
    assert convert_to_lists(result.trees.forest) == convert_to_lists(expected.forest)


def test_read_maps_each_tree_to_its_item(tmp_path):
    (tmp_path / "a.py").write_text("def h(): pass")
    items = ["\n".join(CODE), tmp_path / "missing.py", tmp_path / "a.py", CODE[0]]
    result = treeembed.read(items, "python", on_error="mask")
    assert [tree.name for tree in result.trees.trees] == ["f", "g", "h", "f"]
    assert (result.item_indices.tolist(), list(result.errors)) == ([0, 0, 2, 3], [1])


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: pa.array(values, pa.large_string()),
        lambda values: pa.array(values, pa.string_view()),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pa.chunked_array([values[:1], [], values[1:]], pa.string()),
        lambda values: pa.array(["x", *values])[1:],
        lambda values: pd.Series(values, index=[9, 3, 5]),
        lambda values: pd.Series(values, dtype=object),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pd.Series(values, dtype=pd.ArrowDtype(pa.string())),
    ],
)
def test_string_columns_with_nulls(convert):
    items = convert([CODE[0], None, "func f() {}"])
    result = treeembed.read(items, convert(["python", None, "go"]), on_error="mask")
    assert result.is_valid.tolist() == [True, False, True]
    assert [tree.language for tree in result.trees.trees] == ["python", "go"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: pa.array(values, pa.large_list(pa.int8())),
        lambda values: pa.array(values).to_pandas(),
        lambda values: pa.array(values).to_pandas(types_mapper=pd.ArrowDtype),
        lambda values: pa.array([value and {"parents": value} for value in values]),
    ],
)
def test_parent_columns_with_nulls(convert):
    result = treeembed.read(convert([None, [-1, 0], [-1, None], [1, -1, 1]]), on_error="mask")
    assert result.is_valid.tolist() == [False, True, False, True]
    assert result.trees.forest.tree_sizes.tolist() == [2, 3]


@pytest.mark.parametrize("items", [[], [None, None]])
def test_batch_without_valid_item(items):
    result = treeembed.encode(items, on_error="mask")
    assert result.vectors.shape == (len(items), treeembed.encode([[-1]]).shape[1])
    assert not result.is_valid.any()
    assert len(treeembed.read(items, on_error="mask").trees) == 0


@pytest.mark.parametrize("function", [treeembed.encode, treeembed.read])
def test_invalid_arguments_are_not_masked(function):
    with pytest.raises(TreeembedError, match='unknown language "pyton"'):
        function(CODE, "pyton", on_error="mask")
    with pytest.raises(TreeembedError, match="language has length 1"):
        function(CODE, ["python"], on_error="mask")
    with pytest.raises(TreeembedError, match="`on_error`: expected"):
        function(CODE, "python", on_error="skip")
    with pytest.raises(TreeembedError, match=r"item 1: .*out of range.*on_error"):
        function([[-1], [-1, 9], None])


def test_read_parses_and_builds_tables_in_blocks(monkeypatch):
    build_rows = Mock(wraps=rows.build_rows)
    parse_file_text = Mock(wraps=inline_parsing._parse_file_text)
    monkeypatch.setattr(rows, "build_rows", build_rows)
    monkeypatch.setattr(inline_parsing, "_parse_file_text", parse_file_text)
    assert len(treeembed.read([SENTENCE, [-1, 0]] * 500)) == 1000
    assert (build_rows.call_count, parse_file_text.call_count) == (1, 1)


def test_trees_keep_annotations():
    result = inline_parsing._parse_file_text(f"{SENTENCE}\n{SENTENCE}", ".conllu")
    documents = [{"document": "a"}, {"document": "b"}]
    result.annotations = pa.Table.from_pylist(documents, ANNOTATION_SCHEMA)
    trees = inline_inputs.Trees.from_rows(rows.build_rows([("s", "p", result)], keeps_text=True))
    combined = treeembed.read([[-1], trees.take([1, 0])])
    assert combined.annotations["document"].to_pylist() == [None, "b", "a"]
    assert treeembed.read([[-1]]).annotations is None
