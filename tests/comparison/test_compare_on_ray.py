"""On Ray the workers parse, embed and compare, and an interrupted run resumes."""

import pytest

import treeembed
from tests.comparison.corpora import generate_documents
from treeembed.comparison import tree_vectors
from treeembed.comparison.checkpoint import ComparisonCheckpoint
from treeembed.distances import sinkhorn
from treeembed.execution.ray_session import open_ray_session
from treeembed.readers import isolation

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray_session")]


def test_workers_do_the_work_and_an_interrupted_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    paths = [tmp_path / f"{seed}.conllu" for seed in range(6)]
    for seed, path in enumerate(paths):
        path.write_text(generate_documents([4] * 10, seed))
    expected = treeembed.compare(paths, trials=2, engine="local")
    compute_tree_vectors = tree_vectors.compute_tree_vectors
    append_record = ComparisonCheckpoint.append_record
    saved_pairs = []

    def raise_error(*arguments, **options):
        raise AssertionError("the driver did a worker's task")

    def embed_centering_sample(forest):
        assert len(forest) <= 64
        return compute_tree_vectors(forest)

    def interrupt_after_five_pairs(checkpoint, record):
        append_record(checkpoint, record)
        saved_pairs.append(tuple(record[1:3]))
        if len(saved_pairs) == 5:
            raise KeyboardInterrupt

    for name in ("parse_in_subprocess", "parse_in_process"):
        monkeypatch.setattr(isolation, name, raise_error)
    monkeypatch.setattr(sinkhorn, "solve_transport", raise_error)
    monkeypatch.setattr(tree_vectors, "compute_tree_vectors", embed_centering_sample)
    monkeypatch.setattr(ComparisonCheckpoint, "append_record", interrupt_after_five_pairs)
    with open_ray_session(None):
        with pytest.raises(KeyboardInterrupt):
            treeembed.compare(paths, trials=2, engine="ray")
        actual = treeembed.compare(paths, trials=2, engine="ray")
    assert len(saved_pairs) == len(set(saved_pairs)) == 15
    for field in ("divergence", "low", "p_value"):
        assert actual.matrix(field) == pytest.approx(expected.matrix(field), abs=1e-5)
