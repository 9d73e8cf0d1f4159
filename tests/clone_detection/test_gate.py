"""`--fail-on-new` fails on input that could not be checked, but only if that input is new."""

import json

import pytest

import treeembed
from tests.samples import (
    commit_all,
    format_function,
    format_jsonl,
    format_sentence,
    generate_statements,
    run_git,
)

GATE_COMMAND = ("clones", "repository", "--fail-on-new")
PULL_REQUEST_GATE_COMMAND = (*GATE_COMMAND, "--changed-since", "HEAD")


def build_invalid_function(name, seed=0):
    return format_function(name, [*generate_statements(seed), "a = (b + 1"])


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "repository"
    directory.mkdir()
    (directory / "a.py").write_text(
        format_function("valid", generate_statements(0)) + build_invalid_function("old", 1)
    )
    commit_all(directory)
    return directory


@pytest.mark.parametrize("file_name", ["a.py", "new.py"])
def test_gate_names_new_invalid_function_in_every_format(repository, run_cli, file_name):
    append_text(repository / file_name, build_invalid_function("copied"))
    exit_code, table, _ = run_cli(*PULL_REQUEST_GATE_COMMAND)
    assert (exit_code, table.count("could not be checked")) == (1, 1)
    assert "syntax error in copied" in table
    exit_code, stdout, stderr = run_cli(*PULL_REQUEST_GATE_COMMAND, "--format", "jsonl")
    assert (exit_code, stdout) == (1, "")
    assert f"could not be checked: repository: {file_name}" in stderr
    exit_code, stdout, _ = run_cli(*PULL_REQUEST_GATE_COMMAND, "--format", "sarif")
    (result,) = json.loads(stdout)["runs"][0]["results"]
    assert (exit_code, result["level"]) == (1, "error")
    assert "copied" in result["message"]["text"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == file_name


def test_gate_checks_function_with_unsupported_syntax(repository, run_cli):
    original, copy = (
        format_function(f"{name}[T = int]", generate_statements(seed))
        for name, seed in (("original", 2), ("copied", 0))
    )
    append_text(repository / "new.py", original)
    assert run_cli(*PULL_REQUEST_GATE_COMMAND)[0] == 0
    append_text(repository / "new.py", copy)
    exit_code, table, _ = run_cli(*PULL_REQUEST_GATE_COMMAND)
    assert (exit_code, "copied" in table, "could not be checked" in table) == (1, True, False)


def test_api_and_job_report_unchecked_function(repository, run_cli, tmp_path):
    store = treeembed.embed(repository, tmp_path / "store")
    append_text(repository / "new.py", build_invalid_function("copied"))
    for against in (None, store):
        (rejected,) = treeembed.clones(repository, changed_since="HEAD", against=against).unchecked
        assert (rejected.path, rejected.cause) == ("new.py", "syntax error in copied")
    (tmp_path / "job.yaml").write_text(
        "clones: {inputs: repository, changed_since: HEAD, fail_on_new: true}"
    )
    exit_code, stdout, _ = run_cli("run", "job.yaml")
    assert exit_code == 1
    assert "copied" in stdout


def test_gate_ignores_invalid_function_unless_edited_or_copied(repository, run_cli):
    path = repository / "moved.py"
    run_git(repository, "mv", "a.py", "moved.py")
    path.write_text(
        "import os\n\n" + path.read_text() + format_function("added", generate_statements(2))
    )
    assert run_cli(*PULL_REQUEST_GATE_COMMAND)[0] == 0
    original = path.read_text()
    for text in (
        original.replace("call1_0", "edited"),
        original + build_invalid_function("old", 1),
    ):
        path.write_text(text)
        assert run_cli(*PULL_REQUEST_GATE_COMMAND)[0] == 1


def test_unchecked_reports_invalid_signature_despite_existing_error(repository):
    append_text(
        repository / "a.py",
        format_function("copied", generate_statements(0)).replace("(a, b):", " a, b"),
    )
    unchecked = treeembed.clones(repository, changed_since="HEAD").unchecked
    assert [rejected.cause for rejected in unchecked] == ["syntax error in copied"]


def test_gate_ignores_unchanged_module_level_error_and_invalid_sentence(repository, run_cli):
    (repository / "b.py").write_text(
        "x = f(1 2)\n\n" + format_function("f", generate_statements(3))
    )
    (repository / "c.conllu").write_text(format_sentence(("cycle", 1, "dep")))
    commit_all(repository)
    append_text(repository / "b.py", "import os\n" + format_function("g", generate_statements(4)))
    append_text(repository / "c.conllu", format_sentence(("valid", 0, "root")))
    assert run_cli(*PULL_REQUEST_GATE_COMMAND)[0] == 0


@pytest.mark.slow
def test_gate_fails_on_parser_timeout(repository, run_cli, monkeypatch, expire_parser_timeout):
    append_text(repository / "a.py", format_function("added", generate_statements(2)))
    expire_parser_timeout(monkeypatch)
    exit_code, stdout, _ = run_cli(*PULL_REQUEST_GATE_COMMAND)
    assert exit_code == 1
    assert "a.py: parsing took more than" in stdout


def test_gate_fails_on_unsupported_encoding(repository, run_cli):
    (repository / "new.py").write_text(
        format_function("copied", generate_statements(0)), encoding="utf-16-le"
    )
    exit_code, stdout, _ = run_cli(*PULL_REQUEST_GATE_COMMAND)
    assert exit_code == 1
    assert "new.py: contains NUL bytes" in stdout


def test_baseline_accepts_only_listed_invalid_functions(repository, run_cli, tmp_path):
    baseline_arguments = ("--baseline", "baseline.json")
    assert run_cli("clones", "repository")[0] == 0
    assert run_cli(*GATE_COMMAND)[0] == 1
    assert run_cli(*GATE_COMMAND, *baseline_arguments, "--update-baseline")[0] == 0
    assert run_cli(*GATE_COMMAND, *baseline_arguments)[0] == 0
    store = treeembed.embed(repository, tmp_path / "store")
    assert len(store.clones().unchecked) == 1
    assert store.clones(baseline="baseline.json").unchecked == []
    append_text(repository / "a.py", build_invalid_function("old", 1))
    assert (
        run_cli(*GATE_COMMAND, *baseline_arguments)[0]
        == run_cli(*PULL_REQUEST_GATE_COMMAND, *baseline_arguments)[0]
        == 1
    )


def test_skip_tests_excludes_invalid_test_functions(repository, run_cli):
    append_text(repository / "a.py", build_invalid_function("test_copied"))
    assert run_cli(*PULL_REQUEST_GATE_COMMAND)[0] == 1
    assert run_cli(*PULL_REQUEST_GATE_COMMAND, "--skip-tests")[0] == 0


def test_leakage_gate_fails_on_record_in_unsupported_language(repository, run_cli, tmp_path):
    records = {"lang": "python", "code": "x = 1"}, {"id": "k", "lang": "cobol", "code": "STOP RUN."}
    (tmp_path / "benchmark.jsonl").write_text(format_jsonl(*records))
    exit_code, stdout, _ = run_cli(
        "clones", "benchmark.jsonl", "--against", repository, "--fail-on-new"
    )
    assert exit_code == 1
    assert "record k: unsupported language: cobol" in stdout


def test_summary_counts_small_trees_and_skipped_tests(repository, run_cli):
    append_text(repository / "a.py", "def f(): pass\ndef g(): pass\ndef test_h(): pass\n")
    stderr = run_cli("clones", "repository", "--skip-tests")[2]
    assert "left out: 2 trees under the size floor" in stderr
    assert "left out: 1 test (--skip-tests)" in stderr
