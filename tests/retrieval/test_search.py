import shutil

import numpy as np
import pytest
import safetensors.torch

import treeembed
from tests.samples import (
    compute_zss_distance,
    convert_to_lists,
    format_sentence,
    generate_python_module,
    generate_treebank,
    parse_content,
    read_store_rows,
)
from treeembed import Forest, Profile, Store, TreeembedError
from treeembed.distances.ted import compute_edit_distances
from treeembed.models.config import CONFIG_FILE, WEIGHTS_FILE, Model
from treeembed.vector_index import faiss_index


@pytest.fixture(scope="module")
def large_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    (directory / "a.conllu").write_text(generate_treebank(14_000, longest=20))
    treeembed.index(directory / "a.conllu", directory / "store")
    return directory


def reparse_trees(conllu_text, trees):
    """Parse the sentences of `trees` again. Each name contains the sentence's index in the text."""
    sentences = conllu_text.split("\n\n")
    indices = [int(tree.name.split("-")[1]) for tree in trees]
    return Forest.concat([parse_content(sentences[index], "a.conllu").forest for index in indices])


def test_exact_search_matches_brute_force_and_breaks_ties_by_id(tmp_path, out):
    (tmp_path / "a.conllu").write_text(generate_treebank(60, longest=7) * 2)
    store = treeembed.index(tmp_path / "a.conllu", out)
    rows = read_store_rows(out)
    query = generate_treebank(1, seed=9, longest=7)
    query_parents, query_labels = convert_to_lists(parse_content(query, "q.conllu").forest)[0]
    for labels, map_label in (("full", str), ("shape", lambda label: label.split()[-1])):
        query_tree = query_parents, list(map(map_label, query_labels))
        expected = sorted(
            (
                compute_zss_distance(query_tree, (row.parents, list(map(map_label, row.labels)))),
                row.id,
            )
            for row in rows.itertuples()
        )
        hits = store.search(query, 15, exact=True, labels=labels)
        assert [(hit.edits, hit.match.id) for hit in hits] == expected[:15]
    assert [hit.rank for hit in hits] == list(range(1, 16))
    assert [hit.similarity for hit in hits] == pytest.approx(
        [max(0, 1 - hit.edits / max(hit.match.size, hit.query.size)) for hit in hits]
    )


def test_default_search_has_high_recall_and_exact_distances(large_corpus):
    store = Store(large_corpus / "store")
    queries = generate_treebank(40, seed=1, longest=20)
    actual, expected = store.search(queries), store.search(queries, exact=True)
    assert np.mean([a.edits == b.edits for a, b in zip(actual, expected, strict=True)]) > 0.9
    hits = actual[:20]
    query_forest = reparse_trees(queries, [hit.query for hit in hits])
    match_forest = reparse_trees(
        (large_corpus / "a.conllu").read_text(), [hit.match for hit in hits]
    )
    expected_distances = compute_edit_distances(query_forest, match_forest).tolist()
    assert [hit.edits for hit in hits] == expected_distances


def test_index_stores_one_vector_for_duplicate_trees(tmp_path, out):
    duplicate = format_sentence(("a", 0, "root"), ("b", 1, "obj"))
    (tmp_path / "a.conllu").write_text(duplicate * 5000 + generate_treebank(3000))
    store = treeembed.index(tmp_path / "a.conllu", out)
    duplicates = read_store_rows(out).query("size == 2")
    expected = [row.id for row in duplicates.itertuples() if row.labels[1] == "obj after"][:10]
    assert [hit.match.id for hit in store.search(duplicate)] == expected
    assert store.info().index.vectors <= 3001


def test_line_query_selects_innermost_function_from_disk_or_store(project, out):
    (project / "package/a.py").write_text(
        "def outer():\n    def inner(a):\n        return -a\n    return inner\n\n\nx = 1\n"
    )
    store = treeembed.index(project, out)
    for line, name in ((1, "outer"), (3, "inner"), (4, "outer")):
        (hit,) = store.search(f"{project}/package/a.py:{line}", 1)
        assert (hit.query, hit.query.name, hit.edits) == (hit.match, name, 0)
    assert store.search(f"{project}/package/a.py:3", 1, skip_self=True)[0].match.name != "inner"
    with pytest.raises(TreeembedError, match="the nearest is outer, at line 1"):
        store.search(f"{project}/package/a.py:7")
    shutil.rmtree(project)
    assert store.search("package/a.py:3", 1)[0].match.text == "def inner(a):\n        return -a"


def test_search_supports_store_without_index(project, out):
    store = treeembed.embed(project, out)
    assert store.info().index is None
    hits = store.search([generate_python_module(1, seed=2), [-1, 0]], 100, language="python")
    assert (len(hits), hits[0].match.name, hits[0].edits) == (30, "f2_0", 0)


