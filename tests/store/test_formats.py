"""Compatibility with a saved store of each format version. Never regenerate these stores."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash

import treeembed
from tests.samples import (
    assert_close,
    generate_python_module,
    generate_treebank,
    parse_content,
    read_store_rows,
)
from treeembed import Forest, Store
from treeembed.models.config import Model
from treeembed.models.embedder import Embedder, load_encoder


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def saved_store(request, out):
    return shutil.copytree(request.param, out)


def test_saved_store_opens_and_verifies(saved_store):
    store = Store(saved_store)
    assert (len(store), store.info(verify=True).problems, len(store.rejected())) == (8, [], 1)
    (hit,) = store.search(generate_treebank(1), 1)
    expected_id = xxhash.xxh3_128_hexdigest(b"sample\0b.conllu\0s0-0\x000")
    assert (hit.edits, hit.match.id) == (0, expected_id)


def test_saved_model_reproduces_stored_embeddings(saved_store):
    forest = Forest.concat(
        [
            parse_content(generate_python_module(4), "a.py").forest,
            parse_content(generate_treebank(4), "b.conllu").forest,
        ]
    )
    embedder = Embedder(load_encoder(Model.load(next(saved_store.glob("models/*")))))
    expected = read_store_rows(saved_store).sort_values(["path", "start_line"]).embedding
    assert_close(embedder.embed_forest(forest), np.stack(expected))


def test_saved_store_accepts_new_source(saved_store, project):
    store = treeembed.index(project, saved_store)
    assert (len(store), len(read_store_rows(saved_store)), store.info().model) == (23, 23, "random")


def test_migration_retains_omitted_source_with_null_in_new_columns(saved_store, project):
    expected = read_store_rows(saved_store).set_index("id")
    treeembed.embed(project, saved_store)
    actual = read_store_rows(saved_store).set_index("id").loc[expected.index]
    assert actual[expected.columns].map(repr).equals(expected.map(repr))
    assert actual[["is_test", "upos", "document"]].isna().all(axis=None)
    shard_names = sorted(path.name for path in saved_store.glob("trees/*"))
    treeembed.embed(project, saved_store)
    assert sorted(path.name for path in saved_store.glob("trees/*")) == shard_names
