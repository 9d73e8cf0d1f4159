import numpy as np
import pytest

import treeembed
from tests.samples import (
    format_function,
    generate_python_module,
    generate_statements,
    generate_treebank,
)
from treeembed import TreeembedError


def test_token_vectors_change_less_with_renamed_variables_than_with_other_calls(tmp_path):
    original = format_function("f", generate_statements(0))
    renamed = original.replace("a ", "x ").replace("(a", "(x").replace("a.", "x.")
    renamed = renamed.replace("a)", "x)").replace("a:", "x:")
    unrelated = original.replace("call", "hash").replace("part", "copy")
    (tmp_path / "a.py").write_text(original + renamed + unrelated + generate_python_module(30))
    trees, vectors = treeembed.token_vectors(tmp_path / "a.py")
    assert [tree.text.strip() for tree in trees[:2]] == [original.strip(), renamed.strip()]
    similarities = (vectors[[0]] @ vectors[:3].T).toarray()[0]
    self_similarity, renamed_similarity, unrelated_similarity = similarities
    assert self_similarity == pytest.approx(1, 1e-4)
    assert renamed_similarity > 0.9
    assert unrelated_similarity < 0.6


def test_unweighted_token_vectors_are_independent_of_other_trees(tmp_path):
    (tmp_path / "a.py").write_text(generate_python_module(10))
    (tmp_path / "b.py").write_text(generate_python_module(5, seed=1))
    (tmp_path / "c.conllu").write_text(generate_treebank(5))
    _, expected = treeembed.token_vectors(tmp_path / "b.py", weighted=False)
    _, actual = treeembed.token_vectors(tmp_path, weighted=False)
    assert actual.shape[0] == 20
    assert (actual[10:15] != expected).nnz == 0


def test_token_vectors_of_store_equal_those_of_its_files(tmp_path):
    path = tmp_path / "a.conllu"
    path.write_text(generate_treebank(30))
    store = treeembed.embed(path, tmp_path / "store", progress=False)
    actual_trees, actual_vectors = treeembed.token_vectors(store)
    expected_trees, expected_vectors = treeembed.token_vectors(path)
    assert actual_trees == expected_trees
    assert np.array_equal(actual_vectors.data, expected_vectors.data)


def test_token_vectors_reject_store_without_text(tmp_path):
    path = tmp_path / "a.conllu"
    path.write_text(generate_treebank(30))
    store = treeembed.embed(path, tmp_path / "store", text=False, progress=False)
    with pytest.raises(TreeembedError, match="`text=False`"):
        treeembed.token_vectors(store)
