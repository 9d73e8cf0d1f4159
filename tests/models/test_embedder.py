import json
import subprocess
import sys
import tomllib
from collections import Counter
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import treeembed
from tests.samples import (
    assert_close,
    format_sentence,
    generate_python_module,
    generate_treebank,
    parse_content,
    read_store_rows,
)
from treeembed import Forest, TreeembedError
from treeembed.distances.ted import compute_edit_distances
from treeembed.models import encoder as encoder_module
from treeembed.models.batching import pack_batch, split_by_token_budget
from treeembed.models.cache import VectorCache
from treeembed.models.config import (
    Architecture,
    Model,
    list_shipped_models,
)
from treeembed.models.inputs import compute_node_inputs
from treeembed.models.torch_embedder import TorchEmbedder, load_encoder
from treeembed.readers import languages

MODEL = Model.load("search")


@pytest.fixture(scope="module")
def forest():
    long_function = "def f():\n" + "    a = b + call(1)\n" * 300
    results = [
        parse_content(generate_treebank(300), "a.conllu"),
        parse_content(generate_python_module(100) + long_function, "a.py"),
    ]
    return Forest.concat([result.forest for result in results])


@pytest.mark.slow
def test_embedder_is_invariant_to_batching_and_precision(forest):
    expected = TorchEmbedder(load_encoder(MODEL), token_budget=1).embed_forest(forest)
    assert np.allclose(TorchEmbedder(load_encoder(MODEL)).embed_forest(forest), expected, atol=1e-3)
    assert_close(
        TorchEmbedder(load_encoder(MODEL).bfloat16(), token_budget=500).embed_forest(forest),
        expected,
    )
    assert_close(TorchEmbedder.from_model(MODEL).embed_forest(forest), expected)


def test_cpu_attention_matches_pytorch():
    queries, keys, values = torch.randn(3, 4, 2, 16, 8, generator=torch.Generator().manual_seed(0))
    blocks = torch.arange(16) // 5
    mask = (blocks[:, None] != blocks).float() * -1e9
    expected = torch.nn.functional.scaled_dot_product_attention(
        queries, keys, values, blocks[:, None] == blocks
    )
    actual = encoder_module._compute_masked_attention(queries, keys, values, mask)
    assert torch.allclose(actual, expected, atol=1e-5)


def test_batches_respect_token_budget_and_have_little_padding(forest):
    batches = split_by_token_budget(forest.tree_sizes, 1000)
    assert sorted(np.concatenate(batches)) == list(range(len(forest)))
    assert all(len(batch) == 1 or forest.tree_sizes[batch].sum() <= 1000 for batch in batches)
    batch = pack_batch(
        compute_node_inputs(forest, Architecture()),
        range(len(forest)),
        Architecture(),
        torch.device("cpu"),
    )
    assert (batch.blocks >= 0).sum() == len(forest.parents) > 0.9 * batch.blocks.numel()


def test_embedder_encodes_duplicate_trees_once(forest):
    encoder = load_encoder(MODEL)
    batch_sizes = []
    encoder.register_forward_hook(lambda _, __, vectors: batch_sizes.append(len(vectors)))
    embedder = TorchEmbedder(encoder)
    computed = embedder.embed_forest(forest.take([0, 1, 0, 1]))
    cached = embedder.embed_forest(forest.take([1, 0]))
    assert batch_sizes == [2]
    assert (computed[[1, 2]] == cached).all()


def test_cache_stays_bounded_and_returns_correct_vectors():
    cache, rng = VectorCache(8, 1), np.random.default_rng(0)
    for _ in range(200):
        values = rng.choice(30, rng.integers(1, 12), replace=False)
        digests = [bytes([value]) for value in values]
        vectors, missing = cache.get_vectors(digests)
        assert np.delete(vectors[:, 0], missing).tolist() == np.delete(values, missing).tolist()
        cache.put_vectors(digests, values[:, None].astype(np.float32))
        assert 0 < len(cache) <= 8


@pytest.mark.slow
def test_encode_handles_30000_nodes_without_truncation_in_bounded_memory():
    script = """
import re, treeembed, numpy
def get_peak_megabytes():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
body = "def f():\\n" + "    a = b + 1\\n" * 4500
treeembed.encode(["def f(): pass"], "python")
baseline = get_peak_megabytes()
suffixes = "    a = b + 1\\n" * 500, "    a = [b, 1]\\n" * 500
a, b = treeembed.encode([body + suffix for suffix in suffixes], "python")
print(numpy.linalg.norm(a - b) / numpy.linalg.norm(a), get_peak_megabytes() - baseline)
"""
    if sys.platform != "linux":
        pytest.skip("peak memory is read from /proc")
    relative_change, megabytes = map(
        float, subprocess.check_output([sys.executable, "-c", script]).split()
    )
    assert relative_change > 0.01
    assert megabytes < 300


