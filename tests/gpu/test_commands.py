"""End-to-end commands on a GPU, compared with the same commands on the CPU."""

import json
import os

import numpy as np
import pytest

import treeembed
from benchmarks.synthetic import generate_conllu
from tests.samples import assert_same_store, generate_python_module, run_cli_subprocess
from treeembed.execution.ray_session import open_ray_session

CPU_ONLY_ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def ray_cluster():
    with open_ray_session(None):
        yield


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    for seed, family in enumerate(["uniform", "uniform", "markov"]):
        (directory / f"{seed}.conllu").write_bytes(generate_conllu(2000, seed, family))
    (directory / "module.py").write_text(generate_python_module(200))
    return directory


def run_on_cpu(*arguments):
    result = run_cli_subprocess(*arguments, "--format", "jsonl", env=CPU_ONLY_ENVIRONMENT)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("model", ["search", "paper"])
def test_index_matches_cpu_store_on_both_engines(ray_cluster, corpus, model, tmp_path):
    run_on_cpu("embed", corpus, "--out", tmp_path / "cpu", "--model", model)
    for name, options in {"ray": {"gpus": 1}, "local": {"engine": "local"}}.items():
        store = treeembed.index(corpus, tmp_path / name, model=model, **options)
        assert store.run.engine == name
        assert_same_store(tmp_path / name, tmp_path / "cpu")
        hits = store.search(generate_python_module(20), k=1, language="python")
        assert [hit.edits for hit in hits] == [0] * 20


def test_compare_matches_cpu(ray_cluster, corpus):
    sets = sorted(corpus.glob("*.conllu"))
    expected = run_on_cpu("compare", *sets, "--sample", 300)
    for options in ({"gpus": 1}, {"engine": "local"}):
        actual = treeembed.compare(sets, sample=300, **options)
        for pair, expected_pair in zip(actual, expected, strict=True):
            tolerance = 0.01 * expected_pair["distance"]
            for field in ("distance", "divergence", "low", "high"):
                assert getattr(pair, field) == pytest.approx(expected_pair[field], abs=tolerance)
            assert pair.p_value == pytest.approx(expected_pair["p_value"], abs=0.05)


@pytest.mark.parametrize("recipe", ["search", "paper"])
def test_train_reduces_loss(ray_cluster, corpus, recipe, tmp_path):
    output_directory = tmp_path / "model"
    options = {"recipe": recipe, "gpus": 1, "steps": 120, "checkpoint_every": 60}
    training = treeembed.train(corpus, output_directory, **options)
    checkpoints = output_directory.glob("checkpoints/*/progress.json")
    records = [json.loads(path.read_text()) for path in checkpoints]
    losses = {record["step"]: record["loss"] for record in records}
    assert training.loss == losses[120] < losses[60]
    assert np.isfinite(treeembed.encode([[-1, 0, 0]], model=output_directory)).all()


def test_learner_trains_and_saves_equivalent_model(corpus, tmp_path):
    classes = {name: treeembed.read(corpus / f"{name}.conllu").forest for name in "02"}
    learner = treeembed.Learner(classes, steps=100, cache=tmp_path / "cache")
    assert learner.scores(classes).tree_class > 0.7
    actual = treeembed.encode(classes["0"], model=learner.save(tmp_path / "model"))
    expected = learner.encode(classes["0"])
    assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)