@pytest.mark.parametrize(
    ("vector_count", "memory", "factory"),
    [
        (50_000, "1GB", "IVF1,SQfp16"),
        (10**6, "1GB", "IVF1024,SQfp16"),
        (10**7, "2GiB", "IVF2896,SQ8"),
        (10**7, "500MB", "IVF2896,PQ32np"),
    ],
)
def test_choose_factory_depends_on_vector_count_and_memory(vector_count, memory, factory):
    assert faiss_index.choose_factory(vector_count, 128, Profile(memory=memory)) == factory


@pytest.mark.slow
@pytest.mark.parametrize("memory", [4_000_000, 2_000_000, 600_000])
def test_index_respects_memory_budget_and_reports_measured_recall(
    large_corpus, out, memory, monkeypatch
):
    monkeypatch.setattr(faiss_index, "MAX_SINGLE_LIST_SIZE", 1000)
    shutil.copytree(large_corpus / "store", out)
    store = treeembed.index(large_corpus / "a.conllu", out, memory=memory)
    index = store.info().index
    assert (store.run.embedded, index.type[:6]) == (0, "IVF128")
    assert index.bytes <= memory

    embeddings = np.unique(np.stack(read_store_rows(out, "embedding").embedding), axis=0)
    queries = embeddings[:: len(embeddings) // 50]
    budgeted_index = faiss_index.load_index(
        max(out.glob("index/*/vectors.faiss"), key=lambda path: path.stat().st_mtime)
    )
    exact_index = faiss_index.load_index(next(large_corpus.glob("store/index/*/vectors.faiss")))
    expected = faiss_index.search_candidates(exact_index, queries, 200, 1) + exact_index.ntotal
    actual = faiss_index.search_candidates(budgeted_index, queries, 1000, index.probes)
    assert np.mean(list(map(np.isin, expected, actual))) == pytest.approx(index.recall, abs=0.03)
    assert store.search(f"{large_corpus}/a.conllu:500", 1)[0].edits == 0


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("memory: 10", "increase `memory`"),
        ("factory: HNSW32", "IVF"),
        ("factory: IVF999,Flat", "too few"),
        ("speed: 1", "speed"),
        ("[", "profile.yaml"),
    ],
)
def test_index_rejects_invalid_profile(project, out, tmp_path, profile, message):
    (tmp_path / "profile.yaml").write_text(profile)
    with pytest.raises(TreeembedError, match=message):
        treeembed.index(project, out, profile=tmp_path / "profile.yaml")


@pytest.mark.slow
def test_index_update_never_reuses_keys_and_retrains_after_drift(tmp_path, out):
    def read_index_state():
        index = Store(out)._snapshot.manifest.index
        return index.trained_with, set(np.fromfile(out / index.files["keys"].name, np.int64))

    states = []
    for appended_text in (
        generate_treebank(20, seed=1),
        generate_treebank(20, seed=2),
        generate_treebank(900, seed=3),
    ):
        (tmp_path / "a.conllu").write_text(generate_treebank(1500) + appended_text)
        store = treeembed.index(tmp_path / "a.conllu", out, profile=Profile(factory="IVF8,SQfp16"))
        assert {hit.edits for hit in store.search(appended_text, 1, candidates=20)} == {0}
        states.append(read_index_state())
    (
        (initial_size, initial_keys),
        (size_after_update, updated_keys),
        (size_after_rebuild, rebuilt_keys),
    ) = states
    assert initial_size == size_after_update != size_after_rebuild
    assert min(updated_keys - initial_keys) > max(initial_keys)
    assert len(updated_keys & initial_keys) > 1000
    assert min(rebuilt_keys) > max(updated_keys)


def test_search_ignores_padding_in_candidate_keys(tmp_path, monkeypatch):
    (tmp_path / "a.conllu").write_text(generate_treebank(200))
    store = treeembed.index(tmp_path / "a.conllu", tmp_path / "store")
    expected = store.search(generate_treebank(1), 1, exact=True)
    search_candidates = faiss_index.search_candidates

    def search_with_padding(*arguments):
        return np.pad(search_candidates(*arguments), [(0, 0), (0, 5)], constant_values=-1)

    monkeypatch.setattr(faiss_index, "search_candidates", search_with_padding)
    assert store.search(generate_treebank(1), 1, candidates=50) == expected


def test_search_supports_bfloat16_weights(project, out, tmp_path):
    model = Model.load("search")
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / CONFIG_FILE).write_bytes(model.files[CONFIG_FILE])
    weights = safetensors.torch.load(model.files[WEIGHTS_FILE])
    converted = {name: tensor.bfloat16() for name, tensor in weights.items()}
    safetensors.torch.save_file(converted, tmp_path / "model" / WEIGHTS_FILE)
    store = treeembed.index(project, out, model=tmp_path / "model")
    (hit,) = store.search(f"{project}/main.py:1", 1, candidates=3)
    assert hit.edits == 0