def test_search_model_correlates_with_edit_distance_at_equal_tree_size():
    forest = parse_content(generate_python_module(1500), "a.py").forest
    order = np.argsort(forest.tree_sizes, kind="stable")
    pairs = [
        (a, b)
        for a, b in pairwise(order)
        if 40 <= forest.tree_sizes[a] == forest.tree_sizes[b] <= 50
    ]
    first, second = (forest.take(side) for side in zip(*pairs, strict=True))
    vector_distances = np.linalg.norm(treeembed.encode(first) - treeembed.encode(second), axis=1)
    assert np.corrcoef(vector_distances, compute_edit_distances(first, second))[0, 1] > 0.6


def test_encode_matches_stored_vectors(tmp_path, out):
    functions, text = [generate_python_module(1, seed) for seed in range(3)], generate_treebank(1)
    (tmp_path / "a.py").write_text("".join(functions))
    (tmp_path / "b.conllu").write_text(text)
    treeembed.embed(tmp_path, out)
    expected = np.stack(read_store_rows(out).sort_values(["path", "start_line"]).embedding)
    assert_close(
        np.vstack([treeembed.encode(functions, "python"), treeembed.encode(text)]), expected
    )
    assert treeembed.encode([[-1, 0], np.array([1, -1, 1])]).shape == (2, expected.shape[1])
    assert treeembed.encode([]).shape == (0, expected.shape[1])


@pytest.mark.parametrize(
    ("item", "language", "message"),
    [
        ("def f(): pass", None, "needs a language"),
        ("def f(): pass", "cobol", "unknown language"),
        ("def f(:", "python", "syntax error"),
        ("", "python", "no usable tree"),
        (generate_treebank(2), None, "holds 2 trees"),
        (format_sentence(("a", 1, "root")), None, "cycle"),
        ([0, 1], None, "root"),
    ],
)
def test_encode_reports_index_of_invalid_item(item, language, message):
    with pytest.raises(TreeembedError, match=f"item 1.*{message}"):
        treeembed.encode([[-1], item], language)


def test_encode_rejects_corrupt_weights(tmp_path):
    for name, data in MODEL.files.items():
        (tmp_path / name).write_bytes(data[:-9] if name.endswith("safetensors") else data)
    with pytest.raises(TreeembedError, match="corrupt"):
        treeembed.encode([[-1]], model=tmp_path)


@pytest.mark.parametrize("model_name", list_shipped_models())
def test_shipped_model_is_small_and_excludes_held_out_data(model_name):
    files = Model.load(model_name).files
    training_directory = Path(__file__).parents[2] / "training"
    held_out, corpus = (
        tomllib.loads((training_directory / f"{name}.toml").read_text())
        for name in ("held-out", "corpus")
    )
    record = json.loads(files["model.json"])["training"]
    assert sum(map(len, files.values())) <= 10_000_000
    # The `paper` model reads no labels, so it applies to languages that it was not trained on.
    assert model_name == "paper" or record["trees"].keys() > set(languages.LANGUAGE_NAMES)
    record["sources"].pop("generated", None)
    for name, source in record["sources"].items():
        treebank_name, _, file_name = name.partition("/")
        assert treebank_name not in held_out["treebanks"]
        assert name not in held_out["repositories"]
        assert not any(fnmatch(file_name, pattern) for pattern in held_out["files"])
        assert file_name or record["exclude"] == held_out["files"]
        corpus_entry = corpus["treebanks"].get(treebank_name) or corpus["repositories"][name]
        assert "NC" not in corpus_entry["licence"]
        assert treebank_name in corpus["treebanks"] or source["commit"] == corpus_entry["commit"]


def test_embedder_splits_batch_after_out_of_memory_error():
    forest = parse_content(generate_treebank(300), "a.conllu").forest
    encoder = load_encoder(MODEL)
    failed_batch_sizes = []
    expected = TorchEmbedder(encoder).embed_forest(forest)

    def raise_out_of_memory(_, arguments):
        (batch,) = arguments
        if batch.blocks.numel() > 500:
            failed_batch_sizes.append(batch.blocks.numel())
            raise torch.OutOfMemoryError

    encoder.register_forward_pre_hook(raise_out_of_memory)
    assert_close(TorchEmbedder(encoder).embed_forest(forest), expected)
    assert 0 < len(failed_batch_sizes) < 6


@pytest.mark.parametrize("pooling", ["summing-vector", "tree-vector"])
def test_last_layer_shortcut_matches_full_forward_pass(forest, pooling):
    encoder = load_encoder(Model.load("paper")).eval()
    encoder.architecture = encoder.architecture.model_copy(update={"pooling": pooling})
    inputs = compute_node_inputs(forest, encoder.architecture)
    batch = pack_batch(inputs, range(len(forest)), encoder.architecture, torch.device("cpu"))
    with torch.inference_mode():
        expected = encoder.pool_states(encoder.compute_states(batch), batch)
        torch.testing.assert_close(encoder(batch), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", list_shipped_models())
def test_embedder_fills_over_90_percent_of_slots(model_name):
    forest = parse_content(generate_treebank(3000, longest=60), "a.conllu").forest
    slot_counts = Counter()
    model = Model.load(model_name)
    inputs = compute_node_inputs(forest, model.config.architecture)
    TorchEmbedder.from_model(model).embed_inputs(inputs, forest.compute_digests(), slot_counts)
    assert slot_counts["filled"] > 0.9 * slot_counts["all"]
