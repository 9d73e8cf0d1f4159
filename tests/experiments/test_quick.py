import gzip
import json
import sys

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from experiments import __main__ as experiments
from experiments import clones, corpora, data, methods, networks, texts, uniform
from experiments.plan import PLAN
from tests.samples import compute_zss_distance, format_jsonl, generate_treebank, snapshot_directory


def write_datasets(directory):
    for seed, name in enumerate([data.ENGLISH_TREEBANK, *data.DISTANT_TREEBANKS, "UD_Other"]):
        (directory / name).mkdir()
        (directory / name / "a-train.conllu").write_text(generate_treebank(30, seed, longest=20))
        (directory / name / "a-test.conllu").write_text(
            generate_treebank(30, seed + 10, longest=20)
        )
    records = []
    for index in range(64):
        body = "a(b);" * (index % 8) + "int c = 1;" * (index // 8)
        group_id = index % 7 if index % 7 < 6 else None
        records.append({"id": index, "code": f"void f() {{{body}}}", "group": group_id})
    (directory / "methods.jsonl.gz").write_bytes(gzip.compress(format_jsonl(*records).encode()))


def is_model_cached(model_id):
    return isinstance(try_to_load_from_cache(model_id, "config.json"), str)


@pytest.mark.slow
def test_quick_run_writes_every_table_and_figure_and_resumes(tmp_path, monkeypatch, capsys):
    write_datasets(tmp_path)
    output_directory = tmp_path.with_name("results-of-experiments")
    has_sbert = is_model_cached(methods.SBERT_MODEL_ID)
    skipped_names = ["gpt2", "flan-t5-base", *texts.UDPIPE_PARSERS[1:3]]
    skipped_names += [*corpora.TRAINING_SIZES[1:], *corpora.WIDTHS[:-1]]
    if not has_sbert:
        skipped_names.append("SBERT")
    if not is_model_cached(texts.LANGUAGE_MODELS["distilgpt2"]):
        skipped_names.append("distilgpt2")
    arguments = [
        "--size=quick",
        f"--treebanks={tmp_path}",
        f"--bigclonebench={tmp_path}",
        f"--out={output_directory}",
        *(f"--skip={name}" for name in skipped_names),
    ]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(sys, "argv", ["experiments", *arguments])

    experiments.main()

    expected_figures = {name for name in PLAN if name.startswith("figure")}
    assert {path.stem for path in output_directory.glob("*.md")} == set(PLAN)
    assert {path.stem for path in output_directory.glob("*.png")} == expected_figures
    assert (output_directory / "table3.md").read_text().count("\n") == 2 + len(PLAN["table3"])
    assert ("SBERT" in (output_directory / "table4.md").read_text()) == has_sbert

    expected_files = snapshot_directory(output_directory / "results")
    deleted_path = output_directory / "results/uniform-correlations-GCN-0.json"
    expected_result = json.loads(expected_files.pop(deleted_path))
    deleted_path.unlink()
    capsys.readouterr()

    experiments.main()

    actual_files = snapshot_directory(output_directory / "results")
    assert json.loads(actual_files.pop(deleted_path)) == pytest.approx(expected_result, abs=1e-3)
    assert actual_files == expected_files
    assert capsys.readouterr().out.count(" s\n") == 1


def test_tree_lstm_matches_recursive_definition():
    torch.manual_seed(0)
    parents = [-1, 0, 1, 1, 0, -1, 5]
    network = networks.TreeLSTM(4, 1)
    inputs = torch.randn(7, 4)

    def compute_state(node):
        children = [compute_state(child) for child, parent in enumerate(parents) if parent == node]
        input_terms = network.own(inputs[node]).chunk(4)
        hidden_sum = sum((hidden for hidden, _ in children), torch.zeros(4))
        child_terms = network.below(hidden_sum).chunk(4)
        input_gate = (input_terms[0] + child_terms[0]).sigmoid()
        output_gate = (input_terms[1] + child_terms[1]).sigmoid()
        cell = input_gate * (input_terms[2] + child_terms[2]).tanh()
        for child_hidden, child_cell in children:
            forget_gate = (input_terms[3] + network.below(child_hidden).chunk(4)[3]).sigmoid()
            cell = cell + forget_gate * child_cell
        return output_gate * cell.tanh(), cell

    actual = network(inputs, torch.tensor(parents), torch.tensor([5, 2]))
    expected = torch.stack([compute_state(node)[0] for node in range(7)])
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("network_class", [networks.GCN, networks.TreeTransformer])
def test_baseline_output_is_independent_of_other_trees_in_batch(network_class):
    torch.manual_seed(0)
    network = network_class(8, 2)
    inputs = torch.randn(6, 8)
    actual = network(inputs, torch.tensor([-1, 0, -1, 2, 3, 2]), torch.tensor([2, 4]))[2:]
    expected = network(inputs[2:], torch.tensor([-1, 0, 1, 0]), torch.tensor([4]))
    torch.testing.assert_close(actual, expected)


def test_edit_random_leaf_has_edit_distance_one():
    heads = (1, -1, 1, 2)
    rng = np.random.default_rng(0)
    for _ in range(50):
        edited = uniform._edit_random_leaf(heads, rng)
        assert compute_zss_distance((heads, "a" * len(heads)), (edited, "a" * len(edited))) == 1
        heads = edited


def test_retrieval_metrics_match_definitions(monkeypatch):
    monkeypatch.setattr(clones, "CUTOFFS", (1, 2))
    vectors = np.array([[0.0], [1], [3], [7]])
    actual = clones.compute_retrieval_metrics(vectors, group_ids=np.array([0, 1, 0, 1]))
    expected = {"Hit@1": 0, "Hit@2": 0.75, "Precision@2": 0.375, "MAP@2": 0.375}
    assert {metric: actual[metric] for metric in expected} == expected
