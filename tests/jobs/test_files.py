import json
import shutil

import jsonschema
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import treeembed
from tests.conftest import PROJECT
from tests.samples import (
    commit_all,
    generate_function_families,
    generate_python_module,
    generate_treebank,
    parse_json_output,
    snapshot_directory,
)
from treeembed.jobs.job_file import Job
from treeembed.jobs.paths import resolve_job_paths
from treeembed.storage.backend import open_storage

SHIPPED_JOBS = sorted(PROJECT.glob("jobs/*.yaml"))


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The shipped jobs and profiles, with small input where they look for it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.copytree(PROJECT / "index", tmp_path / "index")
    directory = tmp_path / "jobs"
    for name in ("corpus", "treebanks", "one", "two"):
        (directory / name).mkdir(parents=True)
    for path in SHIPPED_JOBS:
        shutil.copy(path, directory)
    (directory / "corpus/a.conllu").write_text(
        generate_treebank(50) + generate_treebank(10) + "1\tbroken\n"
    )
    for seed, name in enumerate(("one", "two")):
        (directory / f"treebanks/{name}.conllu").write_text(generate_treebank(80, seed))
        (directory / name / "a.py").write_text(
            "".join(generate_function_families(2, 1)) + generate_python_module(3, seed)
        )
        commit_all(directory / name)
    (directory / "repositories.txt").write_text(f"file://{directory / 'one'}\ntwo\n")
    return directory


def read_metrics(path):
    samples = (
        s for family in text_string_to_metric_families(path.read_text()) for s in family.samples
    )
    return {s.labels.get("state") or s.labels.get("stage") or s.name: s.value for s in samples}


@pytest.mark.slow
def test_published_schema_is_current_and_accepts_the_shipped_jobs(run_cli):
    schema = json.loads((PROJECT / "jobs/schema.json").read_bytes())
    assert json.loads(run_cli("run", "--schema")[1]) == schema
    for path in SHIPPED_JOBS:
        jsonschema.validate(yaml.safe_load(path.read_bytes()), schema)
        assert run_cli("run", path, "--check")[0] == 0
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"index": {"inputs": "a", "out": "b", "modell": "c"}}, schema)


def test_corpus_job_publishes_counts_and_resumes(jobs, run_cli):
    indexed, deduplicated = parse_json_output(
        run_cli("run", jobs / "embed-corpus.yaml", "--format", "jsonl")
    )
    assert (indexed["trees"], deduplicated["trees"]) == (60, 60)
    assert deduplicated["dropped"] >= 10
    first = read_metrics(jobs / "embed-corpus.prom")
    assert [first[state] for state in ("read", "embedded", "reused", "rejected")] == [60, 60, 0, 1]
    assert min(first[stage] for stage in ("parse", "embed", "write", "index")) > 0
    assert 0.3 < first["treeembed_batch_fill_ratio"] <= 1
    assert treeembed.run(jobs / "embed-corpus.yaml").steps[0].result.embedded == 0
    second = read_metrics(jobs / "embed-corpus.prom")
    assert [second[state] for state in ("read", "embedded", "reused", "rejected")] == [0, 0, 60, 1]

    shutil.rmtree(jobs / "corpus-dedup")
    (jobs / "corpus-dedup").write_text("not a directory")
    assert run_cli("run", jobs / "embed-corpus.yaml")[0] == 2
    failed, success = (
        read_metrics(jobs / "embed-corpus.prom"),
        "treeembed_last_success_timestamp_seconds",
    )
    assert (failed["treeembed_exit_status"], failed[success]) == (2, second[success])


