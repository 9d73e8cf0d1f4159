import faiss
import numpy as np
import pytest

import treeembed
from tests.conftest import PROJECT
from tests.samples import generate_treebank, read_store_rows
from treeembed.vector_index import builder, faiss_index, merging


@pytest.mark.parametrize(
    "factory", ["IVF1,Flat", "IVF16,SQ8", "OPQ2,IVF8,PQ2x4np", "IVF8_HNSW4,SQfp16"]
)
def test_merge_segments_matches_single_faiss_index(factory, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(600, 8)).astype("f")
    keys = 3 * np.arange(600)
    removed_keys = keys[5:90:4]
    empty_index = faiss_index.create_index(factory, 8)
    empty_index.train(vectors)
    reference, *segments = (
        faiss.deserialize_index(faiss.serialize_index(empty_index)) for _ in range(4)
    )
    for index, rows in zip((reference, *segments), np.s_[:, :100, 100:100, 100:], strict=True):
        index.add_with_ids(vectors[rows], keys[rows])
    reference.remove_ids(removed_keys)
    merging.merge_segments(empty_index, segments, removed_keys, tmp_path / "merged")
    merged = faiss_index.load_index(tmp_path / "merged")
    list_count = faiss_index.get_list_count(empty_index)
    assert merged.ntotal == reference.ntotal
    actual, expected = (
        faiss_index.search_candidates(index, vectors[:9], 600, list_count)
        for index in (merged, reference)
    )
    assert np.array_equal(np.sort(actual), np.sort(expected))
    assert np.array_equal(merged.search(vectors, 3)[0], reference.search(vectors, 3)[0])
    serialized_copy = faiss.serialize_index(merging.copy_without_vectors(merged))
    assert np.array_equal(serialized_copy, faiss.serialize_index(empty_index))


@pytest.mark.parametrize(
    ("profile", "factory"),
    [("exact", "IVF1,Flat"), ("balanced", "IVF1,SQ8"), ("compact", "IVF1,PQ32np")],
)
def test_shipped_profile_builds_index_from_segments(profile, factory, tmp_path, out, monkeypatch):
    monkeypatch.setattr(builder, "SEGMENT_TREE_COUNT", 2000)
    monkeypatch.setattr("treeembed.loading.scanning.CHUNKS_PER_BATCH", 0)
    monkeypatch.setattr(faiss_index, "_MIN_TRAINING_SAMPLES", 1000)
    for seed in range(3):
        (tmp_path / f"{seed}.conllu").write_text(generate_treebank(1500, seed, longest=20))
    store = treeembed.index(tmp_path / "*.conllu", out, profile=PROJECT / f"index/{profile}.yaml")
    assert (store.info().index.type, store.info().shards > 1) == (factory, True)
    hits = store.search(generate_treebank(20, 2, longest=20), k=1, candidates=20)
    assert [hit.edits for hit in hits] == [0] * 20


def test_compact_profile_fits_billion_vectors():
    profile = treeembed.Profile.from_file(PROJECT / "index/compact.yaml")
    assert faiss_index.choose_factory(10**9, 128, profile) == "IVF32768,PQ32np"


def test_index_build_uses_gpus_for_clustering_and_assignment(tmp_path, out, monkeypatch):
    """`index_cpu_to_all_gpus` is replaced by a function that copies the index on the CPU."""
    (tmp_path / "a.conllu").write_text(generate_treebank(400))
    options = {"profile": treeembed.Profile(factory="IVF4,Flat")}
    gpu_copies = []
    expected = treeembed.index(tmp_path / "a.conllu", tmp_path / "cpu", **options)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)

    def copy_index(index):
        gpu_copies.append(faiss.clone_index(index))
        return gpu_copies[-1]

    monkeypatch.setattr(faiss, "index_cpu_to_all_gpus", copy_index)
    actual = treeembed.index(tmp_path / "a.conllu", out, **options)
    assert (len(gpu_copies), actual.info().index) == (2, expected.info().index)
    # A copy that Python does not own is never freed.
    assert [index.this.own() for index in gpu_copies] == [True, True]
    assert len(read_store_rows(out)) == 400