def test_nightly_job_respects_the_lock_and_continues_after_a_stale_source(jobs, run_cli):
    assert run_cli("run", jobs / "nightly.yaml")[0] == 0
    assert len(json.loads((jobs / "clones.sarif").read_bytes())["runs"][0]["results"]) >= 2
    expected_files = snapshot_directory(jobs)
    with open_storage(str(jobs / "code.store")).acquire_lock():
        status, _, stderr = run_cli("run", jobs / "nightly.yaml")
    assert (status, "another run is writing" in stderr, snapshot_directory(jobs)) == (
        2,
        True,
        expected_files,
    )

    shutil.rmtree(jobs / "one")
    (jobs / "clones.html").unlink()
    assert run_cli("run", jobs / "nightly.yaml")[0] == 1
    assert (jobs / "clones.html").exists()
    assert read_metrics(jobs / "nightly.prom")["treeembed_stale_sources"] == 1


@pytest.mark.slow
def test_comparison_job_equals_the_command(jobs, run_cli):
    assert run_cli("run", jobs / "compare.yaml")[0] == 0
    options = "--by", "path", "--match-lengths", "--drop", "punct", "--format", "jsonl"
    expected = run_cli("compare", jobs / "treebanks", *options)[1]
    assert (jobs / "comparison/pairs.jsonl").read_text() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("index:\n  inputs: a\n  outt: b\n", "job.yaml:3: unknown key outt; did you mean out?"),
        (
            "steps:\n- index: {inputs: a, out: b}\n- clones:\n    inputs: a\n    min_similarity: 2",
            ":5: min_sim",
        ),
        (
            "steps:\n- index: {inputs: a, out: b}\n- clones: {inputs: a, dedup: true}",
            ":3: clones: `dedup` requires `out`",
        ),
        (
            "index:\n  inputs: a\n  out: b\n  profile:\n    recal: 1",
            ":5: unknown key recal; did you mean recall?",
        ),
        ("\nindex:\n  inputs: a\n", ":2: index: the key out is missing"),
        ("index:\n  inputs: a\n  out: b\n  out: c\n", ":4: duplicate key out"),
        ("index: {inputs: a, out: b}\nclones: {inputs: b}", "several go under steps"),
        ("clones: {inputs: a}\nmetrics: {pushgateway: 'http://a:b@c'}", ":2: pushgateway"),
        ("compare: {inputs: a, explain: [a]}", ":1: explain"),
        ("index:\n  inputs: a\n  out: b\n  profile:\n    recall: 95", ":5: recall"),
        ("serach: {}", ":1: unknown key serach"),
        ("index:\n\tinputs: a", ":2: found character"),
        ("index: !!python/object/apply:os.getcwd []", ":1: could not determine"),
        ("", ":1: expected a key"),
        (
            "steps:\n- index: {inputs: a, out: b}\n- clones: {inputs: b}\n  save: no/c.jsonl",
            "the parent directory does not exist",
        ),
    ],
)
def test_invalid_job_is_reported_with_its_line_before_any_step(tmp_path, run_cli, text, message):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/a.conllu").write_text(generate_treebank(3))
    (tmp_path / "job.yaml").write_text(text, "utf-8-sig", newline="\r\n")
    status, stdout, stderr = run_cli("run", "job.yaml")
    assert (status, stdout, stderr.count("\n"), (tmp_path / "b").exists()) == (2, "", 1, False)
    assert message in stderr


def test_paths_resolve_through_symlinks_and_glob_characters(tmp_path, run_cli):
    directory = tmp_path / "ud [v2]/jobs"
    directory.mkdir(parents=True)
    (tmp_path / "link").symlink_to(directory)
    (directory / "a.conllu").write_text(generate_treebank(3))
    (directory / "job.yaml").write_text("embed: {inputs: '*.conllu', out: ../store}")
    assert run_cli("run", "link/job.yaml")[0] == 0
    assert len(treeembed.Store(directory.parent / "store")) == 3


def test_init_is_relative_to_the_job_unless_it_is_a_shipped_model(tmp_path):
    steps = [
        {"train": {"inputs": "a", "out": name * 2, "init": name}} for name in ("custom", "search")
    ]
    resolved = resolve_job_paths(Job(steps=steps), tmp_path)
    assert [step.spec.init for step in resolved.resolved_steps] == [
        str(tmp_path / "custom"),
        "search",
    ]
